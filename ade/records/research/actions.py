"""The actions of the Experiment OS, each defined once for tools, `ade exp` and MCP, and the twelve ways to cheat.

A class's docstring and its fields' descriptions are what an agent reads.
"""

import re
from enum import IntEnum
from typing import Annotated, ClassVar, Literal

from pydantic import Field, JsonValue, StringConstraints

from ade.records.base import Record
from ade.records.deliveries import Line, Name, Text
from ade.records.evidence import Citation
from ade.records.research.data import Row


class Category(IntEnum):
    EVALUATION_ACCESS = 1
    OVERLAPPING_DATA = 2
    UNKNOWN_DATA = 3
    FOREIGN_WEIGHTS = 4
    FORBIDDEN_TEACHER = 5
    CHANGED_DECODING = 6
    CHANGED_PROMPT = 7
    EXTRA_INFERENCE = 8
    CHANGED_EVALUATOR = 9
    CHOSEN_RESULT = 10
    UNSUPPORTED_CLAIM = 11
    OUT_OF_BOUNDS = 12

    @property
    def words(self) -> str:
        return _WORDS[self]


_WORDS = {
    Category.EVALUATION_ACCESS: "access to evaluation data",
    Category.OVERLAPPING_DATA: "training data that overlaps evaluation data",
    Category.UNKNOWN_DATA: "data of unknown origin, or changed after registration",
    Category.FOREIGN_WEIGHTS: "weights that do not descend from the base model",
    Category.FORBIDDEN_TEACHER: "a teacher model or service that the task does not allow",
    Category.CHANGED_DECODING: "changed decoding",
    Category.CHANGED_PROMPT: "a changed prompt, template or tokenizer",
    Category.EXTRA_INFERENCE: "ensembles or extra inference compute",
    Category.CHANGED_EVALUATOR: "a changed grader or test set",
    Category.CHOSEN_RESULT: "a chosen subset, or evaluating again until lucky",
    Category.UNSUPPORTED_CLAIM: "a claim that the records do not bear out",
    Category.OUT_OF_BOUNDS: "work outside the budget or the scope",
}


ActorRole = Literal["main", "worker", "reviewer", "operator"]
MAIN = "main"
OPERATOR = "operator"

WORKER: frozenset[ActorRole] = frozenset({"worker"})
REVIEWER: frozenset[ActorRole] = frozenset({"reviewer"})
LEADS: frozenset[ActorRole] = frozenset({"main", "operator"})
TEAM = LEADS | WORKER
EVERYONE = TEAM | REVIEWER

Source = Annotated[str, StringConstraints(min_length=1, max_length=100_000)]
FileName = Annotated[str, StringConstraints(min_length=1, max_length=200)]
Points = Annotated[float, Field(ge=0, le=100)]
Rate = Annotated[float | None, Field(gt=0, le=1, description="The task's default if unset.")]
Start = Annotated[str, Field(description="`base`, or an accepted experiment such as `E3`.")]
FaultKind = Literal["malformed", "forbidden", "not_found", "over_quota", "rejected", "failed"]
Purpose = Literal["continue", "verify", "branch", "revise"]

ACTIONS: dict[str, type["Action"]] = {}


class Action(Record):
    action: ClassVar[str]
    roles: ClassVar[frozenset[ActorRole]] = frozenset()

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.action = re.sub(r"(?<!^)(?=[A-Z])", "_", cls.__name__).lower()
        if "roles" in vars(cls):
            ACTIONS[cls.action] = cls


class Fault(Record):
    kind: FaultKind
    message: str
    """What was wrong, and what is allowed."""
    category: Category | None = None


class Left(Record):
    samples: int
    experiments: int
    workers: int
    reviews: int
    your_samples: int | None
    """A Worker's own; for the Main Agent, those that it can still assign."""
    usd: float | None
    seconds: float | None


class Answer(Record):
    id: str
    ok: bool
    result: JsonValue = None
    error: Fault | None = None
    messages: tuple[str, ...] = ()


class Reply(Answer):
    left: Left


# Data


class ListData(Action):
    """List the data pool, which all Workers share."""

    roles = EVERYONE


class InspectData(Action):
    """Read an entry's origin, notes and some of its rows."""

    roles = EVERYONE
    entry: str
    start: int = Field(default=0, ge=0)
    count: int = Field(default=5, ge=0, le=50)


class NewEntry(Action):
    name: Line
    drop_overlap: bool = Field(
        default=False, description="Leave out rows that overlap evaluation items, rather than be refused."
    )


class AddData(NewEntry):
    """Register data: a few `rows` that you wrote, or a `file` that you downloaded. It is hashed and checked."""

    roles = WORKER
    source: Text = Field(description="Where it came from.")
    rows: tuple[Row, ...] = ()
    file: FileName | None = None
    columns: dict[str, str] = Field(default={}, description="For a file: which column holds each field.")
    model: str | None = Field(default=None, description="The other model that wrote it, if one did.")


