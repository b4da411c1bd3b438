"""`summary.json`. Its fields may grow, and keep their meaning."""

from pydantic import Field

from ade.records.arms import ArmSummary
from ade.records.base import Record
from ade.records.config import Mode
from ade.records.deliveries import Relation
from ade.records.events import HeldOutScore, RunState
from ade.records.llm import Usage
from ade.records.problems import Metric, Score
from ade.records.research.views import ResearchSummary
from ade.records.verdicts import Confirmation, Hypothesis, Interval, Portfolio, RealizationVerdict, TrialStatus


class TrialSummary(Record):
    id: str
    title: str
    relation: Relation
    status: TrialStatus
    average: float | None
    pass_: float | None = Field(alias="pass")
    seeds: int = 1
    comparator: str
    delta: Interval | None
    """On the task's first metric, against the comparator."""
    delta_baseline: Interval | None
    delta_base: Interval | None = None
    realization: RealizationVerdict | None
    hypothesis: Hypothesis | None
    portfolio: Portfolio | None
    red: tuple[str, ...]
    """The validity rows that are red."""


class Spend(Record):
    usage: Usage
    usd: float | None
    """None if one of its models has no price."""


class Cost(Record):
    tokens: int
    usd: float
    engine_seconds: float
    reused_seconds: float = 0.0
    """What the results taken from the cache had cost the engine. It is not part of `engine_seconds`."""
    wall_seconds: float
    by_role: dict[str, Spend]
    by_subject: dict[str, Spend]
    """By Trial; the Coordinator's calls go under their Plan."""
    unpriced: tuple[str, ...]
    """Models whose tokens are counted and whose dollars are not."""


class Fork(Record):
    parent: str
    before: str
    """The Plan."""

    def __str__(self) -> str:
        return f"Forked from {self.parent} before {self.before}"


class Summary(Record):
    format: int = 1
    task: str
    profile: str
    agent: str
    agents: dict[str, str]
    seed: int
    mode: Mode = "ade"
    forked: Fork | None = None
    state: RunState
    verdict: str
    metric: Metric
    base: Score | None
    baseline: Score | None
    best: str | None
    against_base: Interval | None = None
    """In the loop, on `metric`: the gain over the untrained model of the best Trial, or else of the baseline."""
    trials: tuple[TrialSummary, ...]
    run_memory_version: int | None
    held_out: tuple[HeldOutScore, ...]
    confirmation: Confirmation | None
    trainings: int = 0
    """All that the Run has made or taken from the cache, pilots and controls among them."""
    limit_reached: bool
    reused: tuple[str, ...]
    cost: Cost
    arms: tuple[ArmSummary, ...] = ()
    """Of `ade compare`, the reference first."""
    research: ResearchSummary | None = None
    """Of an open Run, which has no `trials`. Its `best` is an experiment, and its `baseline` the default recipe."""
