"""Wording a fault in a task author's own code, with its file, its line and a cure."""

import linecache
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import entry_points

from ade.errors import AdeError, InputError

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
