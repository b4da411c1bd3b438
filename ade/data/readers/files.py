"""A data file's bytes as text: its compression and its encoding."""

import bz2
import gzip
import io
import lzma
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from ade.data.readers.rows import MAX_ROW_CHARACTERS, TOO_LARGE
from ade.errors import InputError

HEAD_BYTES = 4096
MAX_DOCUMENT_CHARACTERS = 1_000_000_000
_NOT_TEXT = re.compile("[\0\udc80-\udcff]")


def _open_zstd(path: Path) -> IO[bytes]:
    import pyarrow

    return io.BufferedReader(pyarrow.CompressedInputStream(str(path), "zstd"))


OPENERS: dict[bytes, Callable[[Path], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"\x28\xb5\x2f\xfd": _open_zstd,
    b"\xfd7zXZ": lzma.open,
    b"BZh91AY": bz2.open,
}
_COMPRESSED = re.compile(r"\.(?:gz|zstd?|xz|bz2)$")


@dataclass(frozen=True)
class DataFile:
    name: str
    """As the user knows it, for messages."""
    path: Path
    sheet: str | None = None

    @property
    def suffix(self) -> str:
        return Path(_COMPRESSED.sub("", self.path.name.lower())).suffix

    def open(self) -> IO[bytes]:
        with self.path.open("rb") as stream:
            head = stream.read(max(map(len, OPENERS)))
        opener = next((opener for magic, opener in OPENERS.items() if head.startswith(magic)), None)
        return opener(self.path) if opener else self.path.open("rb")

    def head(self) -> bytes:
        with self.open() as stream:
            return stream.read(HEAD_BYTES)


class TextFile:
    """Every kind of line end is read as a newline."""

    def __init__(self, file: DataFile, encoding: str | None) -> None:
        self.name = file.name
        self._file = file
        self._encoding = encoding

    def start(self) -> str:
        """The first characters that are not blank, which tell the format."""
        with self._open() as stream:
            while chunk := stream.read(HEAD_BYTES):
                if text := chunk.removeprefix("\ufeff").lstrip():
                    return text + stream.read(HEAD_BYTES)
        return ""

    def lines(self) -> Iterator[str]:
        with self._open() as stream:
            for number, line in enumerate(iter(lambda: stream.readline(MAX_ROW_CHARACTERS + 1), ""), 1):
                if len(line) > MAX_ROW_CHARACTERS:
                    raise InputError(f"{self.name}, line {number}: {TOO_LARGE}")
                self._check(line, number)
                # Joining files with `cat` leaves their byte-order marks at the start of a line.
                yield line.removeprefix("\ufeff")

    def document(self) -> str:
        with self._open() as stream:
            text = stream.read(MAX_DOCUMENT_CHARACTERS + 1)
        if len(text) > MAX_DOCUMENT_CHARACTERS:
            raise InputError(
                f"{self.name} is longer than the limit of {MAX_DOCUMENT_CHARACTERS:,} characters for one JSON "
                "document. Save it as JSON Lines (.jsonl) or Parquet."
            )
        self._check(text, 1)
        return text

    def _open(self) -> io.TextIOWrapper:
        """Bytes that do not decode are let through, so that the message can give their line."""
        return io.TextIOWrapper(self._file.open(), self._encoding or "utf-8-sig", errors="surrogateescape")

    def _check(self, text: str, first_line: int) -> None:
        if ("\0" in text or not text.isascii()) and (fault := _NOT_TEXT.search(text)):
            line = first_line + text.count("\n", 0, fault.start())
            raise undecodable(f"{self.name}, line {line}", self._encoding)


def undecodable(where: str, encoding: str | None) -> InputError:
    return InputError(
        f"{where}: some bytes are not {encoding or 'UTF-8'} text. Save the file as UTF-8, or name its encoding with "
        "--encoding, such as cp1252, utf-16 or gbk."
    )
