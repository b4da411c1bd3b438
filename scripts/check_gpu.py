"""Checks on this machine's GPUs what no CPU can: `python -m scripts.check_gpu`.

Each check runs a few real steps as a Run would, and prints one line. The exit code is 1 if any fails.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from pydantic import JsonValue

from ade.engine.engines import require_ready
from ade.engine.executors import open_executor
from ade.errors import AdeError
from ade.experiment.methods import method_of
from ade.experiment.methods.method import Done
from ade.experiment.training import evaluation_job
from ade.experiment.tuning import measure, once
from ade.experiment.validity import GAP
from ade.orchestrator.configuration import Layer, configure
from ade.records.config import RunConfig
from ade.records.jobs import MODEL_FOLDER, EvalResult, Selection
from ade.records.recipe import GrpoBinding, SftBinding
from ade.tasks.registry import find_task
from ade.tasks.run_data import run_data
from ade.tasks.task import Task, locate_model

PROBLEMS = 64
MOST_GRADES_APART = 0.15
"""Greedy responses part ways where two tokens nearly tie, and two samplers round differently."""
FEW_STEPS: dict[str, JsonValue] = {
    "grpo": {"steps": 3, "prompts_per_step": 8, "group_size": 8, "checkpoint_every": 3},
    "sft": {"epochs": 2, "batch_size": 8, "added_tokens": ["<think>", "</think>"]},
    "selection": {"size": 16},
    "evaluation": {"temperature": 0},
}


@dataclass(frozen=True)
class Machine:
    model: str
    device: str
    gpus: int

    def configured(self, task_name: str, engine: str, sampler: str) -> tuple[Task, RunConfig]:
        task, gpus = find_task(task_name), 1 if engine == sampler == "local" else self.gpus
        compute: JsonValue = {
            "device": self.device,
            "workers": 1,
            "gpus": gpus,
            "engine": {"name": engine, "sampler": sampler},
        }
        config = configure(task, [Layer("check_gpu", {**FEW_STEPS, "model": self.model, "compute": compute})])
        require_ready(config, task.contract.method)
        return task, config


def training(task_name: str, engine: str, machine: Machine, folder: Path) -> str:
    task, config = machine.configured(task_name, engine, "local")
    data, method = run_data(task, config, notes=[]), method_of(task)
    picking = evaluation_job(config, config.model, data.in_loop[:8], samples=1).evaluation
    with open_executor(config.compute) as executor:
        pool = data.training.pool(measure(once(executor), task, config, data.training, evaluation=()).prompt_tokens)
        chosen = SftBinding(trajectory_ids=tuple(pool.tokens)[: config.selection.size])
        binding = chosen if task.contract.method == "sft" else GrpoBinding()
        job = method.job(config, pool, binding, Selection(evaluation=picking, order=task.order), seed=0)
        result = executor.run(job, folder, lambda _: None)
    realization = method.examine(Done(job, result, (folder / method.record_file).read_bytes()), pool).realization
    skipped = [step.skipped for step in result.steps] + [step.skipped for step in result.sft_steps]
    gaps = [row for row in method.validity(result, canary_misses=0) if row.name == GAP.name]
    if realization.verdict != "verified":
        raise AdeError(f"It did not train on what was asked. {realization.reason}")
    if "non_finite" in skipped or all(skipped):
        raise AdeError(f"Updates were skipped: {', '.join(filter(None, skipped))}.")
    if red := [row for row in gaps if row.light == "red"]:
        raise AdeError(f"{red[0].name}: {red[0].reading}. {red[0].likely_cause}")
    if not result.checkpoints or not any((folder / MODEL_FOLDER).glob("*.safetensors")):
        raise AdeError("No checkpoint was scored and kept.")
    readings = [f"{skipped.count(None)} of {len(skipped)} updates applied", "its checkpoint loaded and scored"]
    return ", ".join([*readings, *(f"{row.name} {row.reading}" for row in gaps)])


def sampling(machine: Machine, folder: Path) -> str:
    grades = []
    for sampler in ("vllm", "local"):
        task, config = machine.configured("reward-math", "local", sampler)
        problems = run_data(task, config, notes=[]).in_loop[:PROBLEMS]
        (folder / sampler).mkdir()
        with open_executor(config.compute) as executor:
            job = evaluation_job(config, locate_model(config.model), problems, samples=1)
            result: EvalResult = executor.run(job, folder / sampler, lambda _: None)
        grades.append([response.correct for response in result.responses])
    served, local = grades
    apart = sum(one != other for one, other in zip(served, local, strict=True))
    reading = f"{sum(served)} of {len(served)} right, against the local sampler's {sum(local)}; {apart} grades differ"
    if apart > MOST_GRADES_APART * len(served) or not any(served):
        raise AdeError(reading)
    return reading


CHECKS: dict[str, Callable[[Machine, Path], str]] = {
    "local-grpo": partial(training, "reward-math", "local"),
    "local-sft": partial(training, "selection-math", "local"),
    "vllm": sampling,
    "llamafactory": partial(training, "selection-math", "llamafactory"),
    "verl": partial(training, "reward-math", "verl"),
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=list(CHECKS), help="one check; may be repeated")
    parser.add_argument("--model", default="Qwen/Qwen2.5-0.5B-Instruct")
    parser.add_argument("--gpus", type=int, default=1, help="for the heavy engines; 2 or more adds sharding")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    args = parser.parse_args()
    machine, failed = Machine(args.model, args.device, args.gpus), False
    for name in args.only or CHECKS:
        started = time.monotonic()
        with tempfile.TemporaryDirectory(prefix=f"ade-{name}-") as folder:
            try:
                verdict, detail = "pass", CHECKS[name](machine, Path(folder))
            except AdeError as error:
                verdict, detail, failed = "FAIL", str(error), True
        print(f"{verdict}  {name:<13}{time.monotonic() - started:4.0f} s  {detail}", flush=True)
    return int(failed)


if __name__ == "__main__":
    raise SystemExit(main())
