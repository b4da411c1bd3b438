"""The built-in Summarizers: they read the verdict off the intervals, and keep one lesson for each Trial."""

from ade.records.deliveries import Lesson, LessonKind, PlanSummary, RunSummary
from ade.records.verdicts import BASELINE, UNTESTED, Hypothesis
from ade.records.views import PlanSummaryView, RunSummaryView

QUOTED_CHARACTERS = 600
EXPECTED = {
    "improve": "expected {} to rise",
    "no_regression": "expected {} not to fall",
    "diagnostic": "only watched {}",
}


def plan_summary(view: PlanSummaryView) -> PlanSummary:
    outcome = view.outcome
    tried = (view.strategy.changes if view.strategy else view.plan.intervention)[:QUOTED_CHARACTERS]
    if not outcome.against_comparator or not outcome.against_baseline:
        failure = f"It ended as {outcome.status}: {(outcome.failure or '')[:QUOTED_CHARACTERS]}"
        lesson = Lesson(kind="caution", text=f"{tried} {failure}", trials=(outcome.trial,))
        return PlanSummary(hypothesis="inconclusive", reasoning=f"Nothing was measured. {failure}", lessons=(lesson,))

    if outcome.realization.verdict in UNTESTED:
        lesson = Lesson(kind="caution", text=f"{tried} {outcome.realization.reason}", trials=(outcome.trial,))
        return PlanSummary(hypothesis="inconclusive", reasoning=outcome.realization.reason, lessons=(lesson,))

    hypothesis, reasoning = _verdict(view)
    gain = outcome.against_baseline.of(view.order[0])
    text = f"{tried} {view.order[0].capitalize()} {gain} against the baseline."
    change = outcome.against_comparator.of(view.order[0])
    if outcome.against_comparator.against != BASELINE:
        text += f" Against {outcome.against_comparator.against}, which it changes, {change}."
    kind: LessonKind = "works" if gain.low > 0 and change.value > 0 else "dead_end" if gain.high < 0 else "open"
    if view.audit and view.audit.violations:
        kind, text = "caution", f"{text} {view.audit.violations[0].text[:QUOTED_CHARACTERS]}"
    return PlanSummary(
        hypothesis=hypothesis,
        reasoning=reasoning,
        lessons=(Lesson(kind=kind, text=text, trials=(outcome.trial,)),),
        next_steps=view.audit.next_steps[:3] if view.audit else (),
    )


def run_summary(view: RunSummaryView) -> RunSummary:
    leader, metric = view.ranking[0], view.order[0]
    baseline = next(entry for entry in view.ranking if entry.trial == BASELINE)
    overview = f"Nothing has beaten the baseline's {metric.capitalize()} of {baseline.score.of(metric):.1f}."
    if leader.trial != BASELINE:
        overview = (
            f"{leader.trial} leads with {metric.capitalize()} {leader.score.of(metric):.1f}, "
            f"against the baseline's {baseline.score.of(metric):.1f}."
        )
    return RunSummary(overview=overview, add=view.update.summary.lessons if view.update.summary else ())


def _verdict(view: PlanSummaryView) -> tuple[Hypothesis, str]:
    comparison = view.outcome.against_comparator
    assert comparison
    sentences, shown, fallen = [], [], []
    for metric in view.order:
        expected, delta = view.plan.expectations.of(metric), comparison.of(metric)
        sentences.append(f"The Plan {EXPECTED[expected].format(metric.capitalize())}. It changed by {delta}.")
        fallen.append(expected != "diagnostic" and delta.high < 0)
        # An interval that includes zero shows neither a gain nor that there was no loss.
        if expected == "improve" or (expected == "no_regression" and metric == view.order[0]):
            shown.append(delta.low > 0)
    predictions = [each.verdict for each in view.outcome.predictions]
    if predictions:
        sentences.append(f"Of its predictions, {predictions.count('met')} of {len(predictions)} came true.")
    hypothesis: Hypothesis = "inconclusive"
    if view.outcome.realization.verdict != "verified" or (view.audit and view.audit.violations):
        closing = "A fault in the Trial leaves these figures in doubt."
    elif any(fallen):
        hypothesis, closing = "contradicted", "An interval below zero meets a rejection condition."
    elif not (shown and all(shown)):
        closing = "The intervals neither meet the expectations nor reject them."
    elif "not_met" in predictions:
        closing = "The score rose, but not for the reason that the Plan gave."
    else:
        hypothesis, closing = "supported", f"The gain over {comparison.against} is beyond noise."
    return hypothesis, " ".join([*sentences, closing])
