"""A setting acts or is refused. These are the settings that do nothing in some Runs, and why."""

from collections.abc import Iterator

from ade.records.config import BUILTIN, RunConfig
from ade.tasks.task import Task

OF_THE_LOOP = (
    *("strategy", "mode", "lanes", "plans", "trials_per_plan", "memory_from", "baseline", "review", "selection"),
    *("reuse", "automatic", "confirm.seeds", "data.features", "operator.keep_best", "agents.memory_tokens"),
    *(f"agents.{role}" for role in ("builder", "analyzer", "review_worker", "plan_summarizer", "run_summarizer")),
)
OF_OPEN_RESEARCH = ("goal", "research", "agents.worker")

Rule = tuple[tuple[str, ...], str]
"""Keys or whole sections, and the rest of a sentence that says why they do nothing."""


def idle_settings(task: Task, config: RunConfig) -> Iterator[Rule]:
    yield from _by_kind(task, config)
    yield from _by_data(config)
    yield from _by_scoring(config)
    yield from _by_compute(config)


def _by_kind(task: Task, config: RunConfig) -> Iterator[Rule]:
    if config.is_open:
        yield OF_THE_LOOP, f"{task.name} is open research, whose limits are under `research`"
        set_by_agents = ("grpo.dynamic_sampling", "grpo.max_draws", "grpo.checkpoint_every")
        yield set_by_agents, "open research sets it for each experiment"
        return
    yield OF_OPEN_RESEARCH, f"it is for open research, and {task.name} has a fixed recipe. Use --task posttrain"
    if task.contract.method == "grpo":
        yield (
            ("sft", "selection", "data.trajectory_columns"),
            f"{task.name} trains by GRPO, whose keys are under `grpo`",
        )
    else:
        yield ("grpo", "scoring.sign_rule"), f"{task.name} trains by SFT, whose keys are under `sft`"
    if task.contract.name in ("curriculum", "algorithm"):
        yield ("scoring.sign_rule",), f"a strategy of {task.name} shapes no reward"
    if not config.grpo.dynamic_sampling:
        yield ("grpo.max_draws",), "grpo.dynamic_sampling is off"
    if not config.evaluation.pick_samples:
        yield ("sft.patience",), "no checkpoint is scored while evaluation.pick_samples is 0"
    if not config.parts.audits:
        yield ("review.audit", "agents.reviewer"), f"the mode {config.mode} has no audits"
    if not config.parts.summaries:
        yield ("agents.plan_summarizer", "agents.run_summarizer"), f"the mode {config.mode} has no Summarizers"


def _by_data(config: RunConfig) -> Iterator[Rule]:
    data, pooled = config.data, config.data.train or config.research.demonstrations
    if not (data.train or data.val or data.test):
        yield ("data.columns",), "no file is read. Give --train, --val or --test"
    if not pooled:
        yield ("data.trajectory_columns",), "no file of trajectories is read. Give --train"
    if not data.train or (data.val and data.test):
        yield ("data.split_limit",), "no set is split from --train"
    if config.evaluation.temperature == 0:
        yield ("evaluation.top_p",), "evaluation.temperature is 0"
    if config.operator.notify is None:
        yield ("operator.notify_timeout_s",), "operator.notify is not set"


def _by_scoring(config: RunConfig) -> Iterator[Rule]:
    kind = config.scoring.grader.kind
    for key, kinds in (("source", ("custom",)), ("pass_mark", ("judge", "custom")), ("timeout_s", ("math", "custom"))):
        if kind not in kinds:
            yield (f"scoring.grader.{key}",), f"the grader is `{kind}`, and it is for {' and '.join(kinds)}"
    if config.scoring.judge.model == BUILTIN:
        yield ("scoring.judge.batch_size",), "the Judge is the built-in one. Give --judge"
    yield ("scoring.judge.llm",), "ADE copies it from `llm`. Set it there, or under `llm.models`"


def _by_compute(config: RunConfig) -> Iterator[Rule]:
    compute, engine = config.compute, config.compute.engine
    for name in {"verl", "llamafactory"} - {engine.name}:
        yield (f"compute.engine.{name}",), f"the engine is {engine.name}. Give --engine {name}"
    if engine.name == "local":
        yield ("compute.engine.scoring_gpus",), "the local engine scores on the GPU that it trains on"
    if engine.sampler != "vllm":
        started = ("gpu_memory", "tensor_parallel", "start_timeout_s", "arguments")
        idle = started if engine.vllm.url else (*started, "concurrency")
        yield tuple(f"compute.engine.vllm.{key}" for key in idle), "compute.engine.sampler is not vllm"
    if compute.executor != "ray":
        keys = ("compute.shared_folder", "compute.pass_env", "compute.lease_timeout_s")
        yield keys, "it is for a cluster. Give --executor ray"
