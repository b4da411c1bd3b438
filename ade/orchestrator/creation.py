"""Creating a Run's folder. Everything that can be checked without the model is checked before a file is written."""

import itertools
import secrets
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ade.engine.engines import require_ready
from ade.errors import AdeError, InputError, command
from ade.llm.client import is_model
from ade.llm.endpoint import find_endpoint
from ade.memory.contents import store_problems, store_trajectories
from ade.memory.files import Files
from ade.memory.history import History
from ade.memory.ownership import ASKED_FILE, LOCK_FILE
from ade.memory.store import DATABASE, Store
from ade.orchestrator.agent_settings import agent_notes, check_agent_specs, judge_lacks
from ade.orchestrator.agents import frozen_prompts
from ade.records import events as ev
from ade.records.config import Choice, RunConfig
from ade.records.memory import KeptLesson
from ade.report.layout import RUNS_FOLDER
from ade.sandbox.isolation import isolation
from ade.tasks.registry import watching_reads
from ade.tasks.run_data import run_data, with_tested_grader
from ade.tasks.script.task import require_script
from ade.tasks.task import Task

LEFT_BY_A_KILLED_START = {LOCK_FILE, ASKED_FILE, "blobs", f".partial-{DATABASE}", f".partial-{DATABASE}-journal"}


def contract_name(task: Task) -> str:
    return f"{task.contract.name}.v{task.contract.version}"


def require_data(task: Task, config: RunConfig) -> None:
    if task.contract.method == "script" and not config.compare.arms:
        require_script(config)
    if task.profiles[config.profile].needs_own_data and not (config.data.train or _brings_problems(task, config)):
        flag, bed = ("--environment FILE.py", "tools") if task.contract.name == "harness" else ("--train FILE", "math")
        raise InputError(
            f"The task {task.name} runs on your own data. Give {flag}, or try a test bed with --task {task.name}-{bed}."
        )
    if task.contract.name == "harness" and not config.scoring.environment.name:
        raise InputError("A harness stands between a model and its tools. Give --environment FILE.py.")


def _brings_problems(task: Task, config: RunConfig) -> bool:
    return bool(config.scoring.environment.name) and task.contract.method == "grpo"


def claim_folder(task: Task, out: Path | None) -> Path:
    """An empty folder: `out`, or the first free `runs/<task>-<n>`."""
    try:
        if out is None:
            return _first_free(task)
        if (out / DATABASE).exists():
            raise InputError(f"{out} already holds a Run. Go on with {command('resume', out)}, or give another --out.")
        names = {path.name for path in out.iterdir()} if out.is_dir() else set()
        if names and not (LOCK_FILE in names and names <= LEFT_BY_A_KILLED_START):
            raise InputError(f"{out} is not empty. Give --out a new or empty folder.")
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"{error.filename} cannot be the Run's folder: {error.strerror}. Give another --out."
        ) from error
    return out


def create(task: Task, config: RunConfig, folder: Path) -> Store:
    config = RunConfig.model_validate_json(config.model_dump_json())  # As it will be read back, with every key set.
    check_agent_specs(config)
    if lacking := judge_lacks(config):
        raise InputError(lacking[0])
    require_ready(config, task.contract.method)
    notes = [*_sandbox_notes(config), *agent_notes(config)]
    prompts = frozen_prompts(config)
    reads = set(task.reads)
    with watching_reads(reads, task.home):
        sets = run_data(task, config, notes)
    sets = with_tested_grader(sets, notes)
    config = _with_judge_scope(sets.config)
    earlier = History(Store.open(Path(config.memory_from))) if config.memory_from else None
    imported = _imported(earlier, notes) if earlier else ()
    files = Files(folder)
    held_out = tuple(store_problems(files, name, problems) for name, problems in sets.held_out.items())
    started = ev.RunStarted(
        key=ev.RUN,
        config=config,
        config_digest=config.digest(),
        contract=contract_name(task),
        order=task.order,
        train=store_problems(files, "train", sets.training.problems),
        trajectories=store_trajectories(files, sets.training.trajectories),
        in_loop=store_problems(files, "in-loop", sets.in_loop),
        held_out=held_out,
        earlier_looks=earlier.looks if earlier and set(earlier.started.held_out) & set(held_out) else 0,
        prompts=tuple(ev.PromptRef(name=name, blob=files.put(source)) for name, source in prompts.items()),
        imported=imported,
        notes=tuple(notes),
        task_inputs=tuple(sorted(map(str, reads))),
        choices=sets.choices,
    )
    return Store.create(folder, started)


def _with_judge_scope(config: RunConfig) -> RunConfig:
    """Scores from a server of the user's are then shared by this Run's jobs, and by no other Run."""
    judge = config.scoring.judge
    if not is_model(judge.model) or judge.cache_scope or find_endpoint(judge.model, config.llm).hosted:
        return config
    return config.with_choices([Choice(key="scoring.judge.cache_scope", value=secrets.token_hex(8), reason="")])


def discard(folder: Path, made: Sequence[Path]) -> None:
    """Removes a Run that was refused before any training, so that the mended command can use the same folder.

    `made` are the folders that were made for it, the innermost first.
    """
    for path in folder.iterdir():
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()
    for each in made:
        with suppress(OSError):  # Another Run has begun in it.
            each.rmdir()


def _first_free(task: Task) -> Path:
    for number in itertools.count(1):
        folder = RUNS_FOLDER / f"{task.name}-{number}"
        try:
            folder.mkdir(parents=True)
        except FileExistsError:
            continue
        return folder
    raise AssertionError("unreachable")


def _sandbox_notes(config: RunConfig) -> list[str]:
    available = isolation()
    if available.complete:
        return []
    if not config.scoring.sandbox.unsafe:
        raise AdeError(f"Strategies here would be {available.describe()}. Mend that, or add --unsafe-no-sandbox.")
    return [f"Strategies are {available.describe()}. They can read and change your files."]


def _imported(earlier: History, notes: list[str]) -> tuple[KeptLesson, ...]:
    """Only the Run Memory is read, and nothing held out ever enters that."""
    folder = earlier.store.folder
    if not earlier.published():
        raise InputError(f"{folder} has no Run Memory yet. Resume it first, or leave out --memory-from.")
    origin = f"{folder.resolve().name} ({earlier.config.task}, {Path(earlier.config.model).name})"
    lessons = earlier.run_memory().lessons
    notes.append(f"The Run Memory starts with {len(lessons)} lessons from {origin}, marked as imported.")
    # Their Trials' ids would name other Trials in this Run.
    return tuple(
        lesson.model_copy(update={"id": f"I{number}", "trials": (), "imported_from": lesson.imported_from or origin})
        for number, lesson in enumerate(lessons, start=1)
    )
