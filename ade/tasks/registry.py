"""Finding a task: built in, installed under the `ade.tasks` entry points, or in a file."""

import linecache
import os
import re
import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from importlib.util import find_spec
from os import PathLike, fspath
from pathlib import Path
from types import ModuleType

from ade.errors import AdeError, InputError, unknown
from ade.records.base import digest_of
from ade.records.config import RunConfig, TaskFile
from ade.tasks.comparison import COMPARISON
from ade.tasks.contract import Contract
from ade.tasks.playbook import Playbook
from ade.tasks.task import Profile, Task

ENTRY_POINTS = "ade.tasks"
FILE_MODULE = "ade_task_file_"
"""Begins the name of each module that was loaded from a task file."""


@contextmanager
def loading(origin: str) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        unplaced = f"{origin} cannot be loaded: {_what(error)}. Check that it names a Python module and its task."
        raise InputError(authors_fault(error) or unplaced) from error


def authors_fault(error: BaseException) -> str | None:
    """None if the error did not pass through a task file or an installed task's package."""
    if isinstance(error, SyntaxError) and error.filename and error.lineno and not error.filename.startswith("<"):
        return f"{_place(error.filename, error.lineno, error.text)}: {error.msg}. Mend that line."
    packages = {entry.value.partition(":")[0].partition(".")[0].strip() for entry in entry_points(group=ENTRY_POINTS)}
    places = [
        (frame.f_code.co_filename, line)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if (module := str(frame.f_globals.get("__name__"))).startswith(FILE_MODULE)
        or module.partition(".")[0] in packages
    ]
    if not places:
        return None
    file, line = places[-1]
    linecache.checkcache(file)
    return f"{_place(file, line, linecache.getline(file, line))}: {_what(error)}. {_cure(error)}".strip()


def _place(file: str, line: int, text: str | None) -> str:
    return f"{file}, line {line}" + (f" (`{text.strip()}`)" if text and text.strip() else "")


def _what(error: BaseException) -> str:
    message = " ".join(str(error).split()).rstrip(".")
    return message if isinstance(error, AdeError) else f"{type(error).__name__}: {message}"


def _cure(error: BaseException) -> str:
    if isinstance(error, AdeError):
        return ""
    if isinstance(error, ModuleNotFoundError):
        return "Install that package. A task of several files must itself be installed, as `ade task new` shows."
    if isinstance(error, SystemExit):
        return 'Put what only a script should do under `if __name__ == "__main__":`.'
    return "Mend that line; --debug shows the whole traceback."


SYSTEM = ("/proc", "/sys", "/dev", "/etc", "/usr", "/lib")
CODE = {".py", ".pyc", ".so"}
READ_NATIVELY = {".parquet", ".arrow", ".feather", ".h5", ".hdf5", ".npy", ".db", ".duckdb"}
"""Libraries open these without Python, so those that lie beside a task count as read."""

_opened: ContextVar[set[str] | None] = ContextVar("opened", default=None)


@contextmanager
def watching_reads(found: set[Path], home: Path | None = None) -> Iterator[None]:
    """Adds the data files that are opened within it. `home` is the task's folder, which may lie among libraries."""
    _listen()
    names: set[str] = set()
    token = _opened.set(names)
    try:
        yield
    finally:
        _opened.reset(token)
    shared = [Path(each).resolve() for each in (*SYSTEM, sys.prefix, sys.base_prefix, Path(__file__).parents[1])]
    for path in (Path(name).resolve() for name in names):
        around = [each for each in shared if path.is_relative_to(each)]
        installed_with_it = home and path.is_relative_to(home) and all(map(home.is_relative_to, around))
        if path.suffix not in CODE and path.is_file() and (installed_with_it or not around):
            found.add(path)
    beside = (*home.glob("*.*"), *home.glob("*/*.*")) if home else ()
    found.update(path.resolve() for path in beside if path.suffix in READ_NATIVELY)


@cache
def _listen() -> None:
    """An audit hook cannot be removed, so there is one, which does nothing unless it is asked to."""

    def hear(event: str, arguments: tuple[object, ...]) -> None:
        names = _opened.get() if event in ("open", "sqlite3.connect") else None
        if names is not None and isinstance(arguments[0], str | bytes | os.PathLike):
            names.add(str(Path(os.fsdecode(arguments[0])).absolute()))

    sys.addaudithook(hear)


BUILT_IN = {
    "reward": "ade.tasks.general:REWARD",
    "curriculum": "ade.tasks.general:CURRICULUM",
    "selection": "ade.tasks.general:SELECTION",
    "algorithm": "ade.tasks.general:ALGORITHM",
    "harness": "ade.tasks.general:HARNESS",
    "reward-math": "ade.tasks.presets:REWARD_MATH",
    "curriculum-math": "ade.tasks.presets:CURRICULUM_MATH",
    "selection-math": "ade.tasks.presets:SELECTION_MATH",
    "selection-code": "ade.tasks.presets:SELECTION_CODE",
    "algorithm-math": "ade.tasks.presets:ALGORITHM_MATH",
    "reward-tools": "ade.tasks.tools:REWARD_TOOLS",
    "harness-tools": "ade.tasks.tools:HARNESS_TOOLS",
    "script": "ade.tasks.script.task:SCRIPT",
    "posttrain": "ade.tasks.posttrain:POSTTRAIN",
}
VARIABLE = "TASK"
NAME = re.compile(r"[a-z][a-z0-9_-]{0,63}")
"""A name is also that of a Run's folder."""
NAME_RULE = "Use up to 64 lower-case letters, digits, `-` and `_`, beginning with a letter."


