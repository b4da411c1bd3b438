"""The math grader: extraction, then exact comparison, then the symbolic worker for what is left."""

import threading
from collections.abc import Iterator, Sequence

from ade.records.problems import Problem
from ade.scoring.answers import extract_answer
from ade.scoring.exact import settle
from ade.scoring.grades import Canary, Grade, Grader, require_verdict
from ade.scoring.notation import MAX_ANSWER_CHARS, read_quantity
from ade.scoring.symbolic_worker import SymbolicWorker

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
