"""Learning curves. A point is the accuracy of one step's fresh rollouts, which no checkpoint was picked on."""

from collections.abc import Sequence
from statistics import fmean

import numpy as np

from ade import stats
from ade.records.evidence import Fields, Table
from ade.records.jobs import TrainResult
from ade.records.verdicts import Interval

FEWEST_STEPS = 2
DIGITS = 2


def curve(result: TrainResult) -> dict[int, float]:
    """Percent correct by step, without the steps in which nothing could be graded."""
    return {step.step: 100 * step.accuracy for step in result.steps if step.accuracy is not None}


def curve_gain(ours: Sequence[TrainResult], theirs: Sequence[TrainResult]) -> Interval | None:
    """In the mean over the curve. Trainings with one seed draw the same prompts at each step, so steps are paired."""
    arms = [[curve(result) for result in results] for results in (ours, theirs)]
    steps = sorted(set.intersection(*(set(each) for arm in arms for each in arm)))
    if len(steps) < FEWEST_STEPS:
        return None
    first, second = (stats.Arm([np.array([[each[step] for step in steps] for each in arm])]) for arm in arms)
    return stats.compare(first, second)


def curve_table(result: TrainResult) -> Table:
    points = curve(result)
    records: dict[str, Fields] = {
        str(step): {"step": step, "accuracy": round(value, DIGITS)} for step, value in points.items()
    }
    if points:
        records["mean"] = {"step": None, "accuracy": round(fmean(points.values()), DIGITS)}
    description = "The learning curve: percent correct in each step's rollouts, before its update, and their mean."
    return Table("curve", description, records)


def reference_table(ours: TrainResult, plain: TrainResult, reference: TrainResult) -> Table:
    gain, reference_gain = curve_gain([ours], [plain]), curve_gain([reference], [plain])
    share = None
    if gain and reference_gain and reference_gain.low > 0:
        share = round(100 * gain.value / reference_gain.value, DIGITS)
    records = {
        "strategy": {"method": "this strategy", **_gain(gain), "share_percent": share},
        "reference": {"method": "on-policy self-distillation", **_gain(reference_gain), "share_percent": None},
    }
    description = (
        "Gains over plain GRPO in the mean of the learning curve, on one seed, with 95% intervals that cover sampling "
        "only. The share of the reference method's gain is given only where that gain's interval is above zero."
    )
    return Table("reference", description, records, compares=True)


def _gain(interval: Interval | None) -> Fields:
    if interval is None:
        return dict.fromkeys(("gain", "low", "high"))
    figures = {"gain": interval.value, "low": interval.low, "high": interval.high}
    return {name: round(value, DIGITS) for name, value in figures.items()}
