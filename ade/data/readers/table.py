"""Any source as rows, and from rows to records. The content tells the format, so a wrong extension does no harm."""

import lzma
import re
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from dataclasses import replace
from itertools import islice
from typing import TypeVar

from tqdm import tqdm

from ade.data.readers.dataset import STRICT, Dataset, Notes, Reading, collected
from ade.data.readers.delimited import read_delimited
from ade.data.readers.files import DataFile, TextFile, undecodable
from ade.data.readers.json_rows import read_json, read_json_lines
from ade.data.readers.rows import BadRow, Row, excerpt, is_blank
from ade.data.readers.sources import HUB_PREFIX, files_of
from ade.errors import InputError

T = TypeVar("T")
PARQUET_MAGIC = b"PAR1"
ARROW_MAGICS = (b"ARROW1", b"\xff\xff\xff\xff")
ZIP_MAGIC = b"PK\x03\x04"
JSON_LINES_SUFFIXES = {".jsonl", ".ndjson"}
UNREAD_FORMATS = {
    b"\xd0\xcf\x11\xe0": "an old or a locked Excel workbook. Save it as .xlsx or CSV, without a password",
    b"version https://git-lfs": "a Git LFS pointer. Fetch the data with `git lfs pull`",
}
BAD_ROWS_NAMED, SKIPPED_ROWS_NOTED = 3, 10
QUIET_S = 2
LARGE_BYTES = 2**22
_JSON_START = re.compile(r"""\{\s*["'}]|\[\s*[\[{\]]""")
_JSON_OVER_LINES = re.compile(r"\[|\{[ \t]*\n")


def with_progress(items: Iterable[T], doing: str, total: int | None = None) -> Iterable[T]:
    """A bar on standard error, once the work has taken a while. A log gets few updates."""
    pause = 0.2 if sys.stderr.isatty() else QUIET_S
    return tqdm(items, doing, total, unit=" rows", delay=QUIET_S, mininterval=pause, leave=False)


class Table:
    """`known` holds the `name_key` of each column that the caller could use; they find a header below a title."""

    def __init__(self, source: str, known: Set[str], reading: Reading = STRICT, notes: Notes | None = None) -> None:
        self.source = source
        self.notes = notes or Notes()
        self.names: dict[str, bool] = {}
        """Each column, and whether any row fills it."""
        self._reading = reading
        self._faults: list[BadRow] = []
        self.rows = collected(islice(self._read(known), reading.most_rows))
        self._require_good(len(self.rows))

    def read(self, columns: Mapping[str, str], record: Callable[[Row, str], T | None]) -> Dataset[T]:
        """`record` gets each row with its id, and returns None for one that it leaves out and notes."""
        kept = bytearray(len(self.rows))

        def records() -> Iterator[T]:
            seen: set[str] = set()
            for at, row in enumerate(with_progress(self.rows, f"Checking {self.source}")):
                try:
                    row_id = self._id(row, columns["id"], seen) if "id" in columns else str(at + 1)
                    if (made := record(row, row_id)) is not None:
                        kept[at] = True
                        yield made
                except BadRow as fault:
                    self._bad(fault)

        rows = collected(records())
        self._require_good(len(rows))
        skipped = tuple(str(fault).removeprefix(f"{self.source}, ") for fault in self._faults)
        places = collected(row.place for row, is_kept in zip(self.rows, kept, strict=True) if is_kept)
        return Dataset(self.source, rows, places, columns, (*self.notes.sentences(), *_noted(skipped)), skipped)

    def _id(self, row: Row, column: str, seen: set[str]) -> str:
        row_id = row.required_text(column, self.notes)
        if row_id in seen:
            first = next(each.place for each in self.rows if each.text(column, Notes()) == row_id)
            cure = "Make the ids unique, or have rows numbered with --column ignore=" + column
            raise InputError(str(row.error(f"the id {excerpt(row_id)} is already on {first}. {cure}.", column)))
        seen.add(row_id)
        return row_id

    def _bad(self, fault: BadRow) -> None:
        self._faults.append(BadRow(str(fault)))  # Without its traceback, which holds the row.
        if len(self._faults) > BAD_ROWS_NAMED and not self._reading.skip_bad_rows:
            raise self._refusal("There are more. To leave out such rows and have them listed, add --skip-bad-rows.")

    def _require_good(self, count: int) -> None:
        if self._faults and not count:
            raise self._refusal("")
        if self._faults and not self._reading.skip_bad_rows:
            raise self._refusal("To leave out such rows and have them listed, add --skip-bad-rows.")
        if not count:
            raise InputError(" ".join([f"{self.source} has no rows to use.", *self.notes.sentences()[-1:]]))

    def _refusal(self, cure: str) -> InputError:
        return InputError("\n".join([*map(str, self._faults[:BAD_ROWS_NAMED]), cure]).strip())

    def _read(self, known: Set[str]) -> Iterator[Row]:
        files = files_of(self.source, self.notes)
        encoding = None if self.source.startswith(HUB_PREFIX) else self._reading.encoding
        rows = ((file, row) for file in files for row in _rows_of(file, known, encoding, self.notes))
        total = None if self._reading.most_rows else _about_how_many(files)
        for file, row in with_progress(rows, f"Reading {self.source}", total):
            if isinstance(row, BadRow):
                self._bad(row)
            elif not (filled := [name for name, cell in row.cells.items() if not is_blank(cell)]):
                self.notes.add("Skipped blank rows", row.place)
            else:
                if not self.names.keys() >= row.cells.keys():
                    self.names |= {name: False for name in row.cells if name not in self.names}
                self.names.update(dict.fromkeys(filled, True))
                yield replace(row, source=self.source, place=f"{file.path.name}, {row.place}") if files[1:] else row


