"""A confined child that holds one episode of a user's environment at a time, each in a new instance of its class.

["load", source, filename, class name or null, options]    answers ["loaded"]
["describe"]                                               answers ["described", tools, whether it gives a reward]
["play", row or null, seed, calls, answer or null]         answers ["played", opening, results, reward]

With a row an episode begins, and with an answer it is scored. A result is [text, its whole length, whether the tool
failed]. Any request may end in ["failed", reason], and the child with it.
"""

import errno
import inspect
import random
import socket
import sys
import traceback
from collections.abc import Callable, Coroutine
from types import ModuleType
from typing import Any

from ade.sandbox.child import Setup
from ade.sandbox.forked_server import forked
from ade.sandbox.wire import MAX_QUOTE

LONGEST_RESULT = 1 << 18
"""In characters, beyond which a result does not cross the pipe. Its length does."""
NO_TOOLS = ("reset", "get_reward")
PLOTTING = ("matplotlib", "matplotlib.animation", "matplotlib.collections", "matplotlib.pyplot", "mpl_toolkits.mplot3d")
"""reasoning-gym imports these and draws nothing. They cannot load without a folder to write to."""


class Misfit(Exception):
    """The file or the class is not of the shape that an environment has."""


class Host:
    def __init__(self, source: str, filename: str, name: str | None, options: dict[str, Any]) -> None:
        self._options = options
        module = sys.modules["environment"] = ModuleType("environment")
        random.seed(0)
        exec(compile(source, filename, "exec", dont_inherit=True), vars(module))
        self._class = _environment_class(module, name)
        self._reset = inspect.signature(self._class.reset).parameters
        self._instance: Any = None
        self._runner: Any = None

    def describe(self) -> tuple[list[object], bool]:
        # TRL asks the same function, so both trainers offer the same tools. It needs neither of these libraries.
        sys.modules.setdefault("torch", None)  # type: ignore[arg-type]
        sys.modules.setdefault("PIL", None)  # type: ignore[arg-type]
        instance = self._class(**self._options)
        names = [name for name, _ in inspect.getmembers(self._class, inspect.isfunction) if name[0] != "_"]
        return [_schema(getattr(instance, name)) for name in names if name not in NO_TOOLS], "get_reward" in names

    def play(self, row: dict[str, Any] | None, seed: int, calls: list[Any], answer: str | None) -> tuple[object, ...]:
        opening = None if row is None else self._begin(row, seed)
        results = [self._call(name, arguments) for name, arguments in calls]
        return opening, results, None if answer is None else self._reward(answer)

    def _begin(self, row: dict[str, Any], seed: int) -> str:
        if self._runner:
            self._runner.close()
            self._runner = None
        random.seed(seed)
        if generators := sys.modules.get("numpy.random"):
            generators.seed(seed)
        self._instance = self._class(**self._options)
        takes_all = any(each.kind is each.VAR_KEYWORD for each in self._reset.values())
        given = {name: value for name, value in {"seed": seed, **row}.items() if takes_all or name in self._reset}
        opening = self._finished(
            self._instance.reset(**{name: self._typed(name, value) for name, value in given.items()})
        )
        if not isinstance(opening, str | None):
            raise Misfit(
                f"`reset` returned a {type(opening).__name__}. Return the text that the model is to read, or None"
            )
        return opening or ""

    def _typed(self, name: str, value: object) -> object:
        """A CSV file's cells are all text."""
        hint = self._reset[name].annotation if name in self._reset else None
        return (
            float(value)
            if isinstance(value, str) and hint in (float, "float")
            else int(value)
            if isinstance(value, str) and hint in (int, "int")
            else value
        )

    def _call(self, name: str, arguments: dict[str, Any]) -> tuple[str, int, bool]:
        try:
            text, failed = str(self._finished(getattr(self._instance, name)(**arguments))), False
        except (Exception, SystemExit) as error:  # A tool may run the model's own code.
            if _is_the_sandbox(error):
                raise
            text, failed = str(error) or type(error).__name__, True
        return text[:LONGEST_RESULT], len(text), failed

    def _reward(self, answer: str) -> float | None:
        if not (score := getattr(self._instance, "get_reward", None)):
            return None
        reward = self._finished(score(answer) if inspect.signature(score).parameters else score())
        if isinstance(reward, str) or not hasattr(reward, "__float__"):
            raise Misfit(f"`get_reward` returned {reward!r:.40}. Return a number")
        return float(reward)

    def _finished(self, result: object) -> object:
        """An episode keeps one event loop, so that a task or a lock lasts from call to call."""
        if not isinstance(result, Coroutine):
            return result
        import asyncio

        self._runner = self._runner or asyncio.Runner()
        return self._runner.run(result)


