"""Multiple-choice problems from a file: choices as a list, in columns, or as one right and several wrong answers."""

import random
import re
from collections.abc import Callable, Mapping, Sequence

from ade.data.readers.columns import Aliases, Columns, known_names, row_ids
from ade.data.readers.dataset import Dataset, Notes
from ade.data.readers.lists import list_in
from ade.data.readers.problems import short_columns
from ade.data.readers.rows import Row, excerpt, name_key
from ade.data.readers.table import read_table
from ade.errors import InputError
from ade.records.problems import Problem
from ade.scoring.graders.choice import LETTERS, pose

ALIASES: Aliases = {
    "id": [["id"], ["unique_id", "record_id"], ["problem_id", "question_id", "task_id"], ["uid", "uuid"]],
    "text": [["question", "problem"], ["question_stem", "question.stem", "prompt", "query", "ctx"], ["text", "input"]],
    "context": [["context", "passage", "article"]],
    "choices": [["choices", "options"], ["choices.text", "endings", "answer_choices"]],
    "labels": [["choices.label"]],
    "answer_from_0": [],
    "answer_from_1": [],
    "answer": [
        ["answer_key", "answer_letter"],
        ["gold"],
        ["answer"],
        ["correct_answer", "correct", "correct_option"],
        ["answer_index", "answer_idx", "label", "target", "cop"],
    ],
    "subject": [["subject"], ["category"], ["topic", "subdomain"]],
}

_CHOICE_COLUMN = re.compile(r"(?:(?:choice|option|answer|ending|op)s?\.?)([a-z]|\d{1,2})|([a-z])")
_WRONG_COLUMN = re.compile(r"(?:incorrectanswer|wronganswer|distractor)\d{0,2}")
_LETTER = re.compile(r"(?:option |choice )?\(?([a-z])[.)]?", re.IGNORECASE)
_ANSWER_FIELDS = ("answer_from_0", "answer_from_1", "answer")

Reading = Callable[[str, Sequence[str]], int | None]


def read_choice_problems(source: str, columns: Mapping[str, str] = {}) -> Dataset[Problem]:
    notes = Notes()
    rows = read_table(source, known_names(ALIASES, columns), notes)
    found = Columns(source, rows, ALIASES, columns)
    if found.choose("text") is None:
        raise found.missing("text")
    for field in ("id", "context", "subject"):
        found.choose(field)
    chosen = found.chosen
    posed = choices_and_answers(rows, found, notes)
    found.note_unused(notes)
    problems = []
    for row, row_id, (choices, right) in zip(rows, row_ids(rows, chosen.get("id"), notes), posed, strict=True):
        question = row.required_text(chosen["text"], notes)
        if context := row.text(chosen.get("context"), notes):
            question = f"{context}\n\n{question}"
        subject = row.text(chosen.get("subject"), notes)
        text, others = pose(question, choices), short_columns(row, chosen)
        problems.append(Problem(id=row_id, text=text, answer=LETTERS[right], subject=subject, columns=others))
    return Dataset(source, tuple(problems), tuple(row.place for row in rows), chosen, notes.sentences())


def has_choices(columns: Columns) -> bool:
    return bool(columns.choose("choices") or _choice_columns(columns) or _wrong_columns(columns))


def choices_and_answers(rows: Sequence[Row], columns: Columns, notes: Notes) -> list[tuple[list[str], int]]:
    """For each row, its choices and the index of the right one."""
    field = next((field for field in _ANSWER_FIELDS if columns.choose(field)), None)
    if not has_choices(columns):
        raise columns.missing("choices")
    if field is None:
        raise columns.missing("answer")
    answer = columns.chosen[field]
    if listed := columns.chosen.get("choices"):
        choices = [_listed(row, listed, notes) for row in rows]
    elif names := _choice_columns(columns):
        columns.chosen.update({f"choice {letter}": name for letter, name in zip(LETTERS, names, strict=False)})
        choices = [_in_columns(row, names, notes) for row in rows]
    else:
        names = _wrong_columns(columns)
        columns.chosen.update({f"wrong answer {number}": name for number, name in enumerate(names, 1)})
        notes.add("Shuffled each row's right answer among its wrong ones, the same way every time")
        return [_shuffled(row, answer, names, notes) for row in rows]
    if labels := columns.choose("labels") if field == "answer" else None:
        rights = [_by_own_label(row, answer, labels, len(each), notes) for row, each in zip(rows, choices, strict=True)]
    else:
        rights = _rights(rows, choices, field, answer, notes)
    return list(zip(choices, rights, strict=True))


def _choice_columns(columns: Columns) -> list[str]:
    """Those labelled A, B, ... or 0, 1, ... or 1, 2, ..., as far as the labels go on without a gap."""
    matches = {name: _CHOICE_COLUMN.fullmatch(name_key(name)) for name in columns.unused}
    labelled = {match[1] or match[2]: name for name, match in matches.items() if match}
    for labels in (list(LETTERS.lower()), list(map(str, range(len(LETTERS)))), list(map(str, range(1, len(LETTERS))))):
        count = next((at for at, label in enumerate(labels) if label not in labelled), len(labels))
        if count > 1:
            return [labelled[label] for label in labels[:count]]
    return []


