"""Forest plots: one comparison to a row, with its interval and the difference on each of its seeds."""

from collections.abc import Sequence
from operator import sub
from typing import NamedTuple

from ade.memory.history import History
from ade.records.summary import Summary
from ade.records.verdicts import BASELINE, Interval
from ade.report.confirmation import level, readings
from ade.report.pages.charts import Axis, Chart, Mark, Point
from ade.report.pages.shell import link
from ade.report.sheets import best_first
from ade.report.text import counted

MOST_TRIALS = 20
ROW_HEIGHT, MARGINS = 26, 104  # Plotly keeps 64 pixels for the plot, and takes them from the axis if it must.


class Row(NamedTuple):
    label: str
    delta: Interval
    seeds: int
    by_seed: Sequence[float] = ()
    href: str | None = None


def forest(title: str, caption: str, axis: str, rows: Sequence[Row]) -> Chart:
    means = [
        Point(
            x=row.delta.value,
            y=row.label,
            tip=f"{row.label}\n{row.delta} on {counted(row.seeds, 'seed')}",
            href=row.href,
        )
        for row in rows
    ]
    return Chart(
        title=title,
        caption=caption,
        x=Axis(label=axis),
        y=Axis(categories=[row.label for row in rows]),
        marks=[
            Mark(kind="guide", points=[Point(x=0)], tone="grey"),
            Mark(kind="whisker", points=[Point(x=row.delta.low, x2=row.delta.high, y=row.label) for row in rows]),
            Mark(kind="diamond", points=means, label="mean"),
            Mark(
                kind="ring",
                points=[Point(x=each, y=row.label) for row in rows for each in row.by_seed],
                tone="grey",
                label="one seed",
            ),
        ],
        height=MARGINS + ROW_HEIGHT * len(rows),
    )


def comparisons_chart(history: History, summary: Summary) -> Chart | None:
    rows = []
    for trial in best_first(summary)[:MOST_TRIALS]:
        outcome = history.outcome(trial.id)
        compared = (outcome.against_baseline, outcome.against_comparator) if outcome else ()
        for against, each in {each.against: each for each in compared if each}.items():
            by_seed = list(map(sub, history.by_seed(trial.id), history.by_seed(against)))[: each.seeds]
            rows.append(
                Row(f"{trial.id} vs {against}", each.of(summary.metric), each.seeds, by_seed, link("trial", trial.id))
            )
    caption = "Each Trial against the baseline, and against the Trial that it changes, with 95% intervals."
    return forest("Every comparison", caption, f"{summary.metric.capitalize()}, in points", rows) if rows else None


def confirmation_chart(summary: Summary, rival: str = BASELINE) -> Chart | None:
    if not (confirmation := summary.confirmation) or not confirmation.delta:
        return None
    rows = [Row(str(confirmation.trial), confirmation.delta, confirmation.seeds, confirmation.by_seed)]
    for control, label, *_ in readings(confirmation):
        rows += [Row(label, control.gain, control.seeds, control.by_seed)] if control.gain else []
    caption = f"On fresh seeds, against the {rival}. The winner's interval is {level(confirmation.level)}."
    return forest(
        "The winner and its controls" if rows[1:] else "The winner", caption, "Average held out, in points", rows
    )


def arms_chart(summary: Summary) -> Chart | None:
    rows = [Row(arm.name, arm.delta, max(arm.seeds, 1), arm.by_seed) for arm in summary.arms if arm.delta]
    caption = "The intervals allow for the number of arms, and for stopping once the answer is clear."
    return forest(f"Against {summary.arms[0].name}", caption, "Average held out, in points", rows) if rows else None
