"""Any source as rows. The content tells the format, so a wrong or missing extension does no harm."""

import re
import zlib
from collections.abc import Iterator, Set
from dataclasses import replace

from ade.data.readers.dataset import Notes
from ade.data.readers.delimited import read_delimited
from ade.data.readers.files import DataFile, TextFile, find_file
from ade.data.readers.json_rows import read_json, read_json_lines
from ade.data.readers.rows import Row, is_blank
from ade.errors import InputError

HUB_PREFIX = "hf:"
PARQUET_MAGIC = b"PAR1"
JSON_LINES_SUFFIXES = {".jsonl", ".ndjson"}
UNREAD_FORMATS = {
    b"PK\x03\x04": "a zip archive or an Excel workbook. Unpack it, or save the sheet as CSV",
    b"\xd0\xcf\x11\xe0": "an Excel workbook. Save the sheet as CSV",
    b"\x28\xb5\x2f\xfd": "compressed with zstd. Unpack it",
    b"\xfd7zXZ": "compressed with xz. Unpack it",
    b"BZh91AY": "compressed with bzip2. Unpack it",
    b"ARROW1": "an Arrow file. Save it as Parquet",
    b"\xff\xff\xff\xff": "an Arrow file. Save it as Parquet",
    b"version https://git-lfs": "a Git LFS pointer. Fetch the data with `git lfs pull`",
}

_JSON_START = re.compile(r"""\{\s*["'}]|\[\s*[\[{\]]""")
_JSON_OVER_LINES = re.compile(r"\[|\{[ \t]*\n")


def read_table(source: str, known: Set[str], notes: Notes) -> list[Row]:
    """`known` holds the `name_key` of each column that the caller could use; they find a header below a title."""
    rows = []
    try:
        files = _files(source, notes)
        for file in files:
            for row in _file_rows(file, known, notes):
                if all(is_blank(cell) for cell in row.cells.values()):
                    notes.add("Skipped blank rows", row.place)
                elif len(files) > 1:
                    rows.append(replace(row, source=source, place=f"{file.path.name}, {row.place}"))
                else:
                    rows.append(row)
    except (EOFError, zlib.error) as error:
        raise InputError(f"{source}: the gzip data is cut off or damaged. Copy or download it again.") from error
    except UnicodeError as error:
        raise InputError(
            f"{source}: the text is cut off or not in the encoding it declares. Save it as UTF-8."
        ) from error
    except OSError as error:
        raise InputError(f"{source} cannot be read: {error.strerror or error}. Check the file and its path.") from error
    if not rows:
        raise InputError(f"{source} has no rows. Name a file with at least one.")
    return rows


def _files(source: str, notes: Notes) -> list[DataFile]:
    if not source.startswith(HUB_PREFIX):
        return [find_file(source)]
    from ade.data.readers.hub import download

    return download(source, notes)


def _file_rows(file: DataFile, known: Set[str], notes: Notes) -> Iterator[Row]:
    head = file.head()
    if head.startswith(PARQUET_MAGIC):
        from ade.data.readers.parquet import read_parquet

        return read_parquet(file)
    for magic, what in UNREAD_FORMATS.items():
        if head.startswith(magic):
            raise InputError(f"{file.name} is {what}.")
    text = TextFile(file, notes)
    start = text.start()
    if not start:
        return iter(())
    if file.suffix in JSON_LINES_SUFFIXES and not _JSON_OVER_LINES.match(start):
        return read_json_lines(text, notes)
    if file.suffix in {".json", *JSON_LINES_SUFFIXES} or _JSON_START.match(start):
        return read_json(text, known, notes)
    return read_delimited(text, known, notes)
