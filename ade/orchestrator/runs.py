"""Starting a Run, and what can be done with a stored one."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from pydantic import JsonValue

from ade.engine.protocols import Executor
from ade.errors import AdeError, InputError, StrategyError
from ade.memory.files import missing_folders, write_atomically
from ade.memory.history import History
from ade.memory.inbox import Unanswered
from ade.memory.ownership import ASKED_FILE, Owned, is_owned, owning
from ade.memory.store import DATABASE, Store
from ade.orchestrator import operating
from ade.orchestrator.export import export
from ade.orchestrator.kinds import kind_of
from ade.orchestrator.notification import check_notify
from ade.orchestrator.tracking import require_trackers
from ade.orchestrator.watcher import Watcher
from ade.orchestrator.working import carry_out, name_its_code, owned, require_run, sealing, work
from ade.records import events as ev
from ade.records.config import Role, RunConfig
from ade.records.operating import Order
from ade.records.research.events import ResearchOpened
from ade.records.research.views import Integrity
from ade.records.summary import Summary
from ade.report.derived import write_everything
from ade.report.layout import RUNS_FOLDER
from ade.report.summary import summarize

# Reading a Run must stay quick, so the harness and the tasks are imported only where a Run is worked on.
if TYPE_CHECKING:
    from pandas import DataFrame

    from ade.orchestrator.comparing import GivenArm
    from ade.roles.agent import Agent
    from ade.tasks.task import Task


@dataclass(frozen=True)
class Run:
    """A Run's folder. Each property reads the store afresh."""

    folder: Path

    @property
    def summary(self) -> Summary:
        live = is_owned(self.folder)
        return summarize(self._history(), live=live)

    @property
    def config(self) -> RunConfig:
        return self._history().config

    def resume(self, plans: int | None = None, *, watcher: Watcher | None = None) -> None:
        """Goes on from wherever the Run stopped. One that has ended is left as it is, unless `plans` extends it.

        `plans` is for each lane, and counts those that it has had.
        """
        resume(self.folder, plans, watcher)

    def pause(self) -> str:
        """Stops the process that is running it, and returns once that has let go. Like the next three, it says how."""
        return self._order(Order(action="pause"))

    def finish(self, *, watcher: Watcher | None = None) -> str:
        """Lets the running Trials end, then closes and confirms. If nothing is running it, this process does that."""
        return self._order(Order(action="finish"), watcher)

    def cancel(self) -> str:
        """Ends it now. Running Trials become `cancelled`, and the held-out sets stay shut."""
        return self._order(Order(action="cancel"))

    def guide(self, text: str) -> str:
        """Every Coordinator that begins a Plan from now on reads `text`."""
        return self._order(Order(action="guide", text=operating.checked_guidance(self._history(), text)))

    def confirm(self, seeds: int | None = None, *, watcher: Watcher | None = None) -> None:
        """Retrains the winner on `seeds` fresh seeds, and compares it with the baseline on the held-out sets."""
        with owned(self.folder) as history:
            if asked := kind_of(history.config).ask_confirmation(history, seeds, (watcher or Watcher()).say):
                work(history, asked, watcher)

    def export(self, folder: str | PathLike[str], trial: str | None = None, *, adapter: bool = False) -> str:
        """Writes a Trial's strategy and model, the best one's by default, and returns that Trial's id.

        A LoRA adapter is merged into its model, unless `adapter` asks for it alone.
        """
        return export(self._history(), Path(folder), trial, adapter)

    def export_for(self, trainer: Literal["trl", "verl"], folder: str | PathLike[str], trial: str | None = None) -> str:
        """Writes a Trial's strategy in that trainer's own terms, with a script that trains by it. Returns its id."""
        from ade.orchestrator.handover.writing import hand_over

        return hand_over(self._history(), trainer, Path(folder), trial)

    def table(self, name: str | None = None) -> "DataFrame":
        """One of `ade report --table`, such as `memory` or `L1-P1-T1/steps`; by default the leaderboard or the arms."""
        from ade.report.notebook import data_frame

        return data_frame(self.folder, name)

    def _repr_html_(self) -> str:
        from ade.report.notebook import run_html

        return run_html(self.folder, self.summary)

    def audit(self) -> list[str]:
        """Every stored file that has changed and every invariant that is broken. None, in a sound Run."""
        return audit(self.folder).faults

    def _history(self) -> History:
        return History(Store.open(self.folder))

    def _order(self, order: Order, watcher: Watcher | None = None) -> str:
        """Through the inbox if the Run has an owner, and otherwise as its owner."""
        require_run(self.folder)
        while True:
            with suppress(Unanswered, Owned):  # The owner has just gone, or one has just come.
                if is_owned(self.folder):
                    return operating.send(self.folder, order)
                with owned(self.folder) as history:
                    message = operating.take(history, order, live=False)
                    if order.action in ("finish", "cancel") and not history.has_ended:
                        work(history, f"Resumed to {order.action}.", watcher)
                        return f"{self.folder} is {self._history().state}."
                    if order.action == "guide":
                        write_everything(history)
                    return message


