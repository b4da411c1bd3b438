"""The research itself: hand each agent the assignment that the log says is due, and wake the Main Agent on news.

Nothing here is remembered outside the log, so a resumed Run goes on by the same rules.
"""

import threading
import time
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from ade.errors import DeliveryFailed, Paused
from ade.experiment.consult import Rejected, consult
from ade.llm.wire import RequestHalted
from ade.memory.contents import Evidence
from ade.records.events import Event
from ade.records.research import events as rev
from ade.records.research.actions import MAIN, Action, FinalizeReport, FinalizeWorker, Rest, SubmitReport
from ade.records.research.views import OpenView
from ade.records.verdicts import BASELINE
from ade.research.context import OpenContext
from ade.research.execution import carry_out, train_default_recipe
from ade.research.experiment_os import ExperimentOS, LocalActionApi
from ade.research.views import causes_since_last_turn, main_view, review_view, worker_view

V = TypeVar("V", bound=OpenView)
HARNESS = "harness"


def play_main(experiment_os: ExperimentOS, turn: rev.Woken) -> None:
    context = experiment_os.context
    api = LocalActionApi(experiment_os, MAIN, turn.key, closing=(Rest,))
    failure = _play(api, lambda: main_view(context, turn), Rest)
    end_once(context, rev.Rested(key=turn.key, notes=failure, failed=True))


def play_worker(experiment_os: ExperimentOS, worker: str) -> None:
    context = experiment_os.context
    api = LocalActionApi(experiment_os, worker, worker, closing=(FinalizeWorker,))
    failure = _play(api, lambda: worker_view(context, worker), FinalizeWorker)
    if not context.research.is_over(worker):
        crashed = rev.WorkerFinalized(key=worker, by=HARNESS, how="crashed", summary=context.screened(failure))
        end_once(context, crashed.model_copy(update={"how": "stopped"}) if context.closing else crashed)


def play_reviewer(experiment_os: ExperimentOS, review: str) -> None:
    context = experiment_os.context
    api = LocalActionApi(experiment_os, review, review, closing=(FinalizeReport,))
    failure = _play(api, lambda: review_view(context, review), SubmitReport, then=FinalizeReport)
    if not context.research.is_over(review):
        end_once(
            context, rev.ReportPublished(key=review, report=None, redacted=None, failure=context.redacted(failure))
        )


def end_once(context: OpenContext, ending: Event) -> None:
    """Unless the node has ended in some other way."""
    with context.store.lock:
        context.stop_if_halted()
        if not context.store.has(type(ending), ending.key):
            context.store.append(ending)


def _play(api: LocalActionApi, view: Callable[[], V], shape: type[Action], then: type[Action] | None = None) -> str:
    """Returns why the agent failed, if it did. A crash of one agent is no reason to stop the others."""
    context = api.context

    def admit(delivery: Action, _: V, __: Evidence) -> None:
        for action in (delivery, then()) if then else (delivery,):
            if error := api.act(action.action, action.model_dump(mode="json", exclude_defaults=True)).error:
                raise Rejected([error.message])

    with context.store.lock:
        shown = view()
    context.announce(shown.subject, "working")
    try:
        consult(context, "act", shown, shape, admit, api=api)
    except Paused:
        # A command that is told that it has been finalized may well exit with an error.
        if context.halted.is_set() or not context.research.is_over(api.actor):
            raise
    except (RequestHalted, OSError):
        raise
    except Exception as error:
        return str(error) if isinstance(error, DeliveryFailed) else f"{type(error).__name__}: {error}"
    finally:
        context.activity(shown.subject, None)
    return ""


TICK_S = 0.5
LEAVING_S = 10.0
"""For a thread to notice that the Run has halted. An agent that hangs is left behind."""


