import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ade.records.problems import Problem
from ade.scoring.graders.text import ExactGrader, JsonGrader

TICKET = '{"intent": "refund", "order": 7}'


def score(grader, answer, reply):
    return grader().grade([(Problem(id="p", text="?", answer=answer), reply)])[0].score


@pytest.mark.parametrize(
    ("answer", "reply", "due"),
    [
        ("card_arrival", " Card_Arrival\n", 1),
        ("Straße", "STRASSE", 1),
        ("yes", "<think>Or no?</think>yes", 1),
        ("007", "7", 0),
        ("7", "7.0", 0),
        ("yes", "yes.", 0),
        ("card arrival", "card  arrival", 0),
        ("refund", "refund, late, broken", 0),
        ("refund", "", 0),
    ],
)
def test_exact_ignores_case_and_surrounding_space_and_nothing_more(answer, reply, due):
    assert score(ExactGrader, answer, reply) == due


@pytest.mark.parametrize(
    ("reply", "due"),
    [
        ('{"order": 7.0, "intent": "refund"}', 1),
        (f"Here it is:\n```json\n{TICKET}\n```\nUse {{braces}} with care.", 1),
        (f"{TICKET} I repeat: {TICKET}", 1),
        ('{"intent": "late", "order": 7}', 1 / 2),
        ('{"intent": "refund"}', 1 / 2),
        ('{"intent": "refund", "order": "7"}', 1 / 2),
        ('{"intent": "refund", "order": 7, "mood": "calm"}', 2 / 3),
        (f'{{"intent": "late", "order": 7}} or {TICKET}', 0),
        ('{"intent": "late", "intent": "refund", "order": 7}', 0),
        (TICKET[:-1], 0),
        ("{}", 0),
        ("refund 7", 0),
        ('{"a":' * 5000, 0),
    ],
)
def test_json_gives_credit_by_field_and_none_for_hedging(reply, due):
    assert score(JsonGrader, TICKET, reply) == pytest.approx(due)


def test_json_counts_the_leaves_of_nested_objects_and_tells_true_from_one():
    answer = '{"to": {"city": "Oslo", "zip": "0150"}, "paid": true, "items": [1, 2]}'
    assert score(JsonGrader, answer, '{"to": {"city": "Oslo", "zip": 150}, "paid": 1, "items": [1, 2]}') == 0.5


LEAVES = st.one_of(st.integers(), st.booleans(), st.none(), st.text('ab{}"', max_size=4))


@given(st.dictionaries(st.text("abc", min_size=1), LEAVES, min_size=1), st.randoms())
def test_an_object_scores_in_full_in_any_order_of_its_keys(answer, dice):
    shuffled = dict(dice.sample(list(answer.items()), len(answer)))
    assert score(JsonGrader, json.dumps(answer), f"Sure. {json.dumps(shuffled, indent=1)}") == 1
