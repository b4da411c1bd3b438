"""All that the orchestrator does differently for each kind of Run.

Reading or steering a Run must stay quick, so a kind imports its loop only in the methods that need it.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from ade.errors import InputError
from ade.memory.history import History
from ade.records import events as ev
from ade.records.base import Record
from ade.records.config import Role, RunConfig
from ade.records.ids import PlanId, TrainingId
from ade.records.jobs import EvalJob, GrpoJob, Job, SftJob
from ade.records.research.actions import Action
from ade.records.research.views import Integrity

if TYPE_CHECKING:
    from ade.experiment.context import Context
    from ade.orchestrator.estimate import Budget, Estimate, Sizes
    from ade.research.outside import RemoteActionApi
    from ade.roles.agent import Agent
    from ade.tasks.task import Task

FEWEST_SEEDS = 2
Rule = tuple[tuple[str, ...], str]
"""Keys or whole sections, and the rest of a sentence that says why they do nothing."""


@dataclass(frozen=True)
class Export:
    subject: str
    training: TrainingId
    files: Mapping[str, str]
    """What goes beside the model, by name."""
    base: tuple[str, str] | None = None
    """The model that it was trained from, and its digest, if that is not the Run's."""


@dataclass(frozen=True)
class Forecast:
    """What a dry run can tell."""

    jobs: Mapping[str, Job]
    """One of each kind that the Run would start."""
    trainings: tuple[GrpoJob | SftJob, ...]
    """One of each method by which it may train."""
    lacks: tuple[str, ...] = ()
    estimate: Estimate | None = None
    budget: Budget | None = None


def seeds_to_confirm(history: History, asked: int | None) -> int:
    seeds = history.config.confirm.seeds if asked is None else asked
    if seeds is None or seeds < FEWEST_SEEDS:
        raise InputError(f"Confirmation needs {FEWEST_SEEDS} or more seeds an arm. Add --seeds 5, say.")
    return seeds


class RunKind(ABC):
    largest_delivery: ClassVar[type[Record]]
    agents_actions: ClassVar[Sequence[type[Action]]] = ()
    """With `largest_delivery`, what a model is tried with before the Run begins."""

    @abstractmethod
    def check(self, task: Task, config: RunConfig) -> None:
        """Raises `InputError` for a configuration that is not of this kind."""

    @abstractmethod
    def idle_settings(self, task: Task, config: RunConfig) -> Iterator[Rule]: ...

    @abstractmethod
    def unused_sections(self, task: Task) -> tuple[str, ...]:
        """Of the configuration, for a method by which the task never trains."""

    @abstractmethod
    def check_agents(self, task: Task, config: RunConfig, given: Collection[Role] = ()) -> None:
        """`given` are the roles that the caller plays with agents of its own."""

    @abstractmethod
    def builtin_agent(self, task: Task, config: RunConfig) -> Agent: ...

    @abstractmethod
    def forecast(self, task: Task, config: RunConfig, sizes: Sizes, evaluation: EvalJob) -> Forecast: ...

    @abstractmethod
    def conduct(self, context: Context) -> None:
        """The Run from wherever it stands to its end."""

    @abstractmethod
    def wind_up(self, context: Context) -> None:
        """In place of the rest of `conduct`, after `ade cancel`. No job runs in it, and no agent delivers."""

    @abstractmethod
    def guide(self, history: History, guided: ev.Guided, over: bool) -> str:
        """Enters the guidance in the log once, and says who will read it. `over` is whether no more work will begin."""

    @abstractmethod
    def ask_confirmation(self, history: History, seeds: int | None, say: Callable[[str], None]) -> str | None:
        """Enters the request in the log and returns it in words, unless there is nothing new to do."""

    @abstractmethod
    def export(self, history: History, subject: str | None, adapter: bool) -> Export:
        """Of the Run's result, unless another subject is named."""

    @abstractmethod
    def faults(self, history: History) -> list[str]:
        """For `ade audit`, of a Run whose files are whole."""

    def flags(self, history: History) -> Integrity | None:
        """What the integrity checks find in its files as they are now, where agents could cheat."""
        return None

    def extend(self, history: History, plans: int) -> bool:
        """Gives each lane `plans` Plans in all. False if that is what an unfinished Run is working towards already."""
        raise InputError(f"{history.store.folder} is open research, which has no Plans. Leave out --plans.")

    def fork_points(self, history: History) -> list[PlanId]:
        raise InputError(f"{history.store.folder} is open research, which has no lanes of Plans to branch before.")

    def merge_candidates(self, history: History) -> list[str]:
        """The best first."""
        raise InputError("In open research a merge is an experiment, which Workers submit. Leave out --merge-top.")

    def actions(self, history: History, actor: str | None) -> RemoteActionApi:
        """For `ade exp` and `ade mcp`."""
        raise InputError(f"{history.store.folder} is a Run of {history.config.task}, which is not open research.")
