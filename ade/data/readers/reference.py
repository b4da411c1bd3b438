"""A problem's reference answer from a cell. A wrong reference fails every correct response, so doubt is an error."""

import re
import unicodedata
from decimal import Decimal
from typing import NamedTuple

from ade.data.readers.dataset import Notes
from ade.data.readers.rows import LOST_BACKSLASH, Row, excerpt
from ade.scoring.graders.answers import marked_answer

MOST_WORDS_IN_A_BARE_ANSWER = 3

_PLACEHOLDER = re.compile(
    r"#+|#(?:N/A|DIV/0!|NAME\?|NULL!|NUM!|REF!|VALUE!)|n/a|nan|null|<NA>|proof|not[ _]?found|unknown|tbd|todo|\?+",
    re.IGNORECASE,
)
_MONTH = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_DATE = re.compile(
    rf"\d\d?[-.] ?(?:{_MONTH})(?:-\d{{2,4}})?|(?:{_MONTH})-\d{{2,4}}|\d\d?([/.])\d\d?\1(?:19|20)\d\d(?: [\d:]+)?|"
    r"(?:19|20)\d\d-\d\d-\d\d(?:[ T][\d:]+)?|\d\d?月\d\d?日",
    re.IGNORECASE,
)
_ABOUT_DATES = re.compile(r"\b(?:date|birthday|what day|which day|when (?:is|was|will|did|does))\b", re.IGNORECASE)
_WORD = re.compile(r"(?<![\\\w])[^\W\d_]{2,}")
# Two digits of exponent, as programs write it: `2e-1` may well mean twice Euler's number less one.
_EXPONENT_FORM = re.compile(r"-?\d(?:\.\d+)?[eE][+-]\d{2,3}")
_THOUSANDS_SPACES = re.compile(r"-?\d{1,3}(?:[\u00a0\u202f\u2009]\d{3})+(?:[.,]\d+)?")
_THOUSANDS_POINTS = re.compile(r"-?\d{1,3}(?:(?:\.\d{3})+,\d+|(?:\.\d{3}){2,})")
_POINT_BEFORE_THREE_DIGITS = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")
_THOUSANDS_COMMAS = re.compile(r"-?[1-9]\d{0,2}(?:,\d{3})+")
_ONE_COMMA = re.compile(r"-?\d+,\d+")
_TYPED_NUMBER = re.compile(r"[-\u2212\u2013\uff0d]?[\d.,\uff0e]+")
_TRAILING_MINUS = re.compile(r"\d[\d.,]*-")
_IN_BRACKETS = re.compile(r"\(\d+(?:\.\d+)?\)")


class Reference(NamedTuple):
    answer: str
    extracted: bool
    """The cell was worked text, and the answer only its end."""


def reference_answer(row: Row, column: str, written: str, notes: Notes, *, stated: bool) -> Reference:
    """`stated` says that the column is meant for answers, so that a phrase in it may be the answer itself."""
    if _PLACEHOLDER.fullmatch(written):
        raise row.error(f"{excerpt(written)} stands for a missing value. Fill in the answer.", column)
    if _DATE.fullmatch(written) and not _asks_for_a_date(row):
        cure = "If it was a fraction or a ratio, format the column as text and type it again"
        raise row.error(f"{excerpt(written)} is a date, as a spreadsheet makes of 1/2. {cure}.", column)
    answer = marked_answer(written)
    cell = row.cell(column)
    if LOST_BACKSLASH.search(answer or (cell if isinstance(cell, str) else written)):
        raise row.error("a LaTeX command has become a control character. In JSON, write each backslash twice.", column)
    if answer:
        notes.add(f"Took the final answer from the worked text in {excerpt(column)}")
        if answer not in written:
            notes.add("Joined several boxes into one answer, which a response must give in full", row.place)
        return Reference(answer, extracted=True)
    wordy = len(_WORD.findall(written)) > MOST_WORDS_IN_A_BARE_ANSWER
    if "####" in written or "\\boxed" in written or (wordy and ("\n" in written or not stated)):
        raise row.error(
            f"found no final answer in {excerpt(written)}. End it with \\boxed{{...}} or `#### ...`, "
            "or put the answers in a column named final_answer.",
            column,
        )
    if wordy or not stated:
        notes.add(f"Took the whole of {excerpt(column)} as the answer, since it marks none", row.place)
    return Reference(_plain_number(row, column, written, notes), extracted=False)


def _asks_for_a_date(row: Row) -> bool:
    return any(isinstance(cell, str) and _ABOUT_DATES.search(cell) for cell in row.cells.values())


def _plain_number(row: Row, column: str, written: str, notes: Notes) -> str:
    """Undoes a spreadsheet's number format where it has one meaning. Any other answer stays as written."""
    plain = written
    if _EXPONENT_FORM.fullmatch(written):
        plain = format(Decimal(written), "f")
        plain = plain.rstrip("0").rstrip(".") if "." in plain else plain
    elif _THOUSANDS_SPACES.fullmatch(written):
        plain = "".join(written.split()).replace(",", ".")
    elif not written.isascii() and _TYPED_NUMBER.fullmatch(written):
        plain = re.sub("[\u2212\u2013]", "-", unicodedata.normalize("NFKC", written))
    if plain != written:
        notes.add(f"Wrote the formatted numbers in {excerpt(column)} in plain digits", row.place)
    if _TRAILING_MINUS.fullmatch(plain):
        raise row.error(f"{excerpt(written)} has its sign at the end. Put the minus first.", column)
    # One such number makes every 1.200 in the file doubtful, so converting it alone would not do.
    if _THOUSANDS_POINTS.fullmatch(plain):
        raise row.error(f"{excerpt(written)} has points between thousands. Save the numbers without them.", column)
    if row.decimal_commas and _POINT_BEFORE_THREE_DIGITS.fullmatch(plain):
        notes.add(f"Took the point in numbers of {excerpt(column)} for a decimal point, not for thousands", row.place)
    if _IN_BRACKETS.fullmatch(plain):
        notes.add(f"Kept the brackets around numbers in {excerpt(column)}; they do not make one negative", row.place)
    if _ONE_COMMA.fullmatch(plain):
        _check_comma(row, column, plain, notes)
    return plain


def _check_comma(row: Row, column: str, number: str, notes: Notes) -> None:
    thousands = _THOUSANDS_COMMAS.fullmatch(number)
    if row.decimal_commas and not thousands:
        decimal, listed = number.replace(",", "."), number.replace(",", ", ")
        raise row.error(
            f"{excerpt(number)} may be a decimal or a list. Write {excerpt(decimal)} or {excerpt(listed)}.", column
        )
    if row.decimal_commas or not thousands:
        notes.add(f"Kept the commas in numbers of {excerpt(column)}; none is read as a decimal comma", row.place)
