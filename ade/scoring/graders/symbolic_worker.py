"""The warm process that compares answers symbolically, from its owner's side."""

import json
import os
import selectors
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack

from ade.errors import AdeError
from ade.scoring.graders import symbolic_server

# The worker limits its own CPU time. This much longer without a reply means that it is not being run at all.
_SILENCE_S = 120.0
# Out of time, out of stack, or out of memory inside C code.
_CAUSED_BY_THE_ANSWER = (-signal.SIGPROF, -signal.SIGSEGV, -signal.SIGABRT)


class _Process:
    def __init__(self, timeout_s: float) -> None:
        self._patience_s = timeout_s + _SILENCE_S
        self._resources = ExitStack()
        self._log = self._resources.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        lifeline, held_end = os.pipe()
        self._resources.callback(os.close, held_end)
        try:
            self.child = subprocess.Popen(
                [sys.executable, "-P", "-m", symbolic_server.__name__, str(lifeline), str(timeout_s)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
                bufsize=0,
                pass_fds=[lifeline],
                start_new_session=True,
                env={
                    **os.environ,
                    "PYTHONPATH": os.pathsep.join(filter(None, sys.path)),
                    "PYTHONHASHSEED": "0",
                    "OMP_NUM_THREADS": "1",
                    "OPENBLAS_NUM_THREADS": "1",
                },
            )
        finally:
            os.close(lifeline)
        self._resources.enter_context(self.child)

    def exchange(self, request: bytes) -> bytes:
        """The reply, or nothing if the process died or fell silent."""
        assert self.child.stdin and self.child.stdout
        try:
            while request:
                request = request[self.child.stdin.write(request) :]
        except BrokenPipeError:
            return b""
        with selectors.DefaultSelector() as selector:
            selector.register(self.child.stdout, selectors.EVENT_READ)
            return self.child.stdout.read(1) if selector.select(self._patience_s) else b""

    def last_words(self) -> str:
        self._log.seek(0)
        return self._log.read().decode(errors="replace").strip().rpartition("\n")[2]

    def stop(self) -> int:
        self.child.kill()
        self._resources.close()
        return self.child.returncode


class SymbolicWorker:
    """Starts on first use, and again after each death. For one thread at a time."""

    def __init__(self, timeout_s: float) -> None:
        self._timeout_s = timeout_s
        self._process: _Process | None = None
        self.used = False

    def equivalent(self, gold: str, answer: str) -> bool | None:
        """False also when the answer exhausts the worker; None when something else killed it."""
        self.used = True
        try:
            process = self._running()
            reply = process.exchange(json.dumps([gold, answer]).encode() + b"\n") if process else b""
        except BaseException:
            self.stop()  # Or its late reply would be taken for the next answer's.
            raise
        if reply:
            return reply == symbolic_server.EQUAL
        status = self.stop()
        return False if process and status in _CAUSED_BY_THE_ANSWER else None

    def stop(self) -> int | None:
        process, self._process = self._process, None
        return process.stop() if process else None

    def _running(self) -> _Process | None:
        if self._process and self._process.child.poll() is None:
            return self._process
        self.stop()
        self._process = _Process(self._timeout_s)
        if self._process.exchange(b"") == symbolic_server.READY:
            return self._process
        if cause := self._process.last_words():
            raise AdeError(f"The math grader's worker cannot start: {cause}. Reinstall ADE with its dependencies.")
        return None
