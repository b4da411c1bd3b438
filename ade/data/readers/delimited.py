"""Rows from CSV and TSV. Every cell stays the text that it was."""

import csv
from collections import Counter
from collections.abc import Iterable, Iterator, Set
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice, zip_longest

from ade.data.readers.dataset import Notes
from ade.data.readers.files import TextFile
from ade.data.readers.rows import (
    MAX_ROW_CHARACTERS,
    TOO_LARGE,
    BadRow,
    Row,
    bad_input,
    excerpt,
    is_blank,
    make_row,
    name_key,
)
from ade.errors import InputError

DELIMITERS = {",": "commas", "\t": "tabs", ";": "semicolons", "|": "bars"}
HEADER_SEARCH_LINES = 50


@dataclass(frozen=True)
class Header:
    line: int
    delimiter: str
    """Empty in a workbook."""
    names: list[str]
    spaced: bool = False
    """A space follows each delimiter, and is no part of the cell."""
    quoted: bool = True


def read_delimited(file: TextFile, known: Set[str], notes: Notes) -> Iterator[Row | BadRow]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARACTERS))
    header = _find_header(file, known, notes)
    if header.delimiter == "\t" and _is_unquoted(file, header):
        header = replace(header, quoted=False)
        notes.add("Read quotation marks as text, since the file does not quote its cells")
    if header.delimiter in ";|":
        notes.add(f"Cells are separated by {DELIMITERS[header.delimiter]}")
    yield from rows_under(file.name, header, _records(file, header), notes)


def rows_under(
    source: str, header: Header, records: Iterable[tuple[str, list[str]]], notes: Notes
) -> Iterator[Row | BadRow]:
    names = _folded(header.names)
    for place, cells in records:
        folded = _folded(cells)
        if not folded:
            notes.add("Skipped blank rows", place)
        elif folded == ["```"]:
            notes.add("Skipped a Markdown fence", place)
        elif folded == names:
            notes.add("Skipped a repeat of the header", place)
        elif sorted(folded) == sorted(names):
            raise bad_input(source, place, "a second header differs from the first. Give the file one header.")
        else:
            yield _row(source, place, header, cells, notes)


def _folded(cells: list[str]) -> list[str]:
    return [cell.strip().casefold() for cell in cells if not is_blank(cell)]


def _find_header(file: TextFile, known: Set[str], notes: Notes) -> Header:
    lines = list(islice(file.lines(), HEADER_SEARCH_LINES))
    candidates = []
    for number, line in enumerate(lines, 1):
        for delimiter in DELIMITERS:
            with suppress(csv.Error):
                names = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
                candidates.append(Header(number, delimiter, [name.strip() for name in names], f"{delimiter} " in line))

    header = best_header(file.name, candidates, known)
    for number, line in enumerate(lines[: header.line - 1], 1):
        title = line.strip(header.delimiter + " \n")
        notes.add(f"Skipped {excerpt(title)} above the header" if title else "Skipped blank rows", f"line {number}")
    return header


def best_header(source: str, candidates: Iterable[Header], known: Set[str]) -> Header:
    """The one with the most known column names; then the one with several cells, then the first."""

    def merit(header: Header) -> tuple[int, bool, int]:
        recognised = {name_key(name) for name in header.names} & known
        return min(len(recognised), 2), sum(map(bool, header.names)) > 1, -header.line

    header = max((candidate for candidate in candidates if any(candidate.names)), key=merit, default=None)
    if header is None:
        raise InputError(f"{source}: no header in the first {HEADER_SEARCH_LINES} lines. Put column names on top.")
    for name, count in Counter(header.names).items():
        if name and count > 1 and name_key(name) in known:
            raise bad_input(source, f"line {header.line}", "two columns have this name. Rename one.", name)
    return header


def _records(file: TextFile, header: Header) -> Iterator[tuple[str, list[str]]]:
    reader = csv.reader(
        islice(file.lines(), header.line, None),
        delimiter=header.delimiter,
        quoting=csv.QUOTE_MINIMAL if header.quoted else csv.QUOTE_NONE,
        skipinitialspace=header.spaced,
        strict=True,
    )
    while True:
        place = f"line {header.line + reader.line_num + 1}"
        try:
            yield place, next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            if "field limit" in str(error):
                raise bad_input(file.name, place, TOO_LARGE) from error
            message = 'a quoted cell is not closed properly. Close it, and write each " inside it as "".'
            raise bad_input(file.name, place, message) from error


def _is_unquoted(file: TextFile, header: Header) -> bool:
    """TSV comes with and without quoting. Without, every line is a whole row, and quoted reading loses that."""
    rows = 0
    for _, cells in _records(file, replace(header, quoted=False)):
        if cells and len(cells) != len(header.names):
            return False
        rows += 1
    try:
        return sum(1 for _ in _records(file, header)) != rows
    except InputError:
        return True


def _named_width(header: Header) -> int:
    return max(index for index, name in enumerate(header.names, 1) if name)


def _row(source: str, place: str, header: Header, cells: list[str], notes: Notes) -> Row | BadRow:
    width = len(header.names)
    if header.delimiter and any(not is_blank(cell) for cell in cells[width:]):
        message = f"the row has {len(cells)} cells and the header has {width}."
        return bad_input(source, place, f"{message} Put quotes around cells that hold {DELIMITERS[header.delimiter]}.")
    if header.delimiter and not header.names[-1] and any(not is_blank(cell) for cell in cells[_named_width(header) :]):
        cure = f"if a cell was split, put quotes around those that hold {DELIMITERS[header.delimiter]}"
        notes.add(f"Rows go on past the last named column; {cure}", place)
    if header.delimiter and any(header.names[len(cells) :]):
        notes.add("Rows have fewer cells than the header; took the last ones as empty", place)
    record: dict[str, object] = {}
    for index, (name, cell) in enumerate(zip_longest(header.names, cells, fillvalue="")):
        if name or not is_blank(cell):
            record[name if name and name not in record else f"column {index + 1}"] = cell
    return make_row(source, place, record, decimal_commas=header.delimiter == ";")
