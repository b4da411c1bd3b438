"""Giving a job's failure its name, here or in a plug-in that runs inside another trainer's process."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ade.engine.protocols import Failure
from ade.errors import AdeError, CanaryMissed, JobFailed, StrategyError
from ade.llm.wire import AllowanceSpent, ModelUnavailable

FAILURE_VARIABLE = "ADE_FAILURE_FILE"


@contextmanager
def naming_faults() -> Iterator[None]:
    """Every `AdeError` leaves as a `JobFailed`."""
    try:
        yield
    except JobFailed:
        raise
    except StrategyError as error:
        raise JobFailed("strategy", str(error)) from error
    except CanaryMissed as error:
        raise JobFailed("canary", str(error)) from error
    except ModelUnavailable as error:
        raise JobFailed("outage", str(error)) from error
    except AllowanceSpent as error:
        raise JobFailed("allowance", str(error)) from error
    except AdeError as error:
        raise JobFailed("crash", str(error)) from error


@contextmanager
def leaving_failure(path: Path | None = None) -> Iterator[None]:
    """For a plug-in: the job fails with this fault, whatever the trainer makes of the exception."""
    try:
        with naming_faults():
            yield
    except JobFailed as error:
        failure = Failure(fault=error.fault, message=str(error))
        (path or Path(os.environ[FAILURE_VARIABLE])).write_text(failure.model_dump_json(), encoding="utf-8")
        raise


def left_failure(path: Path) -> JobFailed | None:
    with suppress(FileNotFoundError, ValueError):
        failure = Failure.model_validate_json(path.read_bytes())
        return JobFailed(failure.fault, failure.message)
    return None
