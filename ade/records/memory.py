"""Numbered, immutable versions of what one Plan, or the whole Run, has learned."""

from ade.records.base import Record
from ade.records.deliveries import Lesson, PlanSummary
from ade.records.verdicts import Hypothesis, Outcome, Portfolio


class TrialMemory(Record):
    outcome: Outcome
    portfolio: Portfolio
    summary: PlanSummary | None
    """None when the Plan Summarizer failed for good, which leaves the measured facts alone."""

    @property
    def hypothesis(self) -> Hypothesis:
        return self.summary.hypothesis if self.summary else "inconclusive"


class PlanMemory(Record):
    plan: str
    trials: tuple[TrialMemory, ...] = ()

    @property
    def version(self) -> int:
        return len(self.trials)


class KeptLesson(Lesson):
    id: str
    imported_from: str | None = None


class RunMemory(Record):
    version: int
    overview: str
    lessons: tuple[KeptLesson, ...]
