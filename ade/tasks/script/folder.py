"""Reading the user's folder as a Run begins: what a training's copy will hold, and that it holds no answer."""

import json
import lzma
import os
import shlex
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from pydantic import JsonValue

from ade.data.overlap.quotes import Items
from ade.data.readers.files import DataFile
from ade.data.readers.rows import plain_value
from ade.data.readers.table import ARROW_MAGICS, PARQUET_MAGIC, Table
from ade.errors import InputError
from ade.memory.ownership import LOCK_FILE
from ade.memory.store import DATABASE
from ade.records.base import digest_of
from ade.records.config import RunConfig
from ade.records.problems import Problem
from ade.records.script import PLACEHOLDER, ScriptSettings

MOST_FILES, MOST_BYTES, MOST_EDITABLE_BYTES = 2000, 200 << 20, 60_000
NO_PART_OF_IT = ("pyvenv.cfg", "conda-meta", DATABASE, LOCK_FILE, "study.json")
"""A folder that holds one of these is an environment or a Run."""


def placeholders_of(command: str, whose: str) -> set[str]:
    try:
        shlex.split(command)
    except ValueError as error:
        raise InputError(f"{whose} cannot be split into words ({error}). Mend its quotes.") from error
    found = set(PLACEHOLDER.findall(command))
    for name, meaning in (("seed", "the seed that it is to train on"), ("out", "the folder to save its model in")):
        if name not in found:
            raise InputError(f"{whose} has no {{{name}}}. Put that where it takes {meaning}.")
    return found


def data_files(config: RunConfig) -> tuple[str, ...]:
    """ADE's own inputs. The training file is among them, because the evaluation sets may be split from it."""
    return tuple(filter(None, (config.data.train, config.data.val, *config.data.test)))


def frozen(config: RunConfig, evaluation: Sequence[Problem]) -> ScriptSettings:
    script, folder = config.script, Path(config.script.folder or "")
    left_out = [Path(each).resolve() for each in data_files(config)]
    files = {path.relative_to(folder).as_posix(): path for path in _files(folder, left_out)}
    if len(files) > MOST_FILES or sum(path.stat().st_size for path in files.values()) > MOST_BYTES:
        raise InputError(
            f"{folder} is copied for each training, and holds over {MOST_FILES:,} files or {MOST_BYTES >> 20} MB. "
            "Give a folder with the script alone, and name large inputs under script.readable."
        )
    editable = [Path(os.path.normpath(folder / name)) for name in script.editable]
    for name, path in zip(script.editable, editable, strict=True):
        if path not in files.values():
            raise InputError(f"--edit {name}: {folder} has no such file to copy. Name it from that folder.")
    items, sources, digests = Items(evaluation), {}, {}
    for name, path in files.items():
        content = path.read_bytes()
        if any(map(items.occur_in, _contents(path))):
            raise InputError(
                f"{path} holds an evaluation problem, which the script could train on. Move it out of the folder. "
                "If it is the training data, give it as --train and have the command read {train}."
            )
        if path in editable:
            sources[name] = _editable_text(path, content)
        else:
            digests[name] = digest_of(content)
    return script.model_copy(update={"sources": sources, "digests": digests})


def _files(folder: Path, left_out: Sequence[Path]) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if path.name.startswith(".") or path.name == "__pycache__" or any(map(path.resolve().is_relative_to, left_out)):
            continue
        if path.is_file():
            yield from () if _is_a_log(path) else (path,)
        elif path.is_dir() and not path.is_symlink() and not any((path / name).exists() for name in NO_PART_OF_IT):
            yield from _files(path, left_out)


def _is_a_log(path: Path) -> bool:
    """It may grow while the Run goes on, as the Run's own output does."""
    with suppress(OSError):
        if any(os.path.samestat(path.stat(), os.fstat(stream)) for stream in (1, 2)):
            return True
    return path.suffix == ".log"


def _contents(path: Path) -> Iterator[list[JsonValue]]:
    """What a script would find in it, once it is unpacked."""
    file = DataFile(str(path), path)
    try:
        if path.suffix.lower() == ".xlsx" or file.head().startswith((PARQUET_MAGIC, *ARROW_MAGICS)):
            yield [plain_value(dict(row.record)) for row in Table(str(path), set()).rows]
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                yield from (_texts(archive.read(name)) for name in archive.namelist())
        with file.open() as stream:
            yield _texts(stream.read())
    except (InputError, EOFError, OSError, RuntimeError, zipfile.BadZipFile, zlib.error, lzma.LZMAError) as error:
        cure = "Move it out of the folder, and if the script needs it, name it under script.readable"
        raise InputError(f"{path} cannot be searched for evaluation problems. {cure}. {error}") from error


def _texts(content: bytes) -> list[JsonValue]:
    """Line by line as well, since JSON spells quotes, line ends and accents in a way of its own."""
    text = content.decode(errors="ignore")
    found: list[JsonValue] = [text]
    for part in (text, *text.split("\n")) if "\\" in text else ():
        with suppress(ValueError, RecursionError):
            found.append(json.loads(part))
    return found


def _editable_text(path: Path, content: bytes) -> str:
    if len(content) > MOST_EDITABLE_BYTES:
        raise InputError(f"{path} is too long for an agent. Give --edit files under {MOST_EDITABLE_BYTES:,} bytes.")
    try:
        return content.decode()
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}, is not UTF-8. Save the file as UTF-8.") from error
