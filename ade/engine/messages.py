"""What an executor and its worker say to each other, one JSON document a line."""

from pathlib import Path

from ade.errors import JobFault
from ade.records.base import Record
from ade.records.jobs import Job, Progress, Result
from ade.records.llm import Usage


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
