import pytest
from hypothesis import given
from hypothesis import strategies as st

from ade.scoring.graders.answers import extract_answer


@pytest.mark.parametrize(
    ("response", "answer"),
    [
        (r"\boxed {  9 }", "9"),
        (r"\boxed{\frac{1}{2^{3}}} it is", r"\frac{1}{2^{3}}"),
        (r"\boxed{\{1, 2\}}", r"\{1, 2\}"),
        (r"} \boxed{4} then \boxed{5", "4"),
        (r"\boxed{3 and so \boxed{5}", "5"),
        ("\\boxed{4}\n#### 5", "4"),
        (r"\boxed{4} is wrong, so \boxed{5}", "5"),
        (r"$\boxed{4}$ or $\boxed{5}$", "4, 5"),
        (r"$x=\boxed{4}$ or maybe $x = \boxed{5}$", "4, 5"),
        (r"\boxed{4} or 5.", "4, 5"),
        (r"\boxed{120} or 2 hours", "120"),
        (r"\boxed{}", None),
        (r"the answer is \boxed{41", None),
        (r"\boxed{1} <think> or \boxed{2}", "1"),
        (r"<think>\boxed{2}", None),
        (r"opened in the prompt \boxed{2}</think> no idea", None),
        ("<think>#### 2</think>", None),
        ("#### Step 1\nThe answer is: **42**. I hope that it helps", "42"),
        ("The answer is:\n$$\n42\n$$", "$$ 42 $$"),
        ("The final answer is:\n\\[\n42\n\\]\nDone.", r"\[ 42 \]"),
        ("#### Final Answer\n42", "42"),
        ("#### Answer is 42", "42"),
        ("#### Step 1: add\n2 + 2 = 4\n#### 2. Conclude\nSo it is four", None),
        ("The answer is 42.\n#### Check\n40 + 2", "42"),
        ("#### 18 dollars\n\nQuestion: and now?", "18 dollars"),
        ("#### Monday", "Monday"),
        ("The answer is 3.\n#### 4", "4"),
        ("The answer is 14 because 7 + 7 = 14", "14"),
        ("The answer isn't 5", None),
        ("7 + 5 = 12", None),
        ("", None),
    ],
)
def test_extraction(response, answer):
    assert extract_answer(response) == answer


@given(st.lists(st.sampled_from(["\\boxed{", "{", "}", "7", " ", "####", "answer is", "\n", ". "])))
def test_a_final_box_wins_whatever_came_before(pieces):
    assert extract_answer("".join(pieces) + " Finally \\boxed{31}") == "31"


@pytest.mark.parametrize("piece", ["\\boxed{", "{", "}", "\\boxed{1} or ", "\\boxed ", "answer ", "#### ", " ", "\\"])
def test_a_flood_of_markup_is_read_to_its_end(piece):
    assert extract_answer(piece * 50_000 + " so \\boxed{31}") == "31"
