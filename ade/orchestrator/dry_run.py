"""`--dry-run`: what a Run would need, what is lacking, and every command. Nothing is called, fetched or trained."""

import math
import shlex
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from statistics import fmean

from ade.data.corpora.prepared import NotPrepared, Prepared
from ade.engine import engines
from ade.engine.engines import launches
from ade.engine.executors import executor_lacks
from ade.engine.external.gpus import on_gpu
from ade.errors import InputError
from ade.experiment.training import evaluation_job
from ade.orchestrator.agent_settings import check_agent_specs, judge_lacks, key_lacks
from ade.orchestrator.agents import frozen_prompts
from ade.orchestrator.creation import require_data
from ade.orchestrator.estimate import Budget, Estimate, Sizes, memory_forecast
from ade.orchestrator.kinds import kind_of
from ade.records.base import Record
from ade.records.compute import Launch
from ade.records.config import RunConfig
from ade.records.jobs import Job
from ade.records.problems import Problem
from ade.report.layout import RUNS_FOLDER
from ade.report.narration import setting
from ade.tasks.run_data import RunData, run_data
from ade.tasks.task import Task, locate_model

CONFIG_FILE = "config.json"
MARK_FILE = ".dry-run"


class Command(Record):
    job: str
    script: Path
    launch: Launch


def write_dry_run(config: RunConfig, jobs: Mapping[str, Job], folder: Path) -> tuple[Command, ...]:
    """Takes the place of an earlier dry run, and of nothing else."""
    commands = tuple(
        Command(job=name, script=folder / name / f"{number}-{_slug(launch.name)}.sh", launch=launch)
        for name, job in jobs.items()
        for number, launch in enumerate(launches(config.compute, job, folder / name), 1)
    )
    if (folder / MARK_FILE).exists():
        _remove_earlier(folder)
    elif folder.exists():
        raise InputError(f"{folder} exists, and is no dry run's. Give another --out.")
    files = {folder / CONFIG_FILE: config.public().model_dump_json(indent=2) + "\n"}
    for command in commands:
        files |= command.launch.files | {command.script: _script(command.launch)}
    files[folder / MARK_FILE] = "".join(f"{path.relative_to(folder)}\n" for path in files)
    for path, text in reversed(files.items()):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
    return commands


def _remove_earlier(folder: Path) -> None:
    """The mark lists what ADE wrote. Whatever else the folder holds is the user's."""
    for name in (folder / MARK_FILE).read_text(encoding="utf-8").splitlines():
        if (path := (folder / name).resolve()).is_relative_to(folder) and path.is_file():
            path.unlink()
            for parent in path.relative_to(folder).parents[:-1]:
                with suppress(OSError):
                    (folder / parent).rmdir()


def _slug(name: str) -> str:
    return "-".join("".join(each if each.isalnum() else " " for each in name.lower()).split())


def _script(launch: Launch) -> str:
    lines = [f"# {launch.name}, as ADE would start it. Seeds, ports and paths differ from job to job."]
    lines += [f"# ADE first writes {path.name}: {what}" for path, what in launch.inputs.items()]
    lines.append(f"cd {shlex.quote(str(launch.log.parent))}")
    lines += [f"export {name}={shlex.quote(value)}" for name, value in launch.variables.items()]
    command = shlex.quote(launch.command[0])
    for before, word in zip(launch.command, launch.command[1:], strict=False):
        starts_a_line = not before.startswith("-") and (word.startswith("--") or "=" in word)
        command += (" \\\n    " if starts_a_line else " ") + shlex.quote(word)
    return "\n".join([*lines, command, ""])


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
    check_agent_specs(config)
    kind = kind_of(config)
    kind.check_agents(task, config)
    frozen_prompts(config)
    compute, method = config.compute, task.contract.method
    refusals = engines.refusals(config, method)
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
    except NotPrepared as missing:
        assert prepared is not None
        lacks.insert(0, str(missing))
        longest = config.sft.max_tokens if method == "sft" else config.prompt.max_tokens
        sizes, inputs = Sizes(prepared.corpus.training_size, longest, None), _awaited(config, prepared)
    stand_in, samples = Problem(id="0", text="", answer=""), config.evaluation.in_loop_samples
    forecast = kind.forecast(
        task, config, sizes, evaluation_job(config, locate_model(config.model), [stand_in], samples)
    )
    for training in forecast.trainings:
        limit = config.sft.max_tokens if training.kind == "sft" else config.prompt.max_tokens
        if foreseen := memory_forecast(config, training, min(sizes.tokens_each or limit, limit)):
            (notes if foreseen[1] else lacks).append(foreseen[0])
    gpus = _gpus(config)
    if gpus and config.lanes > compute.workers:
        notes.append(f"The lanes take turns. --set compute.workers={config.lanes} gives each GPUs of its own.")
    if config.scoring.grader.kind == "judge":
        notes.append("The Judge also grades every response, which is not counted here.")
    beside = (out or RUNS_FOLDER / f"{task.name}-{config.profile}").resolve()
    folder = beside.with_name(beside.name + SUFFIX)
    return DryRun(
        estimate=forecast.estimate,
        budget=forecast.budget,
        gpus=gpus,
        environments=tuple(f"{each.name} {each.version}" for each in engines.environments_of(compute)),
        inputs=(Input(use="model", name=config.model), *inputs),
        lacks=(*lacks, *forecast.lacks),
        notes=tuple(notes),
        folder=folder,
        commands=write_dry_run(config, forecast.jobs, folder),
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
