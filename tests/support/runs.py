"""Real Runs made small: the tiny model, a few dozen problems, two updates, and the engine in this process."""

import json
import os
import shutil
import tempfile
import threading
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from pathlib import Path
from unittest import mock

from ade.data.testbed import arithmetic
from ade.errors import JobFailed
from ade.memory.history import History
from ade.memory.store import Store
from ade.orchestrator.configuration import Layer, configure
from ade.orchestrator.runs import Run, start
from ade.records.compute import Compute
from ade.records.events import Trained
from ade.tasks.registry import find_task

TASK = "reward-math"
HELD_OUT_MARKER = "HELDOUTMARKER"
"""In the id and the subject of every held-out problem."""

SOUND = {"plans": 2, "baseline": {"seeds": 2}, "confirm": {"enabled": True}}
"""The settings of the `sound_run` fixture."""

problem_sets = cache(arithmetic.problem_sets)


def write_problems(path, problems):
    rows = (
        {"id": each.id, "problem": each.text, "answer": each.answer, "subject": each.subject, "level": each.level}
        for each in problems
    )
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    return str(path)


def history_of(folder):
    return History(Store.open(folder))


def result_of(folder):
    """All that a Run concluded, without what may differ between two that went the same way: time and the cache."""
    history = history_of(folder)
    return {
        "summary": Run(folder).summary.model_dump(exclude={"cost", "reused"}),
        "catalog": history.catalog(),
        "memory": history.run_memory(),
        "weights": {trained.key: trained.checkpoint for trained in history.store.all(Trained)},
    }


@cache
def engine():
    from ade.engine.local.engine import LocalEngine

    return LocalEngine(Compute(device="cpu", threads=1))


class InProcessExecutor:
    """The real engine with no worker to warm up. `around(job, run)` may misbehave on its way to `run(job)`."""

    def __init__(self, around, jobs):
        self._around = around
        self._jobs = jobs
        self._one_at_a_time = threading.Lock()
        self._closed = False

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def run(self, job, folder, report):
        with self._one_at_a_time:
            if self._closed:
                raise JobFailed("cancelled", "The executor was closed.")
            self._jobs.append(job)
            return self._around(job, lambda given: engine().run(given, folder, report))

    def close(self):
        self._closed = True


@contextmanager
def in_process(around=None):
    """Within it, the API and `ade.cli.main.main` run their jobs in this process. Yields the list of those jobs."""
    jobs = []
    with ExitStack() as stack:
        if around:  # What a misbehaving engine makes must not be served to another Run.
            scratch = stack.enter_context(tempfile.TemporaryDirectory())
            stack.enter_context(mock.patch.dict(os.environ, ADE_CACHE=scratch))
        executor = partial(InProcessExecutor, around or (lambda job, run: run(job)), jobs)
        stack.enter_context(mock.patch("ade.orchestrator.working.open_executor", lambda _: executor()))
        yield jobs


class Quick:
    """One Plan, one seed each and no confirmation, unless `settings` (configuration keys) say otherwise."""

    def __init__(self, folder):
        self.folder = folder
        sets = problem_sets()
        self.held_out = [
            each.model_copy(update={"id": f"{HELD_OUT_MARKER}-{each.id}", "subject": HELD_OUT_MARKER})
            for each in sets.held_out["standard"][:24]
        ]
        self.settings = {
            "plans": 1,
            "data": {
                "train": write_problems(folder / "train.jsonl", sets.train[:64]),
                "val": write_problems(folder / "val.jsonl", sets.in_loop[:24]),
                "test": [write_problems(folder / "test.jsonl", self.held_out)],
            },
            "grpo": {"steps": 2, "prompts_per_step": 8, "group_size": 4, "checkpoint_every": 2},
            "evaluation": {"in_loop_samples": 2, "held_out_samples": 2},
            "baseline": {"seeds": 1},
            "search": {"replications": 0},
            "confirm": {"enabled": False, "seeds": 2, "controls": []},
            "compute": {"workers": 1},
        }
        self.config_file = folder / "quick.yaml"
        self.config_file.write_text(json.dumps(self.settings), encoding="utf-8")
        self.flags = ["--task", TASK, "--config", str(self.config_file)]
        """The same settings, for `ade run`, `ade try` and `ade check`."""

    def config(self, **settings):
        return configure(find_task(TASK), [Layer("quick", self.settings), Layer("the test", settings)])

    def new_folder(self):
        return Path(tempfile.mkdtemp(dir=self.folder)) / "run"

    def run(self, out=None, agents=None, around=None, watcher=None, **settings):
        with in_process(around):
            return start(find_task(TASK), self.config(**settings), out or self.new_folder(), watcher, agents)

    def copy(self, run):
        """The folder of a copy, for a test that changes a Run that others share."""
        return shutil.copytree(run.folder, self.new_folder())
