"""What a job carries: the frozen settings for prompts, sampling and training, and a strategy's binding."""

import datetime
from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import Field, JsonValue

from ade.records.base import Record
from ade.records.episodes import EnvironmentSettings, Harness, Tool
from ade.records.llm import LlmSettings
from ade.records.problems import Turn
from ade.records.script import ScriptBinding

LORA = "Train a LoRA adapter of this rank. Unless you set `learning_rate`, that is then 10 times the profile's."
LORA_RATE_FACTOR = 10
LORA_SCALE = 2
"""An adapter's alpha over its rank."""


class Example(Record):
    problem: str
    solution: str


class Prompting(Record):
    template: str = Field(default="{problem}", description="The user's turn; `{problem}` is replaced by the problem.")
    system: str | None = Field(default=None, description="A system prompt in place of the model's default one.")
    examples: tuple[Example, ...] = Field(default=(), description="Worked examples shown before every problem.")
    stop: tuple[Annotated[str, Field(min_length=1)], ...] = Field(
        default=(), description="Texts that end a response, as the model's own stop token does."
    )
    date: datetime.date | None = Field(
        default=None, description="For a chat template that writes today's date. ADE sets it to the Run's first day."
    )
    max_tokens: int = Field(default=1024, gt=0, description="Longer training prompts are left out, and counted.")
    tools: tuple[Tool, ...] = Field(default=(), description="On offer to the model; ADE asks the environment.")
    harness: str | None = Field(default=None, description="A harness strategy, for a job to carry.")

    def under(self, harness: Harness | None) -> "Prompting":
        if harness is None:
            return self
        return self.model_copy(update={"system": harness.system, "tools": harness.tools, "harness": harness.source})

    def messages(self, problem: str) -> list[JsonValue]:
        return self.conversation([Turn(role="user", text=problem)])

    def conversation(self, turns: Sequence[Turn]) -> list[JsonValue]:
        """As chat messages for another trainer, with the system prompt, the examples and the template."""
        system = [each.text for each in turns if each.role == "system"] or (
            [] if self.system is None else [self.system]
        )
        shown = [pair for each in self.examples for pair in (("user", each.problem), ("assistant", each.solution))]
        said = [
            *(("system", text) for text in system),
            *shown,
            *((each.role, each.text) for each in turns if each.role != "system"),
        ]
        return [
            {"role": role, "content": self.template.replace("{problem}", text) if role == "user" else text}
            for role, text in said
        ]


class Decoding(Record):
    temperature: float = Field(default=1.0, ge=0, description="0 is greedy.")
    top_p: float = Field(default=1.0, gt=0, le=1, description="Nucleus sampling; 1 turns it off.")
    max_tokens: int = Field(default=256, gt=0, description="The longest response.")
    thinking_budget: int | None = Field(
        default=None, gt=0, description="Close a `<think>` span after this many tokens."
    )


class Grpo(Record):
    steps: int = Field(default=20, gt=0, description="Updates in one training.")
    prompts_per_step: int = Field(default=16, gt=0, description="Groups in one update.")
    group_size: int = Field(default=8, ge=2, description="Samples of each prompt.")
    temperature: float = Field(default=1.0, gt=0, description="For rollouts and for the trainer's log-probs alike.")
    learning_rate: float = Field(default=1e-6, gt=0, description="AdamW's, constant.")
    weight_decay: float = Field(default=0.01, ge=0, description="AdamW's.")
    max_grad_norm: float = Field(default=1.0, gt=0, description="The gradient is clipped to this norm.")
    entropy_bonus: float = Field(default=0.0, ge=0, description="Weight of the entropy term.")
    kl_weight: float = Field(default=0.0, ge=0, description="Weight of the KL term against the starting model.")
    std_floor: float = Field(default=0.05, ge=0, description="Advantages are `(r - mean) / max(std, floor)`.")
    checkpoint_every: int = Field(default=5, gt=0, description="Steps between scored checkpoints.")
    micro_batch_tokens: int = Field(
        default=4096, gt=0, description="The most in one pass; the local engine takes fewer if memory is short."
    )
    lora_rank: int | None = Field(default=None, gt=0, description=LORA)
    dynamic_sampling: bool = Field(default=False, description="Draw more prompts until a step's groups have a spread.")
    max_draws: int = Field(default=4, ge=1, description="With dynamic sampling, batches of prompts drawn for one step.")


