"""Testing what a Plan predicted of the evidence, against its comparator's."""

import math
from collections.abc import Callable, Mapping
from operator import methodcaller
from statistics import fmean, variance

from ade import stats
from ade.experiment.context import Context
from ade.memory.contents import Evidence
from ade.records.deliveries import Prediction
from ade.records.evidence import Fields
from ade.records.ids import RecordId
from ade.records.verdicts import (
    Interval,
    PredictionCheck,
    PredictionVerdict,
)
from ade.tasks.playbook import Diagnostic, diagnostics_of

LEVEL_SHARE = 5.0
"""A share stays level if it surely moved by fewer points than this."""
LEVEL_MEAN = 0.1
"""And a mean, if by less than this part of itself."""

Reading = Callable[[Fields], object]


def measurable(context: Context) -> dict[str, Diagnostic]:
    playbook = context.task.playbook
    return diagnostics_of(playbook and playbook.fitting(context.config))


def check_predictions(context: Context, trial: str) -> tuple[PredictionCheck, ...]:
    history = context.history
    admitted = history.plan_of(trial)
    sides = (trial, admitted.comparator)
    evidence = Evidence((table for side in sides for table in history.tables(side)), history.store.files)
    return tuple(_checked(each, measurable(context), evidence, *sides) for each in admitted.plan.predictions)


def _checked(
    prediction: Prediction, diagnostics: Mapping[str, Diagnostic], evidence: Evidence, trial: str, comparator: str
) -> PredictionCheck:
    table, _, field = prediction.measure.partition(".")
    read: Reading = methodcaller("get", field)
    subject = f"the mean of {prediction.measure}"
    if diagnostic := diagnostics.get(prediction.measure):
        table, read, subject = (
            diagnostic.table,
            diagnostic.test,
            f"the share of {diagnostic.table} that {diagnostic.fault}",
        )
    (ours, is_share), (theirs, _) = (_values(evidence.table(f"{side}/{table}"), read) for side in (trial, comparator))
    known = PredictionCheck(subject=subject, change=prediction.change, against=comparator, verdict="not_checked")
    if min(len(ours), len(theirs)) < 2:
        return known.model_copy(update={"reason": f"Fewer than two records of `{table}` on each side have it."})
    before, after = fmean(theirs.values()), fmean(ours.values())
    delta = _difference(ours, theirs, is_share)
    verdict = _verdict(prediction, delta, LEVEL_SHARE if is_share else LEVEL_MEAN * abs(before))
    return known.model_copy(update={"before": before, "after": after, "delta": delta, "verdict": verdict})


def _values(records: Mapping[str, Fields], read: Reading) -> tuple[dict[str, float], bool]:
    """One value for each independent unit, and whether they are shares. Responses to one problem are one unit."""
    units: dict[str, list[float]] = {}
    is_share = True
    for record_id, record in records.items():
        if isinstance(value := read(record), int | float):
            is_share &= isinstance(value, bool)
            unit = str(record["problem_id"]) if RecordId(record_id).table_name == "responses" else record_id
            units.setdefault(unit, []).append(value)
    return {unit: (100 if is_share else 1) * fmean(values) for unit, values in units.items()}, is_share


def _difference(ours: Mapping[str, float], theirs: Mapping[str, float], is_share: bool) -> Interval:
    if ours.keys() == theirs.keys():
        error = variance(ours[unit] - theirs[unit] for unit in ours) / len(ours)
    else:
        error = sum(variance(side.values()) / len(side) for side in (ours, theirs))
    fewest = min(len(ours), len(theirs))
    margin = max(stats.margin(math.sqrt(error), fewest - 1), stats.RULE_OF_THREE / fewest if is_share else 0.0)
    value = fmean(ours.values()) - fmean(theirs.values())
    return Interval(value=value, low=value - margin, high=value + margin, covers="sampling_only")


def _verdict(prediction: Prediction, delta: Interval, level: float) -> PredictionVerdict:
    if prediction.change == "stays":
        if -level <= delta.low and delta.high <= level:
            return "met"
        return "within_noise" if delta.low <= 0 <= delta.high else "not_met"
    value, nearest = (delta.value, delta.low) if prediction.change == "rises" else (-delta.value, -delta.high)
    return "met" if nearest > 0 else "within_noise" if value > 1e-9 else "not_met"
