"""A study: the Runs that its design calls for, carrying them out, and what their summaries show."""

import math
import signal
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, stdev

from pydantic import ValidationError
from scipy.special import stdtrit

from ade.engine.engines import require_ready
from ade.errors import AdeError, InputError, Paused, command
from ade.interrupts import interruptible
from ade.memory.files import write_atomically
from ade.memory.ownership import LOCK_FILE, is_owned, owning
from ade.memory.store import DATABASE
from ade.orchestrator.agent_settings import check_agent_specs, judge_lacks
from ade.orchestrator.configuration import Layer, acts, configure
from ade.orchestrator.kinds import kind_of
from ade.orchestrator.notification import check_notify
from ade.orchestrator.runs import Run, resume, start
from ade.orchestrator.watcher import Watcher
from ade.orchestrator.working import WarmWorkers
from ade.records.config import BUILTIN, RunConfig
from ade.records.study import Arm, ArmResult, Difference, RunResult, Scores, Spread, StudyDesign, StudyResult
from ade.records.summary import Summary
from ade.records.verdicts import BASE, BASELINE
from ade.report.cost import dollars
from ade.report.study import write_study
from ade.stats import CONFIDENCE
from ade.tasks.registry import find_task
from ade.tasks.task import Task

DESIGN_FILE = "study.json"
FAILURES_FOLDER = "failures"


@dataclass(frozen=True)
class Cell:
    """One Run of a study."""

    study: Path
    task: str
    arm: Arm
    seed: int

    @property
    def name(self) -> str:
        return f"{label(self.task)}.{self.arm.name}.{self.seed}"

    @property
    def folder(self) -> Path:
        return self.study / self.name

    @property
    def failure_file(self) -> Path:
        """Why its last try ended early. A Run that is refused at the start leaves no folder that could say so."""
        return self.study / FAILURES_FOLDER / f"{self.name}.txt"


def label(task: str) -> str:
    return Path(task).name.removesuffix(".py")


def cells(study: Path, design: StudyDesign) -> list[Cell]:
    """Seed by seed, so that a study that is stopped early has as much of one arm as of another."""
    return [
        Cell(study, task, arm, seed) for seed in range(design.seeds) for task in design.tasks for arm in design.arms
    ]


def read_design(study: Path) -> StudyDesign:
    path = study / DESIGN_FILE
    if not path.is_file():
        raise InputError(f"{study} holds no study: it has no {DESIGN_FILE}. To start one there, add --task NAME.")
    try:
        return StudyDesign.model_validate_json(path.read_bytes())
    except ValidationError as error:
        fault = error.errors()[0]
        where = ".".join(map(str, fault["loc"]))
        raise InputError(
            f"{path} is damaged ({where + ': ' if where else ''}{fault['msg']}). Restore it from a copy."
        ) from error


def check_design(study: Path, design: StudyDesign) -> None:
    """A study may grow. Nothing may leave it or change, or the table would show only the Runs that someone liked."""
    for kind, names in (("task", map(label, design.tasks)), ("arm", (arm.name for arm in design.arms))):
        if repeated := [name for name, count in Counter(map(str.casefold, names)).items() if count > 1]:
            raise InputError(f"The {kind} {repeated[0]} is given twice. Give each once, under a name of its own.")
    if not (study / DESIGN_FILE).exists():
        if study.exists() and (not study.is_dir() or {path.name for path in study.iterdir()} - {LOCK_FILE}):
            raise InputError(f"{study} is neither a study nor an empty folder. Give another.")
        return
    earlier = read_design(study)
    lost = [
        *(f"the task {task}" for task in earlier.tasks if task not in design.tasks),
        *(f"the arm {arm.name}" for arm in earlier.arms if arm not in design.arms),
        *([f"{earlier.seeds} seeds"] if design.seeds < earlier.seeds else []),
        *(["other shared settings"] if design.settings != earlier.settings else []),
    ]
    if lost:
        raise InputError(
            f"The study in {study} was begun with {', '.join(lost)}. A study can gain tasks, arms and seeds, and "
            f"never lose or change one. Go on with {command('study', study)}, or give another folder."
        )


def write_design(study: Path, design: StudyDesign) -> None:
    write_atomically(study / DESIGN_FILE, design.model_dump_json(indent=2) + "\n")


def mean_difference(pairs: Iterable[tuple[float | None, float | None]]) -> Difference | None:
    """Student's interval over the pairs that have both scores. A pair shares a seed, and with it the baseline."""
    gaps = [ours - theirs for ours, theirs in pairs if ours is not None and theirs is not None]
    if not gaps:
        return None
    value, count = fmean(gaps), len(gaps)
    if count == 1:
        return Difference(value=value, low=None, high=None, pairs=1)
    margin = float(stdtrit(count - 1, (1 + CONFIDENCE) / 2)) * stdev(gaps) / math.sqrt(count)
    return Difference(value=value, low=value - margin, high=value + margin, pairs=count)


