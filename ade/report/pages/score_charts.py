"""Charts of scores: the best so far against the baseline's noise, and a training's curves over its comparator's."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from statistics import NormalDist, fmean, stdev

from ade.memory.contents import points
from ade.memory.history import History
from ade.records import events as ev
from ade.records.ids import TrainingId
from ade.records.jobs import TrainResult
from ade.records.problems import Metric
from ade.records.seeds import Remeasured
from ade.records.summary import Summary
from ade.records.verdicts import BASE, BASELINE, Interval
from ade.report.pages.charts import Axis, Chart, Mark, Point, Tone
from ade.report.pages.shell import link

MOST_WHISKERS = 40
TRIALS = Axis(label="Trials ended", whole=True)
STANDARD_ERRORS = NormalDist().inv_cdf(0.975)
ASIDE = 0.04
"""How far right of the last Trial the confirmation is drawn, as a share of the axis."""


def in_loop_chart(history: History, summary: Summary) -> Chart | None:
    """Each Trial stands at the baseline's score plus its paired gain, as that was known at the time."""
    if not summary.baseline:
        return None
    metric, start = summary.metric, summary.baseline.of(summary.metric)
    seeds = [[history.store.need(ev.Evaluated, each)] for each in history.trainings(BASELINE)]
    leaders = [Point(x=len(seeds), y=start, tip=f"baseline: {start:.1f}", href=link("trial", BASELINE))]
    others: list[Point] = []
    gains: dict[str, Interval] = {}
    whiskers, best, spent = [], BASELINE, 0

    def point(trial: str) -> Point:
        if trial == BASELINE:
            return leaders[0].model_copy(update={"x": spent})
        tip = f"{trial}\n{gains[trial]} against the baseline\n{history.plan_of(trial).plan.title}"
        return Point(x=spent, y=start + gains[trial].value, tip=tip, href=link("trial", trial))

    for entry in history.store.entries(ev.Trained, ev.Adjudicated, Remeasured):
        match entry.event:
            case ev.Trained(key=key):
                spent += not TrainingId(key).is_fresh and not TrainingId(key).variation
            case ev.Adjudicated(key=trial, outcome=outcome, portfolio=portfolio) if outcome.against_baseline:
                gains[trial] = outcome.against_baseline.of(metric)
                best = trial if portfolio == "new_best" else best
                (leaders if best == trial else others).append(point(trial))
                if best == trial or len(summary.trials) <= MOST_WHISKERS:
                    whiskers.append(whisker(spent, start, gains[trial]))
            case Remeasured(revised=revised, best=best):
                compared = {each.outcome.trial: each.outcome.against_baseline for each in revised}
                gains |= {trial: each.of(metric) for trial, each in compared.items() if each}
                leaders += [point(best)] if point(best).y != leaders[-1].y else []
    return Chart(
        title="In the loop",
        caption="The search saw these problems. A 95% interval that crosses the baseline is within noise.",
        x=Axis(label="Trainings spent", whole=True),
        y=Axis(label=metric.capitalize()),
        marks=[
            *noise_marks(history, seeds, metric),
            Mark(kind="whisker", points=whiskers, tone="grey"),
            Mark(kind="step", points=onward(leaders, max(spent, len(seeds)))),
            Mark(kind="ring", points=others, tone="grey", label="other Trials"),
            Mark(kind="dot", points=leaders, label="best so far"),
        ],
    )


def held_out_chart(history: History, summary: Summary) -> Chart | None:
    rows = [row for row in summary.held_out if row.trial != BASE]
    if not rows:
        return None
    store, (first, *_) = history.store, rows
    numbers = {trial: number for number, trial in enumerate([BASELINE, *store.keys(ev.Adjudicated)])}
    last = len(numbers) - 1
    seeds = [
        [store.need(ev.HeldOutEvaluated, f"{training}/{name}") for name in first.sets]
        for training in history.trainings(BASELINE)
    ]
    held, looped, whiskers, fresh = [], [], [], []
    for row in sorted(rows, key=lambda row: numbers[row.trial]):
        x, gain = numbers[row.trial], f"\n{row.against_baseline} against the baseline" if row.against_baseline else ""
        held.append(Point(x=x, y=row.macro, tip=f"{row.trial}: {row.macro:.1f}{gain}", href=link("trial", row.trial)))
        looped.append(Point(x=x, y=first.macro + row.in_loop - first.in_loop))
        whiskers += [whisker(x, first.macro, row.against_baseline)] if row.against_baseline else []
    if (confirmation := summary.confirmation) and (delta := confirmation.delta):
        aside = last * (1 + ASIDE)
        tip = f"{confirmation.trial} on {confirmation.seeds} fresh seeds\n{delta} against the baseline"
        fresh = [
            Mark(kind="whisker", points=[whisker(aside, first.macro, delta)], tone="purple"),
            Mark(
                kind="diamond",
                points=[Point(x=aside, y=first.macro + delta.value, tip=tip)],
                tone="purple",
                label="fresh seeds",
            ),
        ]
    return Chart(
        title="Held out",
        caption="No agent saw these problems. A gain that does not hold here is overfitting.",
        x=TRIALS,
        y=Axis(label="Average"),
        marks=[
            *noise_marks(history, seeds, "average"),
            Mark(kind="whisker", points=whiskers, tone="grey"),
            Mark(kind="step", points=onward(looped, last) if looped[1:] else [], label="had the in-loop gain held"),
            Mark(kind="step", points=onward(held, last), tone="orange"),
            Mark(kind="dot", points=held, tone="orange", label="best so far"),
            *fresh,
        ],
    )


