"""A task author's `grade(problem: dict, response: str) -> bool`, run in the sandbox."""

import threading
from collections.abc import Sequence

from ade.errors import AdeError, InputError, StrategyError
from ade.records.problems import Problem
from ade.records.recipe import Scoring
from ade.sandbox.process import Sandbox
from ade.scoring.answers import extract_answer
from ade.scoring.grades import Canary, Grade, Grader, require_verdict

_SIGNATURE = "`grade(problem: dict, response: str) -> bool`"
_CANARY_PROBLEMS = 2
_CURE = "The task's `grade` must return True for a problem's own solution, and False for an empty response."
# A process that dies twice on one response died of that response.
_TRIES = 2


class CustomGrader(Grader):
    def __init__(self, scoring: Scoring) -> None:
        if not scoring.grader.source:
            raise InputError(f"A custom grader needs `source`. Give it Python that defines {_SIGNATURE}.")
        self._source = scoring.grader.source
        self._settings = scoring.sandbox.model_copy(update={"timeout_s": scoring.grader.timeout_s})
        self._lock = threading.Lock()
        self._last_fault = ""
        try:
            self._sandbox = Sandbox(self._source, self._settings)
        except StrategyError as error:
            raise InputError(f"The custom grader does not load. {error}") from error
        if "grade" not in self._sandbox.functions:
            self._sandbox.close()
            raise InputError(f"The custom grader does not define {_SIGNATURE}. Add it as a top-level function.")

    def grade(self, pairs: Sequence[tuple[Problem, str]]) -> list[Grade]:
        with self._lock:
            return [Grade(extract_answer(response), self._verdict(problem, response)) for problem, response in pairs]

    def check_canaries(self, problems: Sequence[Problem]) -> int:
        canaries = []
        for problem in problems[:_CANARY_PROBLEMS]:
            canaries.append(Canary(problem, problem.solution or rf"\boxed{{{problem.answer}}}", True))
            canaries.append(Canary(problem, "", False))
        with self._lock:
            for canary in canaries:
                verdict = self._verdict(canary.problem, canary.response)
                require_verdict(canary, verdict, f"{self._last_fault} {_CURE}".strip())
        return len(canaries)

    def close(self) -> None:
        self._sandbox.close()

    def _verdict(self, problem: Problem, response: str) -> bool | None:
        self._last_fault = ""
        for _ in range(_TRIES):
            if not self._revive():
                return None
            try:
                verdict = self._sandbox.call("grade", problem.model_dump(), response)
            except StrategyError as error:
                self._last_fault = str(error)
                if self._sandbox.alive:
                    return False
            else:
                if not isinstance(verdict, bool):
                    self._last_fault = f"`grade` returned a {type(verdict).__name__}, not a bool."
                return verdict is True
        return False

    def _revive(self) -> bool:
        if not self._sandbox.alive:
            self._sandbox.close()
            try:
                self._sandbox = Sandbox(self._source, self._settings)
            except AdeError as error:
                self._last_fault = str(error)
                return False
        return True