@dataclass(frozen=True)
class AuditResult:
    faults: list[str]
    integrity: Integrity | None = None
    """Of an open Run. Its flags are among the faults."""


def audit(folder: Path) -> AuditResult:
    from ade.experiment.invariants import damaged_files

    require_run(folder)
    try:
        history = History(Store.open(folder))
    except AdeError as damage:
        return AuditResult([str(damage)])
    kind = kind_of(history.config)
    faults, integrity = list(dict.fromkeys(damaged_files(history))) or kind.faults(history), kind.flags(history)
    return AuditResult([*faults, *map(str, integrity.flags if integrity else ())], integrity)


def start(
    task: "Task",
    config: RunConfig,
    out: Path | None,
    watcher: Watcher | None = None,
    agents: "Mapping[Role, Agent] | None" = None,
    executor: Executor | None = None,
) -> Run:
    """An `executor` that the caller gives stays open, unless the Run is halted."""
    from ade.orchestrator.agent_settings import check_agent_specs
    from ade.orchestrator.creation import claim_folder, create, discard, require_data
    from ade.report.narration import narrate

    require_data(task, config)
    kind_of(config).check_agents(task, config, given=agents or ())
    check_agent_specs(config)
    check_notify(config.operator)
    require_trackers(config.operator)
    watcher, made = watcher or Watcher(), missing_folders(out or RUNS_FOLDER)
    folder = claim_folder(task, out)
    made = made if out else [folder, *made]
    with owning(folder):
        if (folder / DATABASE).exists():
            raise InputError(f"Another Run has just started in {folder}. Give another --out.")
        store = None
        try:
            write_atomically(folder / ASKED_FILE, config.model_dump_json())
            with sealing(store := create(task, config, folder)):
                watcher.say(f"Run {folder}: {config.task}, profile {config.profile}, seed {config.seed}.")
                for line in narrate(History(store), store.need(ev.RunStarted, ev.RUN)):
                    watcher.say(line)
                carry_out(store, task, "Started.", watcher, agents, executor)
        except Exception as error:  # A task's own code may raise anything.
            bad_input = isinstance(error, InputError | StrategyError)
            if store is None or (bad_input and not store.last(ev.Preflighted, ResearchOpened, ev.ResearchClosed)):
                discard(folder, made)
            raise
    return Run(folder)


def resume(
    folder: Path,
    plans: int | None = None,
    watcher: Watcher | None = None,
    agents: "Mapping[Role, Agent] | None" = None,
    executor: Executor | None = None,
) -> None:
    if (folder / ASKED_FILE).exists() and not (folder / DATABASE).exists():
        from ade.tasks.registry import task_of

        config = RunConfig.model_validate_json((folder / ASKED_FILE).read_bytes())
        name_its_code(config, watcher or Watcher())
        start(task_of(config), config, folder, watcher, agents, executor)
    with owned(folder) as history:
        extended = plans is not None and kind_of(history.config).extend(history, plans)
        if history.has_ended:
            history.store.files.remove_partial()  # A kill may have come while the last reports were written.
            write_everything(history)
        else:
            work(history, f"Extended to {plans} Plans a lane." if extended else "Resumed.", watcher, agents, executor)


def run(
    task: str | PathLike[str],
    out: str | PathLike[str] | None = None,
    *,
    config: str | PathLike[str] | None = None,
    watcher: Watcher | None = None,
    **settings: JsonValue,
) -> Run:
    """Runs `task` to its end. `settings` are configuration keys, such as `plans=3` or `grpo={"steps": 10}`."""
    from ade.orchestrator.configuration import Layer, configure
    from ade.tasks.registry import find_task

    found = find_task(task)
    layers = [*([Layer.of_file(Path(config))] if config else []), Layer("ade.run", settings)]
    return start(found, configure(found, layers), Path(out) if out else None, watcher)


def compare(
    arms: "Mapping[str, GivenArm]",
    out: str | PathLike[str] | None = None,
    *,
    task: str | PathLike[str] | None = None,
    config: str | PathLike[str] | None = None,
    watcher: Watcher | None = None,
    **settings: JsonValue,
) -> Run:
    """Sets each arm beside the first. An arm is as for `ade compare`, or a dict of the settings that it changes."""
    from ade.orchestrator.comparing import comparison
    from ade.orchestrator.configuration import Layer

    layers = [*([Layer.of_file(Path(config))] if config else []), Layer("ade.compare", settings)]
    return start(*comparison(list(arms.items()), task, layers), Path(out) if out else None, watcher)


def open_run(folder: str | PathLike[str]) -> Run:
    if not (Path(folder) / ASKED_FILE).exists():
        Store.open(Path(folder))
    return Run(Path(folder))