def _wrong_columns(columns: Columns) -> list[str]:
    return sorted((name for name in columns.unused if _WRONG_COLUMN.fullmatch(name_key(name))), key=name_key)


def _listed(row: Row, column: str, notes: Notes) -> list[str]:
    items = list_in(row.cell(column))
    if items is None:
        raise row.error('expected a list of choices. Write it like ["red", "green"].', column)
    return _checked(row, [row.as_text(item, column, notes).strip() for item in items], column, notes)


def _in_columns(row: Row, names: Sequence[str], notes: Notes) -> list[str]:
    choices = [row.text(name, notes) or "" for name in names]
    while choices and not choices[-1]:
        choices.pop()
    return _checked(row, choices, None, notes)


def _checked(row: Row, choices: list[str], column: str | None, notes: Notes) -> list[str]:
    if not 2 <= len(choices) <= len(LETTERS):
        raise row.error(f"the number of choices is {len(choices)}. Give it 2 to {len(LETTERS)}.", column)
    if "" in choices:
        raise row.error(f"choice {LETTERS[choices.index('')]} is empty. Fill it in, or remove the row.", column)
    bare = [re.fullmatch(rf"(?is)\(?{LETTERS[at]}(?:\)|[.:]\s)\s*(.+)", each) for at, each in enumerate(choices)]
    if all(bare):
        notes.add("Removed the letters that the choices began with")
        return [match[1] for match in bare if match]
    return choices


def _shuffled(row: Row, answer: str, wrong: Sequence[str], notes: Notes) -> tuple[list[str], int]:
    given = [row.required_text(answer, notes), *filter(None, (row.text(name, notes) for name in wrong))]
    choices = _checked(row, given, None, notes)
    # Of `random`'s methods, only `random()` is promised to give the same numbers in every Python.
    dice = random.Random("\n".join(choices))
    order = sorted(range(len(choices)), key=lambda _: dice.random())
    return [choices[at] for at in order], order.index(0)


def _by_own_label(row: Row, answer: str, column: str, count: int, notes: Notes) -> int:
    labels = [row.as_text(label, column, notes).strip() for label in list_in(row.cell(column)) or ()]
    written = row.required_text(answer, notes)
    if len(labels) != count or written not in labels:
        raise row.error(f"{excerpt(written)} is not the label of one of the {count} choices. Correct it.", answer)
    return labels.index(written)


def letter_index(written: str) -> int | None:
    return LETTERS.index(match[1].upper()) if written.isascii() and (match := _LETTER.fullmatch(written)) else None


def _as_text(written: str, choices: Sequence[str]) -> int | None:
    folded = [choice.casefold() for choice in choices]
    if written in choices:
        return choices.index(written)
    return folded.index(written.casefold()) if folded.count(written.casefold()) == 1 else None


def _as_position(first: int) -> Reading:
    return lambda written, _: int(written) - first if re.fullmatch(r"[0-9]{1,2}", written) else None


_READINGS: dict[str, tuple[str, Reading]] = {
    "letter": ("a letter", lambda written, _: letter_index(written)),
    "text": ("the text of a choice", _as_text),
    "answer_from_0": ("a position counted from 0", _as_position(0)),
    "answer_from_1": ("a position counted from 1", _as_position(1)),
}


def _rights(rows: Sequence[Row], choices: Sequence[list[str]], field: str, column: str, notes: Notes) -> list[int]:
    """A file has one way of naming the right choice: the one that fits every row."""
    written = [row.required_text(column, notes) for row in rows]
    readings: dict[str, list[int]] = {}
    for meaning, reading in [_READINGS[field]] if field in _READINGS else _READINGS.values():
        indexes = ((reading(text, each), len(each)) for text, each in zip(written, choices, strict=True))
        readings[meaning] = [at if at is not None and 0 <= at < count else -1 for at, count in indexes]
    fitting = {meaning: rights for meaning, rights in readings.items() if -1 not in rights}
    if not fitting:
        meaning = min(readings, key=lambda each: readings[each].count(-1))
        at = readings[meaning].index(-1)
        like = f", read as {meaning} like the other rows" if max(readings[meaning]) >= 0 else ""
        raise rows[at].error(f"{excerpt(written[at])} names none of the choices{like}. Give a choice's letter.", column)
    meaning, rights = next(iter(fitting.items()))
    if letter_index(written[0]) is None and any(other != rights for other in fitting.values()):
        raise InputError(
            f"{rows[0].source}: {excerpt(column)} could be {' or '.join(fitting)}. Give letters, or say which with "
            f"--column answer_from_0={column} or answer_from_1={column} (in a Run, --set data.columns.answer_from_0=)."
        )
    notes.add(f"Read {excerpt(column)} as {meaning}")
    return rights
