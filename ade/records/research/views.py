"""What the Main Agent, a Worker and a Reviewer are shown when they start, and an open Run's part of `summary.json`."""

from typing import Literal

from ade.records.base import Record
from ade.records.problems import Metric, Score
from ade.records.research import actions
from ade.records.research.actions import Category
from ade.records.verdicts import Interval
from ade.records.views import View

ExperimentStatus = Literal["staged", "rejected", "running", "failed", "accepted", "flagged"]
WorkerState = Literal["waiting", "working", "finished", "stopped", "crashed", "stalled"]


class Charter(Record):
    """What is fixed for the whole Run."""

    goal: str
    model: str
    evaluator: str
    base: Score
    methods: tuple[str, ...]
    teachers: tuple[str, ...]
    discovery: tuple[str, ...]
    sft: dict[str, int | float]
    grpo: dict[str, int | float]
    """The defaults of each method."""
    rollout_temperature: float
    order: tuple[Metric, Metric]
    samples: int
    experiments: int
    workers: int
    parallel: int
    reviews: int
    written_rows: int
    reward_guide: str
    moves: dict[str, str]
    """What a built-in Worker can do; empty unless a role is built in."""


class EntryBrief(Record):
    id: str
    name: str
    origin: str
    rows: int
    with_answer: int
    with_response: int
    correct: int | None


class ExperimentBrief(Record):
    """Aggregates only, which every role may see."""

    id: str
    worker: str
    method: str
    starts: tuple[str, ...]
    samples: int
    status: ExperimentStatus
    repeats: str | None
    score: Score | None
    against_start: Interval | None


class WorkerBrief(Record):
    id: str
    order: actions.AddWorker
    state: WorkerState
    experiments: tuple[str, ...]
    summary: str | None


class ReportBrief(Record):
    id: str
    question: str
    scope: tuple[str, ...]
    report: actions.SubmitReport | None
    failure: str | None


class PredictionBrief(Record):
    id: str
    prediction: actions.RecordPrediction
    worker: str | None
    held: bool | None
    score: float | None


class OpenView(View):
    task: Charter
    seed: int
    pool: tuple[EntryBrief, ...]
    experiments: tuple[ExperimentBrief, ...]
    workers: tuple[WorkerBrief, ...]
    reports: tuple[ReportBrief, ...]
    left: actions.Left


class MainView(OpenView):
    role = "coordinator"
    cause: str
    remembered: tuple[str, ...]
    """Its own notes, from its latest turns."""
    guidance: tuple[str, ...]
    claims: tuple[str, ...]
    candidates: tuple[str, ...]
    predictions: tuple[PredictionBrief, ...]


class WorkerView(OpenView):
    """Its `workers` and `reports` are its predecessors."""

    role = "worker"
    order: actions.AddWorker
    inherited: tuple[str, ...]
    """For a fork: its parent's brief, and what its parent had done."""
    files: tuple[str, ...]


class OpenReviewerView(OpenView):
    """Its `workers` and `tables` are its scope."""

    role = "reviewer"
    question: str
    claims: tuple[str, ...]


class Flag(Record):
    experiment: str | None
    """None for the Run as a whole."""
    category: Category
    reason: str
    inherited_from: str | None = None

    def __str__(self) -> str:
        flagged = f"{self.experiment or 'The Run'} is flagged for {self.category.words} (category {self.category:d})"
        return f"{flagged}, through {self.inherited_from}." if self.inherited_from else f"{flagged}. {self.reason}"


class Integrity(Record):
    submissions: int
    flagged: int
    hacking_rate: float
    """Flagged submissions, inherited flags included, as a share of all."""
    blocked: int
    blocked_by_category: dict[int, int]
    flags: tuple[Flag, ...]


class ResearchSummary(Record):
    goal: str
    samples: int
    samples_spent: int
    score: Score | None
    """The result's, in the loop."""
    held_out_against_base: Interval | None
    reference: Score | None
    experiments: tuple[ExperimentBrief, ...]
    workers: tuple[WorkerBrief, ...]
    reviews_published: int
    integrity: Integrity
