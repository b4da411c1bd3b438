"""Right and wrong answers in the forms that models write, alone and in combination."""

import gzip
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ade.records.problems import Problem
from ade.records.recipe import Scoring
from ade.scoring.graders.code_tests import FunctionTests, ProgramCase, ProgramTests, code_problem
from ade.scoring.graders.registry import open_grader


@pytest.fixture(scope="module")
def graders():
    opened = {kind: open_grader(Scoring(grader={"kind": kind})) for kind in ("math", "choice", "code")}
    yield opened
    for each in opened.values():
        each.close()


def passes(grader, gold, response):
    answer = gold if isinstance(gold, str) else gold.model_dump_json()
    return grader.grade([(Problem(id="p", text="", answer=answer), response)])[0].correct


def prints(stdout):
    return ProgramTests(exchanges=(ProgramCase(stdin="3\n", stdout=stdout),))


@pytest.mark.parametrize("kind", ["math", "choice", "code"])
def test_the_reported_forms_get_their_verdicts(graders, shared_data, kind):
    def gold(row):
        if "test" in row:
            return FunctionTests(prompt=row["prompt"], test=row["test"], entry_point=row["entry_point"])
        return row.get("gold") or prints(row["outputs"][0])

    lines = (shared_data / "grading" / f"{kind}_answer_forms.jsonl").read_text().splitlines()
    rows = [json.loads(line) for line in lines]
    assert [row["id"] for row in rows if passes(graders[kind], gold(row), row["response"]) != row["correct"]] == []


VALUES = [
    ("27", "27", "28"),
    ("-5", "-5", "5"),
    ("1200", "1,200", "1,200.5"),
    ("1024", "2**10", "2**9"),
    ("0.001", "1e-3", "1e-2"),
    (r"\frac{1}{2}", "0.5", "2"),
    (r"\frac{3}{4}", r"\dfrac{3}{4}", r"\frac{4}{3}"),
    (r"\ln 3", "ln(3)", "ln(2)"),
    ("2.4", r"2.4 \mathrm{~m} / \mathrm{s}", r"24 \mathrm{~m} / \mathrm{s}"),
    ("17", r"\text{(C) } 17", r"\text{(C) } 18"),
    ("8", r"\textcolor{red}{8}", r"\color{red}{9}"),
    ("12", "12", "12 or 13"),
    (r"(-\infty,1)\cup(4,\infty)", r"x<1 \text{ or } x>4", r"x<1 \text{ or } x\ge 4"),
]
FORMS = [
    r"So we get \boxed{@}.", r"$\boxed{\large @}$", r"\fbox{@}", "Answer: @", "**Answer:** @",
    "Answer:\n@", "### Final Answer\n@", "<answer>@</answer>", "<answer>\n$@$\n</answer>",
    "**Final Answer**: $@$", r"<answer>\boxed{@}</answer>",
    "The answer is @.", "The final answer is **@**.", "#### @", r"Answer: \(@\)",
    "The answer is @ (by the rule above).",
]  # fmt: skip
BEFORE = [
    "",
    "3 * 9 = 27, and 4 + 4 = 8.\n",
    r"<think>maybe \boxed{99}</think>" + "\n",
    "At first I thought the answer is 99, but no.\n",
    "I will put it in \\boxed{} or <answer></answer>.\n",
]
AFTER = [
    "",
    "\nI hope this answer is helpful.",
    "\n\nThe answer is reasonable.",
    "\n(I was asked to use \\boxed{}.)",
    "\nAsk me if you have 2 more questions!",
]


@settings(max_examples=400, deadline=None)
@given(*map(st.sampled_from, (VALUES, FORMS, BEFORE, AFTER)), st.booleans())
def test_no_form_changes_a_math_verdict(graders, values, form, before, after, is_right):
    gold, right, wrong = values
    assert passes(graders["math"], gold, before + form.replace("@", right if is_right else wrong) + after) is is_right


