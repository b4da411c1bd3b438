"""Pre-flight: two real updates at full length say whether the Run can learn, what it could detect, and its cost."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from ade.engine import memory
from ade.episodes.problems import SEEDING
from ade.episodes.replay import episodes_of, replay_fault
from ade.errors import Refused
from ade.experiment.attempts import run_job
from ade.experiment.context import Context
from ade.experiment.methods.method import Done, Forecast, Refusal, TrainingJob
from ade.experiment.retries import canary_misses
from ade.experiment.training import evaluate, load_responses
from ade.experiment.tuning import store_choices
from ade.harness.bindings import binding_of
from ade.harness.budgeting import Costs, Pace
from ade.harness.training import job_for
from ade.records import events as ev
from ade.records.compute import MemoryPlan
from ade.records.ids import TrainingId
from ade.records.jobs import GrpoJob, ScriptJob
from ade.records.problems import Problem, Response, Rollout
from ade.records.verdicts import BASE, BASELINE, GradedSample, Preflight, Preview

SAMPLES_SHOWN = 3
WRITING_COST = 1.6
"""Of a token that is written, in tokens that are read."""


def preflight(context: Context) -> Preflight:
    store, config = context.store, context.config
    if done := store.get(ev.Preflighted, ev.RUN):
        return done.preflight
    method = context.method
    whole = job_for(context, binding_of(context, BASELINE), "preflight")
    planned, job = _planned(context, whole), method.rehearsal(whole, context.pool)
    with run_job(context, "pre-flight", job) as finished:
        rehearsed = Done(job, finished.result, (finished.folder / method.record_file).read_bytes())
    forecast = method.forecast(config, rehearsed)
    samples = _shown(context.pool.problems, forecast.samples)
    measured, pace = store.need(ev.ModelMeasured, ev.RUN), Pace(0.0, 0.0)
    forecast = _if_repeatable(context, forecast, context.pool.problems, forecast.samples)
    if not forecast.refusal:
        untrained = evaluate(context, TrainingId(BASE))
        responses = load_responses(store.files, untrained)
        if not forecast.samples:
            forecast = _if_repeatable(context, forecast, context.in_loop, responses)
        samples = samples or _shown(context.in_loop, responses)
        pace = _pace(untrained.seconds, responses, measured.own_prompt_tokens, forecast.reply_tokens)
    costs = Costs(context, forecast, rehearsed.result, pace)
    if not forecast.refusal and not store.has(ev.Configured, "budget") and (choices := costs.choices()):
        store_choices(context, "budget", choices)
        config = context.config
    in_loop, held_out = costs.detectable(config)
    result = Preflight(
        validity=method.validity(rehearsed.result, canary_misses(store, "pre-flight")),
        refusal=forecast.refusal and forecast.refusal.reason,
        cure=forecast.refusal.flags if forecast.refusal else (),
        detectable_in_loop=in_loop,
        detectable_held_out=held_out,
        trainings=config.trainings(),
        seconds=costs.seconds(config),
        disk_bytes=costs.disk_bytes(config),
        memory=planned,
        preview=Preview(prompt=measured.first_prompt, target=measured.first_target, samples=samples),
    )
    rollouts = store.files.put(rehearsed.record)
    store.append(ev.Preflighted(key=ev.RUN, preflight=result, rollouts=rollouts, seconds=rehearsed.result.seconds))
    return result


def _if_repeatable(
    context: Context, forecast: Forecast, problems: Sequence[Problem], samples: Sequence[Response | Rollout]
) -> Forecast:
    """Siblings and paired arms would otherwise face different worlds."""
    scoring, played, harness = (
        context.config.scoring,
        episodes_of(problems, samples),
        context.harness_of(TrainingId(BASE)),
    )
    if not played or not (fault := replay_fault(played, scoring, harness.source if harness else None)):
        return forecast
    return replace(
        forecast, refusal=Refusal(f"{scoring.environment.name} gives two results for one seed. {fault} {SEEDING}")
    )


def _planned(context: Context, job: TrainingJob) -> MemoryPlan | None:
    """None for a script or a heavy engine, which fits a training to its GPUs by itself."""
    measured = context.store.need(ev.ModelMeasured, ev.RUN)
    if isinstance(job, ScriptJob) or not measured.shape or not measured.device:
        return None
    if context.config.compute.engine.of(job.kind) != "local":
        return None
    rows = job.problems if isinstance(job, GrpoJob) else job.trajectories
    work = memory.work_of(job, [context.pool.tokens[row.id] for row in rows], measured.shared_tokens)
    if lacking := memory.shortfall(measured.shape, work, measured.precision, measured.device):
        reason, settings = lacking
        flags = [word for setting in settings for word in ("--set", setting)]
        raise Refused(f"Pre-flight stopped the Run, because it would run out of memory. {reason}", flags)
    return memory.plan(measured.shape, work, measured.precision, measured.device)


def _pace(seconds: float, responses: Sequence[Response], prompt_tokens: float, reply_tokens: float | None) -> Pace:
    """An untrained model often talks until it is cut off, and a trained one does not."""
    written, each = fmean(response.tokens for response in responses), seconds / len(responses)
    before, after = (prompt_tokens + WRITING_COST * tokens for tokens in (written, reply_tokens or written))
    return Pace(each, each * after / before)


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
