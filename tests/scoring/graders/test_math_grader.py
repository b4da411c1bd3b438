import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import pytest

from ade.errors import CanaryMissed
from ade.records.problems import Problem
from ade.records.recipe import Scoring
from ade.scoring.graders import math as math_grader
from ade.scoring.graders.registry import Grade, open_grader

# The reference, answers that equal it, and answers that do not.
CASES = [
    ("1234567", ["1,234,567", r"1\,234\,567", "1 234 567", r"\$1,\!234,\!567.00"], ["1,234", "1, 234, 567", "1234568"]),
    (
        "12",
        ["+12", "012", "12.", "24/2", "7 + 5", r"\text{12}", r"\boxed{12}", "n = 12", "7 + 5 = 12", r"\sqrt{144}"],
        [],
    ),
    ("12", [], ["1 2", "3 4", "12-", "-12", "1,2", "12.0000001", "12/0", "12x", "7 + 6 = 12", "x > 12", "x + y = 12"]),
    ("12", ["12 apples", r"12\text{ square feet}", "12cm", "12 m"], ["12 million", r"12\text{ or more}", "12 squared"]),
    ("12", ["12 or 12.0", "12 \\text{ (apples)}"], ["12 or 13", r"12 \text{ or } 13", r"\pm 12", "(12, 12)", "not 12"]),
    ("-3", ["- 3", "\N{MINUS SIGN}3"], ["3", "--3"]),
    ("2500000", ["2.5 million", r"2.5 \times 10^{6}", "2.5e6"], ["2.5"]),
    (r"35\%", ["35", "0.35", "35 percent", r"\frac{7}{20}"], [r"3.5\%", "35 cm", "3500"]),
    ("0.35", [r"35\%", ".350"], [r"0.35\%", "35"]),
    (r"15\mbox{ cm}^2", ["15", "15 square centimetres", r"15\,\mathrm{cm^2}"], [r"15\text{ cm}", r"15\text{ m}^2"]),
    (r"\frac{1}{3}", [r"\frac13", "2/6", r"0.\overline{3}", "3^{-1}"], ["0.333333", "0.33333333333333333333"]),
    (r"-\frac{7}{2}", [r"-3\frac12", "-3 1/2", r"\frac{-7}{2}", "-3.5"], [r"-3 \cdot \frac{1}{2}", r"\frac{7}{2}"]),
    (
        r"\frac{\sqrt{2}}{2}",
        [r"\frac{1}{\sqrt2}", r"0.5\sqrt{2}", r"\sin 45^\circ", "sqrt(2)/2"],
        ["0.7071067811865476"],
    ),
    (r"\frac{\pi}{2^{400}}", [r"2^{-400}\pi"], [r"\frac{\pi}{2^{399}}", "0"]),
    ("10^{30}", ["1" + "0" * 30], ["10^{30}+1"]),
    ("1", [r"\sin^2 x + \cos^2 x", r"\log_2 2", "0!"], [r"\frac{0}{0}", r"\infty"]),
    ("(2,7)", [r"\left(2, 7\right)", "(x, y) = (2, 7)", "2, 7"], ["(7,2)", "[2,7]", "(2,7]", r"\{2,7\}", "(2,7,7)"]),
    ("(1,-16,4)", ["(1, -2^4, 4.0)"], ["(4,-16,1)", "4, -16, 1", r"\{1,-16,4\}"]),
    (r"x \in [-2,7]", ["[-2, 7]", r"-2 \le x \le 7"], ["(-2, 7]", "[-2, 7.0000001]"]),
    (r"(3,\infty)", ["x > 3"], [r"x \ge 3", r"[3,\infty)"]),
    (r"(0,9) \cup (9,36)", [r"(9,36)\cup(0,9)"], ["(0,36)", r"(0,9] \cup (9,36)", r"(0,9) \cup (9,36.0000001)"]),
    ("1,-2", ["-2, 1", "x = 1 or x = -2", r"1 \text{ and } -2", r"\{1,-2\}"], ["1", "-2", "1, -2, 3"]),
    (r"\{1\pm\sqrt{5},-2\}", [r"-2, 1-\sqrt5, 1+\sqrt5"], [r"-2, 1+\sqrt5"]),
    ("x=5", ["5", "x = 10/2", r"x=\sqrt{25}"], ["y=5", r"y=\sqrt{25}", "x=-5"]),
    ("y = 2x + 3", ["2x+3", "2x - y + 3 = 0"], ["y = 2x - 3", "3"]),
    ("5x - 7y + 4 = 0", ["7y - 5x = 4"], ["0", "5x - 7y = 4", "0 = 0"]),
    ("(a+5)(b+2)", ["ab + 2a + 5b + 10"], ["(a+2)(b+5)"]),
    ("3R^2", ["R^2 \\cdot 3"], ["3r^2", "3R"]),
    ("2k", ["k + k", "2 k"], ["2", "2m"]),
    ("6 - 5i", ["-5i + 6", r"6 + \frac{5}{i}"], ["6 + 5i", "6"]),
    (r"\pi", ["π", "pi"], ["3.141592653589793"]),
    (r"2-\frac{3}{\mathrm{e}}", ["2 - 3e^{-1}"], ["2 - 3e"]),
    (r"90^\circ", ["90", "90 degrees", r"90^{\circ}"], ["90 cm", r"-90^\circ"]),
    ("52_8", ["52", "52_{8}"], ["52_9", "42"]),
    (r"\text{east}", ["East", r"\textbf{east}"], ["seat", "east or west", "west"]),
    (r"\text{(C)}", ["C", "(C)", r"\text{C}"], ["(B)", "B, C"]),
    (
        r"\begin{pmatrix} 1/5 \\ -18/5 \end{pmatrix}",
        [r"\begin{bmatrix} 0.2 \\ -\frac{18}{5} \end{bmatrix}", "(0.2, -3.6)"],
        [r"\begin{pmatrix} -18/5 \\ 1/5 \end{pmatrix}"],
    ),
]


