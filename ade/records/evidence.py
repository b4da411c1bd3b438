"""Evidence: tables of records that a role can read and cite, and which training rows hold an evaluation item."""

from dataclasses import dataclass
from typing import Literal

from pydantic import Field, JsonValue

from ade.records.base import Record

Fields = dict[str, JsonValue]


@dataclass(frozen=True)
class Table:
    """Records by key. A record's id is `<trial>/<table>/<key>`."""

    name: str
    description: str
    records: dict[str, Fields]
    review_share: float = 0.0
    """The share of the records that a review design must cover."""
    compares: bool = False
    """It shows another training, so the blind analysis may not read it."""


class TableRef(Record):
    """A stored table. A view can read the tables that it holds references to, and no others."""

    trial: str
    name: str
    description: str
    count: int
    fields: tuple[str, ...]
    review_share: float
    blob: str
    compares: bool = False

    @property
    def id(self) -> str:
        return f"{self.trial}/{self.name}"


class Citation(Record):
    record: str = Field(description="A record's id, such as `L1-P1-T1/responses/17`.")
    figures: dict[str, bool | int | float] = Field(
        default={}, description="Each figure that you quote from the record, by field name, exactly as stored."
    )


EMBEDDING_MODEL = "sentence-transformers/all-MiniLM-L6-v2"

How = Literal["copy", "contained", "same_steps", "reworded", "same_meaning"]

HOW_IN_WORDS: dict[How, str] = {
    "copy": "repeats",
    "contained": "contains",
    "same_steps": "has the numbers and steps of",
    "reworded": "rewords",
    "same_meaning": "means the same as",
}


class Match(Record):
    """`row`, `turn` and `item` count from 0, in the order given."""

    row: int
    turn: int
    item: int
    how: How
    score: float
    """The share of terms in common for `reworded`, the cosine for `same_meaning`, and otherwise 1."""


class Overlap(Record):
    rows: int
    matches: tuple[Match, ...]
    """At most one for a row."""
    weaker: bool
    method: str
    """A sentence on how the rows were compared. It says so if this was the weaker check, and why."""
