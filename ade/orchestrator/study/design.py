"""A study's design, its place in the study's folder, and the Runs that it calls for."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from ade.errors import InputError, command
from ade.memory.files import write_atomically
from ade.orchestrator.ownership import LOCK_FILE
from ade.records.study import Arm, StudyDesign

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
