"""A data file's bytes as text: finding it, gzip, and its encoding."""

import codecs
import difflib
import gzip
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ade.data.readers.dataset import Notes
from ade.data.readers.rows import MAX_ROW_CHARACTERS, TOO_LARGE, bad_input
from ade.errors import InputError

HEAD_BYTES = 4096
CHUNK_BYTES = 1 << 20
MAX_DOCUMENT_CHARACTERS = 1_000_000_000
GZIP_MAGIC = b"\x1f\x8b"
# UTF-32 comes first, because its little-endian mark starts with UTF-16's.
BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}

_ESCAPED_BYTE = re.compile("[\udc80-\udcff]")
_DECODED_BEYOND_ASCII = re.compile("[^\x00-\x7f\udc80-\udcff]")
# Western text has an accent here and there; a run of such bytes is Cyrillic, Greek or East Asian text.
_RUN_OF_ESCAPED_BYTES = re.compile("[\udc80-\udcff]{4}")


@dataclass(frozen=True)
class DataFile:
    name: str
    """As the user knows it, for messages."""
    path: Path

    @property
    def suffix(self) -> str:
        return Path(self.path.name.lower().removesuffix(".gz")).suffix

    def open(self) -> io.BufferedReader | gzip.GzipFile:
        with self.path.open("rb") as stream:
            zipped = stream.read(len(GZIP_MAGIC)) == GZIP_MAGIC
        return gzip.GzipFile(self.path) if zipped else self.path.open("rb")

    def head(self) -> bytes:
        with self.open() as stream:
            return stream.read(HEAD_BYTES)


def find_file(source: str) -> DataFile:
    path = Path(source).expanduser()
    if path.is_file():
        return DataFile(source, path)
    if path.is_dir():
        raise InputError(f"{source} is a folder. Name one data file in it.")
    if path.exists():
        raise InputError(f"{source} is a pipe or a device. Save its content to a file, and name that.")
    nearest = _nearest_path(path)
    if nearest is not None:
        raise InputError(f"{source}: no such file. Did you mean {nearest}?")
    raise InputError(f"{source}: no such file. Check the path; a Hugging Face data set is written hf:OWNER/NAME.")


def _nearest_path(path: Path) -> Path | None:
    if path.exists():
        return path
    folder = _nearest_path(path.parent)
    if folder is None or not folder.is_dir():
        return None
    entries = {entry.name.casefold(): entry for entry in sorted(folder.iterdir())}
    close = difflib.get_close_matches(path.name.casefold(), entries, n=1)
    return entries[close[0]] if close else None


class TextFile:
    """A file in a known encoding, with every kind of line end read as a newline."""

    def __init__(self, file: DataFile, notes: Notes) -> None:
        self.name = file.name
        self.suffix = file.suffix
        self._file = file
        self._notes = notes
        self._encoding = _declared_encoding(file.head()) or self._undeclared_encoding()

    def start(self) -> str:
        """The first characters that are not blank, which tell the format."""
        with self._open(self._encoding) as stream:
            while chunk := stream.read(HEAD_BYTES):
                if chunk.strip():
                    return chunk.lstrip() + stream.read(HEAD_BYTES)
        return ""

    def lines(self) -> Iterator[str]:
        with self._open(self._encoding) as stream:
            for number, line in enumerate(iter(lambda: stream.readline(MAX_ROW_CHARACTERS + 1), ""), 1):
                if len(line) > MAX_ROW_CHARACTERS:
                    raise bad_input(self.name, f"line {number}", TOO_LARGE)
                self._check(line, number)
                # Joining files with `cat` leaves their byte-order marks at the start of a line.
                yield line.removeprefix("\ufeff")

    def document(self) -> str:
        with self._open(self._encoding) as stream:
            text = stream.read(MAX_DOCUMENT_CHARACTERS + 1)
        if len(text) > MAX_DOCUMENT_CHARACTERS:
            raise InputError(
                f"{self.name} is longer than the limit of {MAX_DOCUMENT_CHARACTERS:,} characters for one JSON "
                "document. Save it as JSON Lines (.jsonl) or Parquet."
            )
        self._check(text, 1)
        return text

    def _open(self, encoding: str) -> io.TextIOWrapper:
        return io.TextIOWrapper(self._file.open(), encoding=encoding, errors="surrogateescape")

    def _check(self, text: str, first_line: int) -> None:
        fault = text.find("\0")
        if fault < 0 and not text.isascii() and (escaped := _ESCAPED_BYTE.search(text)):
            fault = escaped.start()
        if fault >= 0:
            line = first_line + text.count("\n", 0, fault)
            raise bad_input(self.name, f"line {line}", "some bytes are not text. Save the file as UTF-8.")

    def _undeclared_encoding(self) -> str:
        """UTF-8, unless the first text beyond ASCII is what Excel writes on a Western Windows."""
        with self._open("utf-8") as stream:
            while chunk := stream.read(CHUNK_BYTES):
                if "\0" in chunk or (len(chunk) == CHUNK_BYTES and "\n" not in chunk):
                    break
                if chunk.isascii():
                    continue
                if _DECODED_BEYOND_ASCII.search(chunk) or _RUN_OF_ESCAPED_BYTES.search(chunk):
                    break
                self._notes.add("The file is not UTF-8 and was read as Windows-1252; check its accents and symbols")
                return "cp1252"
        return "utf-8"


def _declared_encoding(head: bytes) -> str | None:
    for mark, encoding in BYTE_ORDER_MARKS.items():
        if head.startswith(mark):
            return encoding
    # Unmarked UTF-16 shows in the zero half of the ASCII characters that a header or a JSON key starts with.
    if re.match(rb"(?:[^\0]\0){4}", head):
        return "utf-16-le"
    if re.match(rb"(?:\0[^\0]){4}", head):
        return "utf-16-be"
    return None
