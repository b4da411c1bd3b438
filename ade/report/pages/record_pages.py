"""The pages that a citation opens: one record, and a stretch of the table that holds it."""

import json
from collections.abc import Sequence
from dataclasses import replace

from markupsafe import Markup

from ade.records.evidence import Fields
from ade.report.pages.shell import render
from ade.report.records import Records, table_of
from ade.report.sheets import evidence_sheet

MOST_ROWS = 100
MOST_CHARACTERS = 40_000


def record_page(records: Records, record_id: str, with_table: bool) -> Markup | None:
    fields = records.record(record_id)
    if fields is None:
        return None
    table = records.reference(table_of(record_id))
    return render("record", id=record_id, fields=fields, table=table, with_table=with_table)


def table_page(records: Records, table_id: str, start: int, served: bool) -> Markup | None:
    table = records.reference(table_id)
    if not table:
        return None
    every = list(records.table(table_id).items())
    rows = dict(every[start : _end_of_page(every, start)])
    previous = 0
    while (end := _end_of_page(every, previous)) < min(start, len(every)):
        previous = end
    sheet = evidence_sheet(table_id, rows)
    if len(rows) < len(every):
        sheet = replace(sheet, name=f"{sheet.name}-records-{start + 1}-to-{start + len(rows)}-of-{len(every)}")
    return render(
        "table",
        table=table,
        rows=rows,
        start=start,
        previous=previous,
        served=served,
        sheet=sheet,
        numbers=sheet.numbers,
    )


def _end_of_page(every: Sequence[tuple[str, Fields]], start: int) -> int:
    end, characters = start, 0
    while end < min(start + MOST_ROWS, len(every)) and characters <= MOST_CHARACTERS:
        characters += len(json.dumps(every[end][1]))
        end += 1
    return end
