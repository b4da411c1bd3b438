"""Loading the model once before any training, to find what it cannot do and which training data fits."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from ade.engine.protocols import Executor
from ade.errors import InputError, JobFailed
from ade.harness.methods import method_of
from ade.records import events as ev
from ade.records.config import RunConfig
from ade.records.jobs import MeasureJob, MeasureResult
from ade.records.problems import Problem
from ade.tasks.run_data import TrainingData
from ade.tasks.task import Task, locate_model


def measure(
    executor: Executor, task: Task, config: RunConfig, data: TrainingData, evaluation: Sequence[Problem]
) -> ev.ModelMeasured:
    job = MeasureJob(
        model=locate_model(config.model),
        prompting=config.prompt,
        problems=(*data.problems, *evaluation),
        trajectories=data.trajectories,
    )
    try:
        with tempfile.TemporaryDirectory() as folder:
            result = executor.run(job, Path(folder), lambda _: None)
    except JobFailed as failure:
        if failure.fault == "model":
            raise InputError(str(failure)) from failure
        raise
    limit = _prompt_limit(config, result, result.prompt_tokens[len(data.problems) :])
    fit = method_of(task).fit(config, data, result, limit)
    notes = list(fit.notes)
    if unspelled := sum(count > 0 for count in result.unknown_tokens):
        notes.append(f"The model's tokenizer cannot spell {unspelled} of the problems.")
    return ev.ModelMeasured(
        key=ev.RUN,
        model_digest=result.model_digest,
        platform=result.platform,
        checkpoint_bytes=result.checkpoint_bytes,
        prompt_tokens=fit.tokens,
        notes=tuple(notes),
    )


def _prompt_limit(config: RunConfig, result: MeasureResult, evaluation_tokens: Sequence[int]) -> int:
    if result.context_tokens is None:
        return config.prompt.max_tokens
    room = result.context_tokens - config.max_tokens
    # Leaving out an evaluation problem would change what the score means.
    if too_long := sum(count > room for count in evaluation_tokens):
        raise InputError(
            f"{config.model} reads {result.context_tokens} tokens in all, and {too_long} evaluation prompts leave no "
            f"room for a response of {config.max_tokens}. Lower max_tokens, shorten those problems, or give a model "
            "with a longer context (--profile small has one)."
        )
    return min(config.prompt.max_tokens, room)
