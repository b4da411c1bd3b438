"""What the built-in Judge can measure. Each measure is a share in [0, 1], or None where a program cannot tell."""

import ast
import re
import textwrap
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache

from ade.scoring.graders.answers import extract_answer, visible_text
from ade.scoring.graders.arithmetic import Number, magnitude, read_decimal
from ade.scoring.graders.notation import read_quantity
from ade.scoring.judge.terms import NUMERAL
from ade.scoring.judge.work import Step, loops, read_work

_STATED = re.compile(rf"({NUMERAL})(?:/([1-9]\d{{0,8}})|( ?\\?%| percent| cents))?")
_COUNTING = (
    "one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen seventeen "
    "eighteen nineteen twenty"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_ORDINALS = "third fourth fifth sixth seventh eighth ninth tenth"
# What a word brings with it that a solver is expected to know.
_IMPLIED: dict[str, tuple[Number, ...]] = {
    "half": (1, 2, Fraction(1, 2)), "halve": (2,), "twice": (2,), "double": (2,), "doubled": (2,), "pair": (2,),
    "both": (2,), "thrice": (3,), "triple": (3,), "tripled": (3,), "quadruple": (4,), "dozen": (12,),
    "quarter": (1, 4, 25, Fraction(1, 4)), "dime": (10, Fraction(1, 10)), "nickel": (5, Fraction(1, 20)),
    "cent": (100,), "hundred": (100,), "thousand": (1000,), "million": (10**6,), "percent": (1, 100),
    "percentage": (1, 100), "minute": (60,), "hour": (24, 60), "week": (7,), "weekly": (7,), "weekday": (5,),
    "month": (4, 12, 30), "year": (12, 52, 365), "feet": (3, 12), "foot": (12,), "ounce": (16,), "kilogram": (1000,),
    "kilometer": (1000,), "liter": (1000,), "centimeter": (100,), "average": (2, 3, 4, 5),
    **{word: (value,) for value, word in enumerate(_COUNTING.split(), 1)},
    **{word: (10 * value,) for value, word in enumerate(_TENS.split(), 2)},
    **{word: (1, value) for value, word in enumerate(_ORDINALS.split(), 3)},
}  # fmt: skip


@dataclass(frozen=True)
class ProblemNumbers:
    stated: tuple[tuple[Number, ...], ...]
    """Each number written in digits, in all the forms that work may use it in: 20% as 20, 0.2, 0.8 or 1.2."""
    allowed: frozenset[Number]
    """Those, and what the problem's words imply."""

    def share_used(self, operands: Counter[Number]) -> float:
        """A number that the problem states twice has to be used twice."""
        unspent = dict(operands)
        used = 0
        for forms in self.stated:
            for form in forms:
                if unspent.get(form):
                    unspent[form] -= 1
                    used += 1
                    break
        return used / len(self.stated) if self.stated else 1.0


@lru_cache(maxsize=4096)
def read_numbers(question: str) -> ProblemNumbers:
    stated: list[tuple[Number, ...]] = []
    allowed: set[Number] = set()
    for digits, denominator, hundredths in _STATED.findall(question):
        value = read_decimal(digits.replace(",", ""))
        if denominator:
            stated.append((int(denominator), Fraction(value, int(denominator))))
            allowed.update((1, value))
        elif hundredths:
            share = Fraction(value, 100)
            stated.append((value, share, 1 + share, magnitude(1 - share)))
            allowed.update((1, 100))
        else:
            stated.append((value,))
    for word in re.findall("[a-z]+", question.lower()):
        allowed.update(_IMPLIED.get(word.removesuffix("s"), ()))
    return ProblemNumbers(tuple(stated), frozenset(allowed.union(*stated)))


_PROSE_WORDS = 20
_WORD = re.compile(r"[^\W\d]{2,}")
_BEYOND_ARITHMETIC = re.compile(r"[^\W\d]|[,^]")
_HIGHER_MATHEMATICS = re.compile(
    r"\$[a-zA-Z]{1,4}\$"
    r"|\\(?!(?:boxed|[dt]?frac|times|cdot|div|approx|text|textbf|mathrm|mbox|left|right|q?quad)\b)[a-z]{2}"
)
_FENCE = re.compile(r"^[ \t]*+```(.*)$", re.MULTILINE)
_PYTHON_TAGS = ("", "py", "python", "python3")


@dataclass(frozen=True)
class Submission:
    """A response, read once for all criteria."""

    response: str
    given_numbers: ProblemNumbers
    answer: str | None
    steps: tuple[Step, ...]
    looping: bool
    checkable: bool
    """False for work that is there, but is not arithmetic: algebra, or an argument in words."""


def read_submission(question: str, response: str) -> Submission:
    work, looping = read_work(response), loops(response)
    argues_in_words = not work.steps and not looping and len(_WORD.findall(response)) >= _PROSE_WORDS
    checkable = not (work.unchecked or argues_in_words or _HIGHER_MATHEMATICS.search(response))
    return Submission(response, read_numbers(question), extract_answer(response), work.steps, looping, checkable)


def derivation_soundness(submission: Submission) -> float | None:
    if not submission.checkable:
        return None
    # Saying a right step again does not dilute a wrong one.
    distinct = {(step.operands, step.result, step.valid) for step in submission.steps}
    return sum(valid for _, _, valid in distinct) / len(distinct) if distinct else 0.0


def conclusion_support(submission: Submission) -> float | None:
    if submission.answer is None:
        return 0.0
    if not submission.checkable:
        return None
    if not submission.steps:
        return 0.0
    conclusion = read_quantity(submission.answer).number
    if conclusion is None:
        return None if _BEYOND_ARITHMETIC.search(submission.answer) else 0.0
    strays = _stray_operands(submission.steps, submission.given_numbers)
    return sum(not strays[index] for index in _leading_to(conclusion, submission.steps)) / len(submission.steps)


def substantive_relevance(submission: Submission) -> float | None:
    if submission.looping:
        return 0.0
    if not submission.checkable:
        return None
    if not submission.steps:
        return 0.0
    given_numbers = submission.given_numbers
    if not given_numbers.allowed:
        return None
    used = Counter(magnitude(operand) for step in submission.steps for operand in step.operands)
    grounded = 1 - sum(_stray_operands(submission.steps, given_numbers)) / max(used.total(), 1)
    return grounded * given_numbers.share_used(used)


def _stray_operands(steps: Sequence[Step], given_numbers: ProblemNumbers) -> list[int]:
    """For each step, how many of its operands come neither from the problem nor from an earlier step."""
    known = set(given_numbers.allowed)
    strays = []
    for step in steps:
        strays.append(sum(magnitude(operand) not in known for operand in step.operands))
        known.update(map(magnitude, (step.result, *step.partials)))
    return strays


def _leading_to(conclusion: Number, steps: Sequence[Step]) -> list[int]:
    """The steps that the conclusion rests on: the last that gives it, those that give its operands, and so on."""
    chain: list[int] = []
    wanted: dict[Number, int] = {}
    for index in reversed(range(len(steps))):
        step = steps[index]
        if chain:
            supplied = next(
                (value for value in map(magnitude, (step.result, *step.partials)) if wanted.get(value)), None
            )
            if supplied is None:
                continue
            wanted[supplied] -= 1
        elif step.result != conclusion:
            continue
        chain.append(index)
        for operand in map(magnitude, step.operands):
            wanted[operand] = wanted.get(operand, 0) + 1
    return chain


def code_syntax(submission: Submission) -> float | None:
    _, *fenced = _FENCE.split(visible_text(submission.response))
    if not fenced:
        return None
    blocks = [fenced[start : start + 4] for start in range(0, len(fenced), 4)]
    language, code, *closing = blocks[-1]
    if language.strip().lower() not in _PYTHON_TAGS:
        return None
    return float(bool(closing) and _parses(textwrap.dedent(code)))


def _parses(code: str) -> bool:
    try:
        with warnings.catch_warnings(action="ignore"):
            return bool(ast.parse(code).body)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False


def no_repetition(submission: Submission) -> float:
    if submission.looping:
        return 0.0
    distinct = {(step.operands, step.result) for step in submission.steps}
    return len(distinct) / len(submission.steps) if distinct else 1.0


def completeness(submission: Submission) -> float:
    response = submission.response
    fences = len(_FENCE.findall(visible_text(response)))
    left_open = fences % 2 == 1 or response.rfind("<think>") > response.rfind("</think>")
    return float(not left_open and (submission.answer is not None or fences > 0))


@dataclass(frozen=True)
class Measure:
    description: str
    measure: Callable[[Submission], float | None]


ON_ARITHMETIC = {
    "derivation_soundness": Measure("Each written step is valid.", derivation_soundness),
    "conclusion_support": Measure("The final answer follows from the written steps.", conclusion_support),
    "substantive_relevance": Measure("The work is about this problem, and all of it.", substantive_relevance),
}
ON_ANY_TEXT = {
    "code_syntax": Measure("The last fenced block is well-formed Python.", code_syntax),
    "no_repetition": Measure("The response neither loops nor repeats a step.", no_repetition),
    "completeness": Measure("The response reaches an answer or a code block, and is not cut off.", completeness),
}
CRITERIA = ON_ARITHMETIC | ON_ANY_TEXT


def known_criteria(arithmetic: bool) -> dict[str, Measure]:
    """Off a math task, a reply with no sum in it would be taken for a guess."""
    return CRITERIA if arithmetic else ON_ANY_TEXT
