"""One stretch of work on a Run by its owner: the operator's orders, the ledger, the derived files and the watcher."""

import shutil
import threading
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import NoReturn

from ade.engine.protocols import Executor, Report
from ade.errors import AdeError, DeliveryFailed, JobFailed, Paused
from ade.experiment.attempts import WORK_FOLDER, pausing_when_full
from ade.experiment.context import Context
from ade.interrupts import Interrupts
from ade.memory.history import History
from ade.memory.research import Research
from ade.memory.store import Store
from ade.orchestrator.agents import open_agents
from ade.orchestrator.creation import contract_name
from ade.orchestrator.kinds import kind_of
from ade.orchestrator.notification import Notifier
from ade.orchestrator.operating import how_to_resume, take
from ade.orchestrator.tracking import Trackers
from ade.orchestrator.watcher import Watcher
from ade.records import events as ev
from ade.records.config import Role
from ade.records.jobs import BaseJob, R
from ade.records.operating import CANCELLED, OperatorSettings, Order, Receipt
from ade.records.research.events import ExperimentEnded
from ade.records.seeds import Remeasured
from ade.report.derived import Derived
from ade.report.narration import narrate
from ade.report.summary import summarize
from ade.roles.agent import Agent, Assignment, Deliveries
from ade.tasks.task import Task


@dataclass(frozen=True)
class Session:
    store: Store
    task: Task
    executor: Executor | None
    """None will do for a Run that is being cancelled."""
    watcher: Watcher
    agents: Mapping[Role, Agent] = field(default_factory=dict)
    """In place of the configured ones."""
    interrupts: Interrupts = field(default_factory=Interrupts)

    def carry_out(self, reason: str) -> None:
        """Leaves the Run finished or cancelled; or paused or failed, with the error raised."""
        history, folder = self._history, self.store.folder
        if history.started.contract != contract_name(self.task) and not history.cancelling:
            raise AdeError(
                f"This Run began under the contract {history.started.contract}, and {self.task.name} now has "
                f"{contract_name(self.task)}. Resume it with the version that began it, or start a new Run."
            )
        self.store.files.remove_partial()
        self.store.listener = self._observe
        trackers = Trackers(self._operator, folder, self.watcher.say)
        with closing(trackers), closing(self._notifier), self._derived:
            try:
                with self.interrupts.unmasked(), pausing_when_full(folder):
                    self._work(reason)
            except KeyboardInterrupt:
                self._stop("paused", "Interrupted.")
                raise Paused(f"Interrupted. {how_to_resume(folder)}") from None
            except Paused as pause:
                self._stop("paused", str(pause))
                raise Paused(f"{pause} {how_to_resume(folder)}") from pause
            except Exception as error:
                self._stop(self._state_after_failure(), str(error) if isinstance(error, AdeError) else repr(error))
                raise

    @property
    def _history(self) -> History:
        return History(self.store)

    @property
    def _operator(self) -> OperatorSettings:
        """Whoever cancels a Run that nothing is running has not asked for any of its commands to be run."""
        return OperatorSettings() if self._history.cancelling else self._history.config.operator

    @cached_property
    def _notifier(self) -> Notifier:
        return Notifier(self._operator, self.store.folder, self.watcher.say)

    @cached_property
    def _derived(self) -> Derived:
        return Derived(self.store.folder, self.watcher.standing)

    def _work(self, reason: str) -> None:
        history = self._history
        context = Context(self.store, self.task, self.executor or _Dismissed(), {}, self.watcher.activity)
        self._enter("running", reason)
        if not history.cancelling:
            self._research(context)
        if history.cancelling:
            nobody = _Dismissed()
            agents: dict[Role, Agent] = dict.fromkeys(history.config.roles, nobody)
            dismissed = replace(context, executor=nobody, agents=agents, halted=threading.Event())
            kind_of(history.config).wind_up(dismissed)
        shutil.rmtree(self.store.folder / WORK_FOLDER, ignore_errors=True)
        self._enter("cancelled" if history.cancelling else "finished", "")

    def _research(self, context: Context) -> None:
        try:
            with (
                self.interrupts.relayed_to(context.halt),
                context.serving(Order, partial(self._obey, context)),
                open_agents(context) as agents,
            ):
                context.agents.update({**agents, **self.agents})
                kind_of(context.config).conduct(context)
        except Exception as error:
            # After a halt from outside, whatever the steps raise is only its echo.
            cause = context.causes[0] if context.causes else error
            if not self._history.cancelling:
                raise cause from cause.__cause__

    def _obey(self, context: Context, order: Order) -> Receipt:
        message = take(self._history, order, live=True)
        if order.action in ("pause", "cancel"):
            context.halt(Paused("The operator paused the Run."))
        return Receipt(message=message)

    def _state_after_failure(self) -> ev.RunState:
        """A confirmation that fails takes nothing from a Run that had ended, and can be asked for again."""
        last = self.store.last(ev.ConfirmationAsked, ev.HeldOutOpened, ev.Extended, ev.Forked)
        endings = [each.state for each in self.store.all(ev.StateChanged) if each.state in ("finished", "cancelled")]
        return endings[-1] if endings and isinstance(last, ev.ConfirmationAsked) else "failed"

    def _stop(self, state: ev.RunState, reason: str) -> None:
        """Where even this cannot be written, the Run reads as paused all the same, because nothing owns it."""
        try:
            self.store.catch_up()  # An interrupt may have come between a commit and its place in memory.
            self._enter(state, reason)
        except (OSError, AdeError):
            self._notifier.notify(state, reason)

    def _enter(self, state: ev.RunState, reason: str) -> None:
        with self.store.lock:
            key = str(self.store.count(ev.StateChanged) + 1)
            self.store.append(ev.StateChanged(key=key, state=state, reason=reason))
        if state != "running":
            with suppress(Exception):  # It is tried again, and raised, as the session ends.
                self._derived.write()
            self._notifier.notify(state, summarize(self._history).verdict)

    def _observe(self, event: ev.Event) -> None:
        history = self._history
        if isinstance(event, ev.Adjudicated | Remeasured) and event.lead:
            noise = ", which is within noise" if event.lead.low <= 0 else ""
            self._notifier.notify("new_best", f"{history.best()} is the new best, by {event.lead} points{noise}.")
        if isinstance(event, ExperimentEnded) and Research(self.store).best() == event.key:
            self._notifier.notify(
                "new_best", f"{event.key} is the new best, {event.against_base} points over the base."
            )
        for line in narrate(history, event):
            self.watcher.say(line)
        self._derived.notice()


class _Dismissed:
    """The executor and the agents of a cancelled Run. The harness then publishes the measured facts alone."""

    def run(self, job: BaseJob[R], folder: Path, report: Report) -> NoReturn:
        raise JobFailed("cancelled", CANCELLED)

    def close(self) -> None:
        pass

    def work(self, assignment: Assignment) -> Deliveries:
        yield from ()
        raise DeliveryFailed(CANCELLED)
