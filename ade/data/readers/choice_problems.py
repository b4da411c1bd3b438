"""Multiple-choice problems from a file: choices as a list, in columns, or as one right and several wrong answers."""

import random
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial

from ade.data.readers.columns import Aliases, Columns, known_names
from ade.data.readers.dataset import Dataset, Notes, Reading
from ade.data.readers.lists import list_in
from ade.data.readers.problems import short_columns
from ade.data.readers.rows import BadRow, Row, excerpt, name_key
from ade.data.readers.table import Table
from ade.errors import InputError
from ade.records.problems import Problem
from ade.scoring.graders.choice import LETTERS, pose

ALIASES: Aliases = {
    "id": [["id"], ["unique_id", "record_id"], ["problem_id", "question_id", "task_id"], ["uid", "uuid"]],
    "text": [["question", "problem"], ["question_stem", "question.stem", "prompt", "query", "ctx"], ["text", "input"]],
    "context": [["context", "passage", "article"], ["body", "story", "paragraph", "premise"]],
    "choices": [["choices", "options"], ["choices.text", "question.choices", "endings", "answer_choices"]],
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

Naming = Callable[[str, Sequence[str]], int | None]


def read_choice_problems(source: str, columns: Mapping[str, str], reading: Reading) -> Dataset[Problem]:
    table = Table(source, known_names(ALIASES, columns), reading)
    found, notes = Columns(table, ALIASES, columns), table.notes
    if found.choose("text") is None:
        raise found.missing("text")
    for field in ("id", "context", "subject"):
        found.choose(field)
    chosen = found.chosen
    posed = choices_and_answer(table.rows, found, notes)
    found.note_unused()

    def problem(row: Row, row_id: str) -> Problem:
        choices, right = posed(row)
        question = row.required_text(chosen["text"], notes)
        if context := row.text(chosen.get("context"), notes):
            question = f"{context}\n\n{question}"
        subject = row.text(chosen.get("subject"), notes)
        text, others = pose(question, choices), short_columns(row, chosen)
        return Problem(id=row_id, text=text, answer=LETTERS[right], subject=subject, columns=others)

    return table.read(chosen, problem)


def has_choices(columns: Columns) -> bool:
    return bool(columns.choose("choices") or _choice_columns(columns) or _wrong_columns(columns))


def choices_and_answer(rows: Sequence[Row], columns: Columns, notes: Notes) -> Callable[[Row], tuple[list[str], int]]:
    """How to find, in one of these rows, its choices and the index of the right one."""
    field = next((field for field in _ANSWER_FIELDS if columns.choose(field)), None)
    if not has_choices(columns):
        raise columns.missing("choices")
    if field is None:
        raise columns.missing("answer")
    answer = columns.chosen[field]
    if listed := columns.chosen.get("choices"):
        choices_in = partial(_listed, column=listed, notes=notes)
    elif names := _choice_columns(columns):
        columns.chosen.update({f"choice {letter}": name for letter, name in zip(LETTERS, names, strict=False)})
        choices_in = partial(_in_columns, names=names, notes=notes)
    else:
        names = _wrong_columns(columns)
        columns.chosen.update({f"wrong answer {number}": name for number, name in enumerate(names, 1)})
        notes.add("Shuffled each row's right answer among its wrong ones, the same way every time")
        return lambda row: _shuffled(row, answer, names, notes)
    labels = columns.choose("labels") if field == "answer" else None
    if field == "answer" and listed and _are_objects(list_in(rows[0].cell(listed))):
        labels = listed
    meaning = "" if labels else _meaning(rows, choices_in, field, answer, notes)

    def posed(row: Row) -> tuple[list[str], int]:
        choices = choices_in(row)
        if labels:
            return choices, _by_own_label(row, answer, labels, len(choices), notes)
        written = row.required_text(answer, notes)
        if (right := _index(meaning, written, choices)) is None:
            like = f", read as {meaning} like the other rows" if meaning else ""
            raise row.error(f"{excerpt(written)} names none of the choices{like}. Give a choice's letter.", answer)
        return choices, right

    return posed


def _are_objects(items: list[object] | None) -> bool:
    """As in ARC's own files: `{"text": "wood", "label": "A"}`."""
    return bool(items) and all(isinstance(item, dict) and item.keys() >= {"text", "label"} for item in items or ())


def _parts(items: list[object] | None, key: str) -> list[object] | None:
    return [item[key] for item in items or () if isinstance(item, dict)] if _are_objects(items) else items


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
    items = _parts(list_in(row.cell(column)), "text")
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
    labels = [row.as_text(label, column, notes).strip() for label in _parts(list_in(row.cell(column)), "label") or ()]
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


def _as_position(first: int) -> Naming:
    return lambda written, _: int(written) - first if re.fullmatch(r"[0-9]{1,2}", written) else None


_READINGS: dict[str, tuple[str, Naming]] = {
    "letter": ("a letter", lambda written, _: letter_index(written)),
    "text": ("the text of a choice", _as_text),
    "answer_from_0": ("a position counted from 0", _as_position(0)),
    "answer_from_1": ("a position counted from 1", _as_position(1)),
}


def _index(meaning: str, written: str, choices: Sequence[str]) -> int | None:
    at = dict(_READINGS.values())[meaning](written, choices) if meaning else None
    return at if at is not None and 0 <= at < len(choices) else None


def _meaning(rows: Sequence[Row], choices_in: Callable[[Row], list[str]], field: str, column: str, notes: Notes) -> str:
    """A file has one way of naming the right choice: the one that fits most rows. Empty if none fits any."""
    meanings = [_READINGS[field][0]] if field in _READINGS else list(dict(_READINGS.values()))
    rights: dict[str, list[int | None]] = {meaning: [] for meaning in meanings}
    for row in rows:
        with suppress(BadRow):
            written, choices = row.required_text(column, notes), choices_in(row)
            for meaning in meanings:
                rights[meaning].append(_index(meaning, written, choices))
    fewest = min(each.count(None) for each in rights.values())
    best, *rivals = (meaning for meaning in meanings if rights[meaning].count(None) == fewest)
    if fewest == len(rights[best]):
        return ""
    if best != _READINGS["letter"][0] and any(rights[rival] != rights[best] for rival in rivals):
        raise InputError(
            f"{rows[0].source}: {excerpt(column)} could be {' or '.join([best, *rivals])}. Give letters, or say which "
            f"with --column answer_from_0={column} or answer_from_1={column}."
        )
    notes.add(f"Read {excerpt(column)} as {best}")
    return best