ENDED_BADLY = ("failed", "cancelled")

Reading = Callable[[RunResult], float | None]


def study_result(study: Path) -> StudyResult:
    design = read_design(study)
    runs = [run_result(cell) for cell in cells(study, design)]
    arms = []
    for task in map(label, design.tasks):
        by_arm = [[run for run in runs if (run.task, run.arm) == (task, arm.name)] for arm in design.arms]
        arms += [_arm(own, by_arm[0]) for own in by_arm]
    return StudyResult(design=design, arms=tuple(arms), runs=tuple(runs))


def run_result(cell: Cell) -> RunResult:
    reason = cell.failure_file.read_text(encoding="utf-8").strip() if cell.failure_file.exists() else None
    result = RunResult(
        task=label(cell.task),
        arm=cell.arm.name,
        seed=cell.seed,
        folder=cell.name,
        state="failed" if reason else "waiting",
        reason=reason,
    )
    if not (cell.folder / DATABASE).exists():
        return result
    try:
        summary = Run(cell.folder).summary
    except (AdeError, ValidationError) as error:  # Damaged, or written by another version.
        return result.model_copy(update={"state": "failed", "reason": str(error)})
    cost, experiments = summary.cost, summary.research.experiments if summary.research else ()
    statuses = [*(trial.status for trial in summary.trials), *(each.status for each in experiments)]
    spent = {
        "state": summary.state,
        "metric": summary.metric,
        "trials": len(statuses),
        "trainings": summary.trainings,
        "failed_trials": sum(status not in ("scored", "accepted", "running", "staged") for status in statuses),
        "engine_seconds": round(cost.engine_seconds + cost.reused_seconds, 1),
        "tokens": cost.tokens,
        "usd": None if cost.unpriced else cost.usd,
    }
    ending = _scores(summary) if summary.state == "finished" else {"reason": reason or summary.verdict}
    return result.model_copy(update={**spent, **ending})


def in_loop_score(summary: Summary, trial: str) -> float | None:
    """On the task's first metric. A Trial's is the baseline's plus its paired gain, whichever seeds it has had."""
    if summary.research and trial != BASELINE:
        return summary.research.score.of(summary.metric) if summary.research.score else None
    gain = next((each.delta_baseline.value for each in summary.trials if each.id == trial and each.delta_baseline), 0)
    return summary.baseline.of(summary.metric) + gain if summary.baseline else None


def _scores(summary: Summary) -> dict[str, float | str | None]:
    winner = summary.best or (BASE if summary.research else BASELINE)
    held_out = {each.trial: each.macro for each in summary.held_out}
    return {
        "reason": None,
        "winner": winner,
        "in_loop": in_loop_score(summary, winner),
        "held_out": held_out.get(winner),
        "baseline_in_loop": in_loop_score(summary, BASELINE),
        "baseline_held_out": held_out.get(BASELINE),
    }


def _arm(runs: Sequence[RunResult], first_arm: Sequence[RunResult]) -> ArmResult:
    ended = [run for run in runs if run.state in ("finished", *ENDED_BADLY)]
    usd = dollars(run.usd for run in ended)

    def scores(ours: Reading, baseline: Reading) -> Scores:
        values = [value for run in runs if (value := ours(run)) is not None]
        sd = stdev(values) if len(values) > 1 else None
        paired = [] if runs is first_arm else list(zip(map(ours, runs), map(ours, first_arm), strict=True))
        return Scores(
            spread=Spread(mean=fmean(values), sd=sd, best=max(values)) if values else None,
            against_baseline=mean_difference((ours(run), baseline(run)) for run in runs),
            against_first_arm=mean_difference(paired),
        )

    return ArmResult(
        task=runs[0].task,
        arm=runs[0].arm,
        metric=next((run.metric for run in runs if run.metric), None),
        planned=len(runs),
        finished=sum(run.state == "finished" for run in runs),
        failed=sum(run.state in ENDED_BADLY for run in runs),
        failed_trials=sum(run.failed_trials for run in runs),
        in_loop=scores(lambda run: run.in_loop, lambda run: run.baseline_in_loop),
        held_out=scores(lambda run: run.held_out, lambda run: run.baseline_held_out),
        engine_seconds=fmean(run.engine_seconds for run in ended) if ended else None,
        tokens=fmean(run.tokens for run in ended) if ended else None,
        usd=usd / len(ended) if ended and usd is not None else None,
    )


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
    check_agent_specs(config)
    kind_of(config).check_agents(task, config)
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
