"""Taking a result out of a Run: the very checkpoint that was scored, with its strategy or its lineage."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ade.engine.common.adapters import is_adapter, name_base
from ade.errors import AdeError, InputError
from ade.memory.files import is_litter, missing_folders
from ade.memory.history import History
from ade.orchestrator.kinds import kind_of
from ade.records import events as ev


def export(history: History, folder: Path, subject: str | None, adapter: bool = False) -> str:
    """Returns the Trial or experiment that was exported: the Run's result, unless another is named."""
    chosen = kind_of(history.config).export(history, subject, adapter)
    checkpoint = history.checkpoint(chosen.training)
    if adapter and not is_adapter(checkpoint):
        raise InputError(
            f"{chosen.subject} is a whole model. Only a Trial trained with grpo.lora_rank or sft.lora_rank keeps an "
            "adapter. Leave out --adapter."
        )
    with filling(folder) as scratch:
        if adapter:
            _write_adapter(_base(history, chosen.base)[0], checkpoint, scratch)
        else:
            write_whole_model(history, checkpoint, scratch, chosen.base)
        for name, text in chosen.files.items():
            (scratch / name).write_bytes(text.encode())
    return chosen.subject


def write_whole_model(history: History, checkpoint: Path, folder: Path, base: tuple[str, str] | None = None) -> None:
    if not is_adapter(checkpoint):
        copy_model(checkpoint, folder)
        return
    from ade.engine.local.models import merge_adapter

    model, digest = _base(history, base)
    merge_adapter(model, checkpoint, folder, digest)


def _write_adapter(base: str, checkpoint: Path, folder: Path) -> None:
    from ade.engine.common.language import read_language

    copy_model(checkpoint, folder)
    name_base(folder, base)
    read_language(base).dress(folder)


def _base(history: History, own: tuple[str, str] | None) -> tuple[str, str]:
    from ade.engine.common.language import quieten
    from ade.tasks.task import locate_model

    quieten()
    model, digest = own or (history.config.model, history.store.need(ev.ModelMeasured, ev.RUN).model_digest)
    return locate_model(model), digest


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
