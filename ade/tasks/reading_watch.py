"""Noting which files a task's own code reads, so that they can be hidden from the agents."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path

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
