"""A model's tools. They are given a view's tables and nothing else. Each one's docstring is what the model reads."""

import json
import random
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from statistics import fmean, median

from pydantic import Field, JsonValue, ValidationError

from ade.errors import AdeError, unknown
from ade.records.base import Record
from ade.records.evidence import Fields
from ade.records.llm import JsonObject, ToolSpec
from ade.records.recipe import SandboxSettings
from ade.records.research.actions import Action
from ade.records.views import BuilderView
from ade.roles.agent import ActionApi
from ade.roles.prompting.excerpts import clip, compact, quoted, rows
from ade.roles.prompting.schemas import action_specs, reply_text, tool_spec
from ade.roles.prompting.tables import ViewTables
from ade.sandbox.process import Sandbox

RESULT_CHARACTERS = 6000
MOST_RECORDS = 50
MOST_GROUPS = 40
GROUP_NAME_CHARACTERS = 80
DIGITS = 4


class ToolFailed(Exception):
    """The message tells the model what to do differently."""


def table_of(view_tables: ViewTables, table_id: str) -> dict[str, Fields]:
    if table_id not in view_tables.listings:
        raise ToolFailed(
            unknown("table", table_id, view_tables.listings) if view_tables.listings else "Your view has no tables."
        )
    return view_tables.table(table_id)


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
    def answer(self, view_tables: ViewTables) -> str: ...


class ListTables(Query):
    """List the tables of your view, with their sizes and fields."""

    containing: str = Field(default="", description="Part of a table's id, such as a Trial's id.")
    offset: int = Field(default=0, ge=0)

    def answer(self, view_tables: ViewTables) -> str:
        lines = [str(listing) for listing in view_tables.listings.values() if self.containing in listing.id]
        shown = lines[self.offset : self.offset + MOST_RECORDS]
        while len(shown) > 1 and len("\n".join(shown)) > RESULT_CHARACTERS:
            shown.pop()
        return "\n".join([_progress(len(shown), self.offset, len(lines), "tables"), *shown])


class TableQuery(Query):
    table: str
    where: dict[str, str | bool | int | float | None] = Field(
        default={}, description="Keep the records whose fields equal these."
    )

    def matching(self, view_tables: ViewTables) -> dict[str, Fields]:
        records = table_of(view_tables, self.table)
        self.check_fields(view_tables, list(self.where))
        return {
            record: fields
            for record, fields in records.items()
            if all(wanted in values_at(fields, path.split(".")) for path, wanted in self.where.items())
        }

    def check_fields(self, view_tables: ViewTables, paths: Sequence[str]) -> None:
        records = view_tables.table(self.table).values()
        known = view_tables.listings[self.table].fields
        for path in paths if records else ():
            if path not in known and not any(list(values_at(fields, path.split("."))) for fields in records):
                raise ToolFailed(f"No record of {self.table} has {path!r}. Its fields are: {', '.join(known)}.")


class RecordQuery(TableQuery):
    fields: tuple[str, ...] = Field(default=(), description="Show only these.")
    limit: int = Field(default=10, gt=0)

    def page(self, view_tables: ViewTables, records: dict[str, Fields], offset: int, from_character: int = 0) -> str:
        self.check_fields(view_tables, self.fields)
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

    def answer(self, view_tables: ViewTables) -> str:
        records, table = self.matching(view_tables), view_tables.table(self.table)
        ids = [each if each in table else f"{self.table}/{each}" for each in self.ids]
        if missing := [given for given, record in zip(self.ids, ids, strict=True) if record not in table]:
            raise ToolFailed(f"{self.table} has no record {', '.join(map(repr, missing))}.")
        chosen = {record: records[record] for record in ids if record in records} if ids else records
        return self.page(view_tables, chosen, self.offset, self.from_character)


class SearchRecords(RecordQuery):
    """Find the records that contain a text, in any case. Also says how many do."""

    text: str = Field(min_length=1)
    offset: int = Field(default=0, ge=0)

    def answer(self, view_tables: ViewTables) -> str:
        sought = self.text.casefold()
        found = {record: fields for record, fields in self.matching(view_tables).items() if _contains(fields, sought)}
        return self.page(view_tables, found, self.offset)


