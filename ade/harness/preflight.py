"""Pre-flight: two real updates at full length say whether the Run can learn, what it could detect, and its cost."""

import math
import time
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from ade import stats
from ade.engine import memory
from ade.errors import Refused
from ade.experiment.attempts import checkpoint_bytes, run_job
from ade.experiment.context import Context
from ade.experiment.methods.method import Done, Forecast, TrainingJob
from ade.experiment.retries import canary_misses
from ade.experiment.training import evaluate, load_responses
from ade.harness.training import FIRST_RATES, sweeps, training_job
from ade.records import events as ev
from ade.records.compute import MemoryPlan
from ade.records.ids import TrainingId
from ade.records.jobs import GrpoJob, TrainResult
from ade.records.problems import Problem, Response, Rollout
from ade.records.verdicts import BASE, BASELINE, GradedSample, Preflight, Preview

ASSUMED_SEED_SD = 1.0
"""Points by which training seeds differ beyond sampling noise. Nothing has measured that yet."""
BYTES_PER_STORED_SAMPLE = 120
COPIES_WHILE_TRAINING = 4
"""Weights, the best checkpoint and two optimizer moments."""
SAMPLES_SHOWN = 3
HARNESS_SECONDS_A_TRIAL = 3.0
"""To admit a strategy, package its evidence and analyze it, with the built-in researcher."""
SAVES_AT_THE_END = 1.5
"""Writing, hashing and storing the kept weights, in units of one save of the state to resume from."""
FORWARD_SHARE = 0.3
"""Of an update's time."""
WRITING_COST = 1.6
"""Of a token that is written, in tokens that are read."""


class _Pace(NamedTuple):
    """Seconds for one sample of an evaluation."""

    untrained: float
    trained: float


def preflight(context: Context) -> Preflight:
    store, config = context.store, context.config
    if done := store.get(ev.Preflighted, ev.RUN):
        return done.preflight
    method = context.method
    whole = training_job(context, TrainingId.of(BASELINE, "preflight"))
    planned, job = _planned(context, whole), method.rehearsal(whole, context.pool)
    with run_job(context, "pre-flight", job) as finished:
        rehearsed = Done(job, finished.result, (finished.folder / method.record_file).read_bytes())
    forecast = method.forecast(config, rehearsed)
    samples = _shown(context.pool.problems, forecast.samples)
    measured, pace = store.need(ev.ModelMeasured, ev.RUN), _Pace(0.0, 0.0)
    if not forecast.refusal:
        untrained = evaluate(context, TrainingId(BASE))
        responses = load_responses(store.files, untrained)
        samples = samples or _shown(context.in_loop, responses)
        pace = _pace(untrained.seconds, responses, measured.own_prompt_tokens, forecast.reply_tokens)
    in_loop, held_out = _detectable(context, forecast.sample_variance)
    seconds, disk_bytes = _cost(context, forecast, rehearsed.result, pace)
    result = Preflight(
        validity=method.validity(rehearsed.result, canary_misses(store, "pre-flight")),
        refusal=forecast.refusal and forecast.refusal.reason,
        cure=forecast.refusal.flags if forecast.refusal else (),
        detectable_in_loop=in_loop,
        detectable_held_out=held_out,
        seconds=seconds,
        disk_bytes=disk_bytes,
        memory=planned,
        preview=Preview(prompt=measured.first_prompt, target=measured.first_target, samples=samples),
    )
    rollouts = store.files.put(rehearsed.record)
    store.append(ev.Preflighted(key=ev.RUN, preflight=result, rollouts=rollouts, seconds=rehearsed.result.seconds))
    return result


def _planned(context: Context, job: TrainingJob) -> MemoryPlan | None:
    """None for a heavy engine, which fits a training to its GPUs by itself."""
    measured = context.store.need(ev.ModelMeasured, ev.RUN)
    if context.config.compute.engine.of(job.kind) != "local" or not measured.shape or not measured.device:
        return None
    rows = job.problems if isinstance(job, GrpoJob) else job.trajectories
    work = memory.work_of(job, [context.pool.tokens[row.id] for row in rows], measured.shared_tokens)
    if lacking := memory.shortfall(measured.shape, work, measured.precision, measured.device):
        reason, settings = lacking
        flags = [word for setting in settings for word in ("--set", setting)]
        raise Refused(f"Pre-flight stopped the Run, because it would run out of memory. {reason}", flags)
    return memory.plan(measured.shape, work, measured.precision, measured.device)