def noise_marks(
    history: History, seeds: Sequence[Sequence[ev.Evaluation]], metric: Metric, name: str = BASELINE
) -> list[Mark]:
    """`seeds` has each training's evaluations, one for each problem set."""
    scores = [fmean(each.score.of(metric) for each in sets) for sets in seeds]
    mean, low, high, label = fmean(scores), min(scores), max(scores), f"range of its {len(scores)} seeds"
    if len(scores) == 1:
        error = math.hypot(*(_standard_error(history, each, metric) for each in seeds[0])) / len(seeds[0])
        low, high, label = max(mean - STANDARD_ERRORS * error, 0), mean + STANDARD_ERRORS * error, "its sampling noise"
    return [
        Mark(kind="level", points=[Point(y=mean)], tone="grey", label=name),
        Mark(kind="band", points=[Point(y=low, y2=high)], tone="grey", label=label),
    ]


def _standard_error(history: History, evaluation: ev.Evaluation, metric: Metric) -> float:
    scores = points(history.store.files, evaluation, metric)
    return stdev(scores) / math.sqrt(len(scores)) if len(scores) > 1 else 0.0


def whisker(x: float, baseline: float, delta: Interval) -> Point:
    return Point(x=x, y=baseline + delta.low, y2=baseline + delta.high)


def onward(points: Sequence[Point], last: int) -> list[Point]:
    """Carries the last score to the last Trial."""
    return [*(Point(x=point.x, y=point.y) for point in points), Point(x=last, y=points[-1].y)]


HEIGHT = 170
FEW_POINTS = 12
MEASURES = {
    "accuracy": ("Rollouts correct, %", 100),
    "reward": ("Reward", 1),
    "loss": ("Loss", 1),
    "kl": ("KL from the starting model", 1),
    "entropy": ("Entropy", 1),
    "grad_norm": ("Gradient norm", 1),
    "tokens": ("Tokens", 1),
    "spread": ("Groups with a reward spread, %", 100),
    "learning_rate": ("Learning rate", 1),
}
"""The fields of a step that are drawn, with their titles and factors. A training method has some of them."""

Curve = list[tuple[int, float | None]]


def curves(history: History, trial: str, comparator: str | None) -> Iterator[Chart]:
    results = {
        name: trained.result
        for name in (trial, comparator)
        if name and (trained := history.store.get(ev.Trained, history.training(name)))
    }
    if trial not in results:
        return
    metric, kept = history.order[0], results[trial].selected_step
    picks: dict[str, Curve] = {
        name: [(each.step, each.score.of(metric)) for each in result.checkpoints] for name, result in results.items()
    }
    measured = (
        (title, {name: _curve(result, field, factor) for name, result in results.items()})
        for field, (title, factor) in MEASURES.items()
    )
    for title, lines in chain([(f"Checkpoints: {metric.capitalize()} on few samples", picks)], measured):
        if any(value is not None for _, value in lines[trial]):
            yield _chart(title, lines, trial, kept)


def _curve(result: TrainResult, field: str, factor: int) -> Curve:
    values = ((step.step, vars(step).get(field)) for step in (result.steps or result.sft_steps))
    return [(step, None if value is None else factor * value) for step, value in values]


def _chart(title: str, lines: Mapping[str, Curve], trial: str, kept: int | None) -> Chart:
    marks = [Mark(kind="guide", points=[] if kept is None else [Point(x=kept)], tone="grey", label="checkpoint kept")]
    for name, curve in reversed(list(lines.items())):
        tone: Tone = "blue" if name == trial else "orange"
        points = [Point(x=step, y=None if value is None else float(f"{value:.4g}")) for step, value in curve]
        marks.append(Mark(kind="line", points=points, tone=tone, label=name))
        marks += [Mark(kind="dot", points=points, tone=tone)] if len(points) <= FEW_POINTS else []
    return Chart(title=title, x=Axis(label="update", whole=True), marks=marks, height=HEIGHT)
