"""The tools that read a view's tables. Each is its own arguments, and its docstring is what the model is told."""

import random
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean, median

from pydantic import Field, JsonValue

from ade.errors import unknown
from ade.records.base import Record
from ade.records.evidence import Fields
from ade.roles.prompting_shelf import Shelf
from ade.roles.prompting_text import clip, compact, rows

RESULT_CHARACTERS = 6000
MOST_RECORDS = 50
MOST_GROUPS = 40
GROUP_NAME_CHARACTERS = 80
DIGITS = 4


class ToolFailed(Exception):
    """The message tells the model what to do differently."""


def table_of(shelf: Shelf, table_id: str) -> dict[str, Fields]:
    if table_id not in shelf.listings:
        raise ToolFailed(unknown("table", table_id, shelf.listings) if shelf.listings else "Your view has no tables.")
    return shelf.table(table_id)


def values_at(value: JsonValue, path: Sequence[str]) -> Iterator[JsonValue]:
    """A list on the way gives a value for each of its items."""
    if isinstance(value, list):
        for item in value:
            yield from values_at(item, path)
    elif not path:
        yield value
    elif isinstance(value, dict) and path[0] in value:
        yield from values_at(value[path[0]], path[1:])


class Query(Record):
    @abstractmethod
    def answer(self, shelf: Shelf) -> str: ...


class ListTables(Query):
    """List the tables of your view, with their sizes and fields."""

    containing: str = Field(default="", description="Part of a table's id, such as a Trial's id.")
    offset: int = Field(default=0, ge=0)

    def answer(self, shelf: Shelf) -> str:
        lines = [str(listing) for listing in shelf.listings.values() if self.containing in listing.id]
        shown = lines[self.offset : self.offset + MOST_RECORDS]
        while len(shown) > 1 and len("\n".join(shown)) > RESULT_CHARACTERS:
            shown.pop()
        return "\n".join([_progress(len(shown), self.offset, len(lines), "tables"), *shown])


class TableQuery(Query):
    table: str
    where: dict[str, str | bool | int | float | None] = Field(
        default={}, description="Keep the records whose fields equal these."
    )

    def matching(self, shelf: Shelf) -> dict[str, Fields]:
        records = table_of(shelf, self.table)
        self.check_fields(shelf, list(self.where))
        return {
            record: fields
            for record, fields in records.items()
            if all(wanted in values_at(fields, path.split(".")) for path, wanted in self.where.items())
        }

    def check_fields(self, shelf: Shelf, paths: Sequence[str]) -> None:
        records = shelf.table(self.table).values()
        known = shelf.listings[self.table].fields
        for path in paths if records else ():
            if path not in known and not any(list(values_at(fields, path.split("."))) for fields in records):
                raise ToolFailed(f"No record of {self.table} has {path!r}. Its fields are: {', '.join(known)}.")


class RecordQuery(TableQuery):
    fields: tuple[str, ...] = Field(default=(), description="Show only these.")
    limit: int = Field(default=10, gt=0)

    def page(self, shelf: Shelf, records: dict[str, Fields], offset: int, from_character: int = 0) -> str:
        self.check_fields(shelf, self.fields)
        ids = list(records)[offset : offset + min(self.limit, MOST_RECORDS)]
        shown = {record: self._narrowed(records[record]) for record in ids}
        while len(shown) > 1 and len(rows(shown)) > RESULT_CHARACTERS:
            shown.popitem()
        text, end = rows(shown), from_character + RESULT_CHARACTERS
        rest = f"\n[Cut. Read this record by id with from_character={end} for more.]" if len(text) > end else ""
        return f"{_progress(len(shown), offset, len(records), 'records')}\n{text[from_character:end]}{rest}"

    def _narrowed(self, fields: Fields) -> Fields:
        if not self.fields:
            return fields
        found = {path: list(values_at(fields, path.split("."))) for path in self.fields}
        return {path: fields.get(path, values[0] if len(values) == 1 else values) for path, values in found.items()}


