"""Turning an ended Trial into one Plan Memory version and one Run Memory version."""

from collections.abc import Iterator, Sequence

from ade.errors import DeliveryFailed
from ade.experiment.comparison import compare
from ade.experiment.consult import consult, reject_any
from ade.experiment.context import Context
from ade.harness.views import catalog_of
from ade.memory.contents import Evidence
from ade.memory.history import History
from ade.records import events as ev
from ade.records.deliveries import Lesson, PlanSummary, RunSummary
from ade.records.memory import KeptLesson, TrialMemory
from ade.records.verdicts import BASE, BASELINE, UNTESTED, Outcome
from ade.records.views import PlanSummaryView, Ranked, RunSummaryView
from ade.roles.prompting.tables import archived
from ade.stats.hypotheses import is_bounded

FIRST_LESSONS = 3
"""Every planner can read all of the baseline's findings, and a memory that copies them says nothing more."""


def publish_baseline(context: Context) -> None:
    """Version 0: the baseline's measured facts and blind findings, and whatever an earlier Run brought in."""
    history = context.history
    if context.store.get(ev.RunMemoryPublished, BASELINE):
        return
    metric, score, analysis = history.order[0], history.score(BASELINE), history.analysis(BASELINE)
    assert score
    overview = (
        f"The baseline scores {metric.capitalize()} {score.of(metric):.1f}, "
        f"{compare(history, BASELINE, BASE).of(metric)} against the untrained model."
    )
    lessons = [
        Lesson(kind="observation", text=finding.claim, trials=(BASELINE,))
        for finding in (analysis.findings[:FIRST_LESSONS] if analysis else ())
    ]
    added = (*history.started.imported, *_kept(history, lessons, version=0))
    context.store.append(ev.RunMemoryPublished(key=BASELINE, version=0, overview=overview, added=added, retired=()))


def publish_plan_memory(context: Context, trial: str) -> None:
    history, store = context.history, context.store
    if store.get(ev.PlanMemoryPublished, trial):
        return
    context.announce(trial, "summarizing")
    admitted, adjudicated = history.plan_of(trial), store.need(ev.Adjudicated, trial)
    view = PlanSummaryView(
        subject=trial,
        order=history.order,
        smallest_gain=context.config.search.smallest_gain,
        plan=admitted.plan,
        memory=history.plan_memory(admitted.key),
        strategy=history.strategy(trial),
        outcome=adjudicated.outcome,
        analysis=history.analysis(trial),
        audit=history.audit(trial),
    )
    summary, failure = None, None
    try:
        if context.config.parts.summaries:
            summary = consult(context, "summarize-plan", view, PlanSummary, _admit_plan_summary)
    except DeliveryFailed as error:
        failure = str(error)
    update = TrialMemory(outcome=adjudicated.outcome, portfolio=adjudicated.portfolio, summary=summary)
    version = view.memory.version + 1
    store.append(ev.PlanMemoryPublished(key=trial, plan=admitted.key, version=version, update=update, failure=failure))


def drain_queue(context: Context) -> None:
    """One writer, in order. An update leaves the queue by the very event that publishes it."""
    with context.memory_writer:
        for queued in context.history.queue():
            follow = _summarized if context.config.parts.summaries else _measured
            context.store.append(follow(context, queued))


def _measured(context: Context, queued: ev.PlanMemoryPublished) -> ev.RunMemoryPublished:
    """Where the mode has no Summarizers: the score and the execution facts."""
    history, outcome = context.history, queued.update.outcome
    facts = [_result(outcome), f"Its realization is {outcome.realization.verdict}."]
    facts += [f"Validity is red for {row.name}." for row in outcome.validity if row.light == "red"]
    lesson = Lesson(kind="observation", text=" ".join(facts), trials=(outcome.trial,))
    latest = history.run_memory()
    version = latest.version + 1
    return ev.RunMemoryPublished(
        key=queued.key, version=version, overview=latest.overview, added=_kept(history, [lesson], version), retired=()
    )


