"""Storing tables of evidence, and reading back those that a view holds."""

import json
from collections.abc import Iterable

from ade.memory.files import Files
from ade.records.evidence import Fields, Table, TableRef


def store_table(files: Files, trial: str, table: Table) -> TableRef:
    return TableRef(
        trial=trial,
        name=table.name,
        description=table.description,
        count=len(table.records),
        fields=tuple(dict.fromkeys(field for fields in table.records.values() for field in fields)),
        review_share=table.review_share,
        compares=table.compares,
        blob=files.put(json.dumps(table.records, allow_nan=False)),
    )


class Evidence:
    """Reads the given tables and nothing else."""

    def __init__(self, tables: Iterable[TableRef], files: Files) -> None:
        self._tables = {table.id: table for table in tables}
        self._files = files
        self._loaded: dict[str, dict[str, Fields]] = {}

    def table(self, table_id: str) -> dict[str, Fields]:
        """The table's records by id; none if the table is not one of those given."""
        if table_id in self._tables and table_id not in self._loaded:
            records = json.loads(self._files.get(self._tables[table_id].blob))
            self._loaded[table_id] = {f"{table_id}/{key}": fields for key, fields in records.items()}
        return self._loaded.get(table_id, {})

    def record(self, record_id: str) -> Fields | None:
        return self.table("/".join(record_id.split("/")[:2])).get(record_id)
