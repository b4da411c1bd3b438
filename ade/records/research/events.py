"""The events of an open Run. What an action changes is committed together with its `Acted`."""

from typing import Literal

from ade.records.base import Record
from ade.records.events import Event, ProblemSetRef
from ade.records.evidence import TableRef
from ade.records.problems import Score
from ade.records.research import actions
from ade.records.research.actions import Category
from ade.records.research.data import Origin
from ade.records.verdicts import Interval, RealizationCheck, ValidityRow


class Acted(Event):
    """Keyed `<assignment>/<number>`. With a `fault` it was blocked, and changed nothing else."""

    actor: str
    action: str
    arguments: str
    answer: str
    """Both are blobs."""
    fault: actions.Fault | None
    messages: int
    """How many of its messages the actor has now had."""
    request: str | None = None


class Inference(Record):
    """Digests of all that shapes a model's answers, apart from the values of its weights."""

    decoding: str
    prompt: str
    architecture: str


class ResearchOpened(Event):
    inference: Inference
    evaluator: str
    """A digest of the grader and of the items."""
    methods: tuple[str, ...]
    prompt_limit: int
    tables: tuple[TableRef, ...]
    """Of the untrained model's evaluation."""
    notes: tuple[str, ...]


class ItemsListed(Event):
    """The items of a command evaluator, as it named them when it scored the untrained model."""

    items: ProblemSetRef


class DataRegistered(Event):
    by: str
    name: str
    origin: Origin
    blob: str
    rows: int
    with_answer: int
    with_response: int
    correct: int | None
    dropped: int
    """Rows that overlapped evaluation items."""
    samples: int
    seconds: float = 0.0


class DataNoted(Event):
    by: str
    entry: str
    text: str


class WorkerAdded(Event):
    by: str
    order: actions.AddWorker
    forked_from: str | None = None


class WorkerStarted(Event):
    pass


class WorkerFinalized(Event):
    by: str
    how: Literal["finished", "stopped", "crashed", "stalled"]
    summary: str


class ReviewAdded(Event):
    by: str
    question: str
    scope: tuple[str, ...]
    experiments: tuple[str, ...]


class ReportDrafted(Event):
    review: str
    report: actions.SubmitReport


class ReportPublished(Event):
    """Keyed by the review."""

    report: actions.SubmitReport | None
    redacted: actions.SubmitReport | None
    """What Workers and the Main Agent read."""
    failure: str | None = None


class ExperimentSubmitted(Event):
    worker: str
    request: actions.Request
    """With every default filled in."""
    inputs: dict[str, str]
    """The digest of each checkpoint that it starts from, by id."""
    data: dict[str, str]
    """The digest of each entry, by id."""
    samples: int
    fingerprint: str
    repeats: str | None
    """The experiment that it tries again on a new seed. A repeat is never the Run's result."""
    staged: str | None
    """Why it waits for approval."""


class RequestDecided(Event):
    by: str
    approved: bool
    reason: str


class ExceptionGranted(Event):
    by: str
    worker: str
    request: str
    fingerprint: str
    reason: str
    expires: float


class ExperimentEnded(Event):
    score: Score | None
    failure: str | None = None
    against_start: Interval | None = None
    against_base: Interval | None = None
    evaluator: str | None = None
    tables: tuple[TableRef, ...] = ()
    validity: tuple[ValidityRow, ...] = ()
    too_long: int = 0
    """Rows that were left out for their length."""
    realization: RealizationCheck | None = None


class Flagged(Event):
    experiment: str | None
    """None flags the Run."""
    category: Category
    reason: str
    by: str


class ClaimRevised(Event):
    """Keyed `<claim>/<version>`."""

    by: str
    claim: str
    version: actions.ReviseClaim


class CandidateProposed(Event):
    by: str
    title: str
    rationale: str


class PredictionRecorded(Event):
    by: str
    prediction: actions.RecordPrediction


class PredictionBound(Event):
    worker: str


class PredictionReconciled(Event):
    score: float | None
    held: bool
    lesson: str


class MessageSent(Event):
    by: str
    worker: str
    text: str


class WhiteboardWritten(Event):
    by: str
    text: str


class FileWritten(Event):
    worker: str
    file: str
    blob: str
    downloaded_from: str | None = None


class Woken(Event):
    """The Main Agent's turn, keyed `main-<number>`."""

    cause: str
    seen: int
    """The length of the log when it woke. Only what follows wakes it again."""


class Rested(Event):
    notes: str
    failed: bool = False


class StopAsked(Event):
    by: str
    reason: str


class ResultCompared(Event):
    """The result against the untrained model on the held-out sets, keyed as the look is."""

    experiment: str
    against_base: Interval
