"""What a Trial's intervals say of its Plan's hypothesis, and what kind of lesson that is."""

from ade.records.deliveries import Expectations, LessonKind
from ade.records.problems import Metric
from ade.records.verdicts import UNTESTED, Hypothesis, Interval, Outcome


def is_bounded(delta: Interval, smallest_gain: float) -> bool:
    """Whether it rules out a gain worth having. An interval that leaves out seed noise rules out nothing."""
    return delta.covers == "seeds_and_sampling" and delta.high < smallest_gain


def conclude(
    expected: Expectations, outcome: Outcome, order: tuple[Metric, Metric], smallest_gain: float
) -> Hypothesis:
    if not (compared := outcome.against_comparator) or outcome.realization.verdict != "verified":
        return "inconclusive"
    if any(expected.of(metric) != "diagnostic" and compared.of(metric).high < 0 for metric in order):
        return "contradicted"
    to_rise = [compared.of(metric) for metric in order if expected.of(metric) == "improve"]
    shown = [delta.low > 0 for delta in to_rise]
    if expected.of(order[0]) == "no_regression":
        delta = compared.of(order[0])
        shown.append(delta.low > (-smallest_gain if delta.covers == "seeds_and_sampling" else 0))
    if shown and all(shown):
        return "inconclusive" if any(each.verdict == "not_met" for each in outcome.predictions) else "supported"
    return (
        "bounded" if any(delta.low <= 0 and is_bounded(delta, smallest_gain) for delta in to_rise) else "inconclusive"
    )


def lesson_kind(outcome: Outcome, metric: Metric, smallest_gain: float) -> LessonKind:
    if not outcome.against_baseline or not outcome.against_comparator or outcome.realization.verdict in UNTESTED:
        return "caution"
    gain, change = outcome.against_baseline.of(metric), outcome.against_comparator.of(metric)
    if gain.high < 0:
        return "dead_end"
    if change.low <= 0 and is_bounded(change, smallest_gain):
        return "bounded"
    return "works" if gain.low > 0 and change.value > 0 else "open"
