"""The `ade` command. Exit codes: 0 done, 1 refused or failed, 2 bad usage or input."""

import argparse
import gc
import io
import os
import signal
import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from functools import partial
from typing import Any, TextIO, cast

from ade.cli import comparing, connecting, data, inspecting, machine, operating, running, studies, task
from ade.errors import AdeError
from ade.interrupts import interruptible
from ade.report.text import printable

ALLOCATIONS_PER_COLLECTION = 50_000
"""At Python's own threshold, the harness spends seconds of each Run searching short-lived records for cycles."""


class _Unfailing:
    """Standard output that goes on after its reader has left, so that `| head` does not change the exit code."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        self._try(partial(self._stream.write, text))
        return len(text)

    def flush(self) -> None:
        self._try(self._stream.flush)

    def _try(self, output: Callable[[], object]) -> None:
        try:
            output()
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._stream.fileno())


class _Once(argparse.Action):
    """argparse would keep the last of two values, and drop the first in silence."""

    def __call__(
        self, parser: argparse.ArgumentParser, args: argparse.Namespace, value: object, flag: str | None = None
    ) -> None:
        given = vars(args).setdefault("given", {})
        if given.setdefault(self.dest, value) != value:
            parser.error(f"{flag} is given twice, and takes one value. Leave out one of them")
        setattr(args, self.dest, value)


class _Parser(argparse.ArgumentParser):
    """With abbreviations, `--seed` would pass for `--seeds` and `--mode` for `--model`."""

    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)
        self.register("action", None, _Once)


def parser() -> argparse.ArgumentParser:
    root = _Parser(
        prog="ade",
        description="Agents run post-training research, and ADE says whether the gain is real.",
        epilog="Start with: ade run --task reward-math, or on your own data, --task selection --train FILE. "
        "Add --debug to any command to see a traceback.",
    )
    commands = root.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for module in (running, comparing, operating, inspecting, studies, task, data, machine, connecting):
        module.register(commands)
    return root


def main(arguments: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if arguments is None else arguments)
    args = parser().parse_args([word for word in words if word != "--debug"], argparse.Namespace(words=words))
    gc.set_threshold(ALLOCATIONS_PER_COLLECTION)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with interruptible(signal.SIGINT), redirect_stdout(cast("TextIO", _Unfailing(sys.stdout))):
            code: int = args.handler(args)
            sys.stdout.flush()
    except (Exception, KeyboardInterrupt) as error:
        if "--debug" in words:
            raise
        print(f"ade: {printable(_explain(error))}", file=sys.stderr)
        return error.exit_code if isinstance(error, AdeError) else 1
    return code


def _explain(error: BaseException) -> str:
    if isinstance(error, AdeError):
        return str(error)
    if isinstance(error, KeyboardInterrupt):
        return "Interrupted."
    from ade.tasks.registry import authors_fault

    if fault := authors_fault(error):
        return fault
    if isinstance(error, OSError):
        return f"{error}. Check the path, its permissions and the room on its disk."
    return f"An unexpected fault, {type(error).__name__}: {error}. Run it again with --debug for the traceback."
