"""A process tree that cannot outlive whoever started it: a warm worker, a heavy engine, or a user's command.

`Supervised` starts this module as a process between the caller and the command. Only the caller holds that process's
standard input, so however the caller lets go of it, by closing it or by dying, the tree ends. On Linux orphans are
adopted here, so a daemon that has left its parent and its session is still found.
"""

import ctypes
import json
import os
import shutil
import signal
import site
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import IO

import psutil

from ade.sandbox.confine import allow_only, hide_files, refuse_syscalls

PR_SET_CHILD_SUBREAPER = 36
NOT_STARTED = 127
SIGNALLED = 128
"""Added to a signal's number in an exit code, as shells do."""
END_TIMEOUT_S = 60
"""A killed process can take a while to give its GPU back, and the next job needs it."""
END = b"end\n"


@dataclass(frozen=True)
class Command:
    words: Sequence[str]
    variables: Mapping[str, str] = field(default_factory=dict)
    """For the command alone. They may be meant for another Python, and would mislead the supervisor's."""
    cwd: str | None = None
    stdin: str = os.devnull
    pass_fds: Sequence[int] = ()
    scratch: Sequence[str] = ()
    """Folders to remove if the caller dies."""
    hidden: Sequence[str] | None = None
    """Files that it may neither read nor write, apart from those in the first of `scratch`. This needs Landlock."""
    writable: Sequence[str] | None = None
    """With `hidden`: the only files that it may change, apart from the same."""
    readable: Sequence[str] | None = None
    """With `hidden`: the only files that it may read. It then changes none, and needs `network` to open a socket."""
    network: bool = True


class Supervised:
    """The command runs in a session of its own, out of the reach of Ctrl-C."""

    def __init__(self, command: Command, output: IO[bytes], environment: Mapping[str, str] | None = None) -> None:
        self._ending = threading.Lock()
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],  # -P: a file in the user's folder must not shadow a library.
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            pass_fds=command.pass_fds,
            env=environment,
            start_new_session=True,
        )
        assert self._process.stdin
        self._lifeline = self._process.stdin
        with suppress(BrokenPipeError):  # Its exit code tells the same story.
            self._lifeline.write(json.dumps(asdict(command)).encode() + b"\n")
            self._lifeline.flush()

    def exit_code(self, within_s: float = 0) -> int | None:
        """None while it runs, and negative if a signal ended it. Once there is one, the whole tree has ended."""
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(within_s)
        code = self._process.returncode
        return SIGNALLED - code if code and SIGNALLED < code < SIGNALLED + signal.NSIG else code

    def end(self) -> None:
        """Returns when nothing of the tree is left. Any thread may call this."""
        with self._ending, suppress(BrokenPipeError):
            if not self._lifeline.closed:
                with self._lifeline:
                    self._lifeline.write(END)
        self._process.wait()


def main() -> int:
    # Two processes, each of which ends the tree if the other is killed. Ray kills the children of an actor that
    # exits, but not its grandchildren.
    _adopt_orphans()
    if inner := os.fork():
        code = os.waitstatus_to_exitcode(os.waitpid(inner, 0)[1])
        _end_descendants()
    else:
        _adopt_orphans()
        code = _supervise(sys.stdin.buffer)
    return SIGNALLED - code if code < 0 else code


def _supervise(lifeline: IO[bytes]) -> int:
    command = Command(**json.loads(lifeline.readline()))
    try:
        with Path(command.stdin).open("rb") as stdin:
            child = subprocess.Popen(
                command.words,
                stdin=stdin,
                cwd=command.cwd,
                env=os.environ | dict(command.variables),
                pass_fds=command.pass_fds,
                process_group=0,
                preexec_fn=lambda: _confine(command),
            )
    except (OSError, subprocess.SubprocessError) as error:
        print(f"Cannot start {command.words[0]}: {getattr(error, 'strerror', error)}.", flush=True)
        return NOT_STARTED
    abandoned = threading.Event()

    def end_with_the_caller() -> None:
        if lifeline.readline() != END:
            abandoned.set()
        _kill_descendants()

    threading.Thread(target=end_with_the_caller, daemon=True).start()
    code = child.wait()
    with suppress(ProcessLookupError, PermissionError):  # macOS refuses a group that holds only zombies.
        os.killpg(child.pid, signal.SIGKILL)
    _end_descendants()
    for folder in command.scratch if abandoned.is_set() else ():
        shutil.rmtree(folder, ignore_errors=True)
    return code


def _adopt_orphans() -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1))


def _confine(command: Command) -> None:
    if command.hidden is not None and command.readable is not None:
        allow_only(list(map(Path, command.readable)), list(map(Path, command.hidden)), Path(command.scratch[0]))
        refuse_syscalls(command.network)
    elif command.hidden is not None:
        # Python imports only from folders that it can list, and ADE's hidden files may lie among the packages.
        packages = [Path(folder) for folder in site.getsitepackages() if Path(folder).is_dir()]
        packages.append(Path(__file__).resolve().parents[1])  # In an editable install, `ade exp` lies outside them.
        writable = None if command.writable is None else list(map(Path, command.writable))
        hide_files(list(map(Path, command.hidden)), Path(command.scratch[0]), packages, writable)


def _kill_descendants() -> list[psutil.Process]:
    living = psutil.Process().children(recursive=True)
    for process in living:
        with suppress(psutil.Error):
            process.kill()
    return living


def _end_descendants() -> None:
    deadline = time.monotonic() + END_TIMEOUT_S
    while (living := _kill_descendants()) and time.monotonic() < deadline:
        psutil.wait_procs(living, timeout=0.2)


if __name__ == "__main__":
    os._exit(main())  # A thread may still be reading standard input, which would stall Python's own shutdown.
