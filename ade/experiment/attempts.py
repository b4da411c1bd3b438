"""Running one job: from the cache where allowed, and otherwise in Attempts that replay the same frozen job."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Generic, cast

from tenacity import Retrying, retry_if_exception, stop_after_attempt

from ade.engine.memory import trained_parameters
from ade.episodes.source import is_self_contained
from ade.errors import JobFailed, Paused
from ade.experiment.cache import CachedResult
from ade.experiment.context import Context, Halted
from ade.experiment.metering import Account
from ade.experiment.retries import RETRIES, note_failure
from ade.memory.history import History
from ade.records import events as ev
from ade.records.base import digest_of
from ade.records.ids import StepId
from ade.records.jobs import EXCHANGES_FILE, BaseJob, EvalJob, EvalResult, GrpoJob, R, SftJob, TrainResult
from ade.records.llm import Usage

FULL = (errno.ENOSPC, errno.EDQUOT)
MEGABYTE = 1 << 20
RESERVE_FILE = ".partial-reserve"
RESERVE_BYTES = MEGABYTE


class DiskFull(Paused):
    def __init__(self, folder: Path, detail: str) -> None:
        free = shutil.disk_usage(folder).free / MEGABYTE
        super().__init__(f"The disk is full: {detail} ({free:,.0f} MB are free under {folder}). Make room.")


def checkpoint_bytes(history: History) -> int:
    if not (measured := history.store.get(ev.ModelMeasured, ev.RUN)):
        return 0
    rank = history.config.grpo.lora_rank or history.config.sft.lora_rank
    return 4 * trained_parameters(measured.shape, rank) if rank and measured.shape else measured.checkpoint_bytes


def require_room(history: History, after: JobFailed | None = None) -> None:
    """For a checkpoint and a margin. `after` is a crash, whose half-written files may have been removed since."""
    folder, margin = history.store.folder, history.config.operator.min_free_mb
    if after and any(os.strerror(code) in str(after) for code in FULL):
        raise DiskFull(folder, "a job could not write its files") from after
    needed = margin * MEGABYTE + checkpoint_bytes(history)
    if shutil.disk_usage(folder).free < needed:
        detail = f"a job needs {needed / MEGABYTE:,.0f} MB, with the {margin} of operator.min_free_mb"
        raise DiskFull(folder, detail) from after


@contextmanager
def pausing_when_full(folder: Path) -> Iterator[None]:
    """Holds some room back meanwhile, so that the pause can still be written to the ledger."""
    reserve = folder / RESERVE_FILE
    try:
        reserve.write_bytes(os.urandom(RESERVE_BYTES))  # Zeros would take no room where files are compressed.
        yield
    except Exception as error:
        if not isinstance(error, DiskFull) and (cause := _lack_of_room(error)):
            raise DiskFull(folder, f"{getattr(cause, 'filename', None) or 'a file'} could not be written") from error
        raise
    finally:
        with suppress(OSError):
            reserve.unlink()


def _lack_of_room(error: BaseException | None) -> OSError | None:
    while error:
        if isinstance(error, shutil.Error) and any(os.strerror(code) in str(error) for code in FULL):
            return error  # Copying a tree gathers its failures as text.
        if isinstance(error, OSError) and error.errno in FULL:
            return error
        error = error.__cause__
    return None


WORK_FOLDER = "work"


@dataclass(frozen=True)
class Finished(Generic[R]):
    result: R
    folder: Path
    reused: bool


@contextmanager
def run_job(context: Context, step: str, job: BaseJob[R], cache_for: str | None = None) -> Iterator[Finished[R]]:
    """`cache_for` is the digest of the job's model. The job's folder is removed once the caller has stored it."""
    folder = context.store.folder / WORK_FOLDER / digest_of(step)[:16]
    folder.mkdir(parents=True, exist_ok=True)
    job = in_precision(context.history, job)
    environment = context.config.scoring.environment
    if environment.name and not is_self_contained(environment):
        cache_for = None
    cached = CachedResult(job, cache_for, context.store.need(ev.ModelMeasured, ev.RUN).platform) if cache_for else None
    result = cached.restore(folder) if cached else None
    reused = result is not None
    if result is None:
        result = in_attempts(context, step, job, folder)
        if cached and not (environment.name and _lost_episodes(result)):  # A busy machine may have lost them.
            cached.keep(result, folder)
    yield Finished(result, folder, reused)
    shutil.rmtree(folder)


def _lost_episodes(result: object) -> bool:
    if isinstance(result, TrainResult):
        return any(step.masked for step in result.steps)
    return isinstance(result, EvalResult) and any(each.is_lost for each in result.responses)


def in_precision(history: History, job: BaseJob[R]) -> BaseJob[R]:
    """That of the Run's first job, so that no arm differs from another by the machine on which it ran."""
    measured = history.store.get(ev.ModelMeasured, ev.RUN)
    return job.model_copy(update={"precision": measured.precision}) if measured else job


def in_attempts(context: Context, step: str, job: BaseJob[R], folder: Path) -> R:
    retrying = Retrying(retry=retry_if_exception(_retryable), stop=stop_after_attempt(1 + RETRIES), reraise=True)
    return retrying(lambda: _attempt(context, step, job, folder))


def _attempt(context: Context, step: str, job: BaseJob[R], folder: Path) -> R:
    require_room(context.history)
    try:
        if isinstance(job, EvalJob | GrpoJob | SftJob) and job.calls_judge:
            return cast("R", _with_judge(context, step, job, folder))
        return context.executor.run(job, folder, partial(context.activity, step))
    except JobFailed as failure:
        if failure.fault == "cancelled":
            raise Halted("The Run was halted.") from failure
        if failure.fault == "crash":  # On a full disk it is no fault of the Trial's, and must not use up its tries.
            require_room(context.history, after=failure)
        note_failure(context.store, step, failure.fault, str(failure))
        if failure.fault == "outage":
            raise Paused(str(failure)) from failure
        if failure.fault == "lost" and not context.store.has(ev.TrialFrozen, StepId(step).subject):
            # No Trial can go on without this job. A busy machine may be the cause, and otherwise a new Run is needed.
            raise Paused(f"{failure} If that happens again, mend the environment and start a new Run.") from failure
        if failure.fault == "canary":
            raise Paused(
                f"The grader failed its canary during {step}, so those grades were thrown away. {failure}"
            ) from failure
        raise
    finally:
        context.activity(step, None)


def _with_judge(context: Context, step: str, job: EvalJob | GrpoJob | SftJob, folder: Path) -> object:
    """An allowance prices every token as the dearest, so a job that uses one up may well be able to pay for another."""
    budget, model = context.budget, job.scoring.judge.model
    subject = StepId(step).subject
    account, exchanges = Account(context.history, "judge", subject, model), folder / EXCHANGES_FILE

    def charge(usage: Usage) -> None:
        if usage.total:
            account.bill(usage, exchanges.read_bytes())
            exchanges.unlink()

    while True:
        with budget.allowance(model) as tokens:
            try:
                allowed: BaseJob[Any] = job.model_copy(update={"judge_allowance": tokens})
                result = context.executor.run(allowed, folder, partial(context.activity, step))
            except JobFailed as failure:
                charge(spent := failure.usage or Usage())
                if failure.fault != "allowance":
                    raise
            else:
                charge(result.judge_usage)
                return result
        if not spent.total:
            raise budget.exhausted("the Judge needs more")


def _retryable(error: BaseException) -> bool:
    return isinstance(error, JobFailed) and error.retryable
