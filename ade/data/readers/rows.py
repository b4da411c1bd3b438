"""One row of any format, the limits on it, and its cells as text."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache

from pydantic import JsonValue

from ade.data.readers.dataset import Notes
from ade.errors import InputError

MAX_ROW_CHARACTERS = 256_000_000
MAX_DEPTH = 64
MAX_EXPONENT = 1000
LARGEST_EXACT_FLOAT = 2**53
EXCERPT_CHARACTERS = 60

JOIN = "+"
"""Between columns whose texts make one field."""
TOO_LARGE = f"the row is longer than the limit of {MAX_ROW_CHARACTERS:,} characters. Shorten or remove it."
TOO_DEEP = f"the row is nested deeper than the limit of {MAX_DEPTH} levels. Flatten or remove it."

LOST_BACKSLASH = re.compile(r"[\b\f][a-z]|\t(?:ext\{|(?:imes|heta|an|au)\b)|\r(?:ight|ho)\b|\neq\b(?! ?=)")
"""What JSON makes of \\frac, \\times, \\right, \\neq and their like when the backslash is not doubled."""

_HIDDEN = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\xa0\u200b\u202f\ufeff\ufffd]")
_SURROGATE = re.compile("[\ud800-\udfff]")


class BadRow(InputError):
    """A fault at one place in a file."""


def bad_input(source: str, place: str, message: str, column: str | None = None) -> BadRow:
    field = "" if column is None else f", field {excerpt(column)}"
    return BadRow(f"{source}, {place}{field}: {message}")


def excerpt(text: str) -> str:
    """Quoted, escaped and cut short, so that a message stays one harmless line."""
    return repr(text if len(text) <= EXCERPT_CHARACTERS else text[:EXCERPT_CHARACTERS] + "...")


@lru_cache(maxsize=1024)
def name_key(name: str) -> str:
    """The same for `Final Answer`, `final_answer` and `finalAnswer`."""
    return re.sub(r"[\s_:*\ufeff\u200b-]", "", name).casefold()


def is_blank(value: object) -> bool:
    if isinstance(value, str):
        return not value or value.isspace()
    return value is None or (isinstance(value, float) and math.isnan(value))


def plain_value(value: object) -> JsonValue:
    """A cell of any format, as JSON can hold it."""
    if isinstance(value, dict):
        return {str(name): plain_value(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [plain_value(each) for each in value]
    if isinstance(value, Decimal):
        value = int(value) if str(value).lstrip("-").isdecimal() and value.adjusted() < MAX_EXPONENT else float(value)
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if isinstance(value, int | None) else _SURROGATE.sub("\ufffd", str(value))


@dataclass(frozen=True, slots=True)
class Row:
    source: str
    place: str
    cells: Mapping[str, object]
    """By column name. The fields of a nested object are columns too, named `outer.inner`."""
    record: Mapping[str, object]
    """As the file has it, with nested objects whole."""
    decimal_commas: bool = False
    """The file is of the kind that spreadsheets write where a comma is the decimal mark."""

    def __reduce__(self) -> tuple[object, ...]:
        """Several times as quick as a frozen dataclass's own."""
        return Row, (self.source, self.place, self.cells, self.record, self.decimal_commas)

    def error(self, message: str, column: str | None = None) -> BadRow:
        return bad_input(self.source, self.place, message, column)

    def cell(self, column: str) -> object:
        if column in self.cells:
            return self.cells[column]
        wanted = name_key(column)
        return next((value for name, value in self.cells.items() if name_key(name) == wanted), None)

    def text(self, column: str | None, notes: Notes) -> str | None:
        """A cell's text without the space around it; None if it is blank, or there is no such column."""
        if column is None:
            return None
        if JOIN in column and column not in self.cells:
            return "\n\n".join(filter(None, (self.text(part, notes) for part in column.split(JOIN)))) or None
        return self.as_text(self.cell(column), column, notes).strip() or None

    def required_text(self, column: str, notes: Notes) -> str:
        text = self.text(column, notes)
        if text is None:
            raise self.error("the value is missing or empty. Fill it in, or remove the row.", column)
        return text

    def as_text(self, value: object, column: str, notes: Notes) -> str:
        if is_blank(value):
            return ""
        if isinstance(value, str):
            if not value.isascii() and _SURROGATE.search(value):
                raise self.error("the text holds half of a Unicode character. Repair or remove it.", column)
            if _HIDDEN.search(value):
                notes.add("Kept control characters, no-break spaces or other invisible characters", self.place)
            if LOST_BACKSLASH.search(value):
                notes.add(f"A LaTeX command in {excerpt(column)} seems to have lost its backslash", self.place)
            return value.replace("\r\n", "\n")
        if isinstance(value, list) and len(value) == 1 and not isinstance(value[0], list | dict):
            notes.add(f"Read lists of one value in {excerpt(column)} as that value", self.place)
            return self.as_text(value[0], column, notes)
        if isinstance(value, bool):
            notes.add(f"Read true and false in {excerpt(column)} as text", self.place)
            return "true" if value else "false"
        if isinstance(value, int | float | Decimal):
            return self._number_text(value, column, notes)
        kind = "a list" if isinstance(value, list) else f"a value of type {type(value).__name__}"
        raise self.error(f"expected text or a number, found {kind}. Store it as text, or map another column.", column)

    def _number_text(self, value: int | float | Decimal, column: str, notes: Notes) -> str:
        written = str(value)
        number = Decimal(written)
        if not number.is_finite() or abs(number.adjusted()) > MAX_EXPONENT:
            raise self.error(f"the number {excerpt(written)} is out of range. Store it as text.", column)
        if isinstance(value, float) and abs(value) > LARGEST_EXACT_FLOAT:
            raise self.error(f"{written} is stored as a float, which has lost digits. Store it as text.", column)
        # A grader would take the `e` of 1e-05 for Euler's number, and an id of 7.0 should be the id 7.
        text = re.sub(r"\.0+$", "", format(number, "f"))
        if text != written:
            notes.add(f"Wrote the numbers in {excerpt(column)} without an exponent or a final .0", self.place)
        return text


def make_row(source: str, place: str, record: Mapping[str, object], decimal_commas: bool = False) -> Row | BadRow:
    if fault := _past_a_limit(record):
        return bad_input(source, place, fault)
    if dict not in map(type, record.values()):
        return Row(source, place, record, record, decimal_commas)
    cells: dict[str, object] = {}
    for name, value in _flattened(record, ""):
        if name in cells:
            return bad_input(source, place, "two fields have this name. Rename one.", name)
        cells[name] = value
    return Row(source, place, cells, record)


def _flattened(record: Mapping[str, object], prefix: str) -> Iterable[tuple[str, object]]:
    for name, value in record.items():
        if isinstance(value, dict) and value:
            yield from _flattened(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def _past_a_limit(record: Mapping[str, object]) -> str | None:
    level = list(record.values())
    size = 0
    for _ in range(MAX_DEPTH):
        size += sum(len(value) if isinstance(value, str) else 1 for value in level)
        if size > MAX_ROW_CHARACTERS:
            return TOO_LARGE
        level = [child for value in level if type(value) is not str for child in _children(value)]
        if not level:
            return None
    return TOO_DEEP


def _children(value: object) -> Iterable[object]:
    if isinstance(value, dict):
        return value.values()
    return value if isinstance(value, list) else ()