class Sft(Record):
    epochs: int = Field(default=13, gt=0, description="Passes over the trajectories; each ends in a checkpoint.")
    batch_size: int = Field(default=32, gt=0, description="Trajectories in one update.")
    learning_rate: float = Field(default=1e-5, gt=0, description="AdamW's peak, after which it falls on a cosine.")
    warmup: float = Field(default=0.1, ge=0, lt=1, description="Share of the updates in which the rate rises.")
    weight_decay: float = Field(default=0.0, ge=0, description="AdamW's.")
    max_grad_norm: float = Field(default=1.0, gt=0, description="The gradient is clipped to this norm.")
    max_tokens: int = Field(
        default=16384, gt=1, description="A longer trajectory is left out of the pool, and counted."
    )
    patience: int | None = Field(default=4, gt=0, description="Stop after this many epochs without a gain.")
    micro_batch_tokens: int = Field(
        default=4096, gt=0, description="The most in one pass; the local engine takes fewer if memory is short."
    )
    lora_rank: int | None = Field(default=None, gt=0, description=LORA)
    added_tokens: tuple[str, ...] = Field(
        default=(), description="Texts that become one token each, such as `<think>`."
    )


GraderKind = Literal["exact", "json", "math", "code", "choice", "judge", "custom", "environment"]


class GraderSettings(Record):
    kind: GraderKind = Field(
        default="math",
        description="`exact`, `json`, `math`, `code`, `choice`, `judge`, `custom` to run `source`, or `environment` "
        "for its own reward; `--grader` sets it.",
    )
    pass_mark: float = Field(
        default=0.5,
        gt=0,
        le=1,
        description="For `judge`, the share of a rubric's points that counts as correct.",
    )
    source: str | None = Field(default=None, description="Python that defines `grade(problem: dict, response: str)`.")
    file: str | None = Field(default=None, description="The name of the file that `source` came from, for messages.")
    partial_credit: bool = Field(
        default=False, description="Whether scores may lie between 0 and 1. ADE sets it when it tests the grader."
    )
    timeout_s: float = Field(default=3.0, gt=0, description="A response that takes longer to grade is wrong.")


class JudgeSettings(Record):
    model: str = Field(default="builtin", description="`builtin`, `openai:MODEL` or `anthropic:MODEL`.")
    batch_size: int = Field(
        default=1, gt=0, description="Short responses in one request to a model. Above 1, one can sway another's score."
    )
    arithmetic: bool = Field(default=True, description="Whether the built-in Judge checks written sums: on math tasks.")
    cache_scope: str | None = Field(
        default=None, description="A server of yours may change its weights, so its scores are kept under this name."
    )
    llm: LlmSettings = Field(default=LlmSettings(), description="A copy of the Run's `llm`, for a job to carry.")


class SandboxSettings(Record):
    memory_mb: int = Field(default=1024, gt=0, description="Address space for a strategy.")
    timeout_s: float = Field(default=10.0, gt=0, description="For one call of a strategy's function.")
    unsafe: bool = Field(default=False, description="Run strategies even where the system cannot isolate them.")


class Scoring(Record):
    """Everything between a response and its reward, except the strategy."""

    grader: GraderSettings = GraderSettings()
    environment: EnvironmentSettings = EnvironmentSettings()
    judge: JudgeSettings = JudgeSettings()
    sandbox: SandboxSettings = SandboxSettings()
    sign_rule: Literal["advantage", "rank"] = Field(
        default="advantage",
        description="In a mixed group, `advantage` wants the better responses above the mean and the worse ones not; "
        "`rank` only wants them in the order of their scores.",
    )


MethodName = Literal["grpo", "sft"]
"""The ways in which ADE's own engines train."""


class GrpoBinding(Record):
    method: Literal["grpo"] = "grpo"
    schedule: tuple[tuple[str, ...], ...] | None = None
    """Problem ids for each step. Without one, each training seed shuffles the pool."""
    reward_source: str | None = None
    """Without one, the reward is the outcome."""
    algorithm_source: str | None = None
    """Without one, the advantages and the loss are GRPO's."""
    harness: Harness | None = Field(default=None, exclude_if=lambda harness: harness is None)
    """Without one, the model gets the environment's tools and results as they are."""


class SftBinding(Record):
    method: Literal["sft"] = "sft"
    trajectory_ids: tuple[str, ...]
    """Each training seed shuffles them."""


Binding = GrpoBinding | SftBinding | ScriptBinding
