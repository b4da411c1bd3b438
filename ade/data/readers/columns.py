"""Which of the user's columns holds each of our fields."""

import difflib
import re
from collections.abc import Iterable, Mapping, Sequence

from ade.data.readers.rows import JOIN, excerpt, name_key
from ade.data.readers.table import Table
from ade.errors import InputError

Aliases = Mapping[str, Sequence[Sequence[str]]]
"""For each field, its usual names in ranks. A higher rank wins; two names of one rank are ambiguous."""

IGNORE = "ignore"
"""The field to which a user maps columns that play no part."""
JOINABLE = ("text", "prompt", "input", "context", "system", IGNORE)
NAMES_SHOWN = 20
PART_OF_THE_PROBLEM = {
    *("body", "context", "passage", "story", "article", "paragraph", "premise", "background", "scenario"),
    *("input", "table", "document", "choices", "options", "choices.text", "question.choices"),
}
MAY_MATTER = re.compile(
    r"(?:is)?(?:correct|valid|verified|flagged|rejected)|.*is(?:valid|correct)|.*(?:weight|mask)s?|loss.*|"
    r"images?|tools|functions|reasoning.*|thinking|hints?|constraints|instructions?|system(?:prompt)?"
)
SAMPLED_ROWS, PROSE_WORDS = 50, 8


class NoSuchColumn(InputError):
    """The column that `field` is mapped to is not in the file."""

    def __init__(self, message: str, field: str) -> None:
        super().__init__(message)
        self.field = field


def known_names(aliases: Aliases, mapped: Mapping[str, str]) -> set[str]:
    for field in mapped:
        if field not in aliases and field != IGNORE:
            raise InputError(
                f"No field is called {excerpt(field)}.{_nearest(field, aliases)} Use: {', '.join(aliases)}."
            )
    names = [name for ranks in aliases.values() for rank in ranks for name in rank]
    return {name_key(name) for name in [*names, *mapped.values(), *JOIN.join(mapped.values()).split(JOIN)]} - {""}


class Columns:
    """A table's columns, and those chosen so far. No column is chosen twice unless the user says so."""

    def __init__(self, table: Table, aliases: Aliases, mapped: Mapping[str, str]) -> None:
        self._source = table.source
        self._rows = table.rows
        self._notes = table.notes
        self._aliases = aliases
        self._names = list(table.names)
        self._filled = {name for name, is_filled in table.names.items() if is_filled}
        # A nested object is a column too, beside those of its fields.
        self._objects = {name.partition(".")[0] for name in self._filled}
        self.mapped = {field: self._mapped(field, name) for field, name in mapped.items()}
        self.chosen = dict(self.mapped)

    def take_objects(self) -> None:
        """For a reader that takes a nested object as JSON text."""
        self._names += [name for name in sorted(self._objects) if name not in self._names]
        self._filled |= self._objects

    def choose(self, field: str) -> str | None:
        if field in self.chosen:
            return self.chosen[field]
        for rank in self._aliases[field]:
            keys = {name_key(name) for name in rank} - self._taken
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
        if any(name.endswith("?") or len(name.split()) >= PROSE_WORDS for name in self._names) or (
            self._repeats_its_name()
        ):
            return InputError(
                f"{self._source}: the first row, {_listed(self._names)}, holds data and no column names. Add a header "
                "row, such as question,answer or question,A,B,C,D,answer."
            )
        return InputError(
            f"{self._source}, {self._rows[0].place}: no column for the field '{field}'. The columns are "
            f"{_listed(self._names)}. {self._how_to_map(field)}"
        )

    @property
    def unused(self) -> list[str]:
        taken = self._taken
        return [name for name in self._names if taken.isdisjoint({name_key(name), name_key(name.partition(".")[0])})]

    def named(self, *keys: str) -> list[str]:
        """The unused columns that have one of these `name_key`s, and some value."""
        return [name for name in self.unused if name_key(name) in keys and name in self._filled]

    def complete(self, field: str) -> None:
        """A problem that lacks a part cannot be answered, so a column that looks like one is joined or asked about."""
        if field in self.mapped or not (parts := self.named(*PART_OF_THE_PROBLEM)):
            return
        own = self.chosen[field]
        samples = [(row.cell(parts[0]), row.cell(own)) for row in self._rows[:SAMPLED_ROWS]]
        if all(isinstance(part, str) and isinstance(whole, str) and part.strip() in whole for part, whole in samples):
            return
        if list(map(name_key, parts)) == ["body"] and name_key(own) == "question":
            self.chosen[field] = f"{parts[0]}{JOIN}{own}"
            return
        lists_choices = any(word in name_key(parts[0]) for word in ("choices", "options"))
        joined = JOIN.join([own, parts[0]] if name_key(parts[0]) == "input" else [parts[0], own])
        yes = "give --grader choice" if lists_choices else f"join them with --column {field}={joined}"
        raise InputError(
            f"{self._source}: is the column {excerpt(parts[0])} part of the problem, beside {excerpt(own)}? If so, "
            f"{yes}. If not, add --column {IGNORE}={parts[0]}."
        )

    def note_unused(self, listed: bool = True) -> None:
        if (unused := self.unused) and listed:
            self._notes.add(f"Columns not used: {_listed(unused)}")
        for name in unused:
            if name in self._filled and (MAY_MATTER.fullmatch(name_key(name)) or self._is_earlier_prose(name)):
                cure = f"If so, map it, join it to another with {JOIN}, or filter the rows by it"
                self._notes.add(f"Does the unused column {excerpt(name)} matter? {cure}")

    @property
    def _taken(self) -> set[str]:
        return {name_key(part) for name in self.chosen.values() for part in [name, *name.split(JOIN)]}

    def _is_earlier_prose(self, name: str) -> bool:
        """Sentences that stand before the question are often its first half."""
        own = self.chosen.get("text") or self.chosen.get("prompt")
        cells = [row.cell(name) for row in self._rows[:SAMPLED_ROWS]]
        is_prose = 2 * sum(isinstance(cell, str) and len(cell.split()) >= PROSE_WORDS for cell in cells) > len(cells)
        return is_prose and own in self._names and self._names.index(name) < self._names.index(own)

    def _repeats_its_name(self) -> bool:
        return any(row.cells.get(name) == name for row in self._rows[:SAMPLED_ROWS] for name in self._names)

    def _mapped(self, field: str, name: str) -> str:
        if name in self._names or name in self._objects:
            return name
        found = [column for column in self._names if name_key(column) == name_key(name)]
        if not found and field in JOINABLE and len(parts := re.split(r"[+,]", name)) > 1:
            return JOIN.join(self._mapped(field, part.strip()) for part in parts)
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
                    raise InputError(
                        f"{self._source}, {row.place}: both {excerpt(first)} and {excerpt(other)} could be the field "
                        f"'{field}', and they differ. {self._how_to_map(field)}"
                    )

    def _how_to_map(self, field: str) -> str:
        cure = f"Name the right one with --column {field}=NAME."
        return f"{cure} For two columns, map `prompt` and `response` instead." if field == "conversation" else cure


def _nearest(name: str, names: Iterable[str]) -> str:
    close = difflib.get_close_matches(name, list(names), n=1)
    return f" Did you mean {excerpt(close[0])}?" if close else ""


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - NAMES_SHOWN:,} more" if len(names) > NAMES_SHOWN else ""
    return ", ".join(map(excerpt, names[:NAMES_SHOWN])) + more