class ReadRecords(RecordQuery):
    """Read a table's records in order, a page at a time, or those with the given ids."""

    ids: tuple[str, ...] = ()
    offset: int = Field(default=0, ge=0)
    from_character: int = Field(default=0, ge=0, description="To go on in one long record.")

    def answer(self, shelf: Shelf) -> str:
        records, table = self.matching(shelf), shelf.table(self.table)
        ids = [each if each in table else f"{self.table}/{each}" for each in self.ids]
        if missing := [given for given, record in zip(self.ids, ids, strict=True) if record not in table]:
            raise ToolFailed(f"{self.table} has no record {', '.join(map(repr, missing))}.")
        chosen = {record: records[record] for record in ids if record in records} if ids else records
        return self.page(shelf, chosen, self.offset, self.from_character)


class SearchRecords(RecordQuery):
    """Find the records that contain a text, in any case. Also says how many do."""

    text: str = Field(min_length=1)
    offset: int = Field(default=0, ge=0)

    def answer(self, shelf: Shelf) -> str:
        sought = self.text.casefold()
        found = {record: fields for record, fields in self.matching(shelf).items() if _contains(fields, sought)}
        return self.page(shelf, found, self.offset)


class SampleRecords(RecordQuery):
    """Draw records at random. The same seed gives the same draw."""

    seed: int = 0

    def answer(self, shelf: Shelf) -> str:
        records = list(self.matching(shelf).items())
        random.Random(self.seed).shuffle(records)
        return self.page(shelf, dict(records), offset=0)


class AggregateRecords(TableQuery):
    """Count records, and give the mean, median and range of numeric fields (true counts as 1), by group."""

    group_by: tuple[str, ...] = ()
    fields: tuple[str, ...] = ()

    def answer(self, shelf: Shelf) -> str:
        records = self.matching(shelf)
        self.check_fields(shelf, [*self.group_by, *self.fields])
        groups: dict[str, list[Fields]] = defaultdict(list)
        for fields in records.values():
            groups[self._group(fields)].append(fields)
        largest = sorted(groups, key=lambda name: -len(groups[name]))[:MOST_GROUPS]
        lines = [self._line(name, members) for name, members in groups.items() if name in largest]
        left_out = f", of which the {MOST_GROUPS} largest are shown" if len(groups) > MOST_GROUPS else ""
        return "\n".join([f"{len(records)} records in {len(groups)} groups{left_out}.", *lines])

    def _group(self, fields: Fields) -> str:
        values = {path: ",".join(map(compact, values_at(fields, path.split(".")))) for path in self.group_by}
        return " ".join(f"{path}={value}" for path, value in values.items()) or "all"

    def _line(self, name: str, members: list[Fields]) -> str:
        parts = [f"{clip(name, GROUP_NAME_CHARACTERS * max(len(self.group_by), 1))}: {len(members)} records"]
        for path in self.fields:
            values = (value for fields in members for value in values_at(fields, path.split(".")))
            parts.append(f"{path} {_statistics([float(each) for each in values if isinstance(each, int | float)])}")
        return "; ".join(parts)


def _statistics(numbers: Sequence[float]) -> str:
    if not numbers:
        return "has no numbers"
    figures = {"mean": fmean(numbers), "median": median(numbers), "min": min(numbers), "max": max(numbers)}
    return " ".join([f"n={len(numbers)}", *(f"{name}={figure:.{DIGITS}g}" for name, figure in figures.items())])


def _contains(value: JsonValue, sought: str) -> bool:
    if isinstance(value, dict):
        return _contains(list(value.values()), sought)
    if isinstance(value, list):
        return any(_contains(each, sought) for each in value)
    return isinstance(value, str) and sought in value.casefold()


def _progress(shown: int, offset: int, total: int, noun: str) -> str:
    return f"{shown} of {total} matching {noun}" + (f", from offset {offset}." if offset else ".")
