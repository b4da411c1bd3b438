"""A setting acts or is refused. These are the settings that do nothing in some Runs of either kind, and why."""

from collections.abc import Iterator

from ade.orchestrator.kinds import kind_of
from ade.orchestrator.kinds.kind import Rule
from ade.records.config import BUILTIN, RunConfig
from ade.tasks.task import Task


def idle_settings(task: Task, config: RunConfig) -> Iterator[Rule]:
    yield from kind_of(config).idle_settings(task, config)
    yield from _by_data(config)
    yield from _by_scoring(config)
    yield from _by_environment(config)
    yield from _by_compute(config)


def _by_data(config: RunConfig) -> Iterator[Rule]:
    data, pooled = config.data, config.data.train or config.research.demonstrations
    if not (data.train or data.val or data.test):
        yield ("data.columns",), "no file is read. Give --train, --val or --test"
    if not (pooled or data.val or data.test):
        yield ("data.encoding", "data.skip_bad_rows"), "no file is read. Give --train, --val or --test"
    if not pooled:
        yield ("data.trajectory_columns",), "no file of trajectories is read. Give --train"
    if not (data.train or config.scoring.environment.name) or (data.val and data.test):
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


def _by_environment(config: RunConfig) -> Iterator[Rule]:
    yield ("prompt.tools",), "ADE asks the environment for them"
    yield ("prompt.harness",), "a harness is a strategy. Give it to `ade try`, or as --baseline"
    if config.is_open:
        yield ("scoring.environment",), "open research has no episodes. Use --task reward or harness"
    elif config.scoring.environment.name:
        yield ("prompt.stop",), "a turn of an episode ends only at the model's stop token"
    else:
        yield ("scoring.environment",), "there is no environment. Give --environment"


def _by_compute(config: RunConfig) -> Iterator[Rule]:
    compute, engine = config.compute, config.compute.engine
    for name in {"verl", "llamafactory"} - engine.names:
        yield (f"compute.engine.{name}",), f"the engine is {engine.name}. Give --engine {name}"
    if engine.names == {"local"}:
        yield ("compute.engine.scoring_gpus",), "the local engine scores on the GPU that it trains on"
    if engine.sampler != "vllm":
        started = ("gpu_memory", "tensor_parallel", "start_timeout_s", "arguments")
        idle = started if engine.vllm.url else (*started, "concurrency")
        yield tuple(f"compute.engine.vllm.{key}" for key in idle), "compute.engine.sampler is not vllm"
    if compute.executor != "ray":
        keys = ("compute.shared_folder", "compute.pass_env", "compute.lease_timeout_s")
        yield keys, "it is for a cluster. Give --executor ray"
