"""The local engine's side."""

from pathlib import Path
from statistics import fmean

from ade.engine.local.engine import LocalEngine
from ade.records.compute import Compute
from ade.records.jobs import EvalResult, SftJob, TrainResult
from benchmarks.speed.work import Done, Work


def do(job: Work, compute: Compute, folder: Path) -> Done:
    result = LocalEngine(compute).run(job, folder, lambda progress: None)
    if isinstance(result, EvalResult):
        return Done(result.seconds, fmean(each.tokens for each in result.responses))
    assert isinstance(result, TrainResult)
    if isinstance(job, SftJob):
        steps = result.sft_steps
        return Done(sum(step.seconds for step in steps), sum(step.tokens for step in steps) / len(job.trajectories))
    if all(step.skipped for step in result.steps):
        raise RuntimeError("No step made an update, so the peer would do more work than ADE.")
    return Done(fmean(step.seconds for step in result.steps), fmean(step.tokens for step in result.steps))
