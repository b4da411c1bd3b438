"""What compares Runs or their parts: an algorithm's ablation, the credit of one decision, and a study."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, JsonValue, StringConstraints

from ade.records.base import Record
from ade.records.events import RunState
from ade.records.problems import Metric
from ade.records.verdicts import Interval

ABLATIONS = "ablations"


class Contribution(Record):
    """The whole method less the method without this component, in points."""

    component: str
    average: Interval
    curve: Interval | None


class Ablation(Record):
    trial: str
    seeds: int
    average: float
    """Of the whole method, on the new seeds."""
    contributions: tuple[Contribution, ...]


def result_file(folder: Path, trial: str) -> Path:
    """Beside it, a folder of the same name keeps each retraining, so that none is done twice."""
    return folder / ABLATIONS / f"{trial}.json"


class Playout(Record):
    name: str
    folder: str
    title: str | None = None
    own: float | None = None
    """The best in-loop score of the chosen Plan itself."""
    winner: str | None = None
    final: float | None = None
    """The best in-loop score of the Run that followed."""
    failure: str | None = None
    engine_seconds: float = 0
    tokens: int = 0
    usd: float | None = 0
    """Like the two before, without what the fork inherited. None if a model has no price."""


class Credit(Record):
    format: int = 1
    plan: str
    metric: Metric
    original: Playout
    others: tuple[Playout, ...]
    credit: Interval | None
    """The original's final score less the mean of the others'. None unless it and two others were played out."""


ArmName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9._+-]{0,79}$")]
"""It names a folder too."""


class Arm(Record):
    name: ArmName
    settings: dict[str, JsonValue] = Field(default={})
    """Configuration keys, nested as in a file."""


class StudyDesign(Record):
    tasks: tuple[str, ...] = Field(min_length=1)
    arms: tuple[Arm, ...] = Field(min_length=1)
    """The others are compared with the first."""
    seeds: int = Field(gt=0)
    settings: dict[str, JsonValue] = Field(default={})
    """What all arms share."""


class RunResult(Record):
    """Its scores are those of its winner by the in-loop ranking, which is the baseline if nothing beat that."""

    task: str
    arm: str
    seed: int
    folder: str
    state: RunState | Literal["waiting"]
    reason: str | None = None
    """Why it did not finish."""
    metric: Metric | None = None
    winner: str | None = None
    trials: int = 0
    trainings: int = 0
    failed_trials: int = 0
    in_loop: float | None = None
    held_out: float | None = None
    baseline_in_loop: float | None = None
    baseline_held_out: float | None = None
    engine_seconds: float = 0
    """Results from the cache count at what they first took, so that the order of the Runs plays no part."""
    tokens: int = 0
    usd: float | None = 0
    """None if a model has no price."""


class Spread(Record):
    mean: float
    sd: float | None
    best: float


class Difference(Record):
    """A mean of paired differences in points, with its 95% interval if there are two pairs or more."""

    value: float
    low: float | None
    high: float | None
    pairs: int

    def __str__(self) -> str:
        interval = "one pair" if self.low is None else f"{self.low:+.1f}, {self.high:+.1f}"
        return f"{self.value:+.1f} [{interval}]"


class Scores(Record):
    spread: Spread | None
    against_baseline: Difference | None
    against_first_arm: Difference | None


class ArmResult(Record):
    task: str
    arm: str
    metric: Metric | None
    planned: int
    finished: int
    failed: int
    failed_trials: int
    in_loop: Scores
    held_out: Scores
    engine_seconds: float | None
    """This and the next two are means over the Runs that have ended, failed ones too."""
    tokens: float | None
    usd: float | None


class StudyResult(Record):
    format: int = 1
    design: StudyDesign
    arms: tuple[ArmResult, ...]
    runs: tuple[RunResult, ...]

    @property
    def complete(self) -> bool:
        return all(run.state == "finished" for run in self.runs)
