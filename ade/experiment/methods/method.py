"""What the harness needs from a way to train."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, TypeVar

from ade.records.config import RunConfig
from ade.records.evidence import Fields, Table
from ade.records.jobs import GrpoJob, MeasureResult, ScriptJob, Selection, SftJob, TrainResult
from ade.records.problems import Group, Problem, Rollout, Trajectory
from ade.records.recipe import Binding
from ade.records.verdicts import RealizationCheck, ValidityRow
from ade.tasks.contract import Pool
from ade.tasks.pools import TrainingData

T = TypeVar("T")
TrainingJob = GrpoJob | SftJob | ScriptJob

REHEARSED_UPDATES = 2
NEARLY_ALL = 0.9
EXAMPLES = 6


@dataclass(frozen=True)
class Fit:
    """The training data within the token limit."""

    tokens: dict[str, int]
    notes: list[str]


@dataclass(frozen=True)
class Done:
    """A job, and what the engine made of it."""

    job: TrainingJob
    result: TrainResult
    record: bytes
    """The content of the method's `record_file`."""


@dataclass(frozen=True)
class Examined:
    tables: tuple[Table, ...]
    realization: RealizationCheck
    consumed: tuple[tuple[str, ...], ...]
    validity: tuple[ValidityRow, ...] = ()
    """The rows that need more than the telemetry."""
    plain_advantages: bool = False
    """Every advantage was the one that the outcome alone gives."""


@dataclass(frozen=True)
class Refusal:
    reason: str
    flags: tuple[str, ...] = ()
    """What to add to the command, where that alone would mend it."""


@dataclass(frozen=True)
class Forecast:
    """What pre-flight's updates say of one whole training."""

    refusal: Refusal | None
    samples: Sequence[Rollout]
    """What the model wrote, under a method that samples."""
    sample_variance: float
    """Of one sample's grade around its problem's mean, in squared points."""
    update_seconds: float
    """For all updates."""
    reply_tokens: float | None
    """How long the trained model's responses will be, where the method can tell."""
    checkpoints: int
    stored_samples: int


class Method(ABC):
    record_file: ClassVar[str]
    """Where its job leaves the record of what was trained on."""

    @abstractmethod
    def recipe(self, config: RunConfig) -> str:
        """One sentence for the task's brief."""

    @abstractmethod
    def fit(self, config: RunConfig, data: TrainingData, measured: MeasureResult, prompt_limit: int) -> Fit:
        """Leaves out and counts what is too long, and raises `InputError` if too little is left."""

    @abstractmethod
    def job(
        self, config: RunConfig, pool: Pool, binding: Binding, selection: Selection | None, seed: int
    ) -> TrainingJob:
        """The binding, with the rest of the job from the frozen configuration."""

    @abstractmethod
    def rehearsal(self, job: TrainingJob, pool: Pool) -> TrainingJob:
        """The baseline's job cut down to `REHEARSED_UPDATES` at full length."""

    @abstractmethod
    def forecast(self, config: RunConfig, rehearsed: Done) -> Forecast: ...

    @abstractmethod
    def validity(self, result: TrainResult, canary_misses: int) -> tuple[ValidityRow, ...]: ...

    @abstractmethod
    def examine(self, done: Done, pool: Pool) -> Examined:
        """The evidence of a training, and whether it consumed what the job prescribed."""

    @abstractmethod
    def recorded_groups(self, config: RunConfig, pool: Pool, record: bytes) -> list[Group]:
        """From pre-flight's record, for `Contract.realize`."""

    @abstractmethod
    def examples(self, pool: Pool) -> tuple[Problem | Trajectory, ...]:
        """For the Builder."""

    @abstractmethod
    def statistics(self, pool: Pool) -> Fields:
        """For the Builder."""


class OwnMethod(Method):
    """One of ADE's own, whose recipe it can therefore change."""

    @abstractmethod
    def job(
        self, config: RunConfig, pool: Pool, binding: Binding, selection: Selection | None, seed: int
    ) -> GrpoJob | SftJob: ...

    @abstractmethod
    def halved(self, job: TrainingJob, learning_rate: float, selection: Selection) -> GrpoJob | SftJob:
        """For the sweep and for pilots: the job with half its updates at that rate, scored once at the end."""


def evenly_spaced(items: Sequence[T], count: int) -> tuple[T, ...]:
    """Beginning with the first."""
    count = min(count, len(items))
    return tuple(items[place * len(items) // count] for place in range(count))
