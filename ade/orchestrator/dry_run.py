"""`--dry-run`: what a Run would need, what is lacking, and every command. Nothing is called, fetched or trained."""

import math
from pathlib import Path
from statistics import fmean

from ade.engine import engines
from ade.engine.executors import executor_lacks
from ade.engine.external.gpus import on_gpu
from ade.errors import InputError
from ade.orchestrator.casting import check_casting, check_playbook, frozen_prompts, judge_lacks, key_lacks
from ade.orchestrator.creation import require_data
from ade.orchestrator.dry_run_files import Command, write_dry_run
from ade.orchestrator.dry_run_jobs import typical_jobs
from ade.orchestrator.estimate import Estimate, Sizes, estimate
from ade.records.base import Record
from ade.records.config import RunConfig
from ade.report.layout import RUNS_FOLDER
from ade.report.narration import setting
from ade.tasks.paper.prepared import NotPrepared, Prepared
from ade.tasks.run_data import RunData, run_data
from ade.tasks.task import Task

SUFFIX = ".dry-run"
CHARACTERS_A_TOKEN = 3


class Input(Record):
    use: str
    name: str
    rows: int | None = None
    samples: int | None = None
    """K, for a set that is scored."""


class Gpus(Record):
    a_job: int
    nodes: int
    scoring: int
    jobs_at_once: int
    total: int


class Budget(Record):
    """Of open research, whose agents decide what is trained."""

    samples: int
    experiments: int
    workers: int
    reviews: int
    seconds: float | None
    usd: float | None


class DryRun(Record):
    estimate: Estimate | None
    budget: Budget | None
    gpus: Gpus | None
    environments: tuple[str, ...]
    inputs: tuple[Input, ...]
    lacks: tuple[str, ...]
    """Each with its cure. A Ray cluster is not asked what it has."""
    notes: tuple[str, ...]
    folder: Path
    commands: tuple[Command, ...]


def dry_run(task: Task, config: RunConfig, out: Path | None) -> DryRun:
    """Its files lie beside `out`, which must stay empty for the Run itself."""
    require_data(task, config)
    check_casting(config)
    check_playbook(task, config)
    frozen_prompts(config)
    compute, method = config.compute, task.contract.method
    refusals, trainer = engines.refusals(config, method), engines.TRAINERS.get(compute.engine.name)
    if trainer and trainer.method != method and not config.is_open:
        raise InputError("\n".join(refusals))
    notes: list[str] = []
    lacks = [*judge_lacks(config), *refusals, *engines.lacks(config.compute), *executor_lacks(config.compute)]
    lacks += key_lacks(config)
    if config.model.startswith((".", "/", "~")) and not Path(config.model).is_dir():
        lacks.append(f"{config.model} is no folder. Give --model a model's folder, or its id on Hugging Face.")
    prepared = task.profiles[config.profile].prepared
    try:
        data = run_data(task, config, notes)
        config = data.config
        notes += map(setting, data.choices)
        sizes, inputs = _sizes(data), _inputs(config, prepared, data)
        if method == "sft" and not config.is_open and sizes.training < (size := config.selection.size):
            lacks.append(f"The pool has {sizes.training} trajectories. Give {size} or more, or lower selection.size.")
    except NotPrepared as missing:
        assert prepared is not None
        lacks.insert(0, str(missing))
        longest = config.sft.max_tokens if method == "sft" else config.prompt.max_tokens
        sizes, inputs = Sizes(prepared.corpus.training_size, longest, None), _awaited(config, prepared)
    gpus = _gpus(config)
    if gpus and config.lanes > compute.workers:
        notes.append(f"The lanes take turns. --set compute.workers={config.lanes} gives each GPUs of its own.")
    if config.scoring.grader.kind == "judge":
        notes.append("The Judge also grades every response, which is not counted here.")
    beside = (out or RUNS_FOLDER / f"{task.name}-{config.profile}").resolve()
    folder = beside.with_name(beside.name + SUFFIX)
    return DryRun(
        estimate=None if config.is_open else estimate(task, config, sizes),
        budget=_budget(config) if config.is_open else None,
        gpus=gpus,
        environments=tuple(f"{each.name} {each.version}" for each in engines.environments_of(compute)),
        inputs=(Input(use="model", name=config.model), *inputs),
        lacks=tuple(lacks),
        notes=tuple(notes),
        folder=folder,
        commands=write_dry_run(config, typical_jobs(task, config, sizes.training), folder),
    )


def _gpus(config: RunConfig) -> Gpus | None:
    compute = config.compute
    if not on_gpu(compute):
        return None
    return Gpus(
        a_job=compute.gpus,
        nodes=compute.nodes,
        scoring=compute.engine.scoring_gpus,
        jobs_at_once=compute.workers,
        total=math.ceil(compute.gpus * compute.workers / compute.jobs_per_gpu),
    )


def _budget(config: RunConfig) -> Budget:
    research, limits = config.research, config.limits
    counts = research.model_dump(include={"samples", "experiments", "workers", "reviews"})
    return Budget(**counts, seconds=limits.max_time_s, usd=limits.max_cost)


def _sizes(data: RunData) -> Sizes:
    lengths = [len(each.text) for each in data.training.problems]
    lengths += [len(each.prompt) + len(each.response) for each in data.training.trajectories]
    return Sizes(len(lengths), math.ceil(fmean(lengths or [0]) / CHARACTERS_A_TOKEN), len(data.in_loop))


def _inputs(config: RunConfig, prepared: Prepared | None, data: RunData) -> list[Input]:
    files, evaluation, training = config.data, config.evaluation, data.training
    split = "split from training" if files.train and data.can_split else None
    in_loop = files.val or split or (prepared.in_loop if prepared else "the profile's")
    source = files.train or (prepared.corpus.name if prepared else "the profile's")
    found = [
        Input(use="training problems", name=source, rows=len(training.problems)),
        Input(use="trajectories", name=config.research.demonstrations or source, rows=len(training.trajectories)),
        Input(use="in-loop", name=in_loop, rows=len(data.in_loop), samples=evaluation.in_loop_samples),
        *(
            Input(use="held out", name=name, rows=len(problems), samples=evaluation.samples_on(name))
            for name, problems in data.held_out.items()
        ),
    ]
    return [each for each in found if each.rows]


def _awaited(config: RunConfig, prepared: Prepared) -> list[Input]:
    evaluation = config.evaluation
    return [
        *(Input(use="source", name=source.hub) for source in prepared.corpus.sources),
        Input(use="training", name=prepared.corpus.name, rows=prepared.corpus.training_size),
        Input(use="in-loop", name=prepared.in_loop, samples=evaluation.in_loop_samples),
        *(Input(use="held out", name=name, samples=evaluation.samples_on(name)) for name in prepared.held_out),
    ]
