"""Measuring the training rows for strategies to choose by. The starting model's loss on each is the costly part."""

from functools import partial

from ade.experiment.attempts import run_job
from ade.experiment.context import Context
from ade.memory.contents import store_features
from ade.records import events as ev
from ade.records.jobs import MeasureJob, MeasureResult
from ade.tasks.features import losses_job, row_features
from ade.tasks.pools import TrainingData


def measure_rows(context: Context) -> None:
    store, config, pool = context.store, context.config, context.pool
    if not config.data.features or store.has(ev.RowsMeasured, ev.RUN):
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
    store.append(ev.RowsMeasured(key=ev.RUN, blob=blob, seconds=sum(result.seconds for result in results)))


def _measure(context: Context, number: int, job: MeasureJob) -> MeasureResult:
    model_digest = context.store.need(ev.ModelMeasured, ev.RUN).model_digest
    with run_job(context, f"rows {number}", job, cache_for=model_digest) as finished:
        assert isinstance(finished.result, MeasureResult)
        return finished.result
