"""The events by which a Run gives its Trials further seeds, revises what it knew, and tests its winner in stages."""

from ade.records.base import Record
from ade.records.deliveries import LessonKind
from ade.records.events import Event
from ade.records.verdicts import Hypothesis, Interval, Outcome


class SeedsGranted(Event):
    """Keyed `<occasion>/<round>`. The occasion is a Trial, a Plan whose Coordinator asked, or the closing."""

    trainings: tuple[str, ...]
    reasons: dict[str, str]
    """By Trial."""


class Bound(Event):
    """Keyed by a training whose binding is not the admitted one: drawn afresh for its seed, or with a part left out."""

    binding: str


class TrainingLost(Event):
    """Keyed by a further seed's training that failed. Its Trial gets no more."""

    reason: str
    by_strategy: bool
    """Then the Trial also leaves the ranking."""


class Revised(Record):
    outcome: Outcome
    hypothesis: Hypothesis | None
    """None while the figures say what they did when the Trial was summarized."""
    lessons: tuple[LessonKind, LessonKind]
    """The kind of lesson that they bore out then, and now."""


class Remeasured(Event):
    """Ended Trials have had more seeds, or the spread between seeds is better known. Keyed by its number."""

    revised: tuple[Revised, ...]
    best: str
    lead: Interval | None
    """If the best has changed, over the one that it replaced."""


class StageJudged(Event):
    """Keyed `<test>/<seeds>`."""

    trial: str
    seeds: int
    level: float
    delta: Interval
