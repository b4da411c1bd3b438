import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ade.scoring.judge.work import degenerate, loops, read_work, written_steps


def test_steps_carry_their_text_operands_and_written_result():
    steps = written_steps(r"7+5 =  12. 12 - 15 = -3 . -3 - 2 = - 6. \boxed{-6}")
    assert [(step.text, step.operands, step.result, step.valid) for step in steps] == [
        ("7+5 =  12", (7, 5), 12, True),
        ("12 - 15 = -3", (12, 15), -3, True),
        ("-3 - 2 = - 6", (-3, 2), -6, False),
    ]


@pytest.mark.parametrize(
    ("text", "validity"),
    [
        ("She sold 48/2 = <<48/2=24>>24 clips.", [True]),
        ("She sold 48/2 = <<48/2=24>>25 clips.", [False]),
        ("It is $<<250*12=3000>>3,000/year", [True]),
        ("$1,200.50 x 2 = $2,401", [True]),
        ("6 \N{MULTIPLICATION SIGN} 7 = 42, and 42 ÷ 2 = 22", [True, False]),
        ("3 red apples + 4 pears = 7 fruits", [True]),
        ("$2/egg * 9 eggs = $18", [True]),
        ("3 * 4 + 2 = 12 + 2 = 14", [True, True]),
        ("3 * 4 + 2 = 13 + 2 = 15", [False, True]),
        ("7 + 5 = 12 - 3 = 9", [True, True]),
        ("20% of 50 = 10; 20/50 * 100 = 40%; 20% * 50 = 11", [True, True, False]),
        ("10 / 3 = 3.33. 10 / 3 = 3.4. 10 / 3 = 3. 10 / 3 ≈ 3", [True, False, False, True]),
        ("3 / 1/2 = 6. 1 1/2 + 1/2 = 2", [True, True]),
        (r"\( \frac{3}{4} \times 8 = \boxed{6} \)", [True]),
        ("Total = 2(3 + 4) = 14", [True]),
        ("- 3 + 4 = 7", [True]),
        ("He has 7 (3 + 4 = 7).", [True]),
        ("12 = 7 + 5", [True]),
        ("7 + 5 = 12 \\boxed{12}", [True]),
        ("7 + 5 = 12 12 - 3 = 9", [False]),
        ("5 / 0 = 0. 7 + = 12", [False, False]),
        ("123456789012345 + 1 = 123456789012347", [False]),
        ("1 hour = 60 minutes. x = 5. 12 - 3 =", []),
    ],
)
def test_arithmetic_is_checked_as_people_write_it(text, validity):
    assert [step.valid for step in written_steps(text)] == validity
    assert read_work(text).unchecked == 0


@pytest.mark.parametrize(
    "text", ["2x + 3 = 7", "x + 3 + 4 = 10", "3 * width = 12", r"\sqrt{4} + 1 = 3", "9^9^9^9 = 1", "3:30 + 1:45 = 5:15"]
)
def test_what_is_not_arithmetic_is_neither_right_nor_wrong(text):
    assert written_steps(text) == []
    assert read_work(text).unchecked == 1


@pytest.mark.parametrize("text", [")" * 990 + "= 1", "(" * 400 + "1 + 1" + ")" * 400 + "= 2", "9" * 5000 + " + 1 = 2"])
def test_monstrous_equations_give_no_step(text):
    assert written_steps(text) == []


@given(st.integers(-999, 999), st.integers(0, 999), st.integers(-2, 2), st.sampled_from(["", " ", "  "]))
def test_every_slip_is_found(start, change, slip, gap):
    (step,) = written_steps(gap.join(map(str, [start, "-", change, "=", start - change + slip, "."])))
    assert step.valid == (slip == 0)


@pytest.mark.parametrize(
    "text", ["7 + 5 = 12. " * 3, "3 + 4 = 7. " + "7 - 1 = 6. 6 + 1 = 7. " * 3 + "7 -", "so " * 20, "It is " + "1" * 40]
)
def test_loops_are_degenerate(text):
    assert loops(text)
    assert degenerate(text)


@pytest.mark.parametrize("text", ["7 + 5 = 12. " * 2, "1 + 1 = 2. 2 + 1 = 3. 3 + 1 = 4. 4 + 1 = 5.", "2+2+2+2 = 8"])
def test_similar_steps_are_no_loop(text):
    assert not degenerate(text)


def test_an_empty_response_is_degenerate_without_looping():
    assert degenerate(" \n")
    assert not loops(" \n")


def test_gsm8k_reference_solutions_are_nearly_all_sound_and_never_loop(shared_data):
    lines = (shared_data / "gsm8k" / "test.jsonl").read_text().splitlines()
    solutions = [json.loads(line)["answer"] for line in lines]
    sound = [all(step.valid for step in steps) for steps in map(written_steps, solutions) if steps]
    assert sum(sound) > 0.95 * len(solutions)
    assert not any(map(loops, solutions))
