import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import ade
from ade.records.recipe import Grpo
from ade.tasks import contract as judging
from ade.tasks.curriculum.contract import admit_schedule, inventory

IDS = [f"p{number}" for number in range(8)]
RECIPE = Grpo(steps=3, prompts_per_step=4)
HEAD = "async def build_curriculum(items, steps, size, judge_batch):\n    ids = [i['problem_id'] for i in items]\n"
CONTRACT = ade.CurriculumContract()

sound = st.lists(st.lists(st.sampled_from(IDS), min_size=4, max_size=4, unique=True), min_size=3, max_size=3)
text = st.text("p1 \n\x1b\u202e")
any_json = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | text | st.sampled_from(IDS),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(text, inner, max_size=3),
)


def rubric(dimension):
    levels = [{"value": 0, "standard": "No."}, {"value": 1, "standard": "Yes."}]
    return {"projection": {"dimensions": [{"id": dimension, "criterion": "It.", "weight": 1, "score_levels": levels}]}}


@given(sound)
def test_a_sound_schedule_keeps_its_order_and_each_batch_is_sorted(batches):
    assert admit_schedule(batches, IDS, RECIPE) == tuple(tuple(sorted(batch)) for batch in batches)


@given(sound, st.integers(0, 2), st.integers(0, 3), any_json)
def test_one_changed_id_is_refused_at_its_batch_unless_it_is_known_and_new_there(batches, step, place, value):
    batches[step][place] = value
    if value in IDS and batches[step].count(value) == 1:
        assert value in admit_schedule(batches, IDS, RECIPE)[step]
    else:
        with pytest.raises(ade.StrategyError, match=f"at index {step} "):
            admit_schedule(batches, IDS, RECIPE)


@given(st.lists(st.lists(st.sampled_from(IDS), min_size=3, max_size=5, unique=True), min_size=2, max_size=4))
def test_only_the_exact_shape_is_admitted(batches):
    if [len(batch) for batch in batches] == [4, 4, 4]:
        admit_schedule(batches, IDS, RECIPE)
    else:
        with pytest.raises(ade.StrategyError, match="exactly"):
            admit_schedule(batches, IDS, RECIPE)


@given(any_json | st.lists(any_json, min_size=3, max_size=3))
def test_any_other_value_gets_a_short_printable_reason(value):
    with pytest.raises(ade.StrategyError) as refusal:
        admit_schedule(value, IDS, RECIPE)
    lines = str(refusal.value).split("\n")
    assert len(lines) <= 6 and all(line.isprintable() for line in lines)


def test_each_kind_of_fault_is_told_once():
    with pytest.raises(ade.StrategyError) as refusal:
        admit_schedule([["p0", "p0", "p1", "p2"]] * 2 + [["p0", "p1", "p2", "q"], "p0"], IDS, RECIPE)
    assert [line.partition(". ")[0] for line in str(refusal.value).splitlines()] == [
        "`build_curriculum` returned 4 batches",
        "The batch at index 0 repeats 'p0', and 1 more have a fault of this kind",
        "The batch at index 2 holds the unknown id 'q'",
        "The batch at index 3 is 'p0'",
    ]


def test_an_item_has_the_public_fields_and_no_answer(make_bench):
    assert inventory(make_bench().pool)[5] == {
        "problem_id": "p005",
        "source_order": 5,
        "problem": "Add 5 and 5.",
        "subject": "c",
        "level": 2,
        "token_count": 10,
    }


def test_unseeded_randomness_is_refused(make_bench):
    source = HEAD + "    import random\n    return [random.sample(ids, size) for _ in range(steps)]\n"
    with pytest.raises(ade.StrategyError, match="different results in two fresh processes"):
        CONTRACT.bind(source, make_bench())


def test_the_judge_answers_in_order_and_never_guesses(make_bench):
    requests = [
        {"question": "1 + 1?", "response": "1 + 1 = 2", "rubric": rubric("derivation_soundness")},
        {"question": "1 + 1?", "response": "1 + 1 = 3", "rubric": json.dumps(rubric("derivation_soundness"))},
        {"question": "1 + 1?", "response": "", "rubric": rubric("elegance")},
    ]
    source = HEAD + (
        f"    replies = await judge_batch({requests!r})\n"
        "    starts = [{1.0: 0, 0.0: 10, None: 20}[reply['projected_score']] for reply in replies]\n"
        "    return [ids[start : start + size] for start in starts]\n"
    )
    assert CONTRACT.bind(source, make_bench(steps=3, size=1)).schedule == (("p000",), ("p010",), ("p020",))


@pytest.mark.parametrize(
    ("asked", "fault"), [("{}", "a list of requests"), ("[{'question': 1}]", "Request 0: .*rubric")]
)
def test_a_bad_request_is_the_strategys_fault(make_bench, asked, fault):
    with pytest.raises(ade.StrategyError, match=fault):
        CONTRACT.bind(HEAD + f"    await judge_batch({asked})\n", make_bench())


def test_only_different_requests_count_towards_the_limit(make_bench, monkeypatch):
    monkeypatch.setattr(judging, "MOST_REQUESTS", 2)
    first, second, third = ({"question": "?", "response": text, "rubric": rubric("completeness")} for text in "abc")
    with make_bench().judge() as judge:
        ask = ade.judge_callback(judge).function
        assert len(ask([first, first, second])) == 3
        assert len(ask([second])) == 1
        with pytest.raises(ade.StrategyError, match="more than 2"):
            ask([third])


def test_the_baseline_leaves_the_shuffle_to_each_seed_and_its_code_is_a_curriculum_too(make_bench):
    bench = make_bench()
    assert CONTRACT.bind(CONTRACT.baseline(), bench).schedule is None
    schedule = CONTRACT.bind(CONTRACT.baseline() + "# A copy.\n", bench).schedule
    assert len({each for batch in schedule for each in batch}) == 24
