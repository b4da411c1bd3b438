"""Words a strategy's failure for its author."""

import re
import sys
import traceback

from ade.sandbox.wire import FILENAME

MAX_QUOTE = 300


def place(source: str, line: int | None) -> str:
    """` at strategy.py, line 3 (`its text`)`, or nothing when the line is not known."""
    lines = re.split(r"\r\n|\r|\n", source)
    if line is None or not 0 < line <= len(lines):
        return ""
    return f" at {FILENAME}, line {line} (`{lines[line - 1].strip()[:MAX_QUOTE]}`)"


def explain(error: BaseException, source: str, memory_mb: int) -> str:
    """The rest of a sentence that begins with the name of what was running."""
    if isinstance(error, SyntaxError) and error.filename == FILENAME:
        return f"failed with {type(error).__name__}{place(source, error.lineno)}: {error.msg}. Fix that line."
    lines = [line for frame, line in traceback.walk_tb(error.__traceback__) if frame.f_code.co_filename == FILENAME]
    where = place(source, lines[-1] if lines else None)
    if isinstance(error, MemoryError):
        return f"ran out of memory{where}. Use less than {memory_mb} MB, or raise the sandbox's `memory_mb`."
    if isinstance(error, SystemExit):
        return f"tried to exit{where}. Return a value instead."
    summary = f"{type(error).__name__}: {error}".removesuffix(": ")[:MAX_QUOTE]
    return f"raised {summary}{where}.{_cure(error)}"


def _cure(error: BaseException) -> str:
    if isinstance(error, ModuleNotFoundError):
        libraries = ", numpy and torch" if "torch" in sys.modules else " and numpy"
        return f" A strategy may import only the standard library{libraries}."
    if isinstance(error, OSError):
        return " A strategy cannot open files or sockets, or start or signal processes: compute from its arguments."
    return ""


def printable(text: str) -> str:
    """A strategy's own words, with nothing in them that a terminal would obey."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
