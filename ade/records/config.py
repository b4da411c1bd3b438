"""A Run's configuration, and the modes that organise its research.

`docs/reference/configuration.md` lists every key.
"""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import getitem
from typing import Literal, Self, get_args

from pydantic import Field, JsonValue, PositiveInt, model_validator

from ade.records.arms import ArmSpec, CompareSettings
from ade.records.base import Record, digest_of_json
from ade.records.compute import Compute
from ade.records.llm import LlmSettings
from ade.records.operating import OperatorSettings
from ade.records.recipe import Decoding, Grpo, Prompting, Scoring, Sft
from ade.records.research.settings import ResearchSettings
from ade.records.script import ScriptSettings
from ade.records.verdicts import ControlKind, TrainingBudget

Mode = Literal["ade", "independent", "outcome-only", "raw-evidence", "unified"]


@dataclass(frozen=True)
class Parts:
    """Which parts of the loop a mode has. The harness, the prompts and the reports ask this, never a mode's name."""

    description: str
    peers: bool = True
    """A Plan is written, admitted and built in the knowledge of the Run's other Plans."""
    analysis: bool = True
    """The Analyzer and the Review Worker."""
    audits: bool = True
    """The Reviewer."""
    summaries: bool = True
    """The Summarizers. Without them, the harness publishes the measured facts."""
    evidence: bool = True
    """The Coordinator may read evidence packages."""
    notes: bool = False
    """One agent plans, builds and analyzes. Its own notes take the place of memory and findings in its views."""


MODES: dict[Mode, Parts] = {
    "ade": Parts("The whole loop."),
    "independent": Parts(
        "Candidates know nothing of each other: each Plan starts from the baseline alone.", peers=False
    ),
    "outcome-only": Parts(
        "There is no analysis, audit or summary: memory holds scores and execution facts.",
        analysis=False,
        audits=False,
        summaries=False,
        evidence=False,
    ),
    "raw-evidence": Parts(
        "There is no analysis, audit or summary: memory holds scores and execution facts, and the Coordinator may "
        "read the evidence.",
        analysis=False,
        audits=False,
        summaries=False,
    ),
    "unified": Parts(
        "One continuing agent plans, builds and analyzes, with its own notes in place of memory. Its analysis is not "
        "blind, and there is no audit or summary.",
        audits=False,
        summaries=False,
        notes=True,
    ),
}


LoopRole = Literal[
    "coordinator", "builder", "analyzer", "review_worker", "reviewer", "plan_summarizer", "run_summarizer"
]
Role = LoopRole | Literal["worker"]
Spender = Role | Literal["judge", "teacher", "key_check"]
ROLES: tuple[Role, ...] = get_args(LoopRole)
OPEN_ROLES: tuple[Role, ...] = ("coordinator", "worker", "reviewer")
USUAL_RATES_TRIED = USUAL_PARTS = 2
BUILTIN = "builtin"
COMMAND = "command:"
AGENT_NAMES = "builtin, openai:MODEL, anthropic:MODEL, claude-code[:MODEL], codex[:MODEL] or command:CMD"


def public_spec(spec: str) -> str:
    """An agent's name for a file that gets passed around. A command's arguments may hold a key."""
    return COMMAND + " ".join(_program(spec.removeprefix(COMMAND).split())) if spec.startswith(COMMAND) else spec


def _program(words: Sequence[str]) -> list[str]:
    kept = [*words[:1], *(word for word in words[1:2] if word.endswith((".py", ".sh", ".js")) and "=" not in word)]
    return kept + ["..."] * (len(kept) < len(words))


def _public_arm(arm: ArmSpec) -> ArmSpec:
    if arm.kind != "command":
        return arm
    return arm.model_copy(update={"given": " ".join(_program(arm.given.split())), "settings": {}})


class DataSettings(Record):
    train: str | None = Field(default=None, description="Your problems or trajectories, in place of the profile's.")
    val: str | None = Field(default=None, description="In-loop problems; split from `train` if unset.")
    test: tuple[str, ...] = Field(default=(), description="Held-out sets, a file each; split from `train` if unset.")
    columns: dict[str, str] = Field(default={}, description="Which of your columns holds each field.")
    trajectory_columns: dict[str, str] = Field(default={}, description="Likewise, where `train` holds trajectories.")
    encoding: str | None = Field(default=None, description="Of your text files, if not UTF-8: cp1252, utf-16, gbk.")
    skip_bad_rows: bool = Field(default=False, description="Leave out, count and list the rows that cannot be read.")
    split_limit: int = Field(default=500, gt=0, description="A set split from `train` gets a tenth, and at most this.")
    drop_overlap: bool = Field(
        default=True, description="Leave out rows that repeat or reword an evaluation problem. If false, refuse them."
    )
    features: bool = Field(
        default=False, description="Measure each training row for strategies: its loss, label and nearest neighbours."
    )


class SelectionSettings(Record):
    size: int = Field(default=384, gt=0, description="Trajectories that a selector must choose.")
    require_judge: bool = Field(default=False, description="Refuse a selector that gets no score from the Judge.")


