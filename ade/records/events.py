"""The event log's vocabulary. An event's class and `key` name it, and each can be committed only once."""

import pkgutil
from importlib import import_module
from pathlib import Path
from typing import Any, Literal

from ade.errors import InputError
from ade.records.base import Record
from ade.records.compute import Device, Precision, Shape
from ade.records.config import Choice, Role, RunConfig, Spender
from ade.records.deliveries import Analysis, Audit, Plan, ReviewDesign, Strategy
from ade.records.evidence import TableRef
from ade.records.jobs import TrainResult
from ade.records.llm import Usage
from ade.records.memory import KeptLesson, TrialMemory
from ade.records.problems import Metric, Score
from ade.records.verdicts import (
    Comparison,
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

_CLASSES: "dict[str, type[Event]]" = {}


class Event(Record):
    """Any module under `ade.records` may define one. The class's name is what the log stores."""

    key: str

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        if _CLASSES.setdefault(cls.__name__, cls).__module__ != cls.__module__:
            raise TypeError(f"{_CLASSES[cls.__name__].__module__} already has an event named {cls.__name__}.")


def event_class(name: str) -> type[Event]:
    if name not in _CLASSES:
        for module in pkgutil.walk_packages([str(Path(__file__).parent)], f"{__package__}."):
            import_module(module.name)
    if name not in _CLASSES:
        raise InputError(f"This Run holds an event, {name}, that this ADE does not know. Upgrade ADE.")
    return _CLASSES[name]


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
    task_inputs: tuple[str, ...] = ()
    """The files that the task read, which agents must not."""
    choices: tuple[Choice, ...] = ()
    """The settings of `config` that were chosen from the data."""


class Configured(Event):
    """More settings were chosen, before the baseline was trained. Keyed `model`, `date`, `budget` or `sweep`."""

    config: RunConfig
    """In force from here on."""
    config_digest: str
    choices: tuple[Choice, ...]


class RateTried(Event):
    """One short training of the learning-rate sweep, keyed by its rate."""

    rate: float
    score: Score
    seconds: float


class RowsMeasured(Event):
    blob: str
    """The `RowFeatures` of the pool, by id."""
    seconds: float


class GraderTested(Event):
    """Of a grader that is paid for, and so cannot be tested before the Run exists."""

    notes: tuple[str, ...]


class ModelMeasured(Event):
    model_digest: str
    platform: str
    checkpoint_bytes: int
    prompt_tokens: dict[str, int]
    """For the training problems, or the whole trajectories, that fit the token limit."""
    notes: tuple[str, ...]
    precision: Precision = "float32"
    """Every job of the Run computes in it, wherever the Run is resumed."""
    shape: Shape | None = None
    device: Device | None = None
    shared_tokens: int = 0
    own_prompt_tokens: float = 0.0
    """The mean of a prompt, less the beginning that all of them share."""
    reads_date: bool = False
    first_prompt: str = ""
    first_target: str | None = None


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


class BaselineCompared(Event):
    against_base: Comparison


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


class Retrained(Event):
    """A training that a contract's evidence asked for, keyed `<binding's digest>/<seed name>`."""

    result: TrainResult
    reused: bool


class Evaluation(Event):
    score: Score
    samples: int
    correct: str
    """A blob with the sum of each problem's scores, which without partial credit counts its correct samples."""
    passed: str | None = None
    """With partial credit, a blob with that count."""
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
    """Keyed by the Trial, by the Plan whose Coordinator asked, or by `History.closing` at the end."""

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


class NotesKept(Event):
    """What a continuing agent wrote for itself along with a delivery. Keyed as the view that it answered."""

    subject: str
    text: str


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
    """Keyed by `History.closing`, because an extended Run closes again."""

    leaders: tuple[str, ...]


class ConfirmationAsked(Event):
    seeds: int


class HeldOutScore(Record):
    trial: str
    in_loop: float
    sets: dict[str, Score]
    macro: float
    against_baseline: Interval | None
    against_base: Interval | None = None


class HeldOutOpened(Event):
    """One look at the held-out sets, keyed by its number."""

    scores: tuple[HeldOutScore, ...]
    confirmation: Confirmation | None


class StateChanged(Event):
    """An entry of the operator ledger, keyed by its number."""

    state: RunState
    reason: str


class Guided(Event):
    """The operator's words for the Coordinators. Like the next two, it is keyed by the request that brought it."""

    text: str


class FinishAsked(Event):
    """No Plan or Trial starts after it. Those that are running end as usual, and then research closes."""


class CancelAsked(Event):
    """Running Trials end as `cancelled`, and the held-out sets stay shut."""


class Extended(Event):
    """Opens research again, whatever closed it. Keyed by its number."""

    plans: int
    """For each lane, counting those that it has had."""


class Forked(Event):
    """All that precedes it was inherited from another Run. Keyed by its number, since a fork can be forked."""

    parent: str
    before: str
    """The Plan."""
    config: RunConfig
    """In force from here on."""
    config_digest: str
    prompts: tuple[PromptRef, ...]
    earlier_looks: int
    """Those that the parent took at the held-out sets after this point."""
    set_aside: tuple[Plan, ...] = ()
    """Plans that may not be proposed as `before`."""


class CheckpointPruned(Event):
    """Keyed by the training. Its weights are gone, unless another training that is kept ended on the same ones."""

    checkpoint: str
    size_bytes: int
