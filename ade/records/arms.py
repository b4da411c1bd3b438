"""What `ade compare` is given, and what it finds."""

from typing import Annotated, Literal

from pydantic import Field, JsonValue, StringConstraints

from ade.records.base import Record
from ade.records.verdicts import ConfirmationVerdict, Interval, Settling

NO_MODEL = "none"
"""In place of `model`, where the arms bring their own."""
ArmName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,39}$")]
ArmKind = Literal["settings", "strategy", "command", "model", "samples"]
TRAINED: tuple[ArmKind, ...] = ("settings", "strategy", "command")


class ArmSpec(Record):
    name: ArmName
    kind: ArmKind
    given: str
    """The path, the model's id or the command."""
    settings: dict[str, JsonValue] = Field(default={})
    """By dotted key, over the Run's own."""
    source: str | None = None


class CompareSettings(Record):
    arms: tuple[ArmSpec, ...] = Field(default=(), description="The first is the reference; `ade compare` sets them.")
    metric: str | None = Field(default=None, description="Of logged samples, the column that holds the score.")
    filter: str | None = Field(default=None, description="Of lm-evaluation-harness's samples, the filter to read.")


class ArmSummary(Record):
    name: str
    kind: ArmKind
    verdict: ConfirmationVerdict | Literal["failed"] | None = None
    """None for the reference, and until there is one."""
    sentence: str = ""
    average: float | None = None
    delta: Interval | None = None
    """Against the reference."""
    level: float | None = None
    """Of `delta`, which allows for the number of arms and of stages."""
    against_base: Interval | None = None
    seeds: int = 0
    """Its trainings. A finished model has none."""
    by_seed: tuple[float, ...] = ()
    problems: int = 0
    settling: Settling | None = None
    warnings: tuple[str, ...] = ()
    failure: str | None = None
