"""Reading a public data set in its publisher's layout, a row at a time, and drawing from it by content and seed."""

import codecs
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from ade.data.overlap.repeats import normal_form
from ade.data.readers.dataset import Notes
from ade.data.readers.files import DataFile
from ade.data.readers.rows import bad_input
from ade.data.readers.sources import HUB_PREFIX, files_of
from ade.data.readers.table import PARQUET_MAGIC, Table
from ade.errors import InputError
from ade.records.base import digest_of
from ade.records.problems import Problem

OPENING_CHARACTERS = 200
ID_DIGITS = 12


def lot(seed: int, text: str) -> str:
    """The lowest lots are drawn. Two rows that ask the same question get the same one."""
    return digest_of(f"{seed}/{normal_form(text)}")


def content_id(prefix: str, text: str) -> str:
    return f"{prefix}-{digest_of(normal_form(text))[:ID_DIGITS]}"


def apportion(sizes: Mapping[str, int], total: int) -> dict[str, int]:
    """`total` in proportion to `sizes`, by largest remainders."""
    whole = sum(sizes.values())
    shares = {name: total * size // whole for name, size in sizes.items()}
    by_remainder = sorted(sizes, key=lambda name: (-(total * sizes[name] % whole), name))
    for name in by_remainder[: total - sum(shares.values())]:
        shares[name] += 1
    return shares


def opening(text: str) -> str:
    """A benchmark's problem and a training set's copy of it often differ only in the instructions that follow."""
    return normal_form(text)[:OPENING_CHARACTERS]


def openings(sets: Iterable[Iterable[Problem]]) -> set[str]:
    return {opening(problem.text) for problems in sets for problem in problems}


DATA_SUFFIXES = {".parquet", ".jsonl", ".json", ".csv"}
BATCH_ROWS = 64


class Layout(BaseModel):
    """The columns of a data set that ADE reads."""

    model_config = ConfigDict(coerce_numbers_to_str=True)


L = TypeVar("L", bound=Layout)


@dataclass(frozen=True)
class Source:
    name: str
    hub: str
    """As `--train` would take it."""
    files: tuple[str, ...] = ()
    """Its files, where the data set's card does not list them."""


@dataclass(frozen=True)
class Place:
    file: str
    row: str

    def __str__(self) -> str:
        return f"{self.file}, {self.row}"

    def error(self, message: str, column: str | None = None) -> InputError:
        return bad_input(self.file, self.row, message, column)


@dataclass(frozen=True)
class Reader:
    copies: Mapping[str, Sequence[str]]
    """By a source's name, the files or folders to read in place of the Hub's."""
    announce: Callable[[str], None]
    notes: Notes = field(default_factory=Notes)

    def rows(self, source: Source, layout: type[L]) -> Iterator[tuple[Place, L]]:
        empty = True
        for file in self._files(source):
            self.announce(f"Reading {file.name}")
            for row, record in _records(file, set(layout.model_fields)):
                place, empty = Place(file.name, row), False
                try:
                    if isinstance(record, bytes):
                        parsed = layout.model_validate_json(record)
                    else:
                        parsed = layout.model_validate(record)
                except ValidationError as error:
                    fault = error.errors(include_input=False)[0]
                    cure = f"Give {source.name} in the layout of {source.hub}."
                    raise place.error(f"{fault['msg']}. {cure}", ".".join(map(str, fault["loc"])) or None) from error
                yield place, parsed
        if empty:
            raise InputError(f"{source.name} has no rows. Give a copy of {source.hub}.")

    def check(self, source: Source) -> None:
        """So that a mistyped path is not found out after gigabytes of another source."""
        for copy in self.copies.get(source.name, ()):
            if not copy.startswith(HUB_PREFIX):
                _local(copy, source)

    def _files(self, source: Source) -> Iterator[DataFile]:
        published = [f"{source.hub}/{name}" for name in source.files] or [source.hub]
        for copy in self.copies.get(source.name) or published:
            if not copy.startswith(HUB_PREFIX):
                self.notes.add(f"Read {source.name} from {Path(copy).expanduser().resolve()}")
                yield from _local(copy, source)
                continue
            self.announce(f"Fetching {copy}")
            try:
                yield from files_of(copy, self.notes)
            except InputError as error:
                raise InputError(f"{error} A copy on this machine is given as --from {source.name}=PATH.") from error


def _local(copy: str, source: Source) -> list[DataFile]:
    folder = Path(copy).expanduser()
    if not folder.is_dir():
        return files_of(copy, Notes())
    if source.files:
        return [file for name in source.files for file in files_of(str(folder / name), Notes())]
    files = [DataFile(str(path), path) for path in sorted(folder.iterdir()) if path.is_file()]
    if found := [file for file in files if file.suffix in DATA_SUFFIXES and not file.path.name.startswith(".")]:
        return found
    raise InputError(f"{copy} holds no data file. Name the folder that holds just the files of {source.hub}.")


def _records(file: DataFile, columns: set[str]) -> Iterator[tuple[str, bytes | Mapping[str, object]]]:
    try:
        head = file.head().removeprefix(codecs.BOM_UTF8)
        if head.startswith(PARQUET_MAGIC):
            yield from _parquet_records(file, columns)
        elif file.suffix == ".jsonl" and head.lstrip().startswith(b'{"'):
            # Not through a `Table`, which would hold all of LiveCodeBench's gigabytes at once.
            with file.open() as lines:
                for number, line in enumerate(lines, 1):
                    if line.strip():
                        yield f"line {number}", line.removeprefix(codecs.BOM_UTF8)
        else:
            yield from ((row.place, row.cells) for row in Table(str(file.path), set()).rows)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{file.name} cannot be read: {error}. Copy or download it again.") from error


def _parquet_records(file: DataFile, columns: set[str]) -> Iterator[tuple[str, Mapping[str, object]]]:
    import pyarrow
    import pyarrow.parquet

    try:
        with file.open() as stream, pyarrow.parquet.ParquetFile(stream) as parquet:
            wanted = [name for name in parquet.schema_arrow.names if name in columns] or None
            records = (each for batch in parquet.iter_batches(BATCH_ROWS, columns=wanted) for each in batch.to_pylist())
            yield from ((f"row {number}", record) for number, record in enumerate(records, 1))
    except pyarrow.ArrowException as error:
        raise InputError(f"{file.name}: the Parquet data is cut off or damaged. Copy or download it again.") from error