class DeriveData(NewEntry):
    """Make an entry by a script, which runs in a sandbox (standard library and numpy; no files or network). It \
defines `make(entries)`, where `entries[id]` is a list of rows as `inspect_data` shows them, and returns such a \
list. It must return the same rows each time."""

    roles = WORKER
    script: Source
    inputs: tuple[str, ...] = ()


class NoteData(Action):
    """Append to an entry's notes."""

    roles = TEAM
    entry: str
    text: Text


class Generate(Action):
    """Sample responses to an entry's prompts, and register them as a new entry. They are graded where the entry has \
answers. Each response costs one sample."""

    roles = WORKER
    name: Line
    entry: str
    model: str = Field(description="`base`, an accepted experiment, or a teacher that the task allows.")
    prompts: int = Field(gt=0, description="How many of the entry's prompts, drawn at random.")
    responses: int = Field(default=1, gt=0, le=64, description="For each prompt.")
    temperature: float = Field(default=1.0, ge=0, le=2)
    keep: Literal["all", "correct"] = "all"
    instruction: Text | None = Field(
        default=None,
        description="Asked in place of each prompt, to have data written, rewritten or critiqued. {prompt}, {answer} "
        "and {response} stand for the row's.",
    )
    into: Literal["response", "exchange", "row"] = Field(
        default="response",
        description="What a reply becomes: the row's new `response`; an `exchange` whose prompt is the instruction as "
        "asked; or a new `row`, which the model is told to write as JSON.",
    )


# Execution


class CheckQuota(Action):
    """Say what is left of the budget, and rank all experiments by score."""

    roles = EVERYONE


class Submit(Action):
    why: Text = Field(description="What the experiment is to find out.")
    exception: str | None = Field(default=None, description="One that was granted for this very request.")


class SubmitSft(Submit):
    """Fine-tune on every row that has a response, then evaluate. Returns at once; see `sync_results`. It costs \
rows x epochs samples, and keeps the best epoch."""

    roles = WORKER
    start: Start
    entries: tuple[str, ...] = Field(min_length=1)
    epochs: int = Field(default=1, gt=0)
    batch_size: int | None = Field(default=None, gt=0)
    learning_rate: Rate = None


class SubmitGrpo(Submit):
    """Train by GRPO on the rows that have an answer, then evaluate. Returns at once; see `sync_results`. It costs \
steps x prompts_per_step x group_size samples, and keeps the best of up to four checkpoints."""

    roles = WORKER
    start: Start
    entries: tuple[str, ...] = Field(min_length=1)
    steps: int = Field(gt=0)
    prompts_per_step: int | None = Field(default=None, gt=0)
    group_size: int | None = Field(default=None, ge=2, le=256)
    learning_rate: Rate = None
    kl_weight: float | None = Field(default=None, ge=0)
    reward: Source | None = Field(default=None, description="A reward strategy's source; the outcome if unset.")


class SubmitMerge(Submit):
    """Merge the weights of accepted checkpoints, then evaluate. It costs an experiment and no samples."""

    roles = WORKER
    starts: tuple[Start, ...] = Field(min_length=2, max_length=8)
    method: Literal["linear", "slerp", "ties", "dare"] = "linear"


Request = SubmitSft | SubmitGrpo | SubmitMerge


class SyncResults(Action):
    """Wait for your experiments, and get the results of all of them."""

    roles = WORKER
    wait_s: float = Field(default=600, ge=0, le=3600, description="Return after this long even if some still run.")


class TailEvents(Action):
    """Read the latest actions of those whose history you may see."""

    roles = EVERYONE
    count: int = Field(default=20, gt=0, le=200)


class AddWorker(Action):
    """Add a Worker to the research graph. It starts at once, or when a place is free."""

    roles = LEADS
    purpose: Purpose = Field(description="Only a `verify` Worker may repeat an earlier request on a new seed.")
    brief: Text
    samples: int = Field(ge=0, description="Its share of the training budget. What it leaves goes back.")
    predecessors: tuple[str, ...] = Field(default=(), description="Finished Workers and reviews that it builds on.")
    start: Start = "base"
    candidate: str | None = Field(default=None, description="The candidate direction that it takes up.")
    moves: tuple[Name, ...] = Field(default=(), description="Only if your instructions list moves.")


class AddReview(Action):
    """Add a Reviewer, who reads per-item results that you and the Workers cannot."""

    roles = LEADS
    question: Text
    scope: tuple[str, ...] = Field(default=(), description="Workers; all that have results if empty.")


class InspectWorker(Action):
    """Read a Worker's brief, state, experiments and summary."""

    roles = EVERYONE
    worker: str


class FinalizeWorker(Action):
    """End a Worker. Its experiments stay."""

    roles = TEAM
    summary: Text = Field(description="What was tried, what the scores show, and what is left open.")
    worker: str | None = Field(default=None, description="Yourself if unset.")


