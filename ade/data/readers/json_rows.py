"""Rows from JSON Lines and JSON. Numbers keep their digits: none passes through a float."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Set
from decimal import Decimal, InvalidOperation

from ade.data.readers.dataset import Notes
from ade.data.readers.files import TextFile
from ade.data.readers.rows import TOO_DEEP, BadRow, Row, bad_input, excerpt, make_row, name_key

_SPACE = re.compile(r"[\s\ufeff]*")


class _RepeatedKey(ValueError):
    pass


class _Number(Decimal):
    """Prints as the file wrote it, so that a change of its form can be noted."""

    def __init__(self, written: str) -> None:
        self._written = written

    def __str__(self) -> str:
        return self._written

    def __reduce__(self) -> tuple[type["_Number"], tuple[str]]:
        return _Number, (self._written,)


def _object(pairs: list[tuple[str, object]]) -> dict[str, object]:
    result = dict(pairs)
    if len(result) < len(pairs):
        raise _RepeatedKey(Counter(name for name, _ in pairs).most_common(1)[0][0])
    return result


class JsonText:
    """A cursor over JSON text that knows which line of the file it is on."""

    _decoder = json.JSONDecoder(object_pairs_hook=_object, parse_float=_Number, parse_int=Decimal)

    def __init__(self, source: str, text: str, first_line: int) -> None:
        self._source = source
        self._text = text
        self._first_line = first_line
        self._line = first_line
        self._position = 0
        self._move_to(0)

    @property
    def place(self) -> str:
        return f"line {self._line}"

    @property
    def ended(self) -> bool:
        return self._position == len(self._text)

    def take(self, mark: str) -> bool:
        found = self._text.startswith(mark, self._position)
        if found:
            self._move_to(self._position + len(mark))
        return found

    def value(self) -> object:
        try:
            value, end = self._decoder.raw_decode(self._text, self._position)
        except json.JSONDecodeError as error:
            message = f"not valid JSON at column {error.colno}: {error.msg.removesuffix(' at')}. {_cure(error)}"
            raise bad_input(self._source, f"line {self._first_line + error.lineno - 1}", message) from error
        except _RepeatedKey as error:
            raise bad_input(self._source, self.place, "the key appears twice. Keep one.", str(error)) from error
        except RecursionError as error:
            raise bad_input(self._source, self.place, TOO_DEEP) from error
        except InvalidOperation as error:
            raise bad_input(self._source, self.place, "a number is out of range. Store it as text.") from error
        self._move_to(end)
        return value

    def _move_to(self, position: int) -> None:
        space = _SPACE.match(self._text, position)
        end = space.end() if space else position
        self._line += self._text.count("\n", self._position, end)
        self._position = end


def _cure(error: json.JSONDecodeError) -> str:
    if error.doc.startswith(("```", "#", "//"), error.pos):
        return "Remove comments and Markdown fences."
    if "escape" in error.msg:
        return "Write each backslash twice."
    if error.pos >= len(error.doc.rstrip()) or error.msg.startswith("Unterminated"):
        return "The row may have been cut off; complete or remove it."
    return "Repair or remove the row."


def read_json_lines(file: TextFile, notes: Notes) -> Iterator[Row | BadRow]:
    for number, line in enumerate(file.lines(), 1):
        cursor = JsonText(file.name, line.rstrip(), number)
        if cursor.ended:
            notes.add("Skipped blank rows", cursor.place)
        try:
            while not cursor.ended:
                yield _row(file.name, cursor.place, cursor.value())
                cursor.take(",")
        except BadRow as fault:
            yield fault


def read_json(file: TextFile, known: Set[str], notes: Notes) -> Iterator[Row | BadRow]:
    """An array of rows, objects one after another, or one object that holds the rows."""
    cursor = JsonText(file.name, file.document(), 1)
    first = True
    while not cursor.ended:
        if cursor.take("["):
            yield from _array_rows(file.name, cursor)
        else:
            place, value = cursor.place, cursor.value()
            held = _held_rows(value, known, notes) if first and cursor.ended else None
            if held is None:
                yield _row(file.name, place, value)
            else:
                yield from (_row(file.name, f"row {number}", item) for number, item in enumerate(held, 1))
        first = False


def _array_rows(source: str, cursor: JsonText) -> Iterator[Row | BadRow]:
    number = 0
    previous_line = None
    while not cursor.take("]"):
        number += 1
        # Where rows share a line, the line alone would not find one.
        place = f"{cursor.place}, row {number}" if cursor.place == previous_line else cursor.place
        previous_line = cursor.place
        yield _row(source, place, cursor.value())
        if cursor.take("]"):
            return
        if not cursor.take(","):
            raise bad_input(source, cursor.place, "expected `,` or `]` after a row. The file may have been cut off.")


def _row(source: str, place: str, value: object) -> Row | BadRow:
    if isinstance(value, list) and value and all(isinstance(item, dict) for item in value):
        return make_row(source, place, {"messages": value})
    if not isinstance(value, dict):
        return bad_input(source, place, 'a row must be a JSON object, such as {"question": ..., "answer": ...}.')
    return make_row(source, place, value)


def _held_rows(value: object, known: Set[str], notes: Notes) -> list[object] | None:
    """The rows inside a file's only object, or None where that object is itself a row."""
    if not isinstance(value, dict) or not value:
        return None
    if any(name_key(name) in known for name in value) and (rows := _transposed(value)) is not None:
        notes.add("Read the file's one object as a table, column by column")
        return rows
    lists = [name for name, item in value.items() if _is_list_of_rows(item, known) and name_key(name) not in known]
    if len(lists) == 1:
        beside = ", ".join(excerpt(name) for name in value if name != lists[0])
        notes.add(f"Read the rows under {excerpt(lists[0])}" + (f", and not {beside}" if beside else ""))
        return list(value[lists[0]])
    if all(_is_row(item, known) for item in value.values()):
        notes.add("Read each value of the file's one object as a row, with its key in the column 'key'")
        return [{"key": key, **item} for key, item in value.items()]
    return None


def _transposed(table: dict[str, object]) -> list[object] | None:
    """pandas writes {column: {index: value}} by default, and `datasets` writes {column: [value]}."""
    columns: dict[str, dict[str, object]] = {}
    for name, column in table.items():
        if isinstance(column, list) and not any(isinstance(item, dict) for item in column):
            columns[name] = {str(index): item for index, item in enumerate(column)}
        elif isinstance(column, dict) and all(index.isdecimal() for index in column):
            columns[name] = column
        else:
            return None
    indexes = next(iter(columns.values())).keys()
    if any(column.keys() != indexes for column in columns.values()):
        return None
    return [{name: column[index] for name, column in columns.items()} for index in indexes]


def _is_row(value: object, known: Set[str]) -> bool:
    return isinstance(value, dict) and any(name_key(name) in known for name in value)


def _is_list_of_rows(value: object, known: Set[str]) -> bool:
    return isinstance(value, list) and any(_is_row(item, known) for item in value)
