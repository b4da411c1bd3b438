"""Paired comparisons between stored evaluations."""

from collections.abc import Collection, Sequence

import numpy as np

from ade import stats
from ade.memory.contents import points
from ade.memory.files import Files
from ade.memory.history import History
from ade.records import events as ev
from ade.records.ids import TrainingId
from ade.records.problems import Metric
from ade.records.seeds import SeedsGranted
from ade.records.verdicts import BASE, BASELINE, Comparison, Interval
from ade.stats.intervals import TAIL
from ade.stats.racing import RACED_TAIL


def scores(files: Files, evaluations: Sequence[ev.Evaluation], metric: Metric) -> stats.Matrix:
    """In points, with a row for each evaluation and a column for each problem."""
    return np.array([points(files, evaluation, metric) for evaluation in evaluations], dtype=np.float64)


def compare(history: History, trial: str, against: str) -> Comparison:
    """In the loop, on the seeds that both have had."""

    def interval(metric: Metric) -> Interval:
        if against == BASE:
            ours, untrained, baseline = (_arm(history, name, metric) for name in (trial, BASE, BASELINE))
            return stats.compare(ours, untrained, seeded=baseline)
        difference = _arm(history, trial, metric) - _arm(history, against, metric)
        return stats.paired(difference, spread(history, metric, without=(trial, against)), tail)

    tail = RACED_TAIL if history.budget.replications else TAIL
    seeds = min(len(history.searched(name)) for name in (trial, against) if name != BASE)
    return Comparison(against=against, average=interval("average"), pass_=interval("pass"), seeds=seeds)


def spread(history: History, metric: Metric, without: Collection[str] = ()) -> stats.Spread | None:
    """From the baseline's own seeds, and from each replicated Trial's pairs with it, but for the Trials `without`."""
    store = history.store
    replicated = {TrainingId(each).subject for grant in store.all(SeedsGranted) for each in grant.trainings}
    baseline = _arm(history, BASELINE, metric)

    def of(trial: str) -> stats.Spread | None:
        shared = min(len(history.searched(trial)), baseline.seeds)
        return store.settled(
            ("spread", trial, metric, shared),
            lambda: stats.Spread.of(baseline if trial == BASELINE else _arm(history, trial, metric) - baseline),
        )

    return stats.Spread.pooled(map(of, [BASELINE, *sorted(replicated - {BASELINE, *without})]))


def _arm(history: History, trial: str, metric: Metric) -> stats.Arm:
    store, trainings = history.store, [BASE] if trial == BASE else history.searched(trial)

    def read() -> stats.Arm:
        evaluations = [store.need(ev.Evaluated, training) for training in trainings]
        return stats.Arm([scores(store.files, evaluations, metric)], trained=trial != BASE)

    return store.settled(("arm", trial, metric, len(trainings)), read)