class Supervisor:
    def __init__(self, experiment_os: ExperimentOS) -> None:
        self._os = experiment_os
        self._context = experiment_os.context
        self._research = self._context.research
        self._store = self._context.store
        self._threads: dict[str, threading.Thread] = {}

    def run(self) -> None:
        try:
            if self._research.settings.default_recipe:
                self._start(BASELINE, partial(train_default_recipe, self._context))
            while True:
                with self._store.lock:
                    self._context.stop_if_halted()
                    if not self._step():
                        return
                    seen = len(self._store.log)
                self._context.await_change(seen, time.monotonic() + TICK_S)
        except BaseException:
            self._context.halt()
            raise
        finally:
            deadline = time.monotonic() + LEAVING_S
            stalled = {each.id for each in self._research.workers() if each.state == "stalled"}
            for thread in (thread for name, thread in self._threads.items() if name not in stalled):
                thread.join(max(deadline - time.monotonic(), 0))

    def _step(self) -> bool:
        """Whether anything is still under way."""
        self._context.budget.stop_if_out_of_time()
        self._tend_workers()
        running = self._tend_experiments()
        for review in self._research.unfinished_reviews():
            self._start(review, partial(play_reviewer, self._os, review))
        awake = self._tend_main()
        training_baseline = BASELINE in self._threads and self._threads[BASELINE].is_alive()
        nodes = self._research.unfinished_workers() or self._research.unfinished_reviews()
        return bool(running or awake or nodes or training_baseline)

    def _tend_workers(self) -> None:
        settings, closing = self._research.settings, self._context.closing
        training = {each.worker for each in self._research.experiments().values() if each.status == "running"}
        for place, worker in enumerate(self._research.unfinished_workers()):
            started = self._store.has(rev.WorkerStarted, worker)
            if closing and (not started or (settings.outside and worker not in training)):
                end_once(
                    self._context, rev.WorkerFinalized(key=worker, by=HARNESS, how="stopped", summary="The Run closed.")
                )
            elif place < settings.parallel:
                if not started:
                    self._store.append(rev.WorkerStarted(key=worker))
                if not settings.outside:
                    self._start(worker, partial(play_worker, self._os, worker))
                if self._os.idle_seconds(worker, busy=worker in training) > settings.stall_s:
                    summary = f"It did nothing for {settings.stall_s:g} s."
                    end_once(self._context, rev.WorkerFinalized(key=worker, by=HARNESS, how="stalled", summary=summary))

    def _tend_experiments(self) -> bool:
        turn = self._store.last(rev.Rested)
        undecidable = self._context.closing or (turn and turn.failed and not self._main_is_due())
        experiments = self._research.experiments().values()
        for each in experiments:
            if each.status == "running":
                self._start(each.id, partial(carry_out, self._context, each.id))
            elif each.status == "staged" and undecidable:
                reason = "Nobody was left to approve it."
                self._store.append(rev.RequestDecided(key=each.id, by=HARNESS, approved=False, reason=reason))
        return any(each.status == "running" for each in experiments)

    def _tend_main(self) -> bool:
        if not self._main_is_due():
            return False
        turn = self._store.last(rev.Woken)
        if turn is None or self._store.has(rev.Rested, turn.key):
            cause = " ".join(causes_since_last_turn(self._research))
            key = f"{MAIN}-{self._store.count(rev.Woken) + 1}"
            turn = self._store.append(rev.Woken(key=key, cause=cause, seen=len(self._store.log)))
        self._start(turn.key, partial(play_main, self._os, turn))
        return True

    def _main_is_due(self) -> bool:
        in_a_turn = self._store.count(rev.Woken) > self._store.count(rev.Rested)
        return in_a_turn or (not self._context.closing and bool(causes_since_last_turn(self._research)))

    def _start(self, name: str, work: Callable[[], None]) -> None:
        def guarded() -> None:
            try:
                work()
            except BaseException as error:
                self._context.halt(error)

        if name not in self._threads:
            self._threads[name] = threading.Thread(target=guarded, name=name, daemon=True)
            self._threads[name].start()
