"""The two seams between the loops and training, `Engine` and `Executor`, and what an executor and its worker say."""

from collections.abc import Callable
from pathlib import Path
from typing import Protocol

from ade.errors import JobFault
from ade.records.base import Record
from ade.records.jobs import (
    BaseJob,
    Job,
    Progress,
    R,
    Result,
)
from ade.records.llm import Usage

Report = Callable[[Progress], None]


class Engine(Protocol):
    def run(self, job: Job, folder: Path, report: Report) -> Result:
        """Runs one job in this process, leaving its files in `folder`. A failure it can name is a `JobFailed`.

        The same job gives the same result, and a training job goes on from what an earlier try left in `folder`.
        """


class Executor(Protocol):
    def run(self, job: BaseJob[R], folder: Path, report: Report) -> R:
        """Blocks until the job has a result, or raises `JobFailed`. Threads are served in the order they call."""

    def close(self) -> None:
        """Ends every worker at once. Running, waiting and later calls raise `JobFailed("cancelled")`."""


class Request(Record):
    job: Job
    folder: Path
    working_directory: Path


class Failure(Record):
    fault: JobFault
    message: str
    usage: Usage | None = None


class Reply(Record):
    """Any number of replies with progress, then one with a result or a failure."""

    progress: Progress | None = None
    result: Result | None = None
    failure: Failure | None = None
