"""The settings that need the model: the response's length and stop, the date, and every arm's learning rate."""

import math
from collections.abc import Sequence
from datetime import date
from functools import partial

from ade.harness.attempts import in_attempts, run_job
from ade.harness.context import Context
from ade.harness.jobs import evaluation_job, training_job
from ade.orchestrator.measuring import survey
from ade.records import events as ev
from ade.records.config import Choice
from ade.records.jobs import Selection, TrainResult
from ade.records.problems import Problem
from ade.records.verdicts import BASELINE
from ade.tasks.defaults import model_choices

FACTOR = 3
FIRST_RATES = 3
MOST_RATES = 5


def fit_to_model(context: Context, asked: Sequence[Problem]) -> None:
    config, data = context.config, context.training_data
    if config.automatic and not context.store.has(ev.Configured, "model"):
        measured = survey(partial(in_attempts, context, "model"), config, data, asked)
        _configure(context, "model", model_choices(config, context.task.contract.method, data, measured))


def freeze_date(context: Context) -> None:
    """Only for a template that reads it, or no result would stay in the cache for more than a day."""
    store = context.store
    if store.need(ev.ModelMeasured, ev.RUN).reads_date and context.config.prompt.date is None:
        today = Choice(key="prompt.date", value=str(date.today()), reason="the chat template writes the date")
        _configure(context, "date", [today])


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
    _configure(context, "sweep", [Choice(key=_key(context), value=tried[best].rate, reason=reason)])


def _try(context: Context, rate: float) -> ev.RateTried:
    store, config, key = context.store, context.config, f"{rate:g}"
    if tried := store.get(ev.RateTried, key):
        return tried
    # Its seeds are its own, so that the rate is not chosen for luck that the baseline then shares.
    scoring = evaluation_job(config, config.model, context.in_loop, config.evaluation.in_loop_samples, "sweep")
    selection = Selection(evaluation=scoring.evaluation, order=context.history.order)
    job = context.method.halved(training_job(context, f"{BASELINE}/sweep"), rate, selection)
    with run_job(context, f"sweep {key}", job, store.need(ev.ModelMeasured, ev.RUN).model_digest) as finished:
        result = finished.result
        assert isinstance(result, TrainResult)
        return store.append(
            ev.RateTried(key=key, rate=rate, score=result.checkpoints[-1].score, seconds=result.seconds)
        )


def _key(context: Context) -> str:
    return f"{context.task.contract.method}.learning_rate"


def _configure(context: Context, key: str, choices: Sequence[Choice]) -> None:
    config = context.config.with_choices(choices)
    context.store.append(ev.Configured(key=key, config=config, config_digest=config.digest(), choices=tuple(choices)))