class EvaluationSettings(Record):
    temperature: float = Field(default=0.6, ge=0, description="For every evaluation.")
    top_p: float = Field(default=0.95, gt=0, le=1, description="For every evaluation.")
    pick_samples: int = Field(default=1, ge=0, description="K when checkpoints are compared; 0 keeps the last one.")
    in_loop_samples: int = Field(default=3, gt=0, description="K for the in-loop score.")
    held_out_samples: int = Field(default=3, gt=0, description="K on the held-out sets.")
    set_samples: dict[str, PositiveInt] = Field(default={}, description="Another K for the held-out sets named here.")
    max_tokens: int | None = Field(default=None, gt=0, description="The longest response, if not that of training.")

    def samples_on(self, held_out_set: str) -> int:
        return self.set_samples.get(held_out_set, self.held_out_samples)


class BaselineSettings(Record):
    seeds: int = Field(default=1, gt=0, description="Trainings of the baseline; two or more measure seed noise.")
    source: str | None = Field(default=None, description="A strategy in place of the task's; `--baseline` sets it.")


class SearchSettings(Record):
    replications: int | None = Field(
        default=None,
        ge=0,
        description="Trainings for further seeds in the whole search; unset gives one for each Trial.",
    )
    smallest_gain: float = Field(default=2.0, gt=0, description="In points. A smaller gain is not worth more seeds.")
    pilot: bool = Field(default=False, description="Stop a Trial that is far behind after a quarter of a training.")
    time_s: float = Field(
        default=4 * 3600, gt=0, description="Where ADE chooses the seeds and controls, it fits them into this time."
    )


class ConfirmSettings(Record):
    enabled: bool = Field(default=True, description="Open the held-out sets when research closes.")
    seeds: int | None = Field(
        default=None, ge=2, description="The most pairs of seeds; unset leaves it to `ade confirm`."
    )
    controls: tuple[ControlKind, ...] = Field(
        default=get_args(ControlKind), description="What a confirmed winner is set beside; `[]` for none."
    )
    control_seeds: int = Field(default=3, gt=0, description="Seeds of each control.")


class ReviewSettings(Record):
    audit: Literal["leaders", "all"] = Field(
        default="leaders", description="`leaders` audits would-be new bests and Trials with a red validity row."
    )
    sample: int | None = Field(
        default=32, ge=2, description="Records that a model Review Worker labels in a Trial; null for full coverage."
    )
    batch_size: int = Field(default=8, gt=0, description="Records in one request to a model Review Worker.")


class AgentSettings(Record):
    default: str = Field(default=BUILTIN, description=f"One of {AGENT_NAMES}.")
    coordinator: str | None = Field(default=None, description="In place of the default, for this role.")
    builder: str | None = Field(default=None, description="Likewise.")
    analyzer: str | None = Field(default=None, description="Likewise.")
    review_worker: str | None = Field(default=None, description="Likewise; a cheap model will do.")
    reviewer: str | None = Field(default=None, description="Likewise.")
    plan_summarizer: str | None = Field(default=None, description="Likewise.")
    run_summarizer: str | None = Field(default=None, description="Likewise.")
    worker: str | None = Field(default=None, description="Likewise, in open research; `coordinator` is its Main Agent.")
    prompts: str | None = Field(default=None, description="A folder of prompts that replace those of the same name.")
    max_turns: int = Field(default=16, gt=0, description="Requests that a model may make for one delivery.")
    memory_tokens: int = Field(default=2000, gt=0, description="Room for the Run Memory in a prompt.")
    command_timeout_s: float = Field(default=1800.0, gt=0, description="For one call of a coding agent or a command.")

    def of(self, role: Role) -> str:
        spec: str | None = getattr(self, role)
        return spec or self.default


class Limits(Record):
    max_cost: float | None = Field(default=None, gt=0, description="Dollars that the models may cost.")
    max_time_s: float | None = Field(default=None, gt=0, description="No Trial starts that is likely to end later.")


class Choice(Record):
    """A setting that ADE chose, because the user gave none."""

    key: str
    value: JsonValue
    reason: str


class TaskFile(Record):
    path: str
    sha256: str


