"""The event log's vocabulary. An event's class and `key` name it, and each can be committed only once."""

from typing import Literal

from ade.records.base import Record
from ade.records.config import Role, RunConfig, Spender
from ade.records.deliveries import Analysis, Audit, Plan, ReviewDesign, Strategy
from ade.records.evidence import TableRef
from ade.records.jobs import TrainResult
from ade.records.llm import Usage
from ade.records.memory import KeptLesson, TrialMemory
from ade.records.problems import Metric, Score
from ade.records.verdicts import (
    Confirmation,
    FailedStatus,
    Interval,
    Outcome,
    Portfolio,
    Preflight,
    Realization,
    RealizationCheck,
    ValidityRow,
)

RUN = "run"
"""The key of the events that happen once in a Run."""

RunState = Literal["running", "paused", "finished", "cancelled", "failed"]


class Event(Record):
    key: str


class ProblemSetRef(Record):
    name: str
    count: int
    blob: str


class PromptRef(Record):
    name: str
    blob: str


class RunStarted(Event):
    config: RunConfig
    config_digest: str
    contract: str
    order: tuple[Metric, Metric]
    train: ProblemSetRef
    trajectories: ProblemSetRef | None = None
    """The pool of a Run that trains by SFT, whose `train` is empty."""
    in_loop: ProblemSetRef
    held_out: tuple[ProblemSetRef, ...]
    earlier_looks: int = 0
    """At the same held-out sets, by the Run whose memory this one starts from."""
    prompts: tuple[PromptRef, ...] = ()
    imported: tuple[KeptLesson, ...]
    notes: tuple[str, ...]


class ModelMeasured(Event):
    model_digest: str
    platform: str
    checkpoint_bytes: int
    prompt_tokens: dict[str, int]
    """For the training problems, or the whole trajectories, that fit the token limit."""
    notes: tuple[str, ...]


class Preflighted(Event):
    preflight: Preflight
    rollouts: str
    seconds: float


class PlanAdmitted(Event):
    lane: int
    plan: Plan
    comparator: str
    target: str


class PlanAbandoned(Event):
    """The Coordinator delivered no admissible Plan, which uses up the Plan's place in the budget."""

    reason: str


class TrialFrozen(Event):
    plan: str
    plan_digest: str
    plan_memory_version: int
    run_memory_version: int
    config_digest: str


class StrategyAdmitted(Event):
    strategy: Strategy
    binding: str
    realization: Realization | None
    drafts: int


class BaselineRealized(Event):
    """Apart from its admission, because realizing needs the groups that pre-flight records with the baseline."""

    realization: Realization


class AttemptFailed(Event):
    step: str
    fault: str
    message: str


class Trained(Event):
    """Keyed `<trial>/<seed name>`."""

    result: TrainResult
    rollouts: str
    """The engine's record of what it trained on: rollouts under GRPO, consumed trajectories under SFT."""
    checkpoint: str
    reused: bool


class Evaluation(Event):
    score: Score
    samples: int
    correct: str
    """A blob with the count of correct samples for each problem."""
    responses: str
    seconds: float
    reused: bool


class Evaluated(Evaluation):
    """On the in-loop set. Keyed `<trial>/<seed name>`."""


class HeldOutEvaluated(Evaluation):
    """Keyed `<trial>/<seed name>/<set>`. It belongs to the operator: no view, ranking or memory reads it."""


class TrialFailed(Event):
    status: FailedStatus
    reason: str


class EvidencePackaged(Event):
    strategy: str
    """Without comments or docstrings."""
    tables: tuple[TableRef, ...]
    realization: RealizationCheck
    validity: tuple[ValidityRow, ...]


class ReviewDesigned(Event):
    design: ReviewDesign | None
    failure: str | None = None


class ReviewLabelled(Event):
    tables: tuple[TableRef, ...]


class Analyzed(Event):
    analysis: Analysis | None
    failure: str | None = None


class Audited(Event):
    """Keyed by the Trial, by the Plan whose Coordinator asked, or by `RUN` at the end."""

    scope: tuple[str, ...]
    question: str
    audit: Audit | None
    failure: str | None = None


class Adjudicated(Event):
    outcome: Outcome
    portfolio: Portfolio
    lead: Interval | None
    """For a new best, over the best that it replaced."""


class PlanMemoryPublished(Event):
    """Keyed by the Trial. It waits in the queue until a `RunMemoryPublished` has the same key."""

    plan: str
    version: int
    update: TrialMemory
    failure: str | None = None


class RunMemoryPublished(Event):
    """Keyed by the Trial. It holds the change from the version before."""

    version: int
    overview: str
    added: tuple[KeptLesson, ...]
    retired: tuple[str, ...]
    failure: str | None = None


class ViewShown(Event):
    role: Role
    subject: str
    blob: str


class DeliveryJudged(Event):
    """Keyed `<view's key>/<try>`. No faults means that it was admitted."""

    role: Role
    subject: str
    number: int
    faults: tuple[str, ...]


class ModelCalled(Event):
    """One turn, keyed `<view's key>/<turn>`; or all the requests that a Judge made in one job."""

    role: Spender
    subject: str
    model: str
    usage: Usage
    usd: float | None
    """None where the configuration has no price for the model."""
    exchanges: str
    """A blob with a request and its reply on each line."""


class LimitReached(Event):
    """No Trial starts after it."""

    reason: str


class ResearchClosed(Event):
    leaders: tuple[str, ...]


class ConfirmationAsked(Event):
    seeds: int


class HeldOutScore(Record):
    trial: str
    in_loop: float
    sets: dict[str, Score]
    macro: float
    against_baseline: Interval | None


class HeldOutOpened(Event):
    """One look at the held-out sets, keyed by its number."""

    scores: tuple[HeldOutScore, ...]
    confirmation: Confirmation | None


class StateChanged(Event):
    """An entry of the operator ledger, keyed by its number."""

    state: RunState
    reason: str