class SampleRecords(RecordQuery):
    """Draw records at random. The same seed gives the same draw."""

    seed: int = 0

    def answer(self, view_tables: ViewTables) -> str:
        records = list(self.matching(view_tables).items())
        random.Random(self.seed).shuffle(records)
        return self.page(view_tables, dict(records), offset=0)


class AggregateRecords(TableQuery):
    """Count records, and give the mean, median and range of numeric fields (true counts as 1), by group."""

    group_by: tuple[str, ...] = ()
    fields: tuple[str, ...] = ()

    def answer(self, view_tables: ViewTables) -> str:
        records = self.matching(view_tables)
        self.check_fields(view_tables, [*self.group_by, *self.fields])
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


DELIVER = "deliver"
FRAME_CHARACTERS = 400
"""Room for the lines that a query writes around its records."""
REPLY_CHARACTERS = 16_000
QUERIES: dict[str, type[Query]] = {
    "list_tables": ListTables,
    "read_records": ReadRecords,
    "search_records": SearchRecords,
    "sample_records": SampleRecords,
    "aggregate_records": AggregateRecords,
}


class RunPython(Record):
    """Run Python (standard library and numpy; no files or network) that defines `analyze(tables)`, and see the JSON \
that it returns. `tables[table_id][record_id]` is a record's dict; a record's id starts with its table's. \
Prints are not shown."""

    code: str
    tables: tuple[str, ...] = Field(default=(), description="Ids of the tables to pass.")

    def answer(self, view_tables: ViewTables, settings: SandboxSettings) -> str:
        tables = {table: table_of(view_tables, table) for table in self.tables}
        try:
            with Sandbox(self.code, settings) as sandbox:
                return json.dumps(sandbox.call("analyze", tables), ensure_ascii=False)
        except AdeError as error:
            raise ToolFailed(str(error)) from error


ALL_TOOLS: dict[str, type[Query] | type[RunPython]] = {**QUERIES, "run_python": RunPython}


def tool_specs(
    actions: Iterable[type[Action]], tools: Mapping[str, type[Record]], delivery_schema: JsonObject
) -> tuple[ToolSpec, ...]:
    fields = {name: part for name, part in delivery_schema.items() if name != "description"}
    deliver = ToolSpec(name=DELIVER, description="Hand in your final delivery.", parameters=fields)
    return (*action_specs(actions), *(tool_spec(name, tool) for name, tool in tools.items()), deliver)


class Toolbox:
    def __init__(self, view_tables: ViewTables, sandbox: SandboxSettings, api: ActionApi | None = None) -> None:
        self._api = api
        self._actions = api.actions if api else ()
        self._view_tables = view_tables
        self._sandbox = sandbox
        self._tools: dict[str, type[Query] | type[RunPython]] = dict(QUERIES) if view_tables.listings else {}
        if view_tables.listings or isinstance(view_tables.view, BuilderView):
            self._tools["run_python"] = RunPython

    def specs(self, delivery_schema: JsonObject) -> tuple[ToolSpec, ...]:
        return tool_specs(self._actions, self._tools, delivery_schema)

    def unknown(self, name: str) -> str | None:
        """What to tell the model if there is no such tool. The Experiment OS refuses for itself."""
        names = [*self._tools, DELIVER]
        return None if name in names or self._api else unknown("tool", name, names)

    def run(self, name: str, arguments: JsonObject) -> tuple[str, bool]:
        """The result, marked as data and capped in size, and whether it is an error."""
        if self._api and name not in self._tools:
            reply = self._api.act(name, arguments)
            return quoted(clip(reply_text(reply), REPLY_CHARACTERS), name), not reply.ok
        try:
            text, failed = self._answer(name, arguments), False
        except ToolFailed as error:
            text, failed = str(error), True
        return quoted(clip(text, RESULT_CHARACTERS + FRAME_CHARACTERS), name), failed

    def _answer(self, name: str, arguments: JsonObject) -> str:
        try:
            # Some models write null for each argument that they do not need.
            tool = self._tools[name].model_validate({key: each for key, each in arguments.items() if each is not None})
        except ValidationError as error:
            faults = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors())
            raise ToolFailed("\n".join(faults)) from error
        return (
            tool.answer(self._view_tables, self._sandbox)
            if isinstance(tool, RunPython)
            else tool.answer(self._view_tables)
        )
