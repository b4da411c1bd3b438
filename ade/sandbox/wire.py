"""What crosses the pipe: one JSON array a line, whose first item says what it is, and failures in words.

To the child:   ["load", source]   ["call", name, [arguments, ...], [callback positions, ...]]   ["answer", value]
To the parent:  ["ready"]   ["result", value]   ["error", reason]   ["fatal", reason]
                ["callback", position, arguments, keywords]

One "call" is answered by a "result" for each list of arguments, up to the first "error" or "fatal".
"""

import json
import re
import signal
import sys
import traceback

FILENAME = "strategy.py"
MAX_REPLY_MB = 16
MAX_REPLY_BYTES = MAX_REPLY_MB << 20
# Makes the child print its stack and end, even from inside a C function.
STACK_SIGNAL = signal.SIGUSR1
VALUE = "value"
"""In the reply to a call on tensors, the name of what the function returned."""

_encoder = json.JSONEncoder(separators=(",", ":"))


class Unsendable(Exception):
    """A value cannot cross the pipe. The message completes "returned ..."."""


class TooLarge(Unsendable):
    pass


def encode(*message: object) -> bytes:
    """NaN and the infinities cross as they are, so that the caller can name them."""
    return _encoder.encode(message).encode() + b"\n"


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
