"""Measuring each training row, for strategies to choose by."""

from functools import partial

from ade.experiment.attempts import run_job
from ade.experiment.context import Context
from ade.memory.contents import store_features
from ade.records import events as ev
from ade.records.jobs import MeasureJob, MeasureResult
from ade.tasks.features import losses_job, row_features
from ade.tasks.pools import TrainingData


def measure_rows(context: Context, key: str = ev.RUN) -> None:
    store, config, pool = context.store, context.config, context.pool
    if not config.data.features or store.has(ev.RowsMeasured, key):
        return
    data = TrainingData(pool.problems, pool.trajectories)
    whole, workers = losses_job(config, data), config.compute.workers
    jobs = [whole.model_copy(update={"trajectories": whole.trajectories[at::workers]}) for at in range(workers)]
    results = context.together(partial(_measure, context, number, job) for number, job in enumerate(jobs, 1))
    losses = {
        trajectory.id: loss
        for job, result in zip(jobs, results, strict=True)
        for trajectory, loss in zip(job.trajectories, result.losses, strict=True)
    }
    blob = store_features(store.files, row_features(data, config.scoring.grader.kind, losses))
    store.append(ev.RowsMeasured(key=key, blob=blob, seconds=sum(result.seconds for result in results)))


def _measure(context: Context, number: int, job: MeasureJob) -> MeasureResult:
    is_the_runs = context.config.model == context.history.config.model
    model_digest = context.store.need(ev.ModelMeasured, ev.RUN).model_digest if is_the_runs else None
    with run_job(context, f"rows {number}", job, cache_for=model_digest) as finished:
        return finished.result
