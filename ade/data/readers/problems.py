"""Problems from a file: plain columns, GSM8K, MATH, verl, Alpaca, or a one-exchange conversation."""

import re
from collections.abc import Mapping
from decimal import Decimal

from pydantic import JsonValue

from ade.data.readers.columns import Aliases, Columns, known_names, row_ids
from ade.data.readers.conversations import CONVERSATION_NAMES, holds_conversation, read_turns
from ade.data.readers.dataset import Dataset, Notes
from ade.data.readers.reference import reference_answer
from ade.data.readers.rows import Row, excerpt, name_key, plain_value
from ade.data.readers.table import read_table
from ade.records.problems import Problem

ALIASES: Aliases = {
    "id": [["id"], ["unique_id"], ["problem_id", "question_id", "task_id"], ["uid", "uuid"]],
    "text": [
        ["problem", "question"],
        ["prompt", "instruction", "query", "problem_statement", "question_text"],
        CONVERSATION_NAMES,
        ["text"],
        ["user", "human"],
        ["input"],
    ],
    "answer": [
        ["final_answer", "expected_answer", "correct_answer", "gold_answer"],
        ["answer", "ground_truth", "gold", "reward_model.ground_truth"],
        ["target"],
    ],
    "solution": [
        ["solution"],
        ["output", "response", "completion", "assistant"],
        ["rationale", "answer", "extra_info.answer"],
    ],
    "input": [["input", "context"]],
    "subject": [["subject"], ["type"], ["topic"], ["category"]],
    "level": [["level"], ["difficulty"]],
}

LONGEST_VALUE_TO_GROUP_BY = 100

_LEVEL = re.compile(r"(?:level\s*)?(\d{1,9})(?:[.,]0+)?(?:e\+0+)?", re.IGNORECASE)
_TOTAL = re.compile(r"(?:grand |sub)?totals?:?|sum:?", re.IGNORECASE)
_QUESTION_MARK = "Question:"
_ANSWER_MARK = "\nAnswer:"


def read_math_problems(source: str, columns: Mapping[str, str] = {}) -> Dataset[Problem]:
    """`columns` maps any of the fields in `ALIASES` to a column of the file; the rest are found by name."""
    notes = Notes()
    rows = read_table(source, known_names(ALIASES, columns), notes)
    chosen = _choose_columns(Columns(source, rows, ALIASES, columns), rows[0], notes)
    ids = row_ids(rows, chosen.get("id"), notes)
    problems = tuple(_problem(row, row_id, chosen, notes) for row, row_id in zip(rows, ids, strict=True))
    return Dataset(source, problems, tuple(row.place for row in rows), chosen, notes.sentences())


def read_questions(source: str, likely_column: str | None = None) -> Dataset[str]:
    """Only what is asked, from problems or trajectories: a file to compare with needs no answers or ids."""
    notes = Notes()
    aliases = {**ALIASES, "text": [[likely_column], *ALIASES["text"]]} if likely_column else ALIASES
    rows = read_table(source, known_names(aliases, {}), notes)
    columns = Columns(source, rows, aliases, {})
    column = choose_text(columns)
    notes.add(f"Compared the column {excerpt(column)}")
    questions = tuple(asked(row, columns.chosen, notes)[0] for row in rows)
    return Dataset(source, questions, tuple(row.place for row in rows), columns.chosen, notes.sentences())


def choose_text(columns: Columns) -> str:
    text = columns.choose("text")
    if text is None:
        raise columns.missing("text")
    if name_key(text) == "instruction":
        columns.choose("input")
    return text


def _choose_columns(columns: Columns, first: Row, notes: Notes) -> dict[str, str]:
    choose_text(columns)
    for field in ("id", "answer", "solution", "subject", "level"):
        columns.choose(field)
    if not columns.chosen.keys() & {"answer", "solution"} and not asked(first, columns.chosen, Notes())[1]:
        raise columns.missing("answer")
    columns.note_unused(notes)
    return columns.chosen


def question_and_reply(row: Row, chosen: Mapping[str, str], notes: Notes) -> tuple[str, str | None]:
    text, later = asked(row, chosen, notes)
    if not text:
        raise row.error("the question is empty. Fill it in, or remove the row.", chosen["text"])
    if _TOTAL.fullmatch(text):
        raise row.error(f"{excerpt(text)} is a spreadsheet's sum, not a problem. Remove the row.", chosen["text"])
    if len(later) > 1:
        raise row.error("the row holds more than one question. Give each problem its own row.", chosen["text"])
    return text, later[0] if later else None


def short_columns(row: Row, chosen: Mapping[str, str]) -> dict[str, JsonValue]:
    """The other columns that a report could group by."""
    used = set(chosen.values())
    return {
        name: plain_value(cell)
        for name, cell in row.cells.items()
        if not used & {name, name.partition(".")[0]}
        and isinstance(cell, str | int | float | Decimal)
        and 0 < len(str(cell)) <= LONGEST_VALUE_TO_GROUP_BY
    }


def _problem(row: Row, row_id: str, chosen: Mapping[str, str], notes: Notes) -> Problem:
    text, reply = question_and_reply(row, chosen, notes)
    solution = row.text(chosen.get("solution"), notes)
    if "answer" in chosen:
        column = chosen["answer"]
        written = row.required_text(column, notes)
    elif solution is not None:
        column, written = chosen["solution"], solution
    elif reply:
        column, written = chosen["text"], reply
    else:
        raise row.error("the row has no answer. Add it, or remove the row.", chosen.get("solution", chosen["text"]))
    reference = reference_answer(row, column, written, notes, stated="answer" in chosen)
    worked = solution or reply or written
    return Problem(
        id=row_id,
        text=text,
        answer=reference.answer,
        solution=worked if worked != written or reference.extracted else None,
        subject=row.text(chosen.get("subject"), notes),
        level=level(row, chosen.get("level"), notes),
        columns=short_columns(row, chosen),
    )


def asked(row: Row, chosen: Mapping[str, str], notes: Notes) -> tuple[str, list[str]]:
    """The problem's text, and whatever the same cell holds after it: nothing, a reply, or a longer exchange."""
    column = chosen["text"]
    if holds_conversation(row, column) or name_key(column) in CONVERSATION_NAMES:
        turns = read_turns(row, column, notes)
        if turns[0].role == "system":
            notes.add("Left out system turns", row.place)
        question, *later = (turn.text.strip() for turn in turns if turn.role != "system")
        return question, later
    text = row.required_text(column, notes)
    if extra := row.text(chosen.get("input"), notes):
        return f"{text}\n\n{extra}", []
    if text.startswith(_QUESTION_MARK) and _ANSWER_MARK in text and not chosen.keys() & {"answer", "solution"}:
        notes.add(f"Split {excerpt(column)} at 'Question:' and 'Answer:'")
        question, *later = (part.strip() for part in text.removeprefix(_QUESTION_MARK).split(_ANSWER_MARK))
        return question, later
    return text, []


def level(row: Row, column: str | None, notes: Notes) -> int | None:
    written = row.text(column, notes)
    if column is None or written is None:
        return None
    if match := _LEVEL.fullmatch(written):
        return int(match[1])
    notes.add(f"Left the level unset where {excerpt(column)} is not a whole number", row.place)
    return None
