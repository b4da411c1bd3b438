"""The events of `ade compare`."""

from pydantic import Field

from ade.records.arms import ArmSummary
from ade.records.events import Event, ProblemSetRef


class ArmReady(Event):
    """Keyed by the arm's name. All of them are checked before any is trained."""

    model_digest: str | None = None
    train: ProblemSetRef | None = None
    trajectories: ProblemSetRef | None = None
    tokens: dict[str, int]
    """Of the training rows that fit."""
    blob: str | None = None
    """Of logged samples: for each set, each problem's score."""
    measures: dict[str, str] = Field(default={})
    """For each of those sets, what its scores are of, where the log says."""
    notes: tuple[str, ...] = ()


class ArmsJudged(Event):
    """After one stage. Keyed `<test>/<seeds>`."""

    arms: tuple[ArmSummary, ...]
    planned: int
    is_final: bool
