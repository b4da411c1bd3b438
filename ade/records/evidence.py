"""Evidence: tables of records that a role can read and cite."""

from dataclasses import dataclass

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
