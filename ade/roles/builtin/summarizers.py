"""The built-in Summarizers: they read the verdict off the intervals, and keep one lesson for each Trial."""

from ade.records.deliveries import Lesson, PlanSummary, RunSummary
from ade.records.verdicts import BASELINE, UNTESTED, Hypothesis
from ade.records.views import PlanSummaryView, RunSummaryView
from ade.stats.hypotheses import conclude, lesson_kind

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
    kind, text = lesson_kind(outcome, view.order[0], view.smallest_gain), tried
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
            f"When {view.subject} ended, {leader.trial} led the baseline's {metric.capitalize()} of "
            f"{baseline.score.of(metric):.1f} by {leader.gain.of(metric):.1f}."
        )
    return RunSummary(overview=overview, add=view.update.summary.lessons if view.update.summary else ())


def _verdict(view: PlanSummaryView) -> tuple[Hypothesis, str]:
    comparison = view.outcome.against_comparator
    assert comparison
    sentences = [
        f"The Plan {EXPECTED[view.plan.expectations.of(metric)].format(metric.capitalize())}. "
        f"It changed by {comparison.of(metric)}."
        for metric in view.order
    ]
    predictions = [each.verdict for each in view.outcome.predictions]
    if predictions:
        sentences.append(f"Of its predictions, {predictions.count('met')} of {len(predictions)} came true.")
    if view.outcome.realization.verdict != "verified" or (view.audit and view.audit.violations):
        return "inconclusive", " ".join([*sentences, "A fault in the Trial leaves these figures in doubt."])
    hypothesis = conclude(view.plan.expectations, view.outcome, view.order, view.smallest_gain)
    by_scores = conclude(
        view.plan.expectations, view.outcome.model_copy(update={"predictions": ()}), view.order, view.smallest_gain
    )
    closing = {
        "supported": f"The intervals against {comparison.against} meet the expectations.",
        "contradicted": "An interval below zero meets a rejection condition.",
        "bounded": f"The interval rules out a gain of {view.smallest_gain:g} points or more.",
        "inconclusive": "The intervals neither meet the expectations nor reject them.",
    }[by_scores]
    if hypothesis != by_scores:
        closing = "The score did as expected, but not for the reason that the Plan gave."
    return hypothesis, " ".join([*sentences, closing])
