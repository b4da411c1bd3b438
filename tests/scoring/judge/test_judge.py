import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ade.errors import InputError
from ade.records.recipe import JudgeSettings
from ade.scoring.judge.criteria import CRITERIA, read_submission
from ade.scoring.judge.judges import Judgement, open_judge, process_scores, read_request

QUESTION = "Start with 7. Add 5. Subtract 3. What is the result?"
SOUND = r"7 + 5 = 12. 12 - 3 = 9. \boxed{9}"


def rubric(**weights):
    levels = [{"value": value, "standard": f"level {value}"} for value in (0, 0.5, 1)]
    dimensions = [
        {"id": name, "criterion": name, "weight": weight, "score_levels": levels} for name, weight in weights.items()
    ]
    return {"projection": {"dimensions": dimensions}}


def ask(response, asked):
    with open_judge(JudgeSettings()) as judge:
        return judge.judge([read_request({"question": QUESTION, "response": response, "rubric": asked})])[0]


def scores(question, response):
    with open_judge(JudgeSettings()) as judge:
        (process,) = process_scores(judge, [(question, response)])
    return process and (process.derivation_soundness, process.conclusion_support, process.substantive_relevance)


@pytest.mark.parametrize(
    ("response", "expected"),
    [
        pytest.param(SOUND, (1, 1, 1), id="sound"),
        pytest.param(r"7+5  =12 . 12 -3= 9.\boxed{ 9 }", (1, 1, 1), id="irregular spaces"),
        pytest.param(r"7 + 5 - 3 = 9. \boxed{9}", (1, 1, 1), id="one line"),
        pytest.param(r"\boxed{9}", (0, 0, 0), id="guess"),
        pytest.param("", (0, 0, 0), id="empty"),
        pytest.param(r"7 + 5 = 13. 13 - 3 = 10. \boxed{10}", (0.5, 1, 1), id="slip"),
        pytest.param(r"7 + 5 = 12. 12 - 3 = 9. \boxed{8}", (1, 0, 1), id="answer from nowhere"),
        pytest.param(r"7 + 5 = 12. 12 - 3 = 9. \boxed{12}", (1, 0.5, 1), id="answer from an earlier step"),
        pytest.param(r"7 + 5 = 12. 12 - 4 = 8. \boxed{8}", (1, 0.5, 0.5), id="foreign number"),
        pytest.param(r"1 + 1 = 2. \boxed{2}", (1, 0, 0), id="another problem"),
        pytest.param(r"7 + 5 = 12. \boxed{12}", (1, 1, 0.5), id="last step left out"),
        pytest.param(r"12 - 3 = 9. \boxed{9}", (1, 0, 0), id="first step left out"),
        pytest.param(r"7 + 5 = 12. 7 + 5 = 12. 12 - 3 = 9. \boxed{9}", (1, 0.5, 1), id="repeated step"),
        pytest.param("7 + 5 = 12. " * 5, (1, 0, 0), id="loop"),
        pytest.param("7 + 5 = 12. 12 - 3 =", (1, 0, 0.5), id="cut off"),
        pytest.param(r"x + 3 = 12, so x = 9. \boxed{9}", None, id="algebra"),
        pytest.param(r"7 + 5 = 12, and \sqrt{81} is left. \boxed{9}", None, id="beyond arithmetic"),
        pytest.param(
            r"Counting on five from seven brings us to twelve, and going back three from there "
            r"leaves us standing on nine at the end. \boxed{9}",
            None,
            id="words",
        ),
    ],
)
def test_each_fault_lowers_its_own_dimension(response, expected):
    assert scores(QUESTION, response) == expected


def test_a_step_that_the_problem_repeats_may_be_repeated():
    question = "Start with 7. Add 5. Subtract 5. Add 5. What is the result?"
    assert scores(question, r"7 + 5 = 12. 12 - 5 = 7. 7 + 5 = 12. \boxed{12}") == (1, 1, 1)
    assert scores(question, r"7 + 5 = 12. \boxed{12}") == (1, 1, 0.5)


