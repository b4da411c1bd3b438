"""Where a Trial gained and lost: its scores by label or column beside its comparator's, and its confusions."""

from dataclasses import dataclass
from typing import cast

from ade.records.evidence import Fields
from ade.report.records import Records
from ade.report.sheets import Sheet

CONFUSIONS_SHOWN = 10


@dataclass(frozen=True)
class Breakdown:
    slices: Sheet
    """The largest loss first and the largest gain last; without a comparator, the lowest score first."""
    confusions: list[Fields]


def breakdown(records: Records, trial: str, comparator: str | None) -> Breakdown | None:
    theirs = {row["slice"]: row["average"] for row in records.table(f"{comparator}/slices").values()}
    rows: list[Fields] = []
    for row in records.table(f"{trial}/slices").values():
        ours, other = cast("float", row["average"]), cast("float | None", theirs.get(row["slice"]))
        rows.append({**row, "comparator": other, "difference": None if other is None else round(ours - other, 2)})
    rows.sort(key=lambda row: (row["difference"] or 0, row["average"]))
    confusions = list(records.table(f"{trial}/confusions").values())[:CONFUSIONS_SHOWN]
    return Breakdown(Sheet(f"{trial}-slices", rows), confusions) if rows else None