def _noted(skipped: tuple[str, ...]) -> list[str]:
    if not skipped:
        return []
    more = " The first are below, and `ade data check --json` lists all." if skipped[SKIPPED_ROWS_NOTED:] else ""
    count = f"Skipped {len(skipped):,} bad {'rows' if skipped[1:] else 'row'}.{more}"
    return [count, *(f"Skipped {each}" for each in skipped[:SKIPPED_ROWS_NOTED])]


def _about_how_many(files: list[DataFile]) -> int | None:
    """From the length of the first lines of plain text, which is near enough for a bar."""
    size = sum(file.path.stat().st_size for file in files)
    if size < LARGE_BYTES or files[0].path.suffix not in (".csv", ".tsv", *JSON_LINES_SUFFIXES):
        return None
    with files[0].path.open("rb") as stream:
        return round(1.05 * size * stream.read(LARGE_BYTES).count(b"\n") / LARGE_BYTES) or None


def _rows_of(file: DataFile, known: Set[str], encoding: str | None, notes: Notes) -> Iterator[Row | BadRow]:
    try:
        yield from _by_format(file, known, encoding, notes)
    except (EOFError, zlib.error, lzma.LZMAError) as error:
        raise InputError(f"{file.name}: the compressed data is cut off or damaged. Copy it again.") from error
    except UnicodeError as error:
        raise undecodable(file.name, encoding) from error
    except OSError as error:
        raise InputError(f"{file.name} cannot be read: {error.strerror or error}. Check the file.") from error


def _by_format(file: DataFile, known: Set[str], encoding: str | None, notes: Notes) -> Iterator[Row | BadRow]:
    head = file.head()
    if head.startswith((PARQUET_MAGIC, *ARROW_MAGICS)):
        from ade.data.readers.columnar import read_columnar

        return read_columnar(file)
    if head.startswith(ZIP_MAGIC):
        from ade.data.readers.workbook import read_workbook

        return read_workbook(file, known, notes)
    for magic, what in UNREAD_FORMATS.items():
        if head.startswith(magic):
            raise InputError(f"{file.name} is {what}.")
    text = TextFile(file, encoding)
    if not (start := text.start()):
        return iter(())
    if file.suffix in JSON_LINES_SUFFIXES and not _JSON_OVER_LINES.match(start):
        return read_json_lines(text, notes)
    if file.suffix in {".json", *JSON_LINES_SUFFIXES} or _JSON_START.match(start):
        is_lines = re.match(r"\{.*\}\n\{", start)
        return read_json_lines(text, notes) if is_lines else read_json(text, known, notes)
    return read_delimited(text, known, notes)
