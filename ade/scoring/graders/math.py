"""The math grader: extraction, then the comparisons that need no algebra, then the symbolic worker for what is left."""

import re
import threading
from collections.abc import Iterator, Sequence

from ade.records.problems import Problem
from ade.scoring.graders.answers import extract_answer
from ade.scoring.graders.arithmetic import Number, magnitude
from ade.scoring.graders.grades import Canary, Grade, Grader, require_verdict
from ade.scoring.graders.notation import MAX_ANSWER_CHARS, Quantity, read_quantity
from ade.scoring.graders.symbolic_worker import SymbolicWorker

_CHOICE = re.compile(r"\(([A-Za-z])\)|([A-Z])")
_PHRASE = re.compile(r"[A-Za-z][A-Za-z' -]*")
_WORD = re.compile(r"[A-Za-z]{3}")
_SYMBOLIC_VALUE = re.compile(r"[\\^!|,=]|\d[eE]|(?<![a-zA-Z])[a-zA-Z](?![a-zA-Z])")


def settle(gold: Quantity, answer: Quantity) -> bool | None:
    """Whether the two are equal, or None where only symbolic comparison can tell."""
    if gold.unit and answer.unit and gold.unit != answer.unit:
        return False
    if answer.choice and _choice(gold.latex):
        return answer.choice == _choice(gold.latex)
    if gold.choice and (letter := answer.choice or _choice(answer.latex)) and letter != gold.choice:
        return False
    if gold.choice and _choice(answer.latex):
        return True
    for one, other in ((gold, answer), (answer, gold)):
        if one.scientific is not None and other.number is not None:
            return one.scientific == other.number
    if gold.number is not None and answer.number is not None:
        return _same_number(gold.number, gold.unit, answer.number, answer.unit) and _same_name(gold, answer)
    if gold.latex == answer.latex:
        return bool(answer.latex)
    if not answer.latex or len(answer.latex) > MAX_ANSWER_CHARS:
        return False
    if (choice := _choice(gold.latex)) and _choice(answer.latex.upper()):
        return choice == _choice(answer.latex.upper())
    if _is_phrase(gold.latex) and _is_phrase(answer.latex):
        return gold.latex.casefold() == answer.latex.casefold()
    if gold.number is None:
        return None
    if (value := answer.calculated()) is not None:
        return value == gold.number
    return None if _SYMBOLIC_VALUE.search(answer.latex) else False


def _same_number(gold: Number, gold_unit: str | None, answer: Number, answer_unit: str | None) -> bool:
    if (gold_unit == "%") == (answer_unit == "%"):
        return gold == answer
    percentage, bare = (gold, answer) if gold_unit == "%" else (answer, gold)
    # 35 may be 35% without its sign, but 0.35 is a share, and no way to write 0.35%.
    return percentage == bare * 100 or (percentage == bare and magnitude(bare) >= 1)


def _same_name(gold: Quantity, answer: Quantity) -> bool:
    """`x = 5` equals `5`, but not `y = 5`."""
    return "=" not in gold.latex or "=" not in answer.latex or gold.latex[0] == answer.latex[0]


def _choice(latex: str) -> str | None:
    found = _CHOICE.fullmatch(latex)
    return (found[1] or found[2]).upper() if found else None


def _is_phrase(latex: str) -> bool:
    """As algebra, a word is a product of its letters, and would equal its anagrams."""
    return bool(_PHRASE.fullmatch(latex) and (_WORD.search(latex) or latex.casefold() == "no"))


_CACHED_GRADES = 100_000
_CANARY_PROBLEMS = 2
_PLAIN_CANARIES = (
    ("42", r"6 * 7 = 42. \boxed{42}", True),
    ("42", r"6 * 7 = 42. \boxed{24}", False),
    ("1250", "#### 1,250", True),
    ("42", r"<think>\boxed{42}</think>", False),
)
_SYMBOLIC_CANARIES = ((r"2\pi", r"\boxed{\pi+\pi}", True), (r"2\pi", r"\boxed{\pi}", False))
_CURE = "Its recent grades cannot be trusted. Check the machine's memory and ADE's installation, then resume."


class MathGrader(Grader):
    def __init__(self, timeout_s: float) -> None:
        self._worker = SymbolicWorker(timeout_s)
        self._cache: dict[tuple[str, str], bool] = {}
        self._lock = threading.Lock()

    def grade(self, pairs: Sequence[tuple[Problem, str]]) -> list[Grade]:
        with self._lock:
            if len(self._cache) > _CACHED_GRADES:
                self._cache.clear()
            return [self._grade(problem, response, self._cache) for problem, response in pairs]

    def check_canaries(self, problems: Sequence[Problem]) -> int:
        with self._lock:
            canaries = list(self._canaries(problems))
            for canary in canaries:
                verdict = self._grade(canary.problem, canary.response, cache={}).correct
                if verdict != canary.correct:
                    self._cache.clear()
                    self._worker.stop()
                require_verdict(canary, verdict, _CURE)
            return len(canaries)

    def close(self) -> None:
        with self._lock:
            self._worker.stop()

    def _grade(self, problem: Problem, response: str, cache: dict[tuple[str, str], bool]) -> Grade:
        answer = extract_answer(response)
        if answer is None:
            return Grade(None, False)
        correct = cache.get((problem.answer, answer))
        if correct is None:
            correct = self._compare(problem.answer, answer)
            if correct is not None and len(answer) <= MAX_ANSWER_CHARS:
                cache[problem.answer, answer] = correct
        return Grade(answer, correct)

    def _compare(self, gold: str, answer: str) -> bool | None:
        expected, given = read_quantity(gold), read_quantity(answer)
        verdict = settle(expected, given)
        return self._worker.equivalent(expected.latex, given.latex) if verdict is None else verdict

    def _canaries(self, problems: Sequence[Problem]) -> Iterator[Canary]:
        for gold, response, correct in _PLAIN_CANARIES + (_SYMBOLIC_CANARIES if self._worker.used else ()):
            yield Canary(Problem(id="canary", text="", answer=gold), response, correct)
        for problem in problems[:_CANARY_PROBLEMS]:
            gold_value = read_quantity(problem.answer)
            if isinstance(gold_value.number, int) and gold_value.unit is None:
                yield Canary(problem, rf"\boxed{{{gold_value.number}}}", True)
                yield Canary(problem, rf"\boxed{{{gold_value.number + 1}}}", False)