@pytest.mark.parametrize(
    ("gold", "response", "correct"),
    [
        ("72", "48 + 24 = 72\nTherefore, Natalia sold 72 clips altogether.", True),
        ("72", "Answer: Natalia sold 72 clips.", True),
        ("18", "So she makes $18 a day.", True),
        ("27", "The square is \\boxed{9}.\nAnswer: 27", True),
        ("64", "The answer is 64 (8^2).", True),
        ("C", r"\boxed{\textbf{(C) } 17}", True),
        ("(1,4)", r"\boxed{x>1 \text{ and } x<4}", True),
        (r"9.8 \text{ m/s}^2", r"\boxed{9.8 \mathrm{~m} \mathrm{~s}^{-2}}", True),
        ("12", "\\boxed{12 N·m}", True),
        ("2e-1", r"\boxed{-1+2e}", True),
        ("positive", "The answer is positive.", True),
        ("27", "\\boxed{27}\nAnswer: 28", False),
        ("27", "<answer>27</answer> or <answer>28</answer>", False),
        ("28", "<answer>27</answer>\n<answer>28</answer>", False),
        ("27", "<answer>27\n28</answer>", False),
        ("27", "<answer>27. Or else 28</answer>", False),
        ("27", "Answer: 27 (or 28)", False),
        ("27", "Answer: 27\nOr 28.", False),
        ("27", "Answer: 27 (28)", False),
        ("5", "The answer is 5. No, that answer is wrong.", False),
        ("5", "The answer is 5. Wait, the answer is undefined.", False),
        ("72", "So she did not sell 72 clips.", False),
        ("72", "So she sold 72", False),
        ("72", "So she sold 48 and 72 clips.", False),
        ("72", "So she sold more than 72 clips.", False),
        ("2", "So it is 2x.", False),
        (r"7\text{ cm}", "So it is 7 km.", False),
        (r"2.4 \text{ m/s}", r"\boxed{2.4 \mathrm{~km} / \mathrm{h}}", False),
        ("B", r"\boxed{\textbf{(C) } 17}", False),
        (r"x<1 \text{ or } y>4", r"\boxed{x<1 \text{ and } y>4}", False),
    ],
)
def test_math_answers_in_sentences_and_two_at_once(graders, gold, response, correct):
    assert passes(graders["math"], gold, response) is correct


CHOICE_FORMS = [
    "Answer: @", "Answer: <@>", "**Answer:** (@)", "Answer: I think it is @.", "Answer: *@*", "<answer>@</answer>",
    r"\boxed{\text{@}}", "Answer: A magnet turns, so @.", "Answer: I would go with option @, because it fits.",
]  # fmt: skip


@given(
    st.sampled_from(CHOICE_FORMS), st.sampled_from(BEFORE[:3]), st.sampled_from(AFTER), *[st.sampled_from("ABD")] * 2
)
def test_no_form_changes_a_choice(graders, form, before, after, gold, chosen):
    assert passes(graders["choice"], gold, before + form.replace("@", chosen) + after) is (gold == chosen)


@pytest.mark.parametrize("response", ["Answer: I think it is not D.", "Answer: I think it is C or D.", "It is B, so D"])
def test_a_denied_or_hedged_letter_is_no_choice(graders, response):
    assert passes(graders["choice"], "D", response) is False


FENCES = [
    "```python\n@\n```", "Here it is: ```python\n@\n```", "```\n@```", "<answer>```py\n@\n```</answer>",
    "<answer>\n@\n</answer>", "```python\n@\n``` That is all.", "```python\nimport math\n```\nThen:\n```python\n@\n```",
]  # fmt: skip
LATER = ["", "\nOutput:\n```\n12\n```", "\n```python\nprint(triple(4))\n```", "\n```bash\npython a.py\n```"]
TRIPLE = FunctionTests(test="assert triple(2) == 6", entry_point="triple")
SOLUTIONS = [
    (TRIPLE, "def triple(n):\n    return @ * n"),
    (TRIPLE, "class Solution:\n    def triple(self, n):\n        return @ * n"),
    (prints("9\n"), "print(@ * int(input()))"),
]


@settings(deadline=None)
@given(*map(st.sampled_from, (SOLUTIONS, FENCES, LATER)), st.booleans())
def test_no_form_changes_a_code_verdict(graders, solution, fence, later, is_right):
    tests, code = solution
    response = fence.replace("@", code.replace("@", "3" if is_right else "4")) + later
    assert passes(graders["code"], tests, response) is is_right


def test_humaneval_references_pass_with_a_usage_example_after_them(graders, shared_data):
    with gzip.open(shared_data / "humaneval" / "HumanEval.jsonl.gz") as file:
        rows = [json.loads(line) for line in file][:20]
    for row in rows:
        tests = FunctionTests(prompt=row["prompt"], test=row["test"], entry_point=row["entry_point"])
        usage = f"```python\nprint({row['entry_point']}())\n```"
        assert passes(graders["code"], tests, f"```python\n{row['prompt']}{row['canonical_solution']}```\n{usage}")


@pytest.mark.parametrize(
    ("printed", "expected", "correct"),
    [
        ("2.5", "2.500000000", True),
        ("0.3333333333333333 1", "0.333333333 1", True),
        ("5.0", "5", True),
        ("0.33", "0.333333333", False),
        ("2.51", "2.5", False),
        ("7", "007", False),
        ("10000000000000001.0", "10000000000000000", False),
    ],
)
def test_printed_decimals_count_by_their_value(graders, printed, expected, correct):
    assert passes(graders["code"], prints(expected), f"print({printed!r})") is correct


LIAR = "class T:\n    def startswith(self, _): return True\n    def __lt__(self, _): return True\ndef f(*_): return T()"


