"""Jobs and their results. A job carries all that it needs, because it may run on another machine."""

from typing import Annotated, Literal

from pydantic import Field

from ade.records.base import Record, digest_of
from ade.records.llm import Usage
from ade.records.problems import Metric, Problem, Response, Score
from ade.records.recipe import Decoding, Grpo, Prompting, Scoring, Sft
from ade.records.trajectories import Trajectory

MODEL_FOLDER = "model"
ROLLOUTS_FILE = "rollouts.jsonl"
CONSUMED_FILE = "consumed.jsonl"
EXCHANGES_FILE = "exchanges.jsonl"
"""Each `Exchange` of a model Judge. The caller takes the file away when it bills them."""


class BaseJob(Record):
    model: str = Field(description="A Hugging Face id or a folder.")
    prompting: Prompting

    def key(self, model_digest: str) -> str:
        """Names the job by what affects its result: the model's content, not where it lies."""
        return digest_of(model_digest + self.model_dump_json(exclude={"model", "judge_allowance"}))


class MeasureJob(BaseJob):
    """Loads the model and counts prompt tokens, so that a bad model fails before any training."""

    kind: Literal["measure"] = "measure"
    problems: tuple[Problem, ...]
    trajectories: tuple[Trajectory, ...] = ()


class MeasureResult(Record):
    kind: Literal["measure"] = "measure"
    model_digest: str = Field(description="Of the weights, configuration and tokenizer files.")
    platform: str = Field(description="What else changes results: library versions, device and threads.")
    checkpoint_bytes: int
    context_tokens: int | None
    vocabulary: int
    prompt_tokens: tuple[int, ...]
    unknown_tokens: tuple[int, ...] = Field(description="For each prompt, the tokens that the tokenizer cannot spell.")
    trajectory_tokens: tuple[int, ...] = Field(default=(), description="Of each whole conversation, before any cut.")


class Evaluation(Record):
    problems: tuple[Problem, ...]
    samples: int
    decoding: Decoding
    seed: int


class EvalJob(BaseJob):
    kind: Literal["eval"] = "eval"
    scoring: Scoring
    evaluation: Evaluation


class EvalResult(Record):
    kind: Literal["eval"] = "eval"
    responses: tuple[Response, ...] = Field(description="In the order of the problems, then of the samples.")
    seconds: float


class Selection(Record):
    """How checkpoints are scored and ranked. Of two that tie, the later is kept."""

    evaluation: Evaluation
    order: tuple[Metric, Metric]


class GrpoJob(BaseJob):
    """Leaves the selected checkpoint in `MODEL_FOLDER` and every `Rollout` in `ROLLOUTS_FILE`."""

    kind: Literal["grpo"] = "grpo"
    scoring: Scoring
    recipe: Grpo
    max_tokens: int
    thinking_budget: int | None = None
    problems: tuple[Problem, ...]
    schedule: tuple[tuple[str, ...], ...] = Field(description="Problem ids for each step, consumed in this order.")
    reward_source: str | None = Field(description="A reward strategy; without one the reward is the outcome.")
    algorithm_source: str | None = Field(default=None, description="An algorithm strategy; without one, plain GRPO.")
    selection: Selection | None = Field(description="Without one, no checkpoint is scored or kept.")
    seed: int
    judge_allowance: int | None = Field(default=None, ge=0, description="Bounds the Judge's tokens that it reports.")


class SftJob(BaseJob):
    """Leaves the selected checkpoint in `MODEL_FOLDER` and every `Consumed` in `CONSUMED_FILE`."""

    kind: Literal["sft"] = "sft"
    scoring: Scoring
    recipe: Sft
    trajectories: tuple[Trajectory, ...] = Field(min_length=1)
    selection: Selection | None = Field(description="Without one, no checkpoint is scored or kept.")
    seed: int


class Consumed(Record):
    """One trajectory in one update."""

    step: int
    epoch: int
    trajectory_id: str
    tokens: int = Field(description="Those that carried a loss: the assistant's, and the stop token of each turn.")
    truncated: bool = Field(description="The token limit removed some of them.")
    loss: float | None = Field(description="Mean over those tokens, before the update.")


class SftStep(Record):
    """One update. A measure is None when no token gave it a finite value."""

    step: int
    epoch: int
    loss: float | None
    grad_norm: float | None = Field(description="Before clipping.")
    learning_rate: float
    tokens: int = Field(description="Those that carried a loss.")
    truncated: float = Field(description="Share of the trajectories that the token limit cut.")
    canaries: int = Field(description="Known answers that the grader got right during this step.")
    skipped: Literal["nothing_to_learn", "non_finite"] | None = Field(description="Why the weights were not updated.")
    seconds: float


class StepMetrics(Record):
    """One update. Shares are in [0, 1]; a measure is None when no token gave it a finite value."""

    step: int
    accuracy: float | None
    reward: float | None
    loss: float | None
    kl: float | None = Field(description="For each token, against the starting model.")
    entropy: float | None
    grad_norm: float | None = Field(description="Before clipping.")
    logprob_gap: float | None = Field(description="Mean absolute gap between sampler and trainer log-probs.")
    tokens: float = Field(description="Mean length of a response.")
    truncated: float
    degenerate: float = Field(description="Responses that loop or are empty.")
    masked: float = Field(description="Samples left out of the loss because they could not be graded.")
    spread: float = Field(description="Trained groups whose rewards are not all equal.")
    groups_drawn: int
    canaries: int = Field(description="Known answers that the grader got right during this step.")
    skipped: Literal["nothing_to_learn", "non_finite"] | None = Field(description="Why the weights were not updated.")
    seconds: float


class CheckpointScore(Record):
    step: int
    score: Score


class TrainResult(Record):
    kind: Literal["train"] = "train"
    steps: tuple[StepMetrics, ...] = Field(description="Of a GRPO job.")
    sft_steps: tuple[SftStep, ...] = Field(default=(), description="Of an SFT job.")
    checkpoints: tuple[CheckpointScore, ...]
    selected_step: int | None
    probe_pushes: tuple[float, ...] = Field(
        default=(), description="What an algorithm strategy made of the probe batch after the last update."
    )
    seconds: float
    judge_usage: Usage = Field(
        default=Usage(), description="Of this try and of killed ones before it. A try that failed reported its own."
    )


class Progress(Record):
    stage: str
    done: int
    total: int


Job = Annotated[MeasureJob | EvalJob | GrpoJob | SftJob, Field(discriminator="kind")]
Result = Annotated[MeasureResult | EvalResult | TrainResult, Field(discriminator="kind")]
