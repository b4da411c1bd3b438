"""How long does the default Run take with nothing cached, and how much of that is the harness?

    python -m benchmarks.default_run

The harness's share is the time in which no job is running, so that the Run waits for nothing else.
"""

import gc
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections import defaultdict
from pathlib import Path
from statistics import median
from typing import Any

from ade.cli.main import ALLOCATIONS_PER_COLLECTION
from ade.engine.executors import open_executor
from ade.engine.protocols import Executor, Report
from ade.orchestrator.configuration import configure
from ade.orchestrator.runs import start
from ade.orchestrator.watcher import Watcher
from ade.records.jobs import BaseJob, Progress
from ade.tasks.registry import find_task

HELP_REPEATS = 9


class Timed(Watcher):
    """An `Executor` that adds up the time in which it has no job, by what the Run last said that it was doing."""

    def __init__(self, executor: Executor) -> None:
        self._executor = executor
        self._lock = threading.Lock()
        self._jobs = 0
        self._since, self._stage = time.monotonic(), "starting"
        self.idle: defaultdict[str, float] = defaultdict(float)

    def run(self, job: BaseJob[Any], folder: Path, report: Report) -> Any:
        self.note(1)
        try:
            return self._executor.run(job, folder, report)
        finally:
            self.note(-1)

    def close(self) -> None:
        self._executor.close()

    def activity(self, subject: str, progress: Progress | None) -> None:
        self.note()
        self._stage = progress.stage if progress else "between stages"

    def note(self, more_jobs: int = 0) -> None:
        with self._lock:
            now = time.monotonic()
            self.idle[self._stage] += 0 if self._jobs else now - self._since
            self._jobs, self._since = self._jobs + more_jobs, now


def help_seconds() -> float:
    started = time.monotonic()
    subprocess.run([sys.executable, "-m", "ade", "--help"], check=True, capture_output=True)
    return time.monotonic() - started


def main() -> None:
    print(f"ade --help: {median(help_seconds() for _ in range(HELP_REPEATS)):.2f} s")
    gc.set_threshold(ALLOCATIONS_PER_COLLECTION)  # As `ade run` does.
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["ADE_CACHE"] = scratch
        started, task = time.monotonic(), find_task("reward-math")
        config = configure(task, [])
        with open_executor(config.compute) as executor:
            timed = Timed(executor)
            start(task, config, Path(scratch, "run"), watcher=timed, executor=timed)
            timed.note()
        seconds, idle = time.monotonic() - started, sum(timed.idle.values())
    print(f"The default Run: {seconds:.0f} s, of which the harness {idle:.1f} s, or {idle / seconds:.1%}")
    for stage, spent in sorted(timed.idle.items(), key=lambda each: -each[1]):
        print(f"  {spent:4.1f} s  {stage}")


if __name__ == "__main__":
    main()
