"""Working on a Run as its owner, with workers of its own or ones that stay warm from one Run to the next."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from ade.engine.executors import open_executor
from ade.engine.protocols import Executor, Report
from ade.errors import Paused
from ade.interrupts import STOPPING, interruptible
from ade.memory.history import History
from ade.memory.ownership import owning
from ade.memory.store import DATABASE, SEAL, Store
from ade.orchestrator import operating
from ade.orchestrator.watcher import Watcher
from ade.records.compute import Compute
from ade.records.config import Role, RunConfig
from ade.records.jobs import BaseJob, R
from ade.roles.programs.named import program_of


class _Lent:
    def __init__(self, compute: Compute, executor: Executor) -> None:
        self.compute = compute
        self.closed = False
        self._executor = executor

    def run(self, job: BaseJob[R], folder: Path, report: Report) -> R:
        return self._executor.run(job, folder, report)

    def close(self) -> None:
        self.closed = True
        self._executor.close()


class WarmWorkers(ExitStack):
    def __init__(self) -> None:
        super().__init__()
        self._lent: _Lent | None = None

    def lend(self, compute: Compute) -> Executor:
        """A Run that fails or is cancelled closes its executor, so the next one gets another."""
        if self._lent is None or self._lent.closed or self._lent.compute != compute:
            self.close()
            self._lent = None  # In case none can be opened.
            self._lent = _Lent(compute, self.enter_context(open_executor(compute)))
        return self._lent


# Reading a Run must stay quick, so the harness and the tasks are imported only where a Run is worked on.
if TYPE_CHECKING:
    from ade.roles.agent import Agent
    from ade.tasks.task import Task


def require_run(folder: Path) -> None:
    if not (folder / DATABASE).is_file():
        Store.open(folder)  # For its explanation.


@contextmanager
def owned(folder: Path) -> Iterator[History]:
    require_run(folder)
    with owning(folder), sealing(Store.open(folder)) as store:
        yield History(store)


def work(
    history: History,
    reason: str,
    watcher: Watcher | None,
    agents: "Mapping[Role, Agent] | None" = None,
    executor: Executor | None = None,
) -> None:
    from ade.tasks.registry import task_of

    watcher = watcher or Watcher()
    if not history.cancelling:
        name_its_code(history.config, watcher)
    task = _task_in_name_only(history) if history.cancelling else task_of(history.config)
    carry_out(history.store, task, reason, watcher, agents, executor)


def name_its_code(config: RunConfig, watcher: Watcher) -> None:
    """A Run may have come from someone else, and these run outside the sandbox."""
    public, named = config.public(), []
    named += [f"the task file {config.task_file.path}"] if config.task_file else []
    named += [f"the notify command `{public.operator.notify}`"] if config.operator.notify else []
    commands = dict.fromkeys(spec for spec in map(public.agents.of, config.roles) if program_of(spec))
    named += [f"the agent `{spec}`" for spec in commands]
    named += [f"the evaluator `{' '.join(each.command)}`"] if (each := public.research.evaluator) else []
    named += [f"the command `{arm.given}`" for arm in public.compare.arms if arm.kind == "command"]
    named += [f"the tracker {each}" for each in config.operator.track if each != "tensorboard"]
    if named:
        watcher.say(f"Going on with this Run executes {' and '.join(named)}.")


def _task_in_name_only(history: History) -> "Task":
    """A cancellation binds no strategy, so none of the task's own code is loaded for it."""
    from ade.tasks.reward.contract import RewardContract
    from ade.tasks.task import Task

    return Task(name=history.config.task, description="Cancelled.", contract=RewardContract(), profiles={})


def carry_out(
    store: Store,
    task: "Task",
    reason: str,
    watcher: Watcher,
    agents: "Mapping[Role, Agent] | None",
    executor: Executor | None,
) -> None:
    history = History(store)
    try:
        with interruptible(*STOPPING) as interrupts, ExitStack() as stack:
            # The workers load torch while this process loads the harness. A cancellation needs none.
            if executor is None and not history.cancelling:
                executor = stack.enter_context(open_executor(history.config.compute))
            from ade.orchestrator.session import Session

            Session(store, task, executor, watcher, agents or {}, interrupts).carry_out(reason)
    except KeyboardInterrupt:
        raise Paused(f"Interrupted. {operating.how_to_resume(store.folder)}") from None


@contextmanager
def sealing(store: Store) -> Iterator[Store]:
    """Only a store that this owner wrote to is sealed anew, so that no command vouches for damage it found."""
    try:
        yield store
    finally:
        if not (store.folder / SEAL).exists():
            with suppress(OSError):  # The disk is full, or the Run was discarded. The hash chain stands without it.
                store.seal()
