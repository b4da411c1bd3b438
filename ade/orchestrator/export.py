"""Taking a result out of a Run: the very checkpoint that was scored, with its strategy or its lineage."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ade.errors import AdeError, InputError, command, unknown
from ade.memory.files import is_litter, missing_folders
from ade.memory.history import History
from ade.memory.research import Research, training_of
from ade.records import events as ev
from ade.records.verdicts import BASELINE
from ade.report.markdown import model_card
from ade.report.research.markdown import research_card
from ade.research.integrity import audited


def export(history: History, folder: Path, trial: str | None) -> str:
    """Returns the Trial that was exported: the best one unless another is named."""
    store, status = history.store, command("status", history.store.folder)
    if trial is None and store.has(ev.BaselineCompared, BASELINE) and not history.published():
        raise AdeError(f"The Run stopped at its baseline, and has no result. See {status}, or give --trial baseline.")
    trial = trial or history.best()
    if trial not in (known := [BASELINE, *history.trials()]):
        raise InputError(unknown("Trial", trial, known))
    if not store.get(ev.Evaluated, history.training(trial)):
        raise AdeError(f"{trial} has no scored checkpoint. See {status} for the Trials that do.")
    with filling(folder) as scratch:
        copy_model(history.checkpoint(history.training(trial)), scratch)
        (scratch / "strategy.py").write_text(store.need(ev.StrategyAdmitted, trial).strategy.source, encoding="utf-8")
        (scratch / "README.md").write_text(model_card(history, trial), encoding="utf-8")
    return trial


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


def export_experiment(history: History, folder: Path, experiment: str | None) -> str:
    """The Run's result unless another experiment is named, and never one that is flagged."""
    research = Research(history.store)
    scored = [each.id for each in research.experiments().values() if each.score]
    experiment = experiment or research.best()
    if experiment is None:
        raise AdeError(
            f"No accepted checkpoint beats the untrained model. See {command('status', history.store.folder)}."
        )
    if experiment not in scored:
        raise InputError(unknown("scored experiment", experiment, scored))
    require_empty(folder)
    for flag in audited(history.store).flags:
        if flag.experiment == experiment:
            raise AdeError(f"{flag} Export an accepted experiment.")
        if flag.experiment is None:
            raise AdeError(f"{flag} Nothing is exported from a flagged Run; `ade audit` lists every flag.")
    with filling(folder) as scratch:
        copy_model(history.checkpoint(training_of(experiment)), scratch)
        (scratch / "README.md").write_text(research_card(history, experiment), encoding="utf-8")
    return experiment
