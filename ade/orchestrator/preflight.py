"""Pre-flight: two real updates at full length say whether the Run can learn, what it could detect, and its cost."""

import math
from collections.abc import Sequence
from statistics import fmean

from ade import stats
from ade.harness.attempts import run_job
from ade.harness.context import Context
from ade.harness.experiments import load_rollouts
from ade.harness.groups import groups_of
from ade.harness.jobs import training_job
from ade.harness.validity import SPREADS, validity_table
from ade.records import events as ev
from ade.records.config import RunConfig
from ade.records.jobs import ROLLOUTS_FILE, StepMetrics, TrainResult
from ade.records.problems import Group
from ade.records.verdicts import BASELINE, Preflight

UPDATES = 2
NEARLY_ALL = 0.9
ASSUMED_SEED_SD = 1.0
"""Points by which training seeds differ beyond sampling noise. Nothing has measured that yet."""
EVALUATION_COST = 0.25
"""What an evaluation sample costs, as a share of a training sample, which also needs a backward pass."""
BYTES_PER_STORED_SAMPLE = 120
COPIES_WHILE_TRAINING = 4
"""Weights, the best checkpoint and two optimizer moments."""


def preflight(context: Context) -> Preflight:
    store, config = context.store, context.config
    if done := store.get(ev.Preflighted, ev.RUN):
        return done.preflight
    job = training_job(context, f"{BASELINE}/preflight")
    job = job.model_copy(update={"schedule": job.schedule[:UPDATES], "selection": None})
    with run_job(context, "pre-flight", job) as finished:
        assert isinstance(finished.result, TrainResult)
        steps, rollouts = finished.result.steps, store.files.put((finished.folder / ROLLOUTS_FILE).read_bytes())
        groups = groups_of(load_rollouts(store.files, rollouts), job.problems, job.max_tokens)
        in_loop, held_out = _detectable(context, groups)
        seconds, disk_bytes = _cost(context, fmean(step.seconds for step in steps))
        result = Preflight(
            validity=validity_table(steps, canary_misses=0),
            refusal=_refusal(config, steps, groups),
            detectable_in_loop=in_loop,
            detectable_held_out=held_out,
            seconds=seconds,
            disk_bytes=disk_bytes,
        )
        store.append(ev.Preflighted(key=ev.RUN, preflight=result, rollouts=rollouts, seconds=finished.result.seconds))
    return result


def _refusal(config: RunConfig, steps: Sequence[StepMetrics], groups: Sequence[Group]) -> str | None:
    truncated, spread = fmean(step.truncated for step in steps), fmean(step.spread for step in steps)
    grades = [rollout.correct is True for group in groups for rollout in group.rollouts]
    solved = f"The model got {sum(grades)} of {len(grades)} samples right"
    longer = f"raise max_tokens from {config.max_tokens} ({truncated:.0%} of responses were cut off)"
    if spread < SPREADS.red:
        cures = ["give harder problems"] if fmean(grades) > 0.5 else ["give easier problems", "use a stronger model"]
        cures += [longer] if truncated > SPREADS.red else []
        cures += [] if config.grpo.dynamic_sampling else ["add --set grpo.dynamic_sampling=true"]
        return (
            f"{solved}, so only {spread:.0%} of groups had any reward spread, and GRPO needs {SPREADS.red:.0%} to "
            f"learn. To mend it: {'; or '.join(cures)}."
        )
    if truncated > NEARLY_ALL:
        return f"{solved}, and nearly every response ran out of room before it ended. To mend it: {longer}."
    return None


def _detectable(context: Context, groups: Sequence[Group]) -> tuple[float, float | None]:
    """In the loop, one training against the baseline's seeds; held out, as confirmation compares them."""
    config, started = context.config, context.history.started
    variances = []
    for group in groups:
        size, right = len(group.rollouts), sum(rollout.correct is True for rollout in group.rollouts)
        variances.append(100**2 * right * (size - right) / (size * (size - 1)))
    sample_variance = fmean(variances)

    one_training = ASSUMED_SEED_SD**2 + sample_variance / config.evaluation.score_samples / started.in_loop.count
    in_loop = stats.Noise(seed=one_training * (1 + 1 / config.baseline.seeds), problem=0, residual=0).detectable(1)
    if not config.confirm.enabled or not config.confirm.seeds:
        return in_loop, None
    inverse_size = fmean(1 / each.count for each in started.held_out) / len(started.held_out)
    residual = 2 * sample_variance / config.evaluation.held_out_samples * inverse_size
    return in_loop, stats.Noise(2 * ASSUMED_SEED_SD**2, problem=0, residual=residual).detectable(config.confirm.seeds)


def _cost(context: Context, step_seconds: float) -> tuple[float, int]:
    """Seconds and bytes for the whole Run, if nothing is cached."""
    config, started = context.config, context.history.started
    recipe, workers = config.grpo, config.compute.workers
    step_samples = recipe.prompts_per_step * recipe.group_size
    picks = math.ceil(recipe.steps / recipe.checkpoint_every) * config.evaluation.pick_samples
    evaluated = started.in_loop.count * (picks + config.evaluation.score_samples)
    training_steps = recipe.steps + EVALUATION_COST * evaluated / step_samples

    trials = config.lanes * config.plans * config.trials_per_plan
    fresh = (config.confirm.seeds or 0) if config.confirm.enabled else 0
    seeds = max(config.baseline.seeds, fresh) + fresh
    in_turn = math.ceil(seeds / workers) + trials / min(config.lanes, workers)
    # About log2(n) of n Trials take the lead in turn; each, with the base model, is scored on the held-out sets.
    looks = (seeds + 1 + math.log2(trials + 1)) if config.confirm.enabled else 0
    held_out = looks * sum(each.count for each in started.held_out) * config.evaluation.held_out_samples
    seconds = step_seconds * (in_turn * training_steps + EVALUATION_COST * held_out / step_samples / workers)

    checkpoint = context.store.need(ev.ModelMeasured, ev.RUN).checkpoint_bytes
    samples = (seeds + trials) * (recipe.steps * step_samples + evaluated) + held_out
    disk = checkpoint * (seeds + trials + COPIES_WHILE_TRAINING * workers) + samples * BYTES_PER_STORED_SAMPLE
    return seconds, round(disk)
