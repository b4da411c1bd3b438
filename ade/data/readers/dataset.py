"""What a reader returns: the rows, and everything that it decided on the way."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

T = TypeVar("T")

PLACES_SHOWN = 3


@dataclass(frozen=True)
class Dataset(Generic[T]):
    source: str
    rows: tuple[T, ...]
    places: tuple[str, ...]
    """Where each row came from, such as `line 7` or `row 7`."""
    columns: Mapping[str, str]
    """For each of our fields, the column that it was read from."""
    notes: tuple[str, ...]
    """Whatever was skipped, converted or assumed."""


class Notes:
    """Collects notes. One that applies to many rows is given once, with its first places and a count."""

    def __init__(self) -> None:
        self._places: dict[str, list[str]] = {}

    def add(self, note: str, place: str | None = None) -> None:
        places = self._places.setdefault(note, [])
        if place is not None and places[-1:] != [place]:
            places.append(place)

    def sentences(self) -> tuple[str, ...]:
        return tuple(f"{note}{_listed(places)}." for note, places in self._places.items())


def _listed(places: list[str]) -> str:
    if not places:
        return ""
    more = f" and {len(places) - PLACES_SHOWN:,} more" if len(places) > PLACES_SHOWN else ""
    return f" ({', '.join(places[:PLACES_SHOWN])}{more})"
