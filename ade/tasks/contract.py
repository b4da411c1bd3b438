"""The seam between a kind of strategy and the harness."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar, Literal

from ade.records.bindings import Binding, MethodName
from ade.records.config import RunConfig
from ade.records.evidence import Table
from ade.records.jobs import TrainResult
from ade.records.problems import Group, Problem, RowFeatures
from ade.records.trajectories import Trajectory
from ade.records.verdicts import Realization
from ade.scoring.judge import Judge


@dataclass(frozen=True)
class Pool:
    """The training data that fits the token limit: problems for GRPO, trajectories for SFT."""

    problems: tuple[Problem, ...]
    tokens: Mapping[str, int]
    """By id: of a problem's prompt, or of a whole trajectory."""
    trajectories: tuple[Trajectory, ...] = ()
    features: Mapping[str, RowFeatures] = field(default_factory=dict)
    """By id, where `data.features` is set."""


@dataclass(frozen=True)
class Training:
    """What the engine recorded of one training."""

    result: TrainResult
    consumed: tuple[tuple[str, ...], ...]
    """For each update, the ids of the problems or trajectories that it drew."""
    rerun: Callable[[Binding], TrainResult | None]
    """Trains another binding on the same seed, unless that is done already. None if the training failed."""


@dataclass(frozen=True)
class Bench:
    """The fixed inputs that a strategy is probed on. It holds no evaluation problem."""

    config: RunConfig
    load_pool: Callable[[], Pool]
    judge: Callable[[], AbstractContextManager[Judge]]
    """Opens the configured Judge. What it spends is billed to the Run."""

    @cached_property
    def pool(self) -> Pool:
        # Counting tokens loads the model, which a contract that never reads the pool should not wait for.
        return self.load_pool()


class Contract(ABC):
    """Says what a strategy file must define, how it is probed, and how it binds to the engine."""

    name: ClassVar[str]
    method: ClassVar[MethodName] = "grpo"
    """How its strategies are trained. `bind` returns that method's binding."""
    judges: ClassVar[Literal["rollouts", "pool", "nothing"]] = "pool"
    """What a strategy may have the Judge read, from which a dry run counts its calls."""
    version: ClassVar[int] = 1
    """Raise it when the same strategy would train differently. A Run resumes only under its own version."""

    @abstractmethod
    def guide(self, config: RunConfig) -> str:
        """The contract in Markdown, with an example, for whoever writes strategies."""

    @abstractmethod
    def baseline(self) -> str:
        """The source of the generic strategy."""

    @abstractmethod
    def bind(self, source: str, bench: Bench) -> Binding:
        """Admits a strategy, running it only in the sandbox, or raises `StrategyError` with what to mend."""

    def realize(self, binding: Binding, bench: Bench, recorded: Sequence[Group]) -> Realization:
        """What the strategy really does. `recorded` are groups that the untrained model wrote; SFT records none."""
        return Realization(report="The strategy was admitted.", fingerprint=binding.digest())

    def evidence(self, binding: Binding, bench: Bench, training: Training) -> Sequence[Table]:
        """The contract's own tables for the evidence package, which the Analyzer reads blind."""
        return ()