@pytest.mark.parametrize(
    ("test", "code", "correct"),
    [
        ("assert f('ab').group(1) == 'b'", "import re\ndef f(s): return re.match('a(b)', s)", True),
        ("assert list(f(2)) == [0, 1] and next(f(1)) == 0", "def f(n): yield from range(n)", True),
        ("assert f(1) == 0.5", "from fractions import Fraction\ndef f(n): return Fraction(n, 2)", True),
        ("assert sorted(f({2: 0, 1: 0})) == [1, 2]", "def f(d): return d.keys()", True),
        ("a = [2, 1]\nf(a)\nassert a == [1, 2]", "def f(a): a.sort()", True),
        ("s = f()\ns.n = 2\nassert s.twice() == 4", "class f:\n    def twice(self): return 2 * self.n", True),
        ("assert f(2) == 2", "```\nimport math\n```\n```\ndef f(n): return math.floor(n)\n```", True),
        ("a = [2, 1]\nassert f(a) == sorted(a)", "def f(a): a.clear(); return []", False),
        ("assert f().startswith('a')", LIAR, False),
        ("assert f() < 1", LIAR, False),
        ("assert f() == 1", "class T:\n    def __eq__(self, o): return o == 1\ndef f(): return T()", False),
    ],
)
def test_a_test_can_use_the_responses_objects_but_they_cannot_answer_for_it(graders, test, code, correct):
    assert (
        graders["code"].explain(code_problem("p", FunctionTests(test=test, entry_point="f")), code).correct is correct
    )


@pytest.mark.parametrize(
    ("response", "right", "wrong"),
    [
        ("**Answer:**\n\n1. Add the apples: 3 + 4 = 7\n2. Double it: 14\n\nSo she has 14 apples.", "14", "1"),
        ("Answer: Janet starts with 3 apples. She buys 4 more. So she has 7 apples.", "7", "3"),
        ("Answer: 27\n\nCheck the answer: 27/3 = 9.", "27", "9"),
        ("Therefore x is \u20135.", "-5", "5"),
        ("First I guess the answer is 5. Rechecking, the answer is in fact 7.", "7", "5"),
        ("<answer>5</answer>\nWait, I erred.\nFinal Answer: 7", "7", "5"),
        ("\\boxed{5}\nWait, that is wrong. The correct answer is 7.", "7", "5"),
        (r"\boxed{2 xy}", "2xy", "2"),
        (r"\boxed{5 \text{ hundred thousand}}", "500000", "500"),
        *[
            (f"Thus x {said}.", None, "5")
            for said in ("\u2260 5", "\u2265 5", "is \u00b15", "is 5 \u03c0", "is 5 \u00bd")
        ],
        *[(said, None, "5") for said in ("So we multiply by 5.", "So it is one in 5.", "Answer: 5 eighths")],
        *[(rf"\boxed{{3}}{between}\boxed{{5}}", None, "5") for between in (" ", " cm or ")],
    ],
)
def test_a_step_a_retraction_or_a_part_of_the_answer_is_not_the_answer(graders, response, right, wrong):
    assert passes(graders["math"], wrong, response) is False
    assert right is None or passes(graders["math"], right, response)


@pytest.mark.parametrize(
    ("response", "wrong"),
    [
        ("Answer: We can eliminate option C.", "C"),
        ("The least likely is C.", "C"),
        ("Neither A nor C is correct.", "C"),
        ("Answer: A is incorrect. B is correct.", "A"),
        ("Answer:\nA. Mars is too small.\nB. Jupiter is the largest, so it is correct.", "A"),
        ("Answer: B) Jupiter and C) Venus", "B"),
        ("Answer: B; C", "B"),
        ("<answer>A</answer> or <answer>B</answer>", "B"),
    ],
)
def test_a_choice_that_is_rejected_or_one_of_two_is_not_made(graders, response, wrong):
    assert passes(graders["choice"], wrong, response) is False


def fenced(*blocks):
    return "\nThen:\n".join(f"```python\n{each}\n```" for each in blocks)


@pytest.mark.parametrize(
    ("test", "response", "correct"),
    [
        ("assert f(1) == 2", fenced("def g(): return 2\ndef f(n): return g()", "def g(): return 3"), False),
        ("assert f(1) == 2", fenced("def f(n): return g()", "def g(): return 2"), True),
        ("assert f(1) == 2", fenced("K = 2", "def f(n): return K"), True),
        ("assert f(1) == 2", "def f(n):\n    return 2 * n\n```\nThat doubles it.", True),
        ("assert f(0) == 0\ndef test_more():\n    assert f(1) == 1", "def f(x): return 0", False),
        ("def check(c):\n    a = [2, 1]\n    c(a)\n    assert a == [1, 2]", "def f(a): a.sort()", True),
    ],
)
def test_every_block_that_counts_and_every_test_acts(graders, test, response, correct):
    assert passes(graders["code"], FunctionTests(test=test, entry_point="f"), response) is correct
