"""Running a `Launch`: its log, its signs of life, its failures by name, and the end of its whole tree."""

import signal
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Self

from ade.engine.external.environment import expose_ade
from ade.engine.external.logs import ran_out_of_memory, tail_of
from ade.engine.faults import FAILURE_VARIABLE, left_failure
from ade.engine.protocols import Report
from ade.errors import JobFailed
from ade.records.compute import Launch
from ade.records.jobs import Progress
from ade.sandbox.supervisor import Command, Supervised

QUIET_S = 10.0


class Heartbeat:
    """A `Report` that any thread may call on every tick: it passes on only changes."""

    def __init__(self, report: Report) -> None:
        self._report = report
        self._lock = threading.Lock()
        self._last: Progress | None = None
        self._when = 0.0

    def __call__(self, progress: Progress) -> None:
        with self._lock:
            if progress != self._last:
                self._send(progress)

    def beat(self) -> None:
        """Repeats the last progress. Call it on a sign of life, never on a timer."""
        with self._lock:
            if self._last and time.monotonic() - self._when > QUIET_S:
                self._send(self._last)

    def _send(self, progress: Progress) -> None:
        self._last, self._when = progress, time.monotonic()
        self._report(progress)


TICK_S = 0.2


class EngineProcess:
    """Entering writes the launch's files and starts it. Leaving ends all that it started, however the block ends."""

    def __init__(self, launch: Launch, heartbeat: Heartbeat) -> None:
        self._launch = launch
        self._heartbeat = heartbeat
        self._log_bytes = 0
        self._failure = launch.log.with_suffix(".failure.json")

    def __enter__(self) -> Self:
        launch = self._launch
        expose_ade()
        launch.log.parent.mkdir(parents=True, exist_ok=True)
        for path, text in launch.files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")
        self._failure.unlink(missing_ok=True)
        with suppress(FileNotFoundError):  # An earlier try's errors must not name this one's failure.
            launch.log.replace(launch.log.with_suffix(".earlier.log"))
        variables = {**launch.variables, FAILURE_VARIABLE: str(self._failure)}
        with launch.log.open("wb") as log:
            self._process = Supervised(Command(launch.command, variables, cwd=str(launch.log.parent)), log)
        return self

    def __exit__(self, *exception: object) -> None:
        self._process.end()

    def ticks(self) -> Iterator[None]:
        """Yields several times a second, and once more after the process has ended, before any failure is raised."""
        while not self.has_ended():
            yield
            self.look()
            self.has_ended(TICK_S)
        yield
        if self._process.exit_code():
            raise self.failure()

    def wait(self) -> None:
        for _ in self.ticks():
            pass

    def has_ended(self, within_s: float = 0) -> bool:
        return self._process.exit_code(within_s) is not None

    def failure(self, what: str | None = None) -> JobFailed:
        """Why the process ended, or else `what` it did wrong, with the end of its log."""
        if left := left_failure(self._failure):
            return left
        launch, code = self._launch, self._process.exit_code()
        if ran_out_of_memory(launch.log):
            message = f"{launch.name} ran out of memory. {launch.memory_advice} {tail_of(launch.log)}"
            return JobFailed("out_of_memory", message)
        if code == -signal.SIGKILL:
            what = f"was killed, perhaps because the machine ran out of memory. {launch.memory_advice.rstrip('.')}"
        elif code is not None and (code or not what):
            what = f"ended with exit code {code}" if code >= 0 else f"died of signal {-code}"
        return JobFailed("crash", f"{launch.name} {what}. {tail_of(launch.log)}")

    def look(self) -> None:
        """For a caller that waits in its own way: a log that has grown is a sign of life."""
        if (size := self._launch.log.stat().st_size) != self._log_bytes:
            self._log_bytes = size
            self._heartbeat.beat()


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])
