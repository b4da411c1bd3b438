"""What a job's Judge has spent and nothing has reported yet. It lies in the job's folder, to outlive a kill."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ade.engine.files import write_whole
from ade.records.jobs import EXCHANGES_FILE, EvalJob, GrpoJob, SftJob
from ade.records.llm import Exchange, Usage
from ade.records.recipe import JudgeSettings
from ade.scoring.graders.registry import Grader, open_grader
from ade.scoring.judge.judges import Judge, open_judge

FILE = "unreported_usage.json"
_ADDING = threading.Lock()
"""A checkpoint may be scored while training goes on, on the same account."""


class Spending:
    def __init__(self, folder: Path) -> None:
        self._path = folder / FILE

    @property
    def unreported(self) -> Usage:
        with suppress(FileNotFoundError, ValueError):
            return Usage.model_validate_json(self._path.read_bytes())
        return Usage()

    def judge(self, job: EvalJob | GrpoJob | SftJob) -> Judge:
        """The job's Judge, on this account. A job that calls none gets the built-in one, which costs nothing."""
        allowance = None if job.judge_allowance is None else max(0, job.judge_allowance - self.unreported.total)
        return open_judge(job.scoring.judge if job.calls_judge else JudgeSettings(), allowance, on_spent=self.add)

    @contextmanager
    def grader(self, job: EvalJob | GrpoJob | SftJob) -> Iterator[Grader]:
        with self.judge(job) as judge, open_grader(job.scoring, judge) as grader:
            yield grader

    def add(self, exchange: Exchange) -> None:
        with _ADDING:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._path.with_name(EXCHANGES_FILE).open("a", encoding="utf-8") as file:
                file.write(exchange.model_dump_json() + "\n")
            write_whole(self._path, (self.unreported + exchange.reply.usage).model_dump_json())

    def take(self) -> Usage:
        """For a result or a failure to report, so that each token is billed once."""
        usage = self.unreported
        self._path.unlink(missing_ok=True)
        return usage
