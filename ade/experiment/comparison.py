"""Paired comparisons between stored evaluations."""

from collections.abc import Sequence

import numpy as np

from ade import stats
from ade.memory.contents import points
from ade.memory.files import Files
from ade.memory.history import History
from ade.records import events as ev
from ade.records.problems import Metric
from ade.records.verdicts import BASE, BASELINE, Comparison, Interval


def scores(files: Files, evaluations: Sequence[ev.Evaluation], metric: Metric) -> stats.Matrix:
    """In points, with a row for each evaluation and a column for each problem."""
    return np.array([points(files, evaluation, metric) for evaluation in evaluations], dtype=np.float64)


def compare(history: History, trial: str, against: str) -> Comparison:
    def interval(metric: Metric) -> Interval:
        arms = {name: _arm(history, name, metric) for name in {trial, against, BASELINE}}
        return stats.compare(arms[trial], arms[against], seeded=arms[BASELINE])

    return Comparison(against=against, average=interval("average"), pass_=interval("pass"))


def _arm(history: History, trial: str, metric: Metric) -> stats.Arm:
    evaluations = [history.store.need(ev.Evaluated, training) for training in history.trainings(trial)]
    return stats.Arm([scores(history.store.files, evaluations, metric)], trained=trial != BASE)
