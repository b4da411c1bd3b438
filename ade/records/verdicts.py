"""What the harness measures and concludes: intervals, validity, realization and confirmation."""

from typing import Literal

from pydantic import Field

from ade.records.base import Record
from ade.records.compute import MemoryPlan
from ade.records.problems import Metric, Score

BASE = "base"
BASELINE = "baseline"
REFERENCE = "reference"
CANARY_ROW = "grader canary"

FailedStatus = Literal["builder_failed", "engine_failed", "evaluation_missing", "cancelled", "lost_pilot"]
TrialStatus = Literal["running", "scored"] | FailedStatus
Hypothesis = Literal["supported", "contradicted", "bounded", "inconclusive"]
"""`bounded`: the interval rules out a gain as large as `search.smallest_gain`."""
Portfolio = Literal["new_best", "not_new_best", "not_comparable"]
RealizationVerdict = Literal["verified", "deviated", "unverified", "no_op", "no_signal"]
UNTESTED: tuple[RealizationVerdict, ...] = ("deviated", "no_op", "no_signal")
"""A Trial with one of these is no test of its idea."""
PredictionVerdict = Literal["met", "not_met", "within_noise", "not_checked"]
Change = Literal["falls", "rises", "stays"]
ConfirmationVerdict = Literal["confirmed", "not_confirmed", "worse", "worse_than_untrained", "no_candidate"]
Light = Literal["green", "amber", "red", "not_checked"]
SMALL_MEASURE = 2
"""Below this, as with a share or a loss, one decimal would say nothing."""


class Interval(Record):
    """A difference in points with its 95% interval."""

    value: float
    low: float
    high: float
    covers: Literal["seeds_and_sampling", "sampling_only"]

    def __str__(self) -> str:
        return f"{self.value:+.1f} [{self.low:+.1f}, {self.high:+.1f}]"


class Comparison(Record):
    against: str
    average: Interval
    pass_: Interval = Field(alias="pass")
    seeds: int = 1
    """Those on which both were trained."""

    def of(self, metric: Metric) -> Interval:
        return self.average if metric == "average" else self.pass_


class Realization(Record):
    """What a strategy really does on fixed inputs, found before any training."""

    report: str
    fingerprint: str


class RealizationCheck(Record):
    verdict: RealizationVerdict
    reason: str


class ValidityRow(Record):
    name: str
    light: Light
    reading: str
    likely_cause: str | None


class PredictionCheck(Record):
    """What a Plan predicted of a measure, and what the records show. A share is in percent."""

    subject: str
    change: Change
    against: str
    verdict: PredictionVerdict
    before: float | None = None
    after: float | None = None
    delta: Interval | None = None
    reason: str | None = None
    """Why it was not checked."""

    @property
    def predicted(self) -> str:
        return f"{self.subject[0].upper()}{self.subject[1:]} {'stays level' if self.change == 'stays' else self.change}"

    @property
    def happened(self) -> str:
        if self.delta is None:
            return self.reason or ""
        digits = 3 if max(abs(self.after or 0), abs(self.before or 0)) < SMALL_MEASURE else 1
        delta = f"{self.delta.value:+.{digits}f} [{self.delta.low:+.{digits}f}, {self.delta.high:+.{digits}f}]"
        return f"It is {self.after:.{digits}f}, against {self.before:.{digits}f} in {self.against}: {delta}."

    def __str__(self) -> str:
        return f"{self.predicted}: {self.verdict.replace('_', ' ')}. {self.happened}"


class Outcome(Record):
    """The measured facts of an ended Trial."""

    trial: str
    status: TrialStatus
    failure: str | None = None
    score: Score | None = None
    """The mean over its seeds."""
    seeds: int = 1
    realization: RealizationCheck
    validity: tuple[ValidityRow, ...] = ()
    against_comparator: Comparison | None = None
    against_target: Comparison | None = None
    against_baseline: Comparison | None = None
    against_base: Comparison | None = None
    predictions: tuple[PredictionCheck, ...] = ()


class Settling(Record):
    """What it would take to tell `gain` points from none four times in five."""

    gain: float
    seeds: int
    problems: int


ControlKind = Literal["placebo", "tuning", "parts"]


class Control(Record):
    """A variation of a confirmed winner, trained on the first of its fresh seeds and scored on the held-out sets."""

    kind: ControlKind
    name: str
    """What the placebo is, or the part that is left out."""
    seeds: int = 0
    gain: Interval | None = None
    """Over the baseline. Under `tuning`, both are at their own best learning rate."""
    by_seed: tuple[float, ...] = ()
    loss: Interval | None = None
    """The winner less this variation."""
    rates: tuple[float, float] | None = None
    """The winner's best learning rate, and the baseline's."""
    simpler: str | None = None
    """The strategy without a part that adds nothing."""
    note: str | None = None
    """Why it has no figures."""


class Confirmation(Record):
    verdict: ConfirmationVerdict
    trial: str | None = None
    seeds: int = 0
    planned: int = 0
    """The seeds that it would have gone on to, had the answer stayed unclear."""
    delta: Interval | None = None
    level: float = 0.95
    """Of `delta`. It is higher where the test stopped early or follows another."""
    by_seed: tuple[float, ...] = ()
    """The gain on each pair."""
    about: Literal["rule", "rows"] | None = None
    """Of a strategy that chooses rows: whether it chose them afresh on each seed, or kept to the same ones."""
    controls: tuple[Control, ...] = ()
    against_base: Interval | None = None
    """Over the untrained model: of the winner's fresh trainings, or with no candidate, of the baseline."""
    settling: Settling | None = None
    earlier_looks: int = 0
    failure: str | None = None
    """Why the winner could not be trained again."""
    lost: dict[str, ValidityRow] = Field(default={}, exclude_if=lambda lost: not lost)
    """For the winner or the baseline, if it lost held-out episodes."""


class GradedSample(Record):
    problem: str
    reference: str
    response: str
    score: float


class Preview(Record):
    """What the model sees and says, on training data."""

    prompt: str
    """As rendered by the chat template."""
    target: str | None
    """What SFT teaches after that prompt, with its stop token."""
    samples: tuple[GradedSample, ...]
    """Of the untrained model."""


class TrainingBudget(Record):
    """The most trainings that a Run makes, by what they are for."""

    baseline: int
    trials: int
    replications: int
    confirmation: int
    controls: int
    """About, since they depend on the winner."""

    @property
    def search(self) -> int:
        return self.baseline + self.trials + self.replications

    def __str__(self) -> str:
        parts = {
            "for the baseline": self.baseline,
            "for Trials": self.trials,
            "to replicate them": self.replications,
            "to confirm the winner": self.confirmation,
        }
        listed = ", ".join(f"{count} {purpose}" for purpose, count in parts.items() if count)
        controls = f", and about {self.controls} for controls" if self.controls else ""
        return f"up to {self.search + self.confirmation} trainings ({listed}){controls}"


class Preflight(Record):
    validity: tuple[ValidityRow, ...]
    refusal: str | None
    cure: tuple[str, ...] = ()
    """Flags that would mend the refusal."""
    detectable_in_loop: float
    detectable_held_out: float | None
    trainings: TrainingBudget | None = None
    seconds: float
    disk_bytes: int
    memory: MemoryPlan | None = None
    preview: Preview | None = None