def task_names() -> list[str]:
    installed = sorted(entry_points(group=ENTRY_POINTS).names)
    return list(dict.fromkeys([*BUILT_IN, *installed]))


def find_task(name: str | PathLike[str]) -> Task:
    """`name` is a task's name, or the path of a Python file that sets `TASK`."""
    name = fspath(name)
    if name.endswith(".py"):
        return _from_file(Path(name), _read(Path(name), "Check the path."))
    if name in BUILT_IN:
        task: Task = EntryPoint(name, BUILT_IN[name], ENTRY_POINTS).load()
        return task
    entries = {entry.value: entry for entry in entry_points(group=ENTRY_POINTS, name=name)}
    if len(entries) > 1:
        raise InputError(f"The task {name!r} is installed as both {' and '.join(sorted(entries))}. Uninstall one.")
    if entries:
        return _from_entry_point(*entries.values())
    if Path(name).is_dir() or len(Path(name).parts) > 1:
        raise InputError(f"{name} is neither an installed task nor a task file. Give the path of its .py file.")
    raise InputError(unknown("task", name, task_names()))


def task_of(config: RunConfig) -> Task:
    """The task that a Run began with. A file that has changed since is refused before any of it runs."""
    if config.compare.arms and config.task == COMPARISON.name and config.task_file is None:
        return COMPARISON
    if config.task_file is None:
        return find_task(config.task)
    path = Path(config.task_file.path)
    content = _read(path, "It holds this Run's task: put it back there.")
    if digest_of(content) != config.task_file.sha256:
        raise InputError(f"{path} has changed since this Run began. Restore it, or start a new Run.")
    return _from_file(path, content)


def _read(path: Path, cure: str) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. {cure}") from error


def _from_file(path: Path, content: bytes) -> Task:
    """Runs the very bytes that are hashed, which an import, with its cached bytecode, would not promise."""
    file = TaskFile(path=str(path.resolve()), sha256=digest_of(content))
    module = ModuleType(FILE_MODULE + file.sha256)
    module.__file__ = file.path
    sys.modules[module.__name__] = module
    home, reads = Path(file.path).parent, {Path(file.path)}
    with loading(str(path)), watching_reads(reads, home):
        exec(compile(content, file.path, "exec", dont_inherit=True), vars(module))
    if not hasattr(module, VARIABLE):
        raise InputError(f"{path} does not set `{VARIABLE}`. Add `{VARIABLE} = ade.Task(...)`; see `ade task new`.")
    task = _well_formed(getattr(module, VARIABLE), f"`{VARIABLE}` in {path}")
    if task.name in BUILT_IN:
        raise InputError(f"`{VARIABLE}` in {path} is named {task.name!r}, as a built-in task is. Give it its own name.")
    return replace(task, file=file, home=home, reads=frozenset(reads))


def _from_entry_point(entry: EntryPoint) -> Task:
    origin = f"The entry point `{entry.name} = {entry.value}`"
    reads: set[Path] = set()
    with loading(origin):
        spec = find_spec(entry.module.partition(".")[0])
        # A single module's folder is that of every library.
        home = Path(spec.origin).resolve().parent if spec and spec.origin and spec.submodule_search_locations else None
        with watching_reads(reads, home):
            loaded = entry.load()
    task = _well_formed(loaded, origin)
    if task.name != entry.name:
        raise InputError(f"{origin} gives a task named {task.name!r}. Use one name in both places.")
    return replace(task, home=home, reads=frozenset(reads))


def _well_formed(task: object, origin: str) -> Task:
    if not isinstance(task, Task):
        raise InputError(f"{origin} is a {type(task).__name__}. Make it an `ade.Task`.")
    if fault := next(_shape_faults(task), None):
        raise InputError(f"{origin}: {fault}")
    return task


def _shape_faults(task: Task) -> Iterator[str]:
    """What a type checker would have told its author. Each test may rely on those before it."""
    if not (isinstance(task.name, str) and NAME.fullmatch(task.name)):
        yield f"{task.name!r} cannot be its `name`. {NAME_RULE}"
    if not (isinstance(task.description, str) and task.description.strip()):
        yield "`description` is no text. Say in a sentence what a strategy is to achieve; the agents read it."
    if not isinstance(task.contract, Contract):
        yield "`contract` is no instance of `ade.Contract`. Write it with brackets, as in `ade.RewardContract()`."
    if not isinstance(getattr(task.contract, "name", None), str):
        yield f'{type(task.contract).__name__} has no `name`. Add one to the class, such as `name = "mix"`.'
    if not (isinstance(task.profiles, Mapping) and task.profiles):
        yield '`profiles` holds no profile. Write it as `{"tiny": ade.Profile(...)}`.'
    for name, profile in task.profiles.items():
        if not (isinstance(profile, Profile) and isinstance(profile.settings, Mapping)):
            yield f"the profile {name!r} is no `ade.Profile` with a dict of `settings`. Make it one."
        if not callable(profile.problems):
            yield f"`problems` of the profile {name!r} is no function. Pass the function itself, without calling it."
        if task.contract.method == "sft" and not callable(profile.trajectories):
            yield f"the profile {name!r} has no `trajectories`, which SFT trains on. Pass a function that gives them."
    if task.order not in (("average", "pass"), ("pass", "average")):
        yield '`order` must be ("average", "pass") or ("pass", "average").'
    if not isinstance(task.playbook, Playbook | None):
        yield "`playbook` is no `ade.Playbook`. Make it one, or leave it out."