class RunConfig(Record):
    task: str = Field(description="The task's name.")
    task_file: TaskFile | None = Field(default=None, description="Where the task came from; `--task FILE.py` sets it.")
    profile: str = Field(description="The task's profile.")
    goal: str | None = Field(default=None, min_length=1, description="What open research is to achieve, in words.")
    seed: int = Field(default=0, ge=0, description="Every other seed derives from it.")
    mode: Mode = Field(default="ade", description="`ade`, or that loop with parts removed.")
    lanes: int = Field(default=1, gt=0, le=64, description="Coordinators that work at once.")
    plans: int = Field(default=5, gt=0, description="Plans for each lane.")
    trials_per_plan: int = Field(default=1, gt=0, description="The most Trials that one Plan may ask for.")
    model: str = Field(min_length=1, description="A Hugging Face id, a folder, or the name of a packaged model.")
    max_tokens: int = Field(default=256, gt=0, description="The longest response, in training and evaluation.")
    thinking_budget: int | None = Field(default=None, gt=0, description="Close a `<think>` span at this length.")
    strategy: str | None = Field(default=None, description="The one strategy to train; `ade try` sets it.")
    memory_from: str | None = Field(default=None, description="An earlier Run whose findings start the memory.")
    reuse: Literal["baseline", "all"] = Field(
        default="baseline", description="Whose results the cache keeps and serves; `all` includes every Trial."
    )
    require_model_judge: bool = Field(default=False, description="Refuse to start with the built-in Judge.")
    automatic: tuple[str, ...] = Field(
        default=(), description="The keys that ADE chooses from the data and the model. One that you set is left out."
    )
    data: DataSettings = DataSettings()
    prompt: Prompting = Prompting()
    grpo: Grpo = Grpo()
    sft: Sft = Sft()
    script: ScriptSettings = ScriptSettings()
    compare: CompareSettings = CompareSettings()
    selection: SelectionSettings = SelectionSettings()
    evaluation: EvaluationSettings = EvaluationSettings()
    scoring: Scoring = Scoring()
    baseline: BaselineSettings = BaselineSettings()
    search: SearchSettings = SearchSettings()
    confirm: ConfirmSettings = ConfirmSettings()
    review: ReviewSettings = ReviewSettings()
    research: ResearchSettings = ResearchSettings()
    agents: AgentSettings = AgentSettings()
    llm: LlmSettings = LlmSettings()
    limits: Limits = Limits()
    operator: OperatorSettings = OperatorSettings()
    compute: Compute = Compute()

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if "{problem}" not in self.prompt.template:
            raise ValueError("prompt.template must contain {problem}, or the model never sees the problem")
        room = self.evaluation.max_tokens if "max_tokens" in self.automatic else self._shortest_response_limit
        if self.thinking_budget and room and self.thinking_budget >= room:
            raise ValueError("thinking_budget must be below max_tokens, or no room is left for an answer")
        return self

    @property
    def _shortest_response_limit(self) -> int:
        return min(self.max_tokens, self.decoding.max_tokens)

    def public(self) -> "RunConfig":
        """Without the arguments of any command in it, for reports and exports."""
        specs = {name: public_spec(spec) for name, spec in self.agents if isinstance(spec, str)}
        research, engine = self.research, self.compute.engine
        if evaluator := research.evaluator:
            evaluator = evaluator.model_copy(update={"command": tuple(_program(evaluator.command))})
        vllm = engine.vllm.model_copy(update={"arguments": ("...",) if engine.vllm.arguments else ()})
        command = self.script.command and " ".join(_program(self.script.command.split()))
        notify = self.operator.notify and " ".join(_program(self.operator.notify.split()))
        return self.model_copy(
            update={
                "script": self.script.model_copy(update={"command": command, "digests": {}}),
                "compare": self.compare.model_copy(update={"arms": tuple(map(_public_arm, self.compare.arms))}),
                "agents": self.agents.model_copy(update=specs),
                "research": research.model_copy(update={"evaluator": evaluator}),
                "operator": self.operator.model_copy(update={"notify": notify}),
                "compute": self.compute.model_copy(update={"engine": engine.model_copy(update={"vllm": vllm})}),
            }
        )

    def with_choices(self, choices: Iterable[Choice]) -> "RunConfig":
        values = self.model_dump(mode="json")
        for choice in choices:
            *sections, name = choice.key.split(".")
            reduce(getitem, sections, values)[name] = choice.value
        return RunConfig.model_validate(values)

    def of_arm(self, arm: ArmSpec) -> "RunConfig":
        return self.with_choices(Choice(key=key, value=value, reason="") for key, value in arm.settings.items())

    def digest(self) -> str:
        """As `Entry.digest_of` will find it in the log."""
        return digest_of_json(json.loads(self.model_dump_json()))

    def trainings(self, plans: int | None = None) -> TrainingBudget:
        """`plans` is for a Run that has been extended."""
        trials = self.lanes * (plans or self.plans) * self.trials_per_plan
        pairs = (self.confirm.seeds or 0) if self.confirm.enabled else 0
        seeds = min(pairs, self.confirm.control_seeds)
        controls = {"placebo": seeds, "tuning": 2 * (USUAL_RATES_TRIED + seeds), "parts": USUAL_PARTS * seeds}
        return TrainingBudget(
            baseline=self.baseline.seeds,
            trials=trials,
            replications=trials if self.search.replications is None else self.search.replications,
            confirmation=2 * pairs,
            controls=sum(controls[kind] for kind in set(self.confirm.controls)) if pairs else 0,
        )

    @property
    def parts(self) -> Parts:
        return MODES[self.mode]

    @property
    def is_open(self) -> bool:
        """Whether agents also choose the recipe."""
        return self.goal is not None

    @property
    def roles(self) -> tuple[Role, ...]:
        return () if self.compare.arms else OPEN_ROLES if self.is_open else ROLES

    @property
    def decoding(self) -> Decoding:
        return Decoding(
            temperature=self.evaluation.temperature,
            top_p=self.evaluation.top_p,
            max_tokens=self.evaluation.max_tokens or self.max_tokens,
            thinking_budget=self.thinking_budget,
        )
