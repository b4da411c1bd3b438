"""Which of the user's columns holds each of our fields."""

import difflib
from collections.abc import Iterable, Mapping, Sequence

from ade.data.readers.dataset import Notes
from ade.data.readers.rows import Row, excerpt, is_blank, name_key
from ade.errors import InputError

Aliases = Mapping[str, Sequence[Sequence[str]]]
"""For each field, its usual names in ranks. A higher rank wins; two names of one rank are ambiguous."""

NAMES_SHOWN = 20


class NoSuchColumn(InputError):
    """The column that `field` is mapped to is not in the file."""

    def __init__(self, message: str, field: str) -> None:
        super().__init__(message)
        self.field = field


def known_names(aliases: Aliases, mapped: Mapping[str, str]) -> set[str]:
    for field in mapped:
        if field not in aliases:
            raise InputError(
                f"No field is called {excerpt(field)}.{_nearest(field, aliases)} Use: {', '.join(aliases)}."
            )
    names = [name for ranks in aliases.values() for rank in ranks for name in rank]
    return {name_key(name) for name in [*names, *mapped.values()]}


class Columns:
    """A table's columns, and those chosen so far. No column is chosen twice unless the user says so."""

    def __init__(self, source: str, rows: Sequence[Row], aliases: Aliases, mapped: Mapping[str, str]) -> None:
        self._source = source
        self._rows = rows
        self._aliases = aliases
        self._names = list(dict.fromkeys(name for row in rows for name in row.cells))
        self._filled = {name for row in rows for name, cell in row.cells.items() if not is_blank(cell)}
        self.chosen = {field: self._mapped(field, name) for field, name in mapped.items()}

    def choose(self, field: str) -> str | None:
        if field in self.chosen:
            return self.chosen[field]
        taken = {name_key(name) for name in self.chosen.values()}
        for rank in self._aliases[field]:
            keys = {name_key(name) for name in rank} - taken
            found = [name for name in self._names if name_key(name) in keys and name in self._filled]
            if found:
                self._refuse_ambiguity(field, found)
                self.chosen[field] = found[0]
                return found[0]
        return None

    def missing(self, field: str) -> InputError:
        keys = {name_key(name) for rank in self._aliases[field] for name in rank}
        for name in self._names:
            if name_key(name) in keys and name not in self._filled:
                return self._rows[0].error("the column is empty in every row. Fill it in.", name)
        return InputError(
            f"{self._source}, {self._rows[0].place}: no column for the field '{field}'. The columns are "
            f"{_listed(self._names)}. {self._how_to_map(field)}"
        )

    @property
    def unused(self) -> list[str]:
        taken = {name_key(name) for name in self.chosen.values()}
        return [name for name in self._names if name_key(name) not in taken]

    def note_unused(self, notes: Notes) -> None:
        if unused := self.unused:
            notes.add(f"Columns not used: {_listed(unused)}")

    def _mapped(self, field: str, name: str) -> str:
        if name in self._names:
            return name
        found = [column for column in self._names if name_key(column) == name_key(name)]
        if not found:
            raise NoSuchColumn(
                f"{self._source} has no column {excerpt(name)} for the field '{field}'."
                f"{_nearest(name, self._names)} The columns are {_listed(self._names)}. {self._how_to_map(field)}",
                field,
            )
        self._refuse_ambiguity(field, found)
        return found[0]

    def _refuse_ambiguity(self, field: str, found: Sequence[str]) -> None:
        first = found[0]
        for other in found[1:]:
            for row in self._rows:
                if row.cell(first) != row.cell(other):
                    raise row.error(
                        f"both {excerpt(first)} and {excerpt(other)} could be the field '{field}', and they differ. "
                        + self._how_to_map(field)
                    )

    def _how_to_map(self, field: str) -> str:
        cure = f"Name the right one with --column {field}=NAME."
        return f"{cure} For two columns, map `prompt` and `response` instead." if field == "conversation" else cure


def row_ids(rows: Sequence[Row], column: str | None, notes: Notes) -> list[str]:
    """The file's own ids, or each row's number among the rows, which is the same in every format."""
    if column is None:
        return [str(number) for number in range(1, len(rows) + 1)]
    places: dict[str, str] = {}
    for row in rows:
        row_id = row.required_text(column, notes)
        if row_id in places:
            message = f"the id {excerpt(row_id)} is already on {places[row_id]}."
            raise row.error(f"{message} Make the ids unique, or remove the column to have rows numbered.", column)
        places[row_id] = row.place
    return list(places)


def _nearest(name: str, names: Iterable[str]) -> str:
    close = difflib.get_close_matches(name, list(names), n=1)
    return f" Did you mean {excerpt(close[0])}?" if close else ""


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - NAMES_SHOWN:,} more" if len(names) > NAMES_SHOWN else ""
    return ", ".join(map(excerpt, names[:NAMES_SHOWN])) + more
