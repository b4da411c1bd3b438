"""The user's own `grade(problem, response)`, run in the sandbox. It returns a bool, or a score from 0 to 1."""

import reprlib
import threading
from collections.abc import Sequence
from typing import NamedTuple

from pydantic import JsonValue

from ade.errors import AdeError, CanaryMissed, InputError, StrategyError
from ade.records.problems import Problem
from ade.records.recipe import Scoring
from ade.sandbox.process import Sandbox
from ade.sandbox.wire import FILENAME
from ade.scoring.graders.answers import marked_answer, visible_text
from ade.scoring.graders.grades import Canary, Grade, Grader, require_verdict

_SIGNATURE = "`grade(problem: dict, response: str)`"
_CANARY_PROBLEMS = 2
_CURE = "`grade` must give a problem's own answer a good score, and an empty response a lower one."
# A process that dies twice on one response died of that response.
_TRIES = 2
_LONGEST_ANSWER = 200


class Tried(NamedTuple):
    grade: Grade
    fault: str | None = None
    """Why `grade` gave no score: it raised, or ran out of time."""


class NoScore(CanaryMissed):
    """The grader returned something that is no score, which is its own fault and not the response's."""


class CustomGrader(Grader):
    def __init__(self, scoring: Scoring) -> None:
        if not scoring.grader.source:
            raise InputError(f"A custom grader needs `source`. Give --grader a Python file that defines {_SIGNATURE}.")
        self.name = scoring.grader.file or "scoring.grader.source"
        self._source = scoring.grader.source
        self._pass_mark = scoring.grader.pass_mark
        self._settings = scoring.sandbox.model_copy(update={"timeout_s": scoring.grader.timeout_s})
        self._lock = threading.Lock()
        try:
            self._sandbox = Sandbox(self._source, self._settings)
        except StrategyError as error:
            raise InputError(f"The grader {self.name} does not load. {self._in_its_name(error)}") from error
        if "grade" not in self._sandbox.functions:
            self._sandbox.close()
            raise InputError(f"The grader {self.name} does not define {_SIGNATURE}. Add it as a top-level function.")

    def grade(self, pairs: Sequence[tuple[Problem, str]]) -> list[Grade]:
        return [self.attempt(problem, response).grade for problem, response in pairs]

    def attempt(self, problem: Problem, response: str) -> Tried:
        """Raises `NoScore` if `grade` returns anything but a score."""
        answer = marked_answer(response) or visible_text(response).strip()[:_LONGEST_ANSWER] or None
        fault = ""
        with self._lock:
            for _ in range(_TRIES):
                try:
                    self._revive()
                except AdeError as error:
                    return Tried(Grade(answer, None), str(error))
                try:
                    returned = self._sandbox.call("grade", _row(problem), response)
                except StrategyError as error:
                    fault = self._in_its_name(error)
                    if self._sandbox.alive:
                        break
                else:
                    return Tried(self._read(answer, returned, problem))
        return Tried(Grade(answer, False), fault)

    def reference(self, problem: Problem) -> str:
        """The form of the problem's own answer that scores best: its solution, the bare answer, or that in a box."""
        scores = {}
        for form in dict.fromkeys(filter(None, (problem.solution, problem.answer, rf"\boxed{{{problem.answer}}}"))):
            scores[form] = self.attempt(problem, form).grade.score or 0.0
            if scores[form] == 1 or not self._sandbox.alive:
                break
        return max(scores, key=scores.__getitem__)

    def check_canaries(self, problems: Sequence[Problem]) -> int:
        known = [each for each in problems[:_CANARY_PROBLEMS] if each.answer]
        for problem in known:
            form = self.reference(problem)
            right, empty = self.attempt(problem, form), self.attempt(problem, "")
            best, least = right.grade.score, empty.grade.score
            passes = None if best is None else best >= self._pass_mark
            require_verdict(Canary(problem, form, True), passes, f"{right.fault or ''} {_CURE}".strip())
            require_verdict(Canary(problem, "", False), None if least is None else least >= (best or 0.0), _CURE)
        return 2 * len(known)

    def close(self) -> None:
        self._sandbox.close()

    def _read(self, answer: str | None, returned: JsonValue, problem: Problem) -> Grade:
        if isinstance(returned, bool):
            return Grade(answer, returned)
        if isinstance(returned, int | float) and 0 <= returned <= 1:
            return Grade.of_score(answer, float(returned))
        shown = reprlib.repr(returned).replace("nan", "NaN") if isinstance(returned, float) else reprlib.repr(returned)
        raise NoScore(
            f"`grade` in {self.name} returned {shown} for problem {problem.id}. Return True, False or a number from 0 "
            "to 1."
        )

    def _revive(self) -> None:
        if not self._sandbox.alive:
            self._sandbox.close()
            self._sandbox = Sandbox(self._source, self._settings)

    def _in_its_name(self, error: StrategyError) -> str:
        told = str(error).replace("the sandbox's `timeout_s`", "scoring.grader.timeout_s")
        return told.replace(FILENAME, self.name).replace("A strategy", "A grader")


def _row(problem: Problem) -> dict[str, JsonValue]:
    """The user's columns under their own names. Where a name is also one of ADE's fields, a field that is set wins."""
    own = problem.model_dump(exclude={"columns"})
    return own | problem.columns | {name: value for name, value in own.items() if value is not None}