def problem(answer):
    return Problem(id="p", text="", answer=answer)


def rows(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def verdicts(grader, pairs):
    return [grade.correct for grade in grader.grade([(problem(gold), response) for gold, response in pairs])]


@pytest.fixture(scope="module")
def grader():
    with open_grader(Scoring()) as opened:
        yield opened


@pytest.mark.parametrize(("gold", "right", "wrong"), CASES)
def test_equivalence_is_exact(grader, gold, right, wrong):
    graded = {answer: verdicts(grader, [(gold, rf"\boxed{{{answer}}}")])[0] for answer in right + wrong}
    assert graded == dict.fromkeys(right, True) | dict.fromkeys(wrong, False)


def test_cases_that_other_graders_get_wrong(grader, shared_data):
    cases = rows(shared_data / "grading" / "math_cases.jsonl")
    graded = verdicts(grader, [(case["gold"], case["response"]) for case in cases])
    assert [case["id"] for case, verdict in zip(cases, graded, strict=True) if verdict != case["correct"]] == []


def test_math500_solutions_match_their_own_answers_and_not_the_next_problems(grader, shared_data):
    cases = rows(shared_data / "math500" / "test.jsonl")
    assert verdicts(grader, [(case["answer"], case["solution"]) for case in cases]) == [True] * 500
    crossed = [(one["answer"], other["solution"]) for one, other in pairwise(cases)]
    same = [one == other for one, other in pairwise(case["answer"].removeprefix("x=") for case in cases)]
    assert verdicts(grader, crossed) == same


def test_gsm8k_model_solutions_get_their_publishers_labels(grader, shared_data):
    pairs, labels = [], []
    for row in rows(shared_data / "gsm8k" / "model_solutions.jsonl"):
        for sample in (value for value in row.values() if isinstance(value, dict)):
            pairs.append(
                (row["ground_truth"].rpartition("A: ")[2], "\n####".join(sample["solution"].rsplit("\nA:", 1)))
            )
            labels.append(sample["is_correct"])
    graded = verdicts(grader, pairs)
    assert [pair for pair, verdict, label in zip(pairs, graded, labels, strict=True) if verdict != label] == []


def test_no_answer_is_wrong(grader):
    assert grader.grade([(problem("4"), "2 + 2 = 4"), (problem("4"), "#### 4")]) == [
        Grade(None, False),
        Grade("4", True),
    ]


def test_an_enormous_answer_is_wrong(grader):
    assert verdicts(grader, [("4", "#### " + "9" * 100_000), ("4", "#### " + "(" * 900 + "4")]) == [False, False]


def test_grading_works_off_the_main_thread(grader):
    with ThreadPoolExecutor(4) as pool:
        graded = pool.map(lambda n: verdicts(grader, [("4", rf"\boxed{{\sqrt{{{n}}}}}")])[0], range(10, 20))
    assert list(graded) == [n == 16 for n in range(10, 20)]


def test_plain_numbers_need_neither_sympy_nor_a_worker():
    script = r"""
import sys, psutil
from ade.records.problems import Problem
from ade.records.recipe import Scoring
from ade.scoring.graders.registry import open_grader
problem = Problem(id="p", text="", answer="9")
with open_grader(Scoring()) as grader:
    grades = grader.grade([(problem, "\\boxed{%s}" % answer) for answer in ("9", "- 9", "9.0", "1 2", "4 + 5", "Add")])
    grader.check_canaries([problem])
    print([grade.correct for grade in grades], "sympy" in sys.modules, psutil.Process().children())
"""
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert output.strip() == "[True, False, True, False, True, False] False []"


@pytest.mark.parametrize(("verdict", "miss"), [(False, "rejected the known right"), (True, "accepted the known wrong")])
def test_canaries_bypass_the_cache(monkeypatch, verdict, miss):
    with open_grader(Scoring()) as fresh:
        assert verdicts(fresh, [("42", r"\boxed{42}"), ("42", r"\boxed{24}")]) == [True, False]
        assert fresh.check_canaries([problem("7")]) == fresh.check_canaries([]) + 2
        monkeypatch.setattr(math_grader, "settle", lambda gold, answer: verdict)
        with pytest.raises(CanaryMissed, match=miss):
            fresh.check_canaries([problem("7")])