def _pace(seconds: float, responses: Sequence[Response], prompt_tokens: float, reply_tokens: float | None) -> _Pace:
    """An untrained model often talks until it is cut off, and a trained one does not."""
    written, each = fmean(response.tokens for response in responses), seconds / len(responses)
    before, after = (prompt_tokens + WRITING_COST * tokens for tokens in (written, reply_tokens or written))
    return _Pace(each, each * after / before)


def _shown(problems: Sequence[Problem], samples: Sequence[Response | Rollout]) -> tuple[GradedSample, ...]:
    """Of different problems, from the best score to the worst."""
    by_id = {problem.id: problem for problem in problems}
    graded = sorted((each for each in samples if each.correct is not None), key=lambda each: -each.score)
    last = len(graded) - 1
    spaced = [graded[last * place // (SAMPLES_SHOWN - 1)] for place in range(SAMPLES_SHOWN)] if graded else []
    return tuple(
        GradedSample(problem=by_id[name].text, reference=by_id[name].answer, response=each.text, score=each.score)
        for name, each in {each.problem_id: each for each in reversed(spaced)}.items()
    )[::-1]


def _detectable(context: Context, sample_variance: float) -> tuple[float, float | None]:
    """In the loop, one training against the baseline's seeds; held out, as confirmation compares them."""
    config, started = context.config, context.history.started
    one_training = ASSUMED_SEED_SD**2 + sample_variance / config.evaluation.in_loop_samples / started.in_loop.count
    in_loop = stats.Noise(seed=one_training * (1 + 1 / config.baseline.seeds), problem=0, residual=0).detectable(1)
    if not config.confirm.enabled or not config.confirm.seeds:
        return in_loop, None
    responses = [each.count * config.evaluation.samples_on(each.name) for each in started.held_out]
    residual = 2 * sample_variance * fmean(1 / count for count in responses) / len(responses)
    return in_loop, stats.Noise(2 * ASSUMED_SEED_SD**2, problem=0, residual=residual).detectable(config.confirm.seeds)


def _cost(context: Context, forecast: Forecast, rehearsed: TrainResult, pace: _Pace) -> tuple[float, int]:
    """Seconds and bytes for the whole Run, if nothing is cached."""
    config, started = context.config, context.history.started
    workers, picks = config.compute.workers, forecast.checkpoints * config.evaluation.pick_samples
    evaluated = started.in_loop.count * (picks + config.evaluation.in_loop_samples)
    updating = sum(step.seconds for step in rehearsed.steps) + sum(step.seconds for step in rehearsed.sft_steps)
    save_seconds, sample_seconds = rehearsed.seconds - updating, pace.trained
    saving = max(save_seconds, 0) * (forecast.checkpoints + SAVES_AT_THE_END)
    training = forecast.update_seconds + saving + evaluated * sample_seconds

    trials = config.lanes * config.plans * config.trials_per_plan
    fresh = (config.confirm.seeds or 0) if config.confirm.enabled else 0
    seeds = max(config.baseline.seeds, fresh) + fresh
    # About log2(n) of n Trials take the lead in turn; each, with the base model, is scored on the held-out sets.
    looks = (seeds + 1 + math.log2(trials + 1)) if config.confirm.enabled else 0
    held_out = looks * sum(each.count * config.evaluation.samples_on(each.name) for each in started.held_out)
    parts = [
        context.history.seconds_until(time.time()),
        math.ceil(config.baseline.seeds / workers) * training,
        trials / min(config.lanes, workers) * training + (trials + 1) * HARNESS_SECONDS_A_TRIAL,
        ((seeds - config.baseline.seeds) * training + held_out * sample_seconds) / workers,
        held_out / max(looks, 1) * (pace.untrained - pace.trained) / workers,
    ]
    if sweeps(context):
        halved = forecast.update_seconds / 2 + save_seconds * (1 + SAVES_AT_THE_END)
        scored = started.in_loop.count * config.evaluation.in_loop_samples * sample_seconds
        parts.append(math.ceil((FIRST_RATES + 1) / workers) * (halved + scored))
    if config.data.features and not context.store.has(ev.RowsMeasured, ev.RUN):
        row_seconds = FORWARD_SHARE * forecast.update_seconds / forecast.stored_samples
        parts.append(len(context.pool.tokens) * row_seconds / workers)

    checkpoint = checkpoint_bytes(context.history)
    samples = (seeds + trials) * (forecast.stored_samples + evaluated) + held_out
    disk = checkpoint * (seeds + trials + COPIES_WHILE_TRAINING * workers) + samples * BYTES_PER_STORED_SAMPLE
    return sum(parts), round(disk)
