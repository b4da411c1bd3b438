"""Rows from a sheet of an Excel workbook. Imported only for such a file."""

import math
import re
import warnings
from collections.abc import Iterable, Iterator, Set
from contextlib import closing
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from itertools import islice, zip_longest
from typing import Any
from zipfile import BadZipFile

import openpyxl

from ade.data.readers.dataset import Notes
from ade.data.readers.delimited import HEADER_SEARCH_LINES, Header, best_header, rows_under
from ade.data.readers.files import DataFile
from ade.data.readers.rows import BadRow, Row, excerpt, name_key
from ade.errors import InputError

SHOWN_DIGITS = 15


def read_workbook(file: DataFile, known: Set[str], notes: Notes) -> Iterator[Row | BadRow]:
    try:
        with file.open() as stream, closing(_opened(stream)) as workbook:
            sheet = _sheet(file, workbook, known, notes)
            top = [
                Header(number, "", [cell.strip() for cell in cells])
                for number, cells in islice(_records(sheet), HEADER_SEARCH_LINES)
            ]
            header = best_header(file.name, top, known)
            for each in top[: header.line - 1]:
                if title := " ".join(filter(None, each.names)):
                    notes.add(f"Skipped {excerpt(title)} above the header", f"row {each.line}")
            below = _filled_down(
                islice(_records(sheet), header.line, None), _merged_down(file, sheet.title, header.line)
            )
            records = ((f"row {number}", cells) for number, cells in below)
            yield from rows_under(file.name, header, records, notes)
    except (BadZipFile, KeyError, ValueError, TypeError, SyntaxError, NotImplementedError) as error:
        message = "is a zip archive, or a damaged Excel workbook. Unpack it, or save the sheet again"
        raise InputError(f"{file.name} {message}.") from error


def _opened(stream: Any, read_only: bool = True) -> Any:
    with warnings.catch_warnings(action="ignore"):
        return openpyxl.load_workbook(stream, read_only=read_only, data_only=True)


def _sheet(file: DataFile, workbook: Any, known: Set[str], notes: Notes) -> Any:
    """The one that is named, or else the only one with columns that could be used."""
    tops = {
        each.title: {name_key(cell) for _, cells in islice(_records(each), HEADER_SEARCH_LINES) for cell in cells}
        - {""}
        for each in workbook.worksheets
    }
    most = max((min(len(top & known), 2) for top in tops.values()), default=0)
    likely = [title for title, top in tops.items() if top and min(len(top & known), 2) == most]
    chosen = [title for title in tops if title == file.sheet] if file.sheet else likely
    if len(chosen) != 1:
        names = ", ".join(map(excerpt, tops))
        raise InputError(f"{file.name}: name the sheet with the rows, as {file.path.name}:SHEET. There are: {names}.")
    if len(tops) > 1:
        notes.add(f"Read the sheet {excerpt(chosen[0])}")
    return workbook[chosen[0]]


def _records(sheet: Any) -> Iterator[tuple[int, list[str]]]:
    sheet.reset_dimensions()  # Some programs state a wrong size, which would cut the sheet short.
    return enumerate(([_as_shown(cell) for cell in row] for row in sheet.iter_rows()), 1)


def _merged_down(file: DataFile, title: str, header_row: int) -> set[tuple[int, int]]:
    """The row and column of each cell that is merged with the one above it."""
    with file.open() as stream:  # A read-only sheet does not know them.
        ranges = _opened(stream, read_only=False)[title].merged_cells.ranges
    return {place for each in ranges if each.min_row > header_row for place in each.left[1:]}


def _filled_down(
    records: Iterable[tuple[int, list[str]]], merged: set[tuple[int, int]]
) -> Iterator[tuple[int, list[str]]]:
    above: list[str] = []
    for number, cells in records:
        if any(cells):
            pairs = enumerate(zip_longest(cells, above, fillvalue=""), 1)
            above = [upper if (number, column) in merged else own for column, (own, upper) in pairs]
        yield number, above if any(cells) and merged else cells


def _as_shown(cell: Any) -> str:
    """With every digit that Excel keeps, and with the formats that change what a number says."""
    match cell.value:
        case None:
            return ""
        case bool() as flag:
            return str(flag).lower()
        case int() | float() as number:
            exact = Decimal(f"{number:.{SHOWN_DIGITS}g}" if isinstance(number, float) else number)
            if cell.number_format.endswith("%"):
                return f"{(exact * 100).normalize():f}%"
            if "?/" in cell.number_format and math.isclose(ratio := Fraction(exact).limit_denominator(999), number):
                return str(ratio)
            return f"{exact:f}".zfill(len(cell.number_format) if re.fullmatch("0+", cell.number_format) else 0)
        case datetime() | date() | time() | timedelta() as moment:
            return str(moment).removesuffix(" 00:00:00")
    return str(cell.value).replace("_x000D_", "")
