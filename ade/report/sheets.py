"""A table of figures, as CSV that a spreadsheet will not obey and as JSON."""

import csv
import io
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass

from pydantic import JsonValue

from ade.records.evidence import Fields
from ade.records.verdicts import Interval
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
