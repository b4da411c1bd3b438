"""A Run's raw records, as its reports read them."""

import json
from functools import lru_cache

from pydantic_core import from_json

from ade.memory.history import History
from ade.records import events as ev
from ade.records.evidence import Citation, Fields, TableRef
from ade.records.ids import Key, RecordId
from ade.records.research import events as rev
from ade.records.verdicts import BASE

TABLES_HELD = 24
QUOTED_CHARACTERS = 200


class Records:
    """It holds the latest tables, and every single record that was asked for: those few are asked for again."""

    def __init__(self, history: History) -> None:
        self._history = history
        self._load = lru_cache(TABLES_HELD)(self._read)
        self._asked: dict[str, Fields] = {}

    def tables(self, subject: str) -> tuple[TableRef, ...]:
        """Of a Trial; or in an open Run, of an experiment or the untrained model."""
        store = self._history.store
        holder = store.get(rev.ResearchOpened, ev.RUN) if subject == BASE else store.get(rev.ExperimentEnded, subject)
        return holder.tables if holder else self._history.tables(subject)

    def reference(self, table_id: str) -> TableRef | None:
        return next((each for each in self.tables(Key(table_id).subject) if each.id == table_id), None)

    def table(self, table_id: str) -> dict[str, Fields]:
        reference = self.reference(table_id)
        return self._load(reference) if reference else {}

    def record(self, record_id: str) -> Fields | None:
        if (
            record_id not in self._asked
            and (fields := self.table(RecordId(record_id).table).get(record_id)) is not None
        ):
            self._asked[record_id] = fields
        return self._asked.get(record_id)

    def excerpt(self, citation: Citation) -> str:
        if citation.figures:
            return ", ".join(f"{name} {figure}" for name, figure in citation.figures.items())
        fields = self.record(citation.record) or {}
        shown = " → ".join(str(fields[name]) for name in ("problem", "response") if name in fields)
        shown = shown or ", ".join(f"{name} {value}" for name, value in fields.items())
        return shown if len(shown) <= QUOTED_CHARACTERS else shown[:QUOTED_CHARACTERS] + "…"

    def _read(self, table: TableRef) -> dict[str, Fields]:
        """Parsing tables is most of the work of a long Run's report, so the quicker parser goes first."""
        content, prefix = self._history.store.files.get(table.blob), f"{table.id}/"
        try:
            records = from_json(content, cache_strings="keys")
        except ValueError:  # It refuses the half of a surrogate pair that a model may write.
            records = json.loads(content)
        return {prefix + key: fields for key, fields in records.items()}
