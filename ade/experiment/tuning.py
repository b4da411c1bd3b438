"""What needs the model before any training: what it cannot do, which rows fit it, and the settings that follow."""

import tempfile
from collections.abc import Callable, Sequence
from datetime import date
from functools import partial
from pathlib import Path
from statistics import fmean

from ade.data.readers.rows import excerpt
from ade.engine.protocols import Executor
from ade.errors import InputError, JobFailed
from ade.experiment.attempts import in_attempts
from ade.experiment.context import Context
from ade.experiment.methods import method_of
from ade.memory.contents import load_problems
from ade.records import events as ev
from ade.records.config import Choice, RunConfig
from ade.records.jobs import MeasureJob, MeasureResult
from ade.records.problems import Problem, Trajectory
from ade.scoring.graders.registry import open_grader, training_target
from ade.tasks.defaults import model_choices
from ade.tasks.grader_checks import probe_grader
from ade.tasks.pools import TrainingData, as_trajectories
from ade.tasks.task import Task, locate_model

RunJob = Callable[[MeasureJob, Path], MeasureResult]


def once(executor: Executor) -> RunJob:
    """Outside a Run, which would try again."""
    return lambda job, folder: executor.run(job, folder, lambda _: None)


def measure(
    run: RunJob, task: Task, config: RunConfig, data: TrainingData, evaluation: Sequence[Problem]
) -> ev.ModelMeasured:
    known = _known_answer(config, evaluation) if data.trajectories else None
    result = _measure(run, config, (*data.problems, *evaluation), data.trajectories, known and known[1])
    if known:
        _require_gradable(config, *known, result.probe_response or "")
    limit = _prompt_limit(config, result, result.prompt_tokens[len(data.problems) :])
    fit = method_of(task).fit(config, data, result, limit)
    return _measured(result, fit.tokens, fit.notes)


def _known_answer(config: RunConfig, evaluation: Sequence[Problem]) -> tuple[Problem, Trajectory] | None:
    """A Judge is not asked, because it is paid for."""
    grader = config.scoring.grader.kind
    answered = (each for each in evaluation if grader != "judge" and training_target(each, grader))
    return next(((each, as_trajectories([each], grader)[0]) for each in answered), None)


def _require_gradable(config: RunConfig, problem: Problem, taught: Trajectory, as_written: str) -> None:
    """A model that learned its targets to perfection must be able to score."""
    with open_grader(config.scoring) as grader:
        plain, learned = grader.grade([(problem, taught.response), (problem, as_written)])
    if (learned.score or 0) < (plain.score or 0):
        raise InputError(
            f"The right answer {excerpt(taught.response)} is taught to {config.model} as {excerpt(as_written)}, which "
            "the grader does not accept. Its tokenizer or chat template does not suit this data. Give another --model."
        )


def measure_for_research(run: RunJob, config: RunConfig, evaluation: Sequence[Problem]) -> tuple[ev.ModelMeasured, int]:
    """With the longest prompt that can be trained on. Each experiment counts its own data's tokens."""
    result = _measure(run, config, evaluation, ())
    return _measured(result, {}, ()), _prompt_limit(config, result, result.prompt_tokens)


def survey(run: RunJob, config: RunConfig, data: TrainingData, asked: Sequence[Problem]) -> MeasureResult:
    """What `model_choices` goes by."""
    return _measure(run, config, asked, data.targets(config.scoring.grader.kind))


def _measure(
    run: RunJob,
    config: RunConfig,
    problems: Sequence[Problem],
    trajectories: tuple[Trajectory, ...],
    probe: Trajectory | None = None,
) -> MeasureResult:
    model = locate_model(config.model)
    job = MeasureJob(
        model=model,
        prompting=config.prompt,
        problems=tuple(problems),
        trajectories=trajectories,
        probe=probe,
        added_tokens=config.sft.added_tokens,
    )
    return run_alone(run, job)


