"""The built-in Summarizers: they read the verdict off the intervals, and keep one lesson for each Trial."""

from ade.records.deliveries import Lesson, LessonKind, PlanSummary, RunSummary
from ade.records.verdicts import BASELINE, Hypothesis
from ade.records.views import PlanSummaryView, RunSummaryView

QUOTED_CHARACTERS = 600


def plan_summary(view: PlanSummaryView) -> PlanSummary:
    outcome = view.outcome
    tried = (view.strategy.changes if view.strategy else view.plan.intervention)[:QUOTED_CHARACTERS]
    if not outcome.against_comparator or not outcome.against_baseline:
        failure = f"It ended as {outcome.status}: {(outcome.failure or '')[:QUOTED_CHARACTERS]}"
        lesson = Lesson(kind="caution", text=f"{tried} {failure}", trials=(outcome.trial,))
        return PlanSummary(hypothesis="inconclusive", reasoning=f"Nothing was measured. {failure}", lessons=(lesson,))

    hypothesis, reasoning = _verdict(view)
    gain = outcome.against_baseline.of(view.order[0])
    text = f"{tried} {view.order[0].capitalize()} {gain} against the baseline."
    kind: LessonKind = "works" if gain.low > 0 else "dead_end" if gain.high < 0 else "open"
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
    standing = f"Nothing has beaten the baseline's {metric.capitalize()} of {baseline.score.of(metric):.1f}."
    if leader.trial != BASELINE:
        standing = (
            f"{leader.trial} leads with {metric.capitalize()} {leader.score.of(metric):.1f}, "
            f"against the baseline's {baseline.score.of(metric):.1f}."
        )
    return RunSummary(overview=standing, add=view.update.summary.lessons if view.update.summary else ())


def _verdict(view: PlanSummaryView) -> tuple[Hypothesis, str]:
    comparison = view.outcome.against_comparator
    assert comparison
    met, broken, sentences = [], [], []
    for metric in view.order:
        expected, delta = view.plan.expectations.of(metric), comparison.of(metric)
        sentences.append(
            f"{metric.capitalize()}, with the expectation {expected}, is {delta} against {comparison.against}."
        )
        if expected != "diagnostic":
            broken.append(delta.high < 0)
            # An interval that merely includes zero shows no more than that a regression was not detected, so the
            # metric that the Plan is about must also not have fallen by its point score.
            holds = delta.high >= 0 if metric != view.order[0] else delta.value >= 0
            met.append(delta.low > 0 if expected == "improve" else holds)
    if view.outcome.realization.verdict != "verified" or (view.audit and view.audit.violations):
        return "inconclusive", " ".join([*sentences, "A fault in the Trial leaves these figures in doubt."])
    if any(broken):
        return "contradicted", " ".join([*sentences, "An interval below zero meets a rejection condition."])
    if met and all(met):
        return "supported", " ".join([*sentences, "Every expectation is met."])
    return "inconclusive", " ".join([*sentences, "The intervals neither meet the expectations nor reject them."])
