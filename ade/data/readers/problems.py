"""Problems from a file: plain columns, GSM8K, MATH, verl, Alpaca, or a one-exchange conversation."""

import re
from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal

from pydantic import JsonValue

from ade.data.readers.columns import SAMPLED_ROWS, Aliases, Columns, known_names
from ade.data.readers.conversations import CONVERSATION_NAMES, holds_conversation, read_turns
from ade.data.readers.dataset import STRICT, Dataset, Notes, Reading
from ade.data.readers.marks import REASONING_NAMES, choose_mark, is_left_out, with_reasoning
from ade.data.readers.reference import reference_answer
from ade.data.readers.rows import JOIN, BadRow, Row, excerpt, name_key, plain_value
from ade.data.readers.table import Table
from ade.errors import InputError
from ade.records.problems import Problem, Turn

ALIASES: Aliases = {
    "id": [["id"], ["unique_id"], ["problem_id", "question_id", "task_id"], ["uid", "uuid"]],
    "text": [
        ["problem", "question"],
        ["prompt", "instruction", "query", "problem_statement", "question_text", "question_content"],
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
    "reasoning": [REASONING_NAMES],
    "learn": [],
    "subject": [["subject"], ["type"], ["topic"], ["category"]],
    "level": [["level"], ["difficulty"]],
}

LONGEST_VALUE_TO_GROUP_BY = 100

_LEVEL = re.compile(r"(?:level\s*)?(\d{1,9})(?:[.,]0+)?(?:e\+0+)?", re.IGNORECASE)
_TOTAL = re.compile(r"(?:grand |sub)?totals?:?|sum:?", re.IGNORECASE)
_QUESTION_MARK = "Question:"
_ANSWER_MARK = "\nAnswer:"


def read_math_problems(source: str, columns: Mapping[str, str], reading: Reading) -> Dataset[Problem]:
    """`columns` maps any of the fields in `ALIASES` to a column of the file; the rest are found by name."""
    table = Table(source, known_names(ALIASES, columns), reading)
    chosen = _choose_columns(Columns(table, ALIASES, columns), table)
    return table.read(chosen, lambda row, row_id: _problem(row, row_id, chosen, table.notes))


def read_questions(source: str, likely_column: str | None = None, reading: Reading = STRICT) -> Dataset[str]:
    """Only what is asked, from problems or trajectories: a file to compare with needs no answers or ids."""
    aliases = {**ALIASES, "text": [[likely_column], *ALIASES["text"]]} if likely_column else ALIASES
    table = Table(source, known_names(aliases, {}), reading)
    columns = Columns(table, aliases, {})
    if likely_column and JOIN in likely_column and set(likely_column.split(JOIN)) <= table.names.keys():
        columns.chosen["text"] = likely_column
    choose_text(columns)
    with suppress(InputError):  # The question alone still finds a repeat.
        columns.complete("text")
    table.notes.add(f"Compared the column {excerpt(columns.chosen['text'])}")
    return table.read(columns.chosen, lambda row, _: asked(row, columns.chosen, table.notes)[0])


def choose_text(columns: Columns) -> str:
    text = columns.choose("text")
    if text is None:
        raise columns.missing("text")
    if name_key(text) == "instruction":
        columns.choose("input")
    return text


def _choose_columns(columns: Columns, table: Table) -> dict[str, str]:
    choose_text(columns)
    for field in ("id", "answer", "solution", "subject", "level"):
        columns.choose(field)
    if not columns.chosen.keys() & {"answer", "solution"} and not holds_replies(table, columns.chosen):
        raise columns.missing("answer")
    columns.choose("reasoning")
    columns.complete("text")
    choose_mark(columns, table.rows, with_label="answer" not in columns.chosen)
    columns.note_unused()
    return columns.chosen


def holds_replies(table: Table, chosen: Mapping[str, str]) -> bool:
    """Whether the column of the questions holds their replies too."""
    for row in table.rows[:SAMPLED_ROWS]:
        with suppress(BadRow):
            return bool(asked(row, chosen, Notes())[1])
    return True  # Then every row is bad, and says why.


def reply_in(row: Row, column: str | None, notes: Notes) -> str | None:
    """A cell's text, which TRL stores as the assistant's one turn."""
    cell = row.cell(column) if column else None
    if not column or not holds_conversation(row, column) or not re.search(r"""["'](?:role|from)["']""", str(cell)):
        return row.text(column, notes)
    reply, *later = read_turns(row, column, notes, opener="assistant")
    if later:
        raise row.error("the row holds more than one reply. Give each problem its own row.", column)
    return _taught(row, column, reply)


def _taught(row: Row, column: str, turn: Turn) -> str:
    if not turn.learned:
        raise row.error("the reply is marked as not to be learned, so it is no reference. Remove the row.", column)
    return turn.text.strip()


def reasoned(row: Row, chosen: Mapping[str, str], reply: str | None, notes: Notes) -> str | None:
    reasoning = row.text(chosen.get("reasoning"), notes)
    return with_reasoning(reasoning, reply) if reasoning and reply else reply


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
    used = {part for name in chosen.values() for part in [name, *name.split(JOIN)]}
    return {
        name: plain_value(cell)
        for name, cell in row.cells.items()
        if not used & {name, name.partition(".")[0]}
        and isinstance(cell, str | int | float | Decimal)
        and 0 < len(str(cell)) <= LONGEST_VALUE_TO_GROUP_BY
    }


def _problem(row: Row, row_id: str, chosen: Mapping[str, str], notes: Notes) -> Problem | None:
    if is_left_out(row, chosen, notes):
        return None
    text, reply = question_and_reply(row, chosen, notes)
    solution = reply_in(row, chosen.get("solution"), notes)
    if "answer" in chosen:
        column = chosen["answer"]
        written = reply_in(row, column, notes) or row.required_text(column, notes)
    elif solution is not None:
        column, written = chosen["solution"], solution
    elif reply:
        column, written = chosen["text"], reply
    else:
        raise row.error("the row has no answer. Add it, or remove the row.", chosen.get("solution", chosen["text"]))
    reference = reference_answer(row, column, written, notes, stated="answer" in chosen)
    worked = solution or reply or written
    taught = worked if worked != written or reference.extracted else None
    if row.text(chosen.get("reasoning"), notes):
        taught = reasoned(row, chosen, taught or rf"\boxed{{{reference.answer}}}", notes)
    return Problem(
        id=row_id,
        text=text,
        answer=reference.answer,
        solution=taught,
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
        question, *later = (turn for turn in turns if turn.role != "system")
        return question.text.strip(), [turn.text.strip() for turn in later if turn.learned or len(later) > 1]
    text = row.required_text(column, notes)
    if extra := row.text(chosen.get("input"), notes):
        return f"{text}\n\n{extra}", []
    if text.startswith(_QUESTION_MARK) and _ANSWER_MARK in text and not chosen.keys() & {"answer", "solution"}:
        notes.add(f"Split {excerpt(column)} at 'Question:' and 'Answer:'")
        first, *rest = (part.strip() for part in text.removeprefix(_QUESTION_MARK).split(_ANSWER_MARK))
        return first, rest
    return text, []


def level(row: Row, column: str | None, notes: Notes) -> int | None:
    written = row.text(column, notes)
    if column is None or written is None:
        return None
    if match := _LEVEL.fullmatch(written):
        return int(match[1])
    notes.add(f"Left the level unset where {excerpt(column)} is not a whole number", row.place)
    return None
