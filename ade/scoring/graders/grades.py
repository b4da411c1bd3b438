"""What every grader gives, and the canary check that they share."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple, Self

from ade.errors import CanaryMissed
from ade.records.problems import Problem

SCORE_DIGITS = 9
_SHOWN_CHARS = 120


class Grade(NamedTuple):
    answer: str | None
    correct: bool | None
    """None only when the grading worker died, or the Judge gave no score, through no fault of the response."""
    credit: float | None = None
    """In [0, 1], from a grader that gives partial credit."""

    @classmethod
    def of_score(cls, answer: str | None, score: float) -> "Grade":
        """Only full marks are correct. Rounding keeps two ways to one score from looking like a spread."""
        score = round(score, SCORE_DIGITS)
        return cls(answer, score == 1, score)

    @property
    def score(self) -> float | None:
        return self.credit if self.credit is not None or self.correct is None else float(self.correct)


class Canary(NamedTuple):
    problem: Problem
    response: str
    correct: bool


class Grader(ABC):
    """A context manager that any thread may use."""

    @abstractmethod
    def grade(self, pairs: Sequence[tuple[Problem, str]]) -> list[Grade]:
        """One grade for each problem and response. A response whose own grading times out or raises is wrong."""

    @abstractmethod
    def check_canaries(self, problems: Sequence[Problem]) -> int:
        """Grades known answers afresh and says how many. Raises `CanaryMissed` at the first that comes out wrong."""

    @abstractmethod
    def close(self) -> None:
        """Ends any process that the grader started."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def require_verdict(canary: Canary, verdict: bool | None, cure: str) -> None:
    if verdict == canary.correct:
        return
    outcome = {True: "accepted", False: "rejected", None: "could not grade"}[verdict]
    raise CanaryMissed(
        f"The grader {outcome} the known {'right' if canary.correct else 'wrong'} response "
        f"{canary.response[-_SHOWN_CHARS:]!r} to problem {canary.problem.id} (answer {canary.problem.answer!r}). {cure}"
    )
