"""Problems whose answers are taken as written: labels, JSON objects, and whatever a grader file reads."""

import json
import re
from collections.abc import Mapping
from dataclasses import replace

from ade.data.readers import problems
from ade.data.readers.columns import Aliases, Columns, known_names
from ade.data.readers.dataset import Dataset, Notes, Reading
from ade.data.readers.marks import choose_mark, is_left_out
from ade.data.readers.reference import reference_answer
from ade.data.readers.rows import Row, excerpt, name_key, plain_value
from ade.data.readers.table import Table
from ade.records.config import DataSettings
from ade.records.problems import Problem
from ade.records.recipe import GraderKind
from ade.scoring.graders.answers import marked_answer
from ade.scoring.graders.text import find_object

ALIASES: Aliases = {**problems.ALIASES, "answer": [*problems.ALIASES["answer"], ["label"]]}

# `n/a` and `null` may well be labels. These never are.
_SPREADSHEET_ERROR = re.compile(r"#{3,}|#(?:N/A|DIV/0!|NAME\?|NULL!|NUM!|REF!|VALUE!)")
_WORKED_MATH = re.compile(r"\\boxed|^####", re.MULTILINE)


def read_text_problems(
    source: str, columns: Mapping[str, str], reading: Reading, grader: GraderKind
) -> Dataset[Problem]:
    """Only a grader file can do without an answer: it has the whole row."""
    table = Table(source, known_names(ALIASES, columns), reading)
    found = Columns(table, ALIASES, columns)
    found.take_objects()
    _choose_columns(found, table, grader)
    chosen = found.chosen
    return table.read(chosen, lambda row, row_id: _problem(with_objects(row), row_id, chosen, grader, table.notes))


def with_objects(row: Row) -> Row:
    """A nested object is a cell too, as JSON text, beside the columns of its fields."""
    objects = {name: _as_json(value) for name, value in row.record.items() if isinstance(value, dict)}
    return replace(row, cells={**row.cells, **objects}) if objects else row


def _as_json(value: object) -> str:
    return json.dumps(plain_value(value), ensure_ascii=False)


def _choose_columns(columns: Columns, table: Table, grader: GraderKind) -> None:
    notes = table.notes
    if "answer" not in columns.mapped and columns.named("completion") and columns.named("label"):
        choose_mark(columns, table.rows, with_label=True)  # In TRL's layout, the label judges the completion.
    for field in ("text", "id", "answer", "solution"):
        columns.choose(field)
    if "text" not in columns.chosen:
        _take_the_last(columns, "text", notes)
    problems.choose_text(columns)
    answered = columns.chosen.keys() & {"answer", "solution"} or problems.holds_replies(table, columns.chosen)
    if not answered and grader != "custom":
        _take_the_last(columns, "answer", notes)
    for field in ("subject", "level", *(() if grader == "exact" else ("reasoning",))):
        columns.choose(field)
    columns.complete("text")
    if grader != "custom":
        choose_mark(columns, table.rows, with_label=False)
        columns.note_unused(listed=False)


def _take_the_last(columns: Columns, field: str, notes: Notes) -> None:
    left = [name for name in columns.unused if "." not in name]
    if len(left) != 1:
        raise columns.missing(field)
    columns.chosen[field] = left[0]
    notes.add(f"Read the field '{field}' from {excerpt(left[0])}, the only column left")


def _problem(row: Row, row_id: str, chosen: Mapping[str, str], grader: GraderKind, notes: Notes) -> Problem | None:
    if is_left_out(row, chosen, notes):
        return None
    text, reply = problems.question_and_reply(row, chosen, notes)
    column = chosen.get("answer") or chosen.get("solution") or chosen["text"]
    solution = _cell(row, chosen.get("solution"), notes) or reply
    answer = _cell(row, chosen["answer"], notes) if "answer" in chosen else solution
    if answer is None and (grader != "custom" or column != chosen["text"]):
        raise row.error("the row has no answer. Add it, or remove the row.", column)
    answer = answer or ""
    if _SPREADSHEET_ERROR.fullmatch(answer):
        raise row.error(f"{excerpt(answer)} is a spreadsheet's error. Fill in the answer.", column)
    if grader == "json":
        answer = object_in(row, column, answer)
    elif grader == "custom" and marked_answer(answer) and ("answer" not in chosen or _WORKED_MATH.search(answer)):
        solution, answer = solution or answer, reference_answer(row, column, answer, notes, stated=True).answer
    taught = problems.reasoned(row, chosen, solution or answer, notes) or None
    whole_row = {name: plain_value(value) for name, value in row.record.items()}
    return Problem(
        id=row_id,
        text=text,
        answer=answer,
        solution=taught if taught != answer else None,
        subject=row.text(chosen.get("subject"), notes),
        level=problems.level(row, chosen.get("level"), notes),
        columns=whole_row if grader == "custom" else problems.short_columns(row, chosen),
    )


def _cell(row: Row, column: str | None, notes: Notes) -> str | None:
    cell = row.cell(column) if column else None
    return _as_json(cell) if isinstance(cell, list) and len(cell) > 1 else problems.reply_in(row, column, notes)


def object_in(row: Row, column: str, written: str) -> str:
    if found := find_object(written):
        return found[1]
    quotes = " JSON takes double quotes." if written.startswith("{'") else ""
    raise row.error(
        f"{excerpt(written)} is not a JSON object, which the `json` grader needs.{quotes} Mend it, or give another "
        "--grader.",
        column,
    )


def column_names(source: str, data: DataSettings) -> set[str]:
    """Those of the first rows, as `name_key` writes them."""
    known = known_names(ALIASES, {}) | set(map(name_key, data.columns.values()))
    names = Table(source, known, Reading.of(data).first_look).names
    return {name_key(each) for name in names for each in (name, name.partition(".")[0])}
