"""A Run's tables of figures by name, as CSV that a spreadsheet will not obey and as JSON."""

import csv
import io
import json
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pydantic import JsonValue

from ade.memory.history import History
from ade.records.evidence import Fields
from ade.records.llm import Usage
from ade.records.research.views import ExperimentBrief
from ade.records.summary import Spend, Summary, TrialSummary
from ade.records.verdicts import BASE, BASELINE, Interval
from ade.report.confirmation import readings
from ade.report.ledger import LedgerLine, ledger_lines
from ade.report.text import printable

# Some spreadsheets split a cell at a semicolon, a tab or a line's end whatever the quotes say, and some read the
# full-width signs as the plain ones.
FORMULA = re.compile(r"(^|[;\t\n])(?=[\s\"]*[=+\-@\uff1d\uff0b\uff0d\uff20])")


@dataclass(frozen=True)
class Sheet:
    name: str
    rows: Sequence[Fields]
    heading: Sequence[str] = ()
    """The first columns, which it has even where no row does."""

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys([*self.heading, *(column for row in self.rows for column in row)]))

    @property
    def numbers(self) -> set[str]:
        """The columns that hold nothing but numbers, and so sort as numbers."""
        kinds = {column: {type(row.get(column)) for row in self.rows} - {type(None)} for column in self.columns}
        return {column for column, own in kinds.items() if own and own <= {int, float}}

    def as_json(self) -> str:
        return json.dumps([dict.fromkeys(self.heading) | row for row in self.rows], indent=1) + "\n"

    def as_csv(self) -> str:
        text, columns = io.StringIO(), self.columns
        writer = csv.writer(text, lineterminator="\n")
        if columns:
            writer.writerow(map(_cell, columns))
        writer.writerows([_cell(row.get(column)) for column in columns] for row in self.rows)
        return text.getvalue()


def evidence_sheet(table_id: str, rows: dict[str, Fields]) -> Sheet:
    return Sheet(table_id.replace("/", "-"), [{"record_id": record_id, **fields} for record_id, fields in rows.items()])


def interval_fields(name: str, interval: Interval | None) -> Fields:
    figures = (interval.value, interval.low, interval.high) if interval else (None, None, None)
    return dict(zip((name, f"{name}_low", f"{name}_high"), figures, strict=True))


def _cell(value: JsonValue) -> str | float | None:
    if value is None or isinstance(value, int | float):
        return value
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return FORMULA.sub(r"\1'", printable(text))


class SheetMaker(NamedTuple):
    rows: Callable[[History, Summary], list[Fields]]
    heading: Sequence[str]

    def sheet(self, name: str, history: History, summary: Summary) -> Sheet:
        return Sheet(name, self.rows(history, summary), self.heading)


SheetMakers = Mapping[str, SheetMaker]


def best_first(summary: Summary) -> list[TrialSummary]:
    """As the Run ranks them. Those without a score come last."""

    def rank(trial: TrialSummary) -> tuple[float, float]:
        second = trial.pass_ if summary.metric == "average" else trial.average
        return (round(trial.delta_baseline.value, 6), second or 0) if trial.delta_baseline else (-math.inf, 0)

    return sorted(summary.trials, key=lambda trial: (trial.id == summary.best, rank(trial)), reverse=True)


def ranked_experiments(summary: Summary) -> list[ExperimentBrief]:
    """Of an open Run, best first. Those that are not accepted come last, whatever they scored."""

    def rank(each: ExperimentBrief) -> tuple[bool, float]:
        return each.status == "accepted", each.score.of(summary.metric) if each.score else -1

    return sorted(summary.research.experiments if summary.research else (), key=rank, reverse=True)


def _leaderboard(_: History, summary: Summary) -> list[Fields]:
    rows: list[Fields] = [
        {
            "trial": trial.id,
            **trial.model_dump(mode="json", include={"title", "relation", "status", "average", "pass_"}),
            "metric": summary.metric,
            **interval_fields("against_baseline", trial.delta_baseline),
            "comparator": trial.comparator,
            **interval_fields("against_comparator", trial.delta),
            **trial.model_dump(mode="json", include={"realization", "hypothesis", "portfolio"}),
            "red": ", ".join(trial.red),
            "seeds": trial.seeds,
        }
        for trial in best_first(summary)
    ]
    references = ((BASELINE, summary.baseline), (BASE, summary.base))
    return rows + [{"trial": name, **score.model_dump()} for name, score in references if score]


def _held_out(_: History, summary: Summary) -> list[Fields]:
    """The checkpoints that were selected, and then the winner's fresh trainings."""
    rows: list[Fields] = [
        {
            "trial": row.trial,
            "in_loop_average": row.in_loop,
            "macro": row.macro,
            **interval_fields("against_baseline", row.against_baseline),
            **interval_fields("against_base", row.against_base),
            **{f"set_{name}": score.average for name, score in row.sets.items()},
        }
        for row in summary.held_out
    ]
    if (fresh := summary.confirmation) and fresh.delta:
        gains = interval_fields("against_baseline", fresh.delta) | interval_fields("against_base", fresh.against_base)
        rows.append({"trial": fresh.trial, **gains, "fresh_seeds": fresh.seeds, "verdict": fresh.verdict})
    for control, label, _light, _sentence in readings(fresh):
        gains = interval_fields("against_baseline", control.gain) | interval_fields("winner_against", control.loss)
        rows.append({"trial": summary.best, "control": label, **gains, "fresh_seeds": control.seeds})
    return rows


def _memory(history: History, _: Summary) -> list[Fields]:
    lessons = history.run_memory().lessons if history.published() else ()
    return [
        {
            "id": each.id,
            "kind": each.kind,
            "text": each.text,
            "trials": " ".join(each.trials),
            "imported_from": each.imported_from,
            "effects": "; ".join(map(str, each.effects)),
        }
        for each in lessons
    ]


def _cost(_: History, summary: Summary) -> list[Fields]:
    def rows(by: str, spends: Mapping[str, Spend]) -> list[Fields]:
        return [{"by": by, "name": name, **each.usage.model_dump(), "usd": each.usd} for name, each in spends.items()]

    return rows("role", summary.cost.by_role) + rows("subject", summary.cost.by_subject)


def _ledger(history: History, _: Summary) -> list[Fields]:
    return [line._asdict() for line in ledger_lines(history)]


_AGAINST_BASELINE = tuple(interval_fields("against_baseline", None))
RUN_SHEETS: SheetMakers = {
    "leaderboard": SheetMaker(
        _leaderboard,
        (
            *("trial", "title", "relation", "status", "average", "pass", "metric", *_AGAINST_BASELINE, "comparator"),
            *(*interval_fields("against_comparator", None), "realization", "hypothesis", "portfolio", "red", "seeds"),
        ),
    ),
    "held-out": SheetMaker(_held_out, ("trial", "in_loop_average", "macro", *_AGAINST_BASELINE)),
    "memory": SheetMaker(_memory, ("id", "kind", "text", "trials", "imported_from")),
    "cost": SheetMaker(_cost, ("by", "name", *Usage.model_fields, "usd")),
    "ledger": SheetMaker(_ledger, LedgerLine._fields),
}