def run_alone(run: RunJob, job: MeasureJob) -> MeasureResult:
    try:
        with tempfile.TemporaryDirectory() as folder:
            result = run(job, Path(folder))
    except JobFailed as failure:
        if failure.fault == "model":
            raise InputError(str(failure)) from failure
        raise
    return result


def _measured(result: MeasureResult, tokens: dict[str, int], earlier_notes: Sequence[str]) -> ev.ModelMeasured:
    notes = [*earlier_notes, *result.notes]
    if unspelled := sum(count > 0 for count in result.unknown_tokens):
        notes.append(f"The model's tokenizer cannot spell {unspelled} of the problems.")
    return ev.ModelMeasured(
        key=ev.RUN,
        model_digest=result.model_digest,
        platform=result.platform,
        checkpoint_bytes=result.checkpoint_bytes,
        precision=result.precision,
        shape=result.shape,
        device=result.device,
        shared_tokens=result.shared_tokens,
        prompt_tokens=tokens,
        notes=tuple(notes),
        own_prompt_tokens=fmean(result.prompt_tokens or [0]) - result.shared_tokens,
        reads_date=result.reads_date,
        first_prompt=result.first_prompt,
        first_target=result.first_target,
    )


def _prompt_limit(config: RunConfig, result: MeasureResult, evaluation_tokens: Sequence[int]) -> int:
    if result.context_tokens is None:
        return config.prompt.max_tokens
    longest = config.decoding.max_tokens
    # Leaving out an evaluation problem would change what the score means.
    if too_long := sum(count + longest > result.context_tokens for count in evaluation_tokens):
        examples = ", drop the worked examples (--set 'prompt.examples=[]')" if config.prompt.examples else ""
        raise InputError(
            f"{config.model} reads {result.context_tokens} tokens in all, and {too_long} evaluation prompts, of up to "
            f"{max(evaluation_tokens)} tokens, leave no room for a response of {longest}. Lower max_tokens{examples}, "
            "shorten those problems, or give --model one with a longer context."
        )
    return min(config.prompt.max_tokens, result.context_tokens - config.max_tokens)


def fit_to_model(context: Context, asked: Sequence[Problem]) -> None:
    config, data = context.config, context.training_data
    method = context.task.contract.method
    if method != "script" and config.automatic and not context.store.has(ev.Configured, "model"):
        measured = survey(partial(in_attempts, context, "model"), config, data, asked)
        store_choices(context, "model", model_choices(config, method, data, measured))


def freeze_date(context: Context) -> None:
    """Only for a template that reads it, or no result would stay in the cache for more than a day."""
    store = context.store
    if store.need(ev.ModelMeasured, ev.RUN).reads_date and context.config.prompt.date is None:
        today = Choice(key="prompt.date", value=str(date.today()), reason="the chat template writes the date")
        store_choices(context, "date", [today])


def store_choices(context: Context, key: str, choices: Sequence[Choice]) -> None:
    config = context.config.with_choices(choices)
    context.store.append(ev.Configured(key=key, config=config, config_digest=config.digest(), choices=tuple(choices)))


def probe_judge(context: Context) -> None:
    """A Judge that grades is paid for, so it is tested here, inside the Run that is billed."""
    scoring = context.config.scoring
    if scoring.grader.kind != "judge" or context.store.has(ev.GraderTested, ev.RUN):
        return
    # A comparison may have no in-loop set, and has no agent from whom the held-out ones must be kept.
    held_out = context.history.started.held_out if context.config.compare.arms else ()
    if problems := context.in_loop or [each for ref in held_out for each in load_problems(context.store.files, ref)]:
        rows = [(problem, f"Problem {problem.id}") for problem in problems]
        with context.bench_for(ev.RUN).judge() as judge, open_grader(scoring, judge) as grader:
            context.store.append(ev.GraderTested(key=ev.RUN, notes=probe_grader(grader, scoring.grader, rows).notes))
