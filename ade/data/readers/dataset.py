"""What a reader is told, and what it returns: the rows, and everything that it decided on the way."""

import codecs
import operator
import pickle
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Generic, TypeVar, overload

from ade.errors import InputError
from ade.records.config import DataSettings

T = TypeVar("T")
PLACES_SHOWN = 3
MOST_UNPACKED = 50_000
ITEMS_A_CHUNK = 500


@dataclass(frozen=True)
class Reading:
    encoding: str | None = None
    skip_bad_rows: bool = False
    most_rows: int | None = None
    """For a first look, which tells the layout."""

    def __post_init__(self) -> None:
        try:
            "".encode(codecs.lookup(self.encoding or "utf-8").name)
        except LookupError as error:
            raise InputError(f"No encoding is called {self.encoding!r}. Try cp1252, utf-16 or gbk.") from error

    @classmethod
    def of(cls, data: DataSettings) -> "Reading":
        return cls(data.encoding, data.skip_bad_rows)

    @property
    def first_look(self) -> "Reading":
        return Reading(self.encoding, self.skip_bad_rows, most_rows=2000)


STRICT = Reading()


@dataclass(frozen=True)
class Dataset(Generic[T]):
    source: str
    rows: Sequence[T]
    places: Sequence[str]
    """Where each row came from, such as `line 7` or `row 7`."""
    columns: Mapping[str, str]
    """For each of our fields, the column that it was read from."""
    notes: tuple[str, ...]
    """Whatever was skipped, converted or assumed."""
    skipped: tuple[str, ...] = ()
    """Each bad row that was skipped, with its place and its fault."""


class Notes:
    """Collects notes. One that applies to many rows is given once, with its first places and a count."""

    def __init__(self) -> None:
        self._places: dict[str, list[str]] = {}
        self._counts: dict[str, int] = {}

    def add(self, note: str, place: str | None = None) -> None:
        places = self._places.setdefault(note, [])
        if place is not None and places[-1:] != [place]:
            places[PLACES_SHOWN:] = [place]
            self._counts[note] = self._counts.get(note, 0) + 1

    def sentences(self) -> tuple[str, ...]:
        return tuple(f"{note}{self._listed(note)}." for note in self._places)

    def _listed(self, note: str) -> str:
        more = self._counts.get(note, 0) - PLACES_SHOWN
        places = ", ".join(self._places[note][:PLACES_SHOWN]) + (f" and {more:,} more" if more > 0 else "")
        return f" ({places})" if places else ""


def collected(items: Iterable[T]) -> Sequence[T]:
    """A tuple, unless there are so many that their objects would take many times the file's size."""
    items = iter(items)
    first = tuple(islice(items, MOST_UNPACKED))
    return first if len(first) < MOST_UNPACKED else _Packed(chain(first, items))


class _Packed(Sequence[T]):
    """Items in compressed chunks, which only this process ever wrote."""

    def __init__(self, items: Iterator[T]) -> None:
        self._chunks: list[bytes] = []
        self._length = 0
        self._opened: tuple[int, list[T]] = (-1, [])
        while chunk := list(islice(items, ITEMS_A_CHUNK)):
            self._chunks.append(zlib.compress(pickle.dumps(chunk), level=1))
            self._length += len(chunk)

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[T]:
        return chain.from_iterable(map(self._chunk, range(len(self._chunks))))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and len(self) == len(other) and all(map(operator.eq, self, other))

    @overload
    def __getitem__(self, index: int) -> T: ...
    @overload
    def __getitem__(self, index: slice) -> tuple[T, ...]: ...
    def __getitem__(self, index: int | slice) -> T | tuple[T, ...]:
        if isinstance(index, slice):
            return tuple(self[at] for at in range(self._length)[index])
        number, place = divmod(range(self._length)[index], ITEMS_A_CHUNK)
        return self._chunk(number)[place]

    def _chunk(self, number: int) -> list[T]:
        if (opened := self._opened)[0] != number:
            opened = self._opened = number, pickle.loads(zlib.decompress(self._chunks[number]))
        return opened[1]
