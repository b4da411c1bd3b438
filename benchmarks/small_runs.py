"""Real Runs made small enough to repeat hundreds of times: a few dozen problems, and the engine in this process."""

import json
import threading
from pathlib import Path
from typing import Any, cast

from pydantic import JsonValue

from ade.data.testbed import arithmetic
from ade.engine.local.engine import LocalEngine
from ade.engine.protocols import Report
from ade.errors import JobFailed
from ade.orchestrator.configuration import Layer, configure
from ade.records.compute import Compute
from ade.records.config import RunConfig
from ade.records.jobs import BaseJob, Job
from ade.tasks.registry import find_task

TASK = "reward-math"


def small_config(folder: Path, **settings: JsonValue) -> RunConfig:
    """Writes its problems to `folder`."""
    sets, files = arithmetic.problem_sets(), {}
    folder.mkdir(parents=True, exist_ok=True)
    for name, problems in (
        ("train", sets.train[:64]),
        ("val", sets.in_loop[:24]),
        ("test", sets.held_out["standard"][:24]),
    ):
        rows = ({"id": each.id, "problem": each.text, "answer": each.answer, "level": each.level} for each in problems)
        files[name] = folder / f"{name}.jsonl"
        files[name].write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    small: dict[str, JsonValue] = {
        "data": {"train": str(files["train"]), "val": str(files["val"]), "test": [str(files["test"])]},
        "grpo": {"steps": 2, "prompts_per_step": 8, "group_size": 4, "checkpoint_every": 1},
        "evaluation": {"in_loop_samples": 2, "held_out_samples": 2},
        "baseline": {"seeds": 2},
        "confirm": {"seeds": 2},
        "compute": {"workers": 1, "threads": 1, "device": "cpu"},
    }
    return configure(find_task(TASK), [Layer("benchmark", small), Layer("benchmark", settings)])


class EngineHere:
    """An `Executor` without workers, each of which would take seconds to import torch."""

    def __init__(self) -> None:
        self._engine = LocalEngine(Compute(device="cpu", threads=1))
        self._one_at_a_time = threading.Lock()
        self._closed = False

    def run(self, job: BaseJob[Any], folder: Path, report: Report) -> Any:
        with self._one_at_a_time:
            if self._closed:
                raise JobFailed("cancelled", "The executor was closed.")
            return self._engine.run(cast("Job", job), folder, report)

    def close(self) -> None:
        self._closed = True
