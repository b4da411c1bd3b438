"""Jobs and their results. A job carries all that it needs, because it may run on another machine."""

from collections.abc import Mapping
from typing import Annotated, Generic, Literal, Self, TypeVar

from pydantic import Field, JsonValue, model_validator

from ade.records.base import Record, digest_of
from ade.records.compute import Device, Precision, Shape
from ade.records.llm import Usage
from ade.records.problems import Metric, Problem, Response, Score, Trajectory
from ade.records.recipe import Decoding, Grpo, Prompting, Scoring, Sft
from ade.records.script import ScriptSettings

MODEL_FOLDER = "model"
ROLLOUTS_FILE = "rollouts.jsonl"
CONSUMED_FILE = "consumed.jsonl"
OUTPUT_FILE = "output.txt"
LINEAGE_FILE = "lineage.json"
EXCHANGES_FILE = "exchanges.jsonl"
"""Each `Exchange` of a model Judge. The caller takes the file away when it bills them."""

MergeMethod = Literal["linear", "slerp", "ties", "dare"]


R = TypeVar("R", bound=Record)


class BaseJob(Record, Generic[R]):
    """`R` is the result that an engine gives for it."""

    model: str = Field(description="A Hugging Face id or a folder.")
    prompting: Prompting
    precision: Precision | None = Field(default=None, description="The Run's; without one, the engine chooses.")
    judge_allowance: int | None = Field(default=None, ge=0, description="Bounds the Judge's tokens that it reports.")

    @property
    def calls_judge(self) -> bool:
        return False

    def key(self, model_digest: str) -> str:
        """Names the job by what affects its result: the model's content, not where it lies."""
        return digest_of(model_digest + self.model_dump_json(exclude={"model", "adapter", "judge_allowance"}))

    @property
    def models(self) -> tuple[str, ...]:
        """Every folder or id that it reads."""
        return (self.model,)

    def relocated(self, places: Mapping[str, str]) -> Self:
        return self.model_copy(update={"model": places.get(self.model, self.model)})


class MeasureResult(Record):
    kind: Literal["measure"] = "measure"
    model_digest: str = Field(description="Of the weights, configuration and tokenizer files.")
    platform: str = Field(description="What else changes results: library versions, device and threads.")
    checkpoint_bytes: int
    context_tokens: int | None
    prompt_tokens: tuple[int, ...]
    unknown_tokens: tuple[int, ...] = Field(description="For each prompt, the tokens that the tokenizer cannot spell.")
    trajectory_tokens: tuple[int, ...] = Field(default=(), description="Of each whole conversation, before any cut.")
    reply_tokens: tuple[int, ...] = Field(default=(), description="Of each trajectory's longest assistant turn.")
    losses: tuple[float | None, ...] = Field(default=(), description="Of each trajectory, if the job asks for them.")
    shared_tokens: int = Field(
        default=0, description="The beginning that all prompts and trajectories have, and pay for once."
    )
    shape: Shape
    device: Device
    precision: Precision
    notes: tuple[str, ...] = Field(default=(), description="What will make the model slower than it might be.")
    has_chat_template: bool = True
    thinks: bool = Field(default=False, description="Whether its chat template knows of `<think>` spans.")
    reads_date: bool = False
    probe_response: str | None = Field(default=None, description="The probe's target, as a grader would get it.")
    first_prompt: str = Field(default="", description="Of the first trajectory, or else problem, as it is read.")
    first_target: str | None = Field(default=None, description="What that trajectory teaches in reply.")
    seconds: float = 0.0


class MeasureJob(BaseJob[MeasureResult]):
    """Loads the model and counts prompt tokens, so that a bad model fails before any training."""

    kind: Literal["measure"] = "measure"
    problems: tuple[Problem, ...]
    trajectories: tuple[Trajectory, ...] = ()
    added_tokens: tuple[str, ...] = Field(default=(), description="Those that SFT adds before it counts a trajectory.")
    probe: Trajectory | None = Field(default=None, description="A right answer, to be written out as SFT teaches it.")
    losses: bool = Field(default=False, description="Also take the model's loss on each trajectory.")


class Evaluation(Record):
    problems: tuple[Problem, ...]
    samples: int
    decoding: Decoding
    seed: int


class EvalResult(Record):
    kind: Literal["eval"] = "eval"
    responses: tuple[Response, ...] = Field(description="In the order of the problems, then of the samples.")
    seconds: float
    judge_usage: Usage = Usage()


class EvalJob(BaseJob[EvalResult]):
    kind: Literal["eval"] = "eval"
    adapter: str | None = Field(default=None, description="A folder with a LoRA adapter for `model`.")
    scoring: Scoring
    evaluation: Evaluation

    @property
    def models(self) -> tuple[str, ...]:
        return (self.model, *filter(None, [self.adapter]))

    def relocated(self, places: Mapping[str, str]) -> Self:
        adapter = self.adapter and places.get(self.adapter, self.adapter)
        return super().relocated(places).model_copy(update={"adapter": adapter})

    @property
    def calls_judge(self) -> bool:
        return self.scoring.grader.kind == "judge"


class Selection(Record):
    """How checkpoints are scored and ranked. Of two that tie, the later is kept."""

    evaluation: Evaluation
    order: tuple[Metric, Metric]

    @property
    def scores(self) -> bool:
        """With no problems nothing is scored, training never stops early, and the last checkpoint is kept."""
        return bool(self.evaluation.problems)


