import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ade.errors import CanaryMissed, InputError
from ade.records.problems import Problem
from ade.records.recipe import GraderSettings, Scoring
from ade.scoring.graders.choice import chosen_letter, pose, split_posed
from ade.scoring.graders.registry import Grade, open_grader

CHOICES = ["Paris", "Rome", "A small town", "12"]


@pytest.mark.parametrize(
    ("response", "letter"),
    [
        *[(each, "B") for each in ("B", " (b) ", "B.", "**B**", "B) Rome", "rome.", "B. It is the capital.")],
        *[(each, "B") for each in ("Answer: B", "**Answer:** B", "**Answer**:\n\n(B) Rome", '{"answer": "B"}')],
        *[(each, "B") for each in (r"$\boxed{\text{(B)}}$", r"\boxed{Rome}", "#### B", "<answer>B</answer>")],
        ("A is tempting, but the answer is B because C is too small.", "B"),
        ("The answer is A. No, wait. The correct option is B.", "B"),
        ("Answer: B. This answer is consistent with the map.", "B"),
        ("The answer is B, and A is wrong.", "B"),
        ("<think>Answer: A</think>I choose option B", "B"),
        ("A. No.\nB. Yes.\nC. No.\nSo B is correct.", "B"),
        ("Let me see.\n\nB", "B"),
        ("The answer is Rome. It lies on the Tiber.", "B"),
        ("The answer is A because it is big.", "A"),
        ("Answer: A small town", "C"),
        ("The answer is 12.", "D"),
        *[(each, None) for each in ("", "Answer: E", "Answer: A or B", "Answer: A, B", "Answer: (A) and (C)", "AB")],
        (r"The answer is \boxed{A} or \boxed{B}", None),
        ("Answer: B. Paris", None),
        ("Answer: A B C D", None),
        ("The answer is not B.", None),
        ("The answer is a city.", None),
        ("A city has many streets.", None),
        ("B cells make antibodies, so", None),
        ("A. Paris\nB. Rome\nC. A small town", None),
        ("<think>Answer: B", None),
    ],
)
def test_the_choice_that_a_response_makes(response, letter):
    assert chosen_letter(response, CHOICES) == letter


def test_a_letter_is_a_label_and_case_tells_choices_apart():
    assert chosen_letter("Answer: A", ["O", "A", "AB"]) == "A"
    assert chosen_letter("Answer: Aa", ["AA", "Aa", "aa"]) == "B"


@settings(derandomize=True, max_examples=60)
@given(st.lists(st.text("AB. \nx", min_size=1).map(str.strip).filter(bool), min_size=2, max_size=5))
def test_the_choices_can_be_read_back_from_the_problem(choices):
    question = "Which?\n\nA. is not a choice"
    assert split_posed(pose(question, choices)) == (question, choices)


def test_the_grader_grades_and_notices_an_answer_that_is_no_choice():
    problem = Problem(id="1", text=pose("Capital of Italy?", CHOICES), answer="B")
    with open_grader(Scoring(grader=GraderSettings(kind="choice"))) as grader:
        assert grader.grade([(problem, "Rome"), (problem, "Paris")]) == [Grade("B", True), Grade("A", False)]
        assert grader.check_canaries([problem]) == 2
        with pytest.raises(CanaryMissed):
            grader.check_canaries([problem.model_copy(update={"answer": "F"})])
        with pytest.raises(InputError, match="needs a letter"):
            grader.check_canaries([Problem(id="1", text="2 + 2?", answer="4")])