def _environment_class(module: ModuleType, name: str | None) -> Any:
    classes = {key: each for key, each in vars(module).items() if inspect.isclass(each) and hasattr(each, "reset")}
    own = [key for key, each in classes.items() if each.__module__ == module.__name__ and key[0] != "_"]
    found = [name] if name in classes else [] if name else own
    if len(found) != 1:
        cure = f"Name one of {', '.join(own)} after a colon" if own else "Add one"
        raise Misfit(f"it needs one class with a `reset` method. {cure}")
    return classes[found[0] or ""]


def _schema(method: Callable[..., object]) -> object:
    from transformers.utils import chat_template_utils as schemas

    try:
        return schemas.get_json_schema(method)["function"]
    except (schemas.DocstringParsingException, schemas.TypeHintParsingException) as error:
        cure = "Give each tool type hints and a docstring with `Args:`, and begin any other method's name with `_`"
        raise Misfit(f"{str(error).rstrip('.!')}. {cure}") from None


def _is_the_sandbox(error: BaseException | None) -> bool:
    """A tool may well raise at a wrong argument, which the model should hear. This is no fault of the model's."""
    while error:
        is_refused = isinstance(error, OSError) and error.errno in (errno.EPERM, errno.EACCES)
        if is_refused or isinstance(error, MemoryError | socket.gaierror) or _misses_a_file(error):
            return True
        error = error.__cause__ or error.__context__
    return False


def _misses_a_file(error: BaseException) -> bool:
    """One that it would find outside the sandbox. Code that a tool was given to run may name any file at all."""
    is_missing = (
        isinstance(error, ImportError)
        or (isinstance(error, OSError) and error.errno == errno.ENOENT)
        or getattr(error, "sqlite_errorname", None) == "SQLITE_CANTOPEN"
    )
    files = (frame.f_code.co_filename for frame, _ in traceback.walk_tb(error.__traceback__))
    return is_missing and not any(each.startswith("<") and not each.startswith("<frozen") for each in files)


def _explained(error: BaseException, source: str, filename: str) -> str:
    if isinstance(error, Misfit):
        return f"{filename}: {error}."
    lines = [line for frame, line in traceback.walk_tb(error.__traceback__) if frame.f_code.co_filename == filename]
    line = error.lineno if isinstance(error, SyntaxError) and error.filename == filename else lines and lines[-1]
    said = f"{type(error).__name__}: {error}".removesuffix(": ")[:MAX_QUOTE]
    cure = " An environment has no network, no files and no other process." * _is_the_sandbox(error)
    if lines and (statement := source.split("\n")[lines[-1] - 1].strip()).startswith(("import ", "from ")):
        missing = isinstance(error, ModuleNotFoundError)
        said = said if missing else f"`{statement}` does not work in the sandbox"
        cure = " Install it beside ADE, without `--editable`, or move" if missing else " Move"
        cure += ' what only a trainer needs under `if __name__ == "__main__":`.'
    elif isinstance(error, MemoryError):
        cure = " Raise scoring.sandbox.memory_mb."
    return f"{filename}{f', line {line}' if line else ''}: {said}.{cure}"


def main(setup: Setup, standard_path: list[str]) -> None:
    if "reasoning_gym" in setup["warm"]:
        from unittest.mock import MagicMock

        sys.modules |= dict.fromkeys(PLOTTING, MagicMock())
    pipe = forked(setup, [*standard_path, *setup["libraries"]], setup["warm"])
    pipe.send("ready")
    _, source, filename, name, options = pipe.receive()
    try:
        host = Host(source, filename, name, options)
    except BaseException as error:
        pipe.fail(_explained(error, source, filename))
    pipe.send("loaded")
    while True:
        kind, *request = pipe.receive()
        try:
            pipe.send(*(("described", *host.describe()) if kind == "describe" else ("played", *host.play(*request))))
        except BaseException as error:
            pipe.fail(_explained(error, source, filename))
