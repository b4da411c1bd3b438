"""Numbered, immutable versions of what one Plan, or the whole Run, has learned."""

from ade.records.base import Record
from ade.records.deliveries import Lesson, PlanSummary
from ade.records.problems import Metric
from ade.records.verdicts import Hypothesis, Interval, Outcome, Portfolio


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


class Effect(Record):
    """What a Trial did to the task's first metric."""

    trial: str
    against: str
    delta: Interval
    seeds: int

    @classmethod
    def all_of(cls, outcome: Outcome, metric: Metric) -> tuple["Effect", ...]:
        """Against the baseline, and against the Trial that it changes."""
        compared = {each.against: each for each in (outcome.against_baseline, outcome.against_comparator) if each}
        return tuple(
            cls(trial=outcome.trial, against=against, delta=each.of(metric), seeds=each.seeds)
            for against, each in compared.items()
        )

    def __str__(self) -> str:
        noise = ", sampling noise only" if self.delta.covers == "sampling_only" else ""
        return (
            f"{self.trial} is {self.delta} against {self.against} on {self.seeds} seed{'s' * (self.seeds > 1)}{noise}"
        )


class KeptLesson(Lesson):
    id: str
    effects: tuple[Effect, ...] = ()
    """Of the Trials that it rests on. In the latest memory they follow the seeds that those have had since."""
    imported_from: str | None = None


class RunMemory(Record):
    version: int
    overview: str
    lessons: tuple[KeptLesson, ...]