class Consumed(Record):
    """One trajectory in one update."""

    step: int
    epoch: int
    trajectory_id: str
    tokens: int = Field(description="Those that carried a loss: the assistant's, and the stop token of each turn.")
    truncated: bool = Field(description="The token limit removed some of them.")
    loss: float | None = Field(description="Mean over those tokens, before the update.")
    length: int | None = Field(default=None, description="Of the whole conversation, as a `MeasureJob` counts it.")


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
    accuracy: float | None = Field(description="The mean score of the graded samples.")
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
    peak_bytes: int | None = Field(default=None, description="The most that the local engine's worker has held.")
    weights: str | None = Field(default=None, description="A digest of the weights that a script left.")
    language: str | None = Field(default=None, description="And one of its tokenizer and chat template.")
    probe_pushes: tuple[float, ...] = Field(
        default=(), description="What an algorithm strategy made of the probe batch after the last update."
    )
    seconds: float
    judge_usage: Usage = Field(
        default=Usage(), description="Of this try and of killed ones before it. A try that failed reported its own."
    )


class GrpoJob(BaseJob[TrainResult]):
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
    placebo: bool = Field(default=False, description="Shuffle the rewards among the siblings that have one outcome.")
    selection: Selection | None = Field(description="Without one, no checkpoint is scored or kept.")
    merges_adapter: bool = Field(default=False, description="Under LoRA, leave a whole model and not the adapter.")
    seed: int

    @property
    def calls_judge(self) -> bool:
        return self.scoring.grader.kind == "judge" or self.reward_source is not None


class SftJob(BaseJob[TrainResult]):
    """Leaves the selected checkpoint in `MODEL_FOLDER` and every `Consumed` in `CONSUMED_FILE`."""

    kind: Literal["sft"] = "sft"
    scoring: Scoring
    recipe: Sft
    trajectories: tuple[Trajectory, ...] = Field(min_length=1)
    selection: Selection | None = Field(description="Without one, no checkpoint is scored or kept.")
    merges_adapter: bool = Field(default=False, description="Under LoRA, leave a whole model and not the adapter.")
    seed: int

    @property
    def calls_judge(self) -> bool:
        return self.scoring.grader.kind == "judge"


class ScriptJob(BaseJob[TrainResult]):
    """Leaves the model that a command saved in `MODEL_FOLDER`, and the end of what it printed in `OUTPUT_FILE`."""

    kind: Literal["script"] = "script"
    script: ScriptSettings = Field(description="Its `sources` are as the strategy edited them.")
    confined: bool = Field(description="Whether it runs on a copy, in the sandbox. If not, it runs as the user would.")
    unsafe: bool = Field(default=False, description="Run it even where the system cannot isolate it.")
    hidden: tuple[str, ...] = Field(default=(), description="Files that it may not read, wherever they lie.")
    rows: tuple[dict[str, JsonValue], ...] = Field(default=(), description="For the file that `{train}` names.")
    is_rehearsal: bool = Field(default=False, description="Only makes the copy and looks for the program.")
    seed: int


class Parent(Record):
    name: str = Field(description="For the lineage, such as a Trial's id.")
    checkpoint: str = Field(description="The digest of its content.")
    weight: float = Field(default=1.0, gt=0, description="Its share of the merge is this over the sum of all.")


class Lineage(Record):
    """How a merged model was made. A copy lies in its folder, as `LINEAGE_FILE`."""

    method: MergeMethod
    parents: tuple[Parent, ...] = Field(min_length=2)
    density: float = Field(default=0.5, gt=0, le=1, description="Share of a parent's changes that TIES and DARE keep.")
    seed: int = Field(default=0, description="For DARE's random dropping.")

    @model_validator(mode="after")
    def _has_the_right_number(self) -> Self:
        if self.method == "slerp" and len(self.parents) != 2:
            raise ValueError(f"slerp merges exactly two models, not {len(self.parents)}")
        return self


class MergeResult(Record):
    kind: Literal["merge"] = "merge"
    lineage: Lineage
    tool: str = Field(description="What merged, with its version.")
    seconds: float


class MergeJob(BaseJob[MergeResult]):
    """Leaves the merged model in `MODEL_FOLDER`. `model` is the one that the parents were trained from."""

    kind: Literal["merge"] = "merge"
    prompting: Prompting = Prompting()
    lineage: Lineage
    folders: tuple[str, ...] = Field(description="Where each parent lies.")

    @model_validator(mode="after")
    def _finds_every_parent(self) -> Self:
        if len(self.folders) != len(self.lineage.parents):
            raise ValueError("each parent needs one folder")
        return self

    def key(self, model_digest: str) -> str:
        return digest_of(model_digest + self.lineage.model_dump_json())

    @property
    def models(self) -> tuple[str, ...]:
        return (self.model, *self.folders)

    def relocated(self, places: Mapping[str, str]) -> Self:
        model, *folders = (places.get(each, each) for each in self.models)
        return self.model_copy(update={"model": model, "folders": tuple(folders)})


class Progress(Record):
    stage: str
    done: int
    total: int


Job = Annotated[MeasureJob | EvalJob | GrpoJob | SftJob | ScriptJob | MergeJob, Field(discriminator="kind")]
Result = Annotated[MeasureResult | EvalResult | TrainResult | MergeResult, Field(discriminator="kind")]