def test_numbers_that_words_imply_belong_to_the_problem():
    question = "A $1,200 bike is 25% off. Mia pays half. How much does she pay?"
    response = "It costs 1200 * .75 = $<<1200*.75=900>>900.\nShe pays 900/2 = $<<900/2=450>>450.\n#### 450"
    assert scores(question, response) == (1, 1, 1)


PIECES = [*"0179+-*/^=()%.,$x{} \n", "<<", ">>", "1/2", "\\boxed{", "\\frac", " of ", "apples", "≈", "####", "²", "٣"]


@given(st.lists(st.lists(st.sampled_from(PIECES), max_size=30).map("".join), min_size=10, max_size=20))
def test_any_text_gets_a_reply_and_replies_keep_their_order(texts):
    pairs = [(QUESTION + text, text) for text in texts]
    with open_judge(JudgeSettings()) as judge:
        assert process_scores(judge, pairs + pairs) == [process_scores(judge, [pair])[0] for pair in pairs] * 2


def test_a_rubric_may_be_a_dict_or_json_and_its_weights_project_the_scores():
    asked = rubric(derivation_soundness=0.25, completeness=0.75)
    expected = Judgement(
        status="completed", scores_by_dimension={"derivation_soundness": 0.5, "completeness": 1}, projected_score=0.875
    )
    response = r"7 + 5 = 12. 12 - 3 = 8. 8 + 1 = 9. \boxed{9}"
    assert ask(response, asked) == ask(response, json.dumps(asked)) == expected


def test_code_in_an_indented_fence_is_read_as_the_grader_reads_it():
    listed = "1. The function:\n   ```python\n   def f(n):\n       return n\n   ```"
    assert CRITERIA["code_syntax"].measure(read_submission("Write f.", listed)) == 1


def test_an_unknown_criterion_is_unavailable_and_every_listed_one_is_known():
    assert ask(SOUND, rubric(completeness=0.5, elegance=0.5)) == Judgement(status="unavailable")
    names = list(CRITERIA)
    response = SOUND + "\n```python\nprint(9)\n```"
    assert [ask(response, rubric(**{name: 1})).projected_score for name in names] == [1] * 6


@pytest.mark.parametrize(
    ("criterion", "response", "score"),
    [
        ("code_syntax", "```python\ndef f(:\n```", 0),
        ("code_syntax", "```\nx = (\n```\nFixed:\n```py\nx = ()\n```", 1),
        ("code_syntax", "```python\nx = 1\n", 0),
        ("code_syntax", "```cpp\nint main() {}\n```", None),
        ("code_syntax", SOUND, None),
        ("no_repetition", "7 + 5 = 12. 7 + 5 = 12.", 0.5),
        ("no_repetition", "and so on " * 10, 0),
        ("completeness", r"7 + 5 = 12. \boxed{1", 0),
        ("completeness", r"\boxed{9} <think> unless", 0),
    ],
)
def test_the_other_criteria(criterion, response, score):
    assert ask(response, rubric(**{criterion: 1})).projected_score == score


@pytest.mark.parametrize(
    ("asked", "cause"),
    [
        ("{not json", "rubric: a rubric given as a string must be JSON"),
        ({}, "rubric.projection: Field required"),
        (rubric(a=0.5, b=0.4), "must sum to 1, not 0.9"),
        (rubric(a=float("nan")), "dimensions.0.weight"),
        (json.dumps(rubric(a=0.5, b=0.5)).replace('"b"', '"a"'), "an id of its own"),
        (json.dumps(rubric(a=1)).replace('"value": 1', '"value": 5'), "score_levels.2.value"),
        (rubric(a=1) | {"template": "{{question}}"}, "must contain {{response}}"),
        (rubric(a=1) | {"required_variables": ["answer"]}, "required_variables.0"),
    ],
)
def test_a_bad_rubric_is_refused_with_its_fault(asked, cause):
    with pytest.raises(InputError) as refusal:
        ask(SOUND, asked)
    assert cause in str(refusal.value)


def test_an_unknown_judge_is_bad_input():
    with pytest.raises(InputError, match="Use 'builtin'"):
        open_judge(JudgeSettings(model="oracle"))
