"""What each role may see. A view's fields are its allow-list: what has no field here cannot reach the role."""

from typing import ClassVar

from pydantic import Field

from ade.records.base import Record
from ade.records.config import Role
from ade.records.deliveries import Analysis, Audit, Criterion, MoveChoice, Plan, ReviewDesign, Strategy
from ade.records.evidence import Fields, TableRef
from ade.records.memory import PlanMemory, RunMemory, TrialMemory
from ade.records.problems import Metric, Problem, Score, Trajectory
from ade.records.verdicts import Hypothesis, Interval, Outcome, Portfolio, Realization

ARCHIVE = "archive"
"""In place of a Trial's id, for the tables that hold a long Run's earlier Plans."""


class TaskBrief(Record):
    name: str
    description: str
    order: tuple[Metric, Metric]
    contract: str
    """What a strategy must define, and the rules that admit it."""
    recipe: str


class MoveBrief(Record):
    name: str
    summary: str
    values: tuple[float, ...]


class TrialEntry(Record):
    strategy: Strategy | None
    outcome: Outcome
    hypothesis: Hypothesis
    portfolio: Portfolio


class PlanEntry(Record):
    id: str
    plan: Plan
    finished: bool
    trials: tuple[TrialEntry, ...]


class Ranked(Record):
    trial: str
    score: Score
    gain: Score = Score(average=0, pass_=0)
    """Over the baseline on the same seeds. It ranks the Trials, whose scores may be from different seeds."""
    seeds: int = 1

    @classmethod
    def of(cls, outcome: Outcome) -> "Ranked":
        compared = outcome.against_baseline
        assert outcome.score and compared
        # Rounded, so that equal gains tie whatever the order in which they were summed.
        gain = Score(average=round(compared.average.value, 6), pass_=round(compared.pass_.value, 6))
        return cls(trial=outcome.trial, score=outcome.score, gain=gain, seeds=outcome.seeds)


class Offer(Record):
    """One more seed for a Trial and its comparator."""

    trial: str
    trainings: int
    delta: Interval
    """Against the comparator, now."""
    margin_after: float
    """About half the width that this interval would then have."""


class AuditEntry(Record):
    id: str
    scope: tuple[str, ...]
    audit: Audit


class PlanFile(Record):
    """A record of the archive."""

    entry: PlanEntry
    analyses: dict[str, Analysis]
    audits: tuple[AuditEntry, ...]


class View(Record):
    role: ClassVar[Role]
    subject: str
    tables: tuple[TableRef, ...] = ()
    notes: str | None = None
    """A continuing agent's own, in a mode that has one."""


class CoordinatorView(View):
    role = "coordinator"
    task: TaskBrief
    seed: int
    guidance: tuple[str, ...] = ()
    """The operator's, oldest first."""
    sees_peers: bool = True
    """Without, the Run has other Plans, and the view holds nothing of them."""
    set_aside: tuple[Plan, ...] = ()
    """Choices that other forks are playing out from this point."""
    memory: RunMemory | None
    catalog: tuple[PlanEntry, ...]
    archived: dict[str, tuple[MoveChoice, ...]] = Field(default={})
    """The Plans that are in the archive alone, each with its moves."""
    ranking: tuple[Ranked, ...]
    analyses: dict[str, Analysis]
    audits: tuple[AuditEntry, ...]
    plans_left: int
    trials_per_plan: int
    may_request_audit: bool
    replications_left: int = 0
    offers: tuple[Offer, ...] = ()
    """The replications that it may ask for."""
    moves: tuple[MoveBrief, ...]
    measures: dict[str, str] = Field(default={})
    """What a Plan may make predictions of: each diagnostic or TABLE.FIELD, with its meaning."""


class SourceStrategy(Record):
    trial: str
    source: str


class BuilderView(View):
    role = "builder"
    task: TaskBrief
    plan: Plan
    memory: PlanMemory
    sources: tuple[SourceStrategy, ...]
    examples: tuple[Problem | Trajectory, ...]
    statistics: Fields


class RevisionView(BuilderView):
    draft: Strategy
    realization: Realization
    revisions_left: int


class Coverage(Record):
    table: str
    at_least: int
    at_most: int


class DesignView(View):
    role = "analyzer"
    task: TaskBrief
    strategy: str
    coverage: tuple[Coverage, ...]
    known_criteria: dict[str, tuple[Criterion, ...]] = Field(default={})
    """By table. When the Review Worker is a program, these are the only criteria that it can answer."""


class FindingsView(View):
    role = "analyzer"
    task: TaskBrief
    strategy: str
    design: ReviewDesign


class LabellingView(View):
    role = "review_worker"
    criteria: tuple[Criterion, ...]
    records: dict[str, Fields]


class Dossier(Record):
    """The claims made on one Trial."""

    trial: str
    plan: Plan
    strategy: Strategy | None
    outcome: Outcome
    analysis: Analysis | None


class ReviewerView(View):
    role = "reviewer"
    task: TaskBrief
    question: str
    scope: tuple[Dossier, ...]


class PlanSummaryView(View):
    role = "plan_summarizer"
    order: tuple[Metric, Metric]
    smallest_gain: float
    plan: Plan
    memory: PlanMemory
    strategy: Strategy | None
    outcome: Outcome
    analysis: Analysis | None
    audit: Audit | None


class RunSummaryView(View):
    role = "run_summarizer"
    order: tuple[Metric, Metric]
    memory: RunMemory
    update: TrialMemory
    catalog: tuple[PlanEntry, ...]
    ranking: tuple[Ranked, ...]


def finding_id(trial: str, index: int) -> str:
    return f"{trial}/F{index + 1}"
