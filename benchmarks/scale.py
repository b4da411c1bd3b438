"""Does a long Run stay quick? One Run is grown to 500 Trials, and timed there and at 50.

    python -m benchmarks.scale runs/scale

The Run is grown by the real harness and the built-in researcher, with strategies taken on trust and jobs replayed from
a few real results. The Trials that are timed are real throughout, with a training of one small update, so what grows
with the Run weighs more than it would in earnest. An interrupted benchmark goes on where it stopped.
"""

import argparse
import os
import random
import resource
import secrets
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any
from unittest import mock

from playwright.sync_api import sync_playwright

from ade.engine.protocols import Report
from ade.memory.history import History
from ade.memory.store import DATABASE, Store
from ade.orchestrator.runs import resume, start
from ade.orchestrator.watcher import Watcher
from ade.records.jobs import BaseJob, EvalJob, Progress, Result
from ade.records.recipe import GrpoBinding
from ade.records.verdicts import Realization
from ade.report.layout import PAGE_FILE
from ade.tasks.registry import find_task
from ade.tasks.reward.contract import RewardContract
from benchmarks.small_runs import TASK, EngineHere, small_config

SHORT = 50
TIMED_PLANS = 10
REPEATS = 3
REAL_EVALUATIONS = 24


@dataclass(frozen=True)
class Seconds:
    cpu: float
    wall: float

    def __str__(self) -> str:
        return f"{self.cpu:.2f} s of CPU, {self.wall:.2f} s in all"


class Stopwatch(EngineHere, Watcher):
    """Notes this process's time outside the engine and the reports, which pace themselves, whenever a Plan is begun."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._page = folder / PAGE_FILE
        self._page.unlink(missing_ok=True)
        self.marks: dict[str, Seconds] = {}
        self._engine_cpu = self._engine_wall = 0.0

    def run(self, job: BaseJob[Any], folder: Path, report: Report) -> Any:
        cpu, wall = time.thread_time(), time.monotonic()
        result = super().run(job, folder, report)
        self._engine_cpu += time.thread_time() - cpu
        self._engine_wall += time.monotonic() - wall
        return result

    def activity(self, subject: str, progress: Progress | None) -> None:
        if progress and progress.stage == "planning":
            while not self._page.exists():  # A resumed Run builds its whole report once, which is timed apart.
                time.sleep(0.1)
            (reports,) = (each.ident for each in threading.enumerate() if each.name == "reports" and each.ident)
            cpu = time.process_time() - time.clock_gettime(time.pthread_getcpuclockid(reports))
            now = Seconds(cpu - self._engine_cpu, time.monotonic() - self._engine_wall)
            self.marks.setdefault(subject, now)


class Replay(EngineHere):
    """Trains once for each seed, and gives each Trial one of a few real evaluations."""

    def __init__(self, scratch: Path) -> None:
        super().__init__()
        self._scratch = scratch
        self._results: dict[str, Result] = {}
        self._dice = random.Random(0)
        self._turn = threading.Lock()

    def run(self, job: BaseJob[Any], folder: Path, report: Report) -> Any:
        if isinstance(job, EvalJob):
            name = f"evaluation {(seed := self._dice.randrange(REAL_EVALUATIONS))}"
            job = job.model_copy(update={"evaluation": job.evaluation.model_copy(update={"seed": seed})})
        else:
            name = job.digest()
        with self._turn:
            if name not in self._results:
                (self._scratch / name).mkdir()
                self._results[name] = super().run(job, self._scratch / name, report)
        shutil.copytree(self._scratch / name, folder, dirs_exist_ok=True)
        return self._results[name]


@contextmanager
def replaying() -> Iterator[Replay]:
    """Every strategy is bound as the baseline is, so that the replayed training realizes it."""

    def realize(*_: object) -> Realization:
        return Realization(report="Taken on trust.", fingerprint=secrets.token_hex())

    with (
        tempfile.TemporaryDirectory() as scratch,
        mock.patch.dict(os.environ, ADE_CACHE=scratch),
        mock.patch.multiple(RewardContract, bind=lambda *_: GrpoBinding(reward_source=None), realize=realize),
    ):
        yield Replay(Path(scratch))


def grow(folder: Path, trials: int, replay: Replay) -> None:
    """A Plan that is abandoned has no Trial, so this may take several extensions."""
    if not (folder / DATABASE).exists():
        recipe = {"steps": 1, "prompts_per_step": 8, "group_size": 4, "checkpoint_every": 1}
        config = small_config(folder.parent, plans=trials, grpo={**recipe}, confirm={"enabled": False})
        start(find_task(TASK), config, folder, executor=replay)
    resume(folder, executor=replay)
    while (missing := trials - len((history := History(Store.open(folder))).trials())) > 0:
        resume(folder, plans=history.plans + missing, executor=replay)


def harness_time(folder: Path) -> Seconds:
    """For each further Trial of a copy. The first Plan pays for reading the Run, and is left out."""
    with tempfile.TemporaryDirectory() as scratch:
        watch = Stopwatch(copy := shutil.copytree(folder, Path(scratch, "run")))
        resume(copy, watcher=watch, plans=History(Store.open(copy)).plans + TIMED_PLANS + 2, executor=watch)
        _, *timed, last = watch.marks
        trials = sum(trial.rpartition("-T")[0] in timed for trial in History(Store.open(copy)).trials())
    began, ended = watch.marks[timed[0]], watch.marks[last]
    return Seconds((ended.cpu - began.cpu) / trials, (ended.wall - began.wall) / trials)


def command_time(*words: str | Path, repeats: int = REPEATS) -> Seconds:
    def children_cpu() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    times = []
    for _ in range(repeats):
        cpu, wall = children_cpu(), time.monotonic()
        subprocess.run([sys.executable, "-m", "ade", *words], check=True, capture_output=True)
        times.append(Seconds(children_cpu() - cpu, time.monotonic() - wall))
    return Seconds(median(each.cpu for each in times), median(each.wall for each in times))


def opening_time(page: Path) -> float:
    """Until Chromium has drawn the first chart."""
    with sync_playwright() as driver:
        tab = driver.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"]).new_page()
        started = time.monotonic()
        tab.goto(page.resolve().as_uri())
        tab.wait_for_selector(".main-svg")
        return time.monotonic() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--trials", type=int, default=500)
    args = parser.parse_args()
    short, long = args.folder / f"at-{SHORT}", args.folder / "long"
    with replaying() as replay:
        if not long.exists():
            grow(short, SHORT, replay)
            shutil.copytree(short, long)
        grow(long, args.trials, replay)

    early, late = harness_time(short), harness_time(long)
    print(f"Harness, for each Trial after {SHORT}: {early}")
    print(f"Harness, for each Trial after {args.trials}: {late}")
    print(f"Ratio: {late.cpu / early.cpu:.2f} by CPU, {late.wall / early.wall:.2f} in all", flush=True)
    print(f"ade status: {command_time('status', long)}", flush=True)
    print(f"ade report: {command_time('report', long, repeats=1)}", flush=True)
    print(f"Opening the report: {opening_time(long / PAGE_FILE):.2f} s", flush=True)
    print(f"ade audit: {command_time('audit', long, repeats=1)}")
    print(f"On disk: {sum(path.stat().st_size for path in long.rglob('*')) / 1e6:.0f} MB")


if __name__ == "__main__":
    main()