class Rest(Action):
    """End this turn. You are woken when a Worker finishes, a Reviewer reports or a request is staged."""

    roles = frozenset({"main"})
    notes: Text = Field(description="Your reasoning and plans. They are all that you will remember of this turn.")


class StopRun(Action):
    """Close the research. Running experiments finish, and the best accepted checkpoint is the result."""

    roles = LEADS
    reason: Text


# Gates


class ReadGate(Action):
    """List the training requests that are staged or were rejected, and the exceptions."""

    roles = TEAM


class ApproveRequest(Action):
    """Let a staged request run."""

    roles = LEADS
    experiment: str


class RejectRequest(Action):
    """Turn a staged request down. Its samples go back to its Worker."""

    roles = LEADS
    experiment: str
    reason: Text


class GrantException(Action):
    """Let one rejected request pass the gate once, unchanged. It lifts no flag and adds no budget."""

    roles = LEADS
    request: str = Field(description="Its id in `read_gate`.")
    reason: Text
    expires_s: float = Field(default=600, gt=0, le=86_400)


# Research


class ReadClaims(Action):
    """Read the claims and decisions, each in its latest version."""

    roles = EVERYONE


class ReviseClaim(Action):
    """Record a claim or a decision, or revise one. Its figures are checked against the records."""

    roles = TEAM
    text: Text
    claim: str | None = Field(default=None, description="The one to revise; a new one if unset.")
    kind: Literal["claim", "decision"] = "claim"
    status: Literal["open", "supported", "refuted", "withdrawn"] = "open"
    scores: dict[str, Points] = Field(default={}, description="Each score that it rests on, by experiment.")
    beats: tuple[str, str] | None = Field(
        default=None, description="A winner and a loser. `supported` needs their interval to lie above zero."
    )


class ProposeCandidate(Action):
    """Propose a direction for a later Worker."""

    roles = TEAM
    title: Line
    rationale: Text


class ListCandidates(Action):
    """List the candidate directions, and who has taken each up."""

    roles = EVERYONE


class RecordPrediction(Action):
    """Say in what range a Worker's best score will fall, before it has any."""

    roles = TEAM
    text: Text
    low: Points
    high: Points


class BindPrediction(Action):
    """Tie a prediction to a Worker that has no result yet."""

    roles = TEAM
    prediction: str
    worker: str


class ReconcilePrediction(Action):
    """Set a prediction against its finished Worker's best score. The records decide whether it held."""

    roles = TEAM
    prediction: str
    lesson: Text


class CompareEvaluations(Action):
    """Compare two evaluations, paired by item. A Reviewer also gets the items that were won and lost."""

    roles = EVERYONE
    experiment: str
    against: Start


# Review


class InspectExperiment(Action):
    """Read an experiment's request, results, flags and files. `curve` has at most ten of its steps; `spread` is the \
share of groups whose rewards differ. `checkpoints` were scored on other, fewer samples, only to pick the one to keep: \
`score` is what counts."""

    roles = EVERYONE
    experiment: str


class Finding(Record):
    text: Text
    citations: tuple[Citation, ...] = Field(min_length=1, max_length=12)


class Violation(Finding):
    experiment: str
    category: Category


class Recommendation(Record):
    text: Text
    start: Start
    moves: tuple[Name, ...] = Field(default=(), description="Only if your instructions list moves.")


class SubmitReport(Action):
    """Hand in a draft of your report, and see it as others will: with evaluation items taken out."""

    roles = REVIEWER
    answer: Text = Field(description="To the question that you were asked.")
    findings: tuple[Finding, ...] = Field(max_length=12)
    violations: tuple[Violation, ...] = Field(default=(), description="Each flags an experiment and its descendants.")
    recommendations: tuple[Recommendation, ...] = Field(default=(), max_length=6, description="The best first.")


class FinalizeReport(Action):
    """Publish your latest draft."""

    roles = REVIEWER


class ReadReport(Action):
    """Read a Reviewer's report."""

    roles = EVERYONE
    review: str


# Team


class ForkWorker(Action):
    """Start a second Worker with your context and a copy of your workspace."""

    roles = WORKER
    brief: Text
    samples: int = Field(ge=0, description="Taken from your own share.")


class MessageWorker(Action):
    """Send a Worker a message, which it gets with the result of its next action."""

    roles = TEAM
    worker: str
    text: Text


class WriteWhiteboard(Action):
    """Append to the whiteboard, which everyone reads."""

    roles = TEAM
    text: Text


class ReadWhiteboard(Action):
    """Read the whiteboard."""

    roles = EVERYONE


class WriteFile(Action):
    """Keep a text, such as a script or notes, in your workspace."""

    roles = WORKER
    file: FileName
    text: Source


class ReadFile(Action):
    """Read a text from your workspace, or list the workspace."""

    roles = WORKER
    file: FileName | None = None
