"""A Trial's training: its admitted binding as a job, and the sweep that chooses its rate."""

import math
from collections.abc import Callable
from functools import partial

from ade.experiment.attempts import run_job
from ade.experiment.context import Context
from ade.experiment.methods import OWN_METHODS
from ade.experiment.methods.method import TrainingJob
from ade.experiment.training import evaluation_job, is_shared, selection_for, train_and_store
from ade.experiment.tuning import store_choices
from ade.harness.bindings import binding_for, binding_of
from ade.records import events as ev
from ade.records.base import derive_seed
from ade.records.config import Choice
from ade.records.ids import TrainingId
from ade.records.jobs import Selection, TrainResult
from ade.records.recipe import Binding
from ade.records.verdicts import BASELINE


def training_job(context: Context, training: TrainingId) -> TrainingJob:
    return job_for(context, binding_for(context, training), training.seed_name)


def job_for(context: Context, binding: Binding, seed_name: str) -> TrainingJob:
    """Its seeds depend on the seed name alone."""
    config, selection = context.config, selection_for(context, seed_name)
    return context.method.job(config, context.pool, binding, selection, derive_seed(config.seed, "train", seed_name))


def train(context: Context, training: TrainingId, job: Callable[[], TrainingJob] | None = None) -> ev.Trained:
    """`job` is for a variation."""
    if trained := context.store.get(ev.Trained, training):
        return trained
    model_digest = context.store.need(ev.ModelMeasured, ev.RUN).model_digest
    cache_for = model_digest if is_shared(context, training) else None
    return train_and_store(context, training, job() if job else training_job(context, training), cache_for)


def rerun(context: Context, training: TrainingId, binding: Binding) -> TrainResult:
    """Another binding on the seed of `training`. The Run keeps its result, and no weights."""
    store, seed_name = context.store, training.seed_name
    key = f"{binding.digest()}/{seed_name}"
    if not store.has(ev.Retrained, key):
        job, model_digest = job_for(context, binding, seed_name), store.need(ev.ModelMeasured, ev.RUN).model_digest
        with run_job(context, f"{training} reference", job, cache_for=model_digest) as finished, store.lock:
            if not store.has(ev.Retrained, key):  # Another lane may have trained it meanwhile.
                store.append(ev.Retrained(key=key, result=finished.result, reused=finished.reused))
    return store.need(ev.Retrained, key).result


FACTOR = 3
FIRST_RATES = 3
MOST_RATES = 5


def sweeps(context: Context) -> bool:
    return _key(context) in context.config.automatic


def sweep_learning_rate(context: Context) -> None:
    """Short trainings of the baseline, scored in the loop. While the best rate is the highest or lowest, it goes on."""
    if not sweeps(context) or context.store.has(ev.Configured, "sweep"):
        return
    start, order = getattr(context.config, context.task.contract.method).learning_rate, context.history.order
    tried: dict[int, ev.RateTried] = {}
    waiting = [0, -1, 1]
    while waiting and len(tried) < MOST_RATES:
        rates = (float(f"{start * FACTOR**place:.2g}") for place in waiting)
        tried |= zip(waiting, context.together(partial(_try, context, rate) for rate in rates), strict=True)
        best = max(tried, key=lambda place: (tried[place].score.rank(order), -abs(place)))
        waiting = [best + int(math.copysign(1, best))] if best in (min(tried), max(tried)) else []
    scores = ", ".join(f"{tried[place].rate:g} scored {tried[place].score.of(order[0]):.1f}" for place in sorted(tried))
    reason = f"in a short sweep, {scores}"
    store_choices(context, "sweep", [Choice(key=_key(context), value=tried[best].rate, reason=reason)])


def _try(context: Context, rate: float) -> ev.RateTried:
    store, config, key = context.store, context.config, f"{rate:g}"
    if tried := store.get(ev.RateTried, key):
        return tried
    # Its seeds are its own, so that the rate is not chosen for luck that the baseline then shares.
    scoring = evaluation_job(config, config.model, context.in_loop, config.evaluation.in_loop_samples, "sweep")
    selection = Selection(evaluation=scoring.evaluation, order=context.history.order)
    job = OWN_METHODS[context.task.contract.method].halved(
        job_for(context, binding_of(context, BASELINE), "sweep"), rate, selection
    )
    with run_job(context, f"sweep {key}", job, store.need(ev.ModelMeasured, ev.RUN).model_digest) as finished:
        result = finished.result
        return store.append(
            ev.RateTried(key=key, rate=rate, score=result.checkpoints[-1].score, seconds=result.seconds)
        )


def _key(context: Context) -> str:
    return f"{context.task.contract.method}.learning_rate"
