"""A Run in a notebook: its tables as data frames, and itself as a table and a chart that need no script."""

from collections.abc import Sequence
from pathlib import Path

from pandas import DataFrame

from ade.memory.history import History
from ade.memory.store import Store
from ade.records.summary import Summary
from ade.records.verdicts import Interval
from ade.report.kinds import reports_of
from ade.report.pages.shell import render
from ade.report.sheets import best_first, ranked_experiments
from ade.report.showing import sheet

MOST_ROWS = 20


def data_frame(folder: Path, name: str | None) -> DataFrame:
    found = sheet(folder, name or next(iter(reports_of(History(Store.open(folder))).sheets())))
    return DataFrame(found.rows, columns=found.columns)


def run_html(folder: Path, summary: Summary) -> str:
    rows: Sequence[tuple[str, str, float | None, Interval | None, str | None]] = [
        *((each.id, each.title, each.average, each.delta_baseline, each.hypothesis) for each in best_first(summary)),
        *((each.name, each.kind, each.average, each.delta, each.verdict) for each in summary.arms),
        *(
            (each.id, each.method, each.score.average if each.score else None, each.against_start, each.status)
            for each in ranked_experiments(summary)
        ),
    ][:MOST_ROWS]
    ends = [0.0, *(end for *_, delta, _ in rows if delta for end in (delta.low, delta.high))]
    against = summary.arms[0].name if summary.arms else "its start" if summary.research else "the baseline"
    return str(
        render("notebook", folder=folder, summary=summary, rows=rows, span=(min(ends), max(ends)), against=against)
    )