def _summarized(context: Context, queued: ev.PlanMemoryPublished) -> ev.RunMemoryPublished:
    history, outcome = context.history, queued.update.outcome
    ranking = list(history.ranking())
    if outcome.score and queued.update.portfolio != "not_comparable":
        ranking.append(Ranked.of(outcome))
    with context.store.lock:
        known = catalog_of(history)
    view = RunSummaryView(
        subject=queued.key,
        tables=known.pages,
        order=history.order,
        memory=history.run_memory(),
        update=queued.update,
        catalog=known.catalog,
        ranking=tuple(
            sorted(
                ranking, key=lambda each: (each.trial == history.best(), each.gain.rank(history.order)), reverse=True
            )
        ),
    )
    failure = None
    try:
        summary = consult(context, "summarize-run", view, RunSummary, _admit_run_summary)
    except DeliveryFailed as error:
        failure, summary = str(error), RunSummary(overview=view.memory.overview, add=())
    lessons = summary.add
    if outcome.realization.verdict in UNTESTED and not any(outcome.realization.reason in each.text for each in lessons):
        text = f"{outcome.trial}: {outcome.realization.reason}"
        lessons += (Lesson(kind="caution", text=text, trials=(outcome.trial,)),)
    if failure or queued.failure:
        text = f"{_result(outcome)} Its summary is unavailable."
        lessons += (Lesson(kind="observation", text=text, trials=(outcome.trial,)),)
    version = view.memory.version + 1
    return ev.RunMemoryPublished(
        key=queued.key,
        version=version,
        overview=summary.overview,
        added=_kept(history, lessons, version),
        retired=tuple(dict.fromkeys(summary.retire)),
        failure=failure,
    )


def _result(outcome: Outcome) -> str:
    return f"{outcome.trial} was scored." if outcome.score else f"{outcome.trial} ended as {outcome.status}."


def _kept(history: History, lessons: Sequence[Lesson], version: int) -> tuple[KeptLesson, ...]:
    return tuple(
        KeptLesson(**dict(lesson), id=f"M{version}.{number}", effects=history.effects(lesson.trials))
        for number, lesson in enumerate(lessons, start=1)
    )


def _admit_plan_summary(summary: PlanSummary, view: PlanSummaryView, _: Evidence) -> PlanSummary:
    outcomes = [view.outcome, *(earlier.outcome for earlier in view.memory.trials)]
    compared = [each.against for one in outcomes for each in (one.against_comparator, one.against_target) if each]
    known = {BASELINE, *compared, *(outcome.trial for outcome in outcomes)}
    reject_any([*_verdict_faults(summary, view), *_unknown_trials(summary.lessons, known)])
    return summary


def _verdict_faults(summary: PlanSummary, view: PlanSummaryView) -> Iterator[str]:
    comparison = view.outcome.against_comparator
    if comparison is None or view.outcome.realization.verdict in UNTESTED:
        if summary.hypothesis != "inconclusive":
            yield "hypothesis: this Trial was no test of the Plan's idea, so this is `inconclusive`."
        if any(lesson.kind in ("works", "dead_end", "bounded") for lesson in summary.lessons) and comparison:
            yield "lessons: a Trial that was no test of its idea shows neither that it works nor that it is a dead end."
    elif summary.hypothesis == "bounded":
        to_rise = [metric for metric in view.order if view.plan.expectations.of(metric) == "improve"]
        if not any(is_bounded(comparison.of(metric), view.smallest_gain) for metric in to_rise):
            yield (
                "hypothesis: `bounded` needs the interval on a metric that was to improve to cover seeds, and to end "
                f"below {view.smallest_gain:g}."
            )
    elif summary.hypothesis == "supported":
        yield from (
            f"hypothesis: a prediction failed. {each}" for each in view.outcome.predictions if each.verdict == "not_met"
        )
        for metric in view.order:
            expected, delta = view.plan.expectations.of(metric), comparison.of(metric)
            if expected == "improve" and delta.low <= 0:
                yield f"hypothesis: `supported` needs the interval on {metric} to lie above zero, and it is {delta}."
            if expected == "no_regression" and delta.high < 0:
                yield f"hypothesis: the Plan expected no regression on {metric}, and the interval is {delta}."


def _admit_run_summary(summary: RunSummary, view: RunSummaryView, evidence: Evidence) -> RunSummary:
    known = {BASELINE, view.subject, *(trial.outcome.trial for entry in view.catalog for trial in entry.trials)}
    if any(_unknown_trials(summary.add, known)):
        known |= {trial.outcome.trial for file in archived(view, evidence) for trial in file.entry.trials}
    reject_any([*_unknown_trials(summary.add, known), *_retirement_faults(summary, view)])
    return summary


def _retirement_faults(summary: RunSummary, view: RunSummaryView) -> Iterator[str]:
    lessons = {lesson.id: lesson for lesson in view.memory.lessons}
    carried = {trial for lesson in summary.add for trial in lesson.trials}
    for retired in summary.retire:
        if retired not in lessons:
            yield f"retire: the Run Memory has no lesson {retired!r}."
        elif lessons[retired].kind == "dead_end" and not set(lessons[retired].trials) <= carried:
            yield f"retire: {retired} is a dead end. It may go only if an added lesson names its Trials."


def _unknown_trials(lessons: Sequence[Lesson], known: set[str]) -> Iterator[str]:
    for trial in dict.fromkeys(trial for lesson in lessons for trial in lesson.trials):
        if trial not in known:
            yield f"trials: {trial!r} is not a Trial in your view."
