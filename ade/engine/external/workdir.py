"""The folder in which a heavy engine keeps its configs, data, logs and state until the job has a result."""

import shutil
from pathlib import Path
from typing import Any

from ade.engine.files import write_whole
from ade.records.jobs import BaseJob

FOLDER = "engine.partial"
"""An executor does not carry what is named so between machines."""
KEY_FILE = "job"


def workdir_of(folder: Path) -> Path:
    """Absolute, because the engine's process has another working directory."""
    return folder.absolute() / FOLDER


def open_workdir(job: BaseJob[Any], folder: Path) -> Path:
    """Keeps what an earlier try of the same job left, and nothing of another job."""
    workdir, key = workdir_of(folder), job.key(job.model)
    if not (workdir / KEY_FILE).exists() or (workdir / KEY_FILE).read_text() != key:
        close_workdir(folder)
        workdir.mkdir(parents=True, exist_ok=True)
        write_whole(workdir / KEY_FILE, key)
    return workdir


def close_workdir(folder: Path) -> None:
    """The key goes first, so that a folder that is half removed is never resumed from."""
    (workdir_of(folder) / KEY_FILE).unlink(missing_ok=True)
    shutil.rmtree(workdir_of(folder), ignore_errors=True)


def model_argument(model: str) -> str:
    """How another process names the same model."""
    return str(Path(model).absolute()) if Path(model).is_dir() else model
