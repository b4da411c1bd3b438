"""Taking a result out of a Run: the very checkpoint that was scored, with its strategy or its lineage."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ade.errors import AdeError, InputError
from ade.memory.files import is_litter, missing_folders
from ade.memory.history import History
from ade.orchestrator.kinds import kind_of


def export(history: History, folder: Path, subject: str | None) -> str:
    """Returns the Trial or experiment that was exported: the Run's result, unless another is named."""
    chosen = kind_of(history.config).export(history, subject)
    with filling(folder) as scratch:
        copy_model(history.checkpoint(chosen.training), scratch)
        for name, text in chosen.files.items():
            (scratch / name).write_text(text, encoding="utf-8")
    return chosen.subject


def require_empty(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or not all(is_litter(path.name) for path in folder.iterdir())):
        raise InputError(f"{folder} is not an empty folder. Give a new one.")


@contextmanager
def filling(folder: Path) -> Iterator[Path]:
    """Yields a place to write to. Its files then appear in the folder, or after a failure nothing does."""
    require_empty(folder)
    made = missing_folders(folder)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.resolve(), prefix=".partial-") as scratch:
            yield Path(scratch)
            for path in Path(scratch).iterdir():
                path.rename(folder / path.name)
    except BaseException as error:
        for each in made:
            with suppress(OSError):
                each.rmdir()
        if isinstance(error, OSError):
            cause = error.strerror or error
            raise AdeError(f"{folder} could not be written: {cause}. Nothing was left there.") from error
        raise


def copy_model(checkpoint: Path, folder: Path) -> None:
    """File by file, because `copytree` goes on after a failure and then raises a list of them."""
    for path in sorted(checkpoint.rglob("*")):
        if path.is_file() and not is_litter(path.name):
            target = folder / path.relative_to(checkpoint)
            target.parent.mkdir(exist_ok=True)
            shutil.copyfile(path, target)
