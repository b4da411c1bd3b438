"""Valuing one decision: it and its alternatives are each played out from one fork. The held-out sets stay shut."""

import signal
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ade import stats
from ade.errors import AdeError, InputError, Paused, unknown
from ade.experiment.comparison import scores
from ade.interrupts import interruptible
from ade.memory.files import write_atomically
from ade.memory.history import History
from ade.memory.store import DATABASE, Store
from ade.orchestrator.configuration import Layer
from ade.orchestrator.runs import Run, resume
from ade.orchestrator.studies.forking import Branch, fork
from ade.orchestrator.watcher import Watcher
from ade.orchestrator.working import WarmWorkers
from ade.records import events as ev
from ade.records.config import BUILTIN
from ade.records.deliveries import Plan
from ade.records.study import Credit, Playout
from ade.records.verdicts import Interval
from ade.report.cost import dollars

CREDIT_FILE = "credit.json"
ORIGINAL = "original"
FEWEST_OTHERS = 2


@dataclass(frozen=True)
class Question:
    run: Path
    plan: str
    others: int = 4
    plans: int | None = None
    """For each lane, counting those before the fork. The Run's own if None."""


def credit(question: Question, out: Path | None = None, watcher: Watcher | None = None) -> Credit:
    """A playout that `out` already holds is resumed or read, so this is also how to go on, or to add others."""
    watcher, run = watcher or Watcher(), question.run.resolve()
    out = out or question.run.parent / f"{run.name}.credit-{question.plan}"
    parent = History(Store.open(run))
    if question.plans is None and (out / ORIGINAL / DATABASE).exists():
        question = replace(question, plans=Run(out / ORIGINAL).config.plans)
    branch = Branch(question.plan, settings=[_settings(parent, question)])
    chosen: list[Plan] = []
    playouts: list[Playout] = []
    with WarmWorkers() as workers:
        for number in range(question.others + 1):
            folder = out / (f"other-{number}" if number else ORIGINAL)
            watcher.say(f"Playout {number + 1} of {question.others + 1}: {folder}.")
            if not (folder / DATABASE).exists():
                fork(run, replace(branch, set_aside=tuple(chosen), keeps_the_plan=not number), folder)
            _check_belongs(folder, question)
            failure = _play(Run(folder), workers, watcher)
            history = History(Store.open(folder))
            if admitted := history.store.get(ev.PlanAdmitted, question.plan):
                chosen.append(admitted.plan)
            playouts.append(_playout(history, question.plan, failure))
    original, *others = playouts
    found = Credit(
        plan=question.plan,
        metric=parent.order[0],
        original=original,
        others=tuple(others),
        credit=_against_their_mean(original, others),
    )
    write_atomically(out / CREDIT_FILE, found.model_dump_json(indent=2) + "\n")
    return found


def _settings(parent: History, question: Question) -> Layer:
    if question.others < FEWEST_OTHERS:
        raise InputError(f"An interval needs {FEWEST_OTHERS} or more other choices. Add --others 4, say.")
    if parent.config.strategy is not None:
        raise InputError(f"{question.run} trained one given strategy, so it made no choice that could be valued.")
    if question.plan not in (admitted := parent.store.keys(ev.PlanAdmitted)):
        raise InputError(unknown("admitted Plan", question.plan, admitted))
    reuse = {"reuse": "all"} if parent.config.scoring.judge.model == BUILTIN else {}
    plans = {} if question.plans is None else {"plans": question.plans}
    return Layer("ade credit", {"confirm": {"enabled": False}, "operator": {"notify": None}, **reuse, **plans})


def _check_belongs(folder: Path, question: Question) -> None:
    """Playouts of two questions, or with two budgets, must not meet in one mean."""
    history, parent = History(Store.open(folder)), Store.open(question.run)
    forked = history.store.last(ev.Forked)
    inherited = history.store.log[: history.store.entry(ev.Forked, forked.key).seq - 1] if forked else []
    same_run = {(each.time, each.key) for each in inherited} <= {(each.time, each.key) for each in parent.log}
    if not (forked and same_run and forked.before == question.plan):
        raise InputError(f"{folder} is no fork of {question.run} before {question.plan}. Give another --out.")
    if question.plans not in (None, history.plans):
        raise InputError(
            f"{folder} has {history.plans} Plans a lane, not {question.plans}. Leave out --plans, or give another "
            "--out."
        )


def _play(run: Run, workers: WarmWorkers, watcher: Watcher) -> str | None:
    """Why it failed, if it did."""
    if run.summary.state in ("finished", "cancelled"):
        return None
    try:
        with interruptible(signal.SIGINT):
            resume(run.folder, watcher=watcher, executor=workers.lend(run.config.compute))
    except Paused as pause:
        raise Paused(f"{pause}\nOr give the same `ade credit` command again, to go on with every playout.") from pause
    except AdeError as error:
        return str(error)
    return None


def _playout(history: History, plan: str, failure: str | None) -> Playout:
    store, metric = history.store, history.order[0]
    admitted, abandoned = store.get(ev.PlanAdmitted, plan), store.get(ev.PlanAbandoned, plan)
    if not failure and history.state != "finished":
        failure = f"It was {history.state}."
    elif not failure and not admitted:
        failure = abandoned.reason if abandoned else "A limit of the Run was reached before the Plan."

    def score(trial: str | None) -> float | None:
        return found.of(metric) if trial and (found := history.score(trial)) else None

    winner = None if failure else history.best()
    since = [entry.event for entry in store.log[store.entries(ev.Forked)[-1].seq :]]
    calls = [event for event in since if isinstance(event, ev.ModelCalled)]
    jobs = [event for event in since if isinstance(event, ev.Trained | ev.Evaluated) and not event.reused]
    seconds = sum(job.result.seconds if isinstance(job, ev.Trained) else job.seconds for job in jobs)
    return Playout(
        name=store.folder.name,
        folder=str(store.folder),
        title=admitted.plan.title if admitted else None,
        own=score(history.best_of_plan(plan)) if admitted else None,
        winner=winner,
        final=score(winner),
        failure=failure,
        engine_seconds=round(seconds, 1),
        tokens=sum(call.usage.total for call in calls),
        usd=dollars(call.usd for call in calls),
    )


def _against_their_mean(original: Playout, others: Sequence[Playout]) -> Interval | None:
    """The others stand in the place of seeds. The original was played once, and borrows their spread."""
    ours, theirs = _by_problem([original]), _by_problem(others)
    if not ours or len(theirs) < FEWEST_OTHERS:
        return None
    alternatives = stats.Arm([np.array(theirs)])
    return stats.compare(stats.Arm([np.array(ours)]), alternatives, seeded=alternatives)


def _by_problem(playouts: Sequence[Playout]) -> list[stats.Matrix]:
    rows = []
    for playout in playouts:
        if playout.winner:
            history = History(Store.open(Path(playout.folder)))
            evaluations = [history.store.need(ev.Evaluated, each) for each in history.searched(playout.winner)]
            rows.append(scores(history.store.files, evaluations, history.order[0]).mean(axis=0))
    return rows
