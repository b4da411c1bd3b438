"""Carrying out a study. Each Run is started, resumed or passed over, so this is also how a study resumes."""

import signal
from pathlib import Path

from ade.engine.engines import require_ready
from ade.errors import AdeError, InputError, Paused, command
from ade.interrupts import interruptible
from ade.memory.files import write_atomically
from ade.memory.store import DATABASE
from ade.orchestrator.casting import check_casting, check_playbook, judge_lacks
from ade.orchestrator.configuration import Layer, acts, configure
from ade.orchestrator.notification import check_notify
from ade.orchestrator.ownership import is_owned, owning
from ade.orchestrator.runs import resume, start
from ade.orchestrator.study.design import Cell, cells, check_design, read_design, write_design
from ade.orchestrator.study.results import run_result, study_result
from ade.orchestrator.warm import WarmWorkers
from ade.orchestrator.watcher import Watcher
from ade.records.config import BUILTIN, RunConfig
from ade.records.study import StudyDesign, StudyResult
from ade.report.study_files import write_study
from ade.tasks.registry import find_task
from ade.tasks.task import Task


def conduct_study(
    study: Path,
    design: StudyDesign | None = None,
    watcher: Watcher | None = None,
) -> StudyResult:
    """With no design, goes on with the stored one. A Run that fails is recorded, and tried again on the next call."""
    watcher, design = watcher or Watcher(), design or read_design(study)
    check_design(study, design)
    tasks = {name: find_task(name) for name in design.tasks}
    planned = [(cell, _configured(tasks[cell.task], design, cell)) for cell in cells(study, design)]
    study.mkdir(parents=True, exist_ok=True)
    if is_owned(study):
        raise AdeError(f"Another process is running this study. Follow it with {command('study', study, '--show')}.")
    with owning(study), WarmWorkers() as workers:
        write_design(study, design)
        for number, (cell, config) in enumerate(planned, start=1):
            if run_result(cell).state not in ("finished", "cancelled"):
                watcher.say(f"Run {number} of {len(planned)}: {cell.name}.")
                _carry_out(cell, tasks[cell.task], config, workers, watcher)
                write_study(study, study_result(study))
        result = study_result(study)
        write_study(study, result)
    return result


def _configured(task: Task, design: StudyDesign, cell: Cell) -> RunConfig:
    shared = Layer("The study's settings", design.settings)
    methods = {find_task(name).contract.method for name in design.tasks}
    layers = [acts(task, shared) if len(methods) > 1 else shared, Layer(f"The arm {cell.arm.name}", cell.arm.settings)]
    for layer in layers:
        if "seed" in layer.values:
            raise InputError(f"{layer.origin}: a study sets `seed` itself. Leave it out, and give --seeds N.")
    layers.append(Layer("The study", {"seed": cell.seed}))
    config = configure(task, layers)
    check_casting(config)
    check_playbook(task, config)
    check_notify(config.operator)
    require_ready(config, task.contract.method)
    if lacking := judge_lacks(config):
        raise InputError(lacking[0])
    if config.scoring.judge.model != BUILTIN:
        return config  # A training from the cache would spare one arm the Judge's bill.
    return configure(task, [Layer("The study", {"reuse": "all"}), *layers])


def _carry_out(cell: Cell, task: Task, config: RunConfig, workers: WarmWorkers, watcher: Watcher) -> None:
    try:
        with interruptible(signal.SIGINT):
            executor = workers.lend(config.compute)
            if (cell.folder / DATABASE).exists():
                resume(cell.folder, watcher=watcher, executor=executor)
            else:
                start(task, config, cell.folder, watcher, executor=executor)
    except Paused as pause:
        # Ctrl-C, an outage or a full disk would stop the next Run too.
        raise Paused(f"{pause}\nOr go on with the whole study: {command('study', cell.study)}.") from pause
    except Exception as error:  # A fault in one arm's task or agent must not keep the others from running.
        reason = str(error) if isinstance(error, AdeError) else repr(error)
        write_atomically(cell.failure_file, f"{reason}\n")
        watcher.say(f"{cell.name} failed. {reason}")
    else:
        cell.failure_file.unlink(missing_ok=True)
