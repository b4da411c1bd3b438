"""What the executors have in common: a queue for warm workers, replacing the dead, and ending jobs."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, Self, cast

from ade.engine.protocols import Reply, Report, Request
from ade.errors import JobFailed
from ade.records.compute import Compute
from ade.records.jobs import (
    BaseJob,
    Progress,
    R,
)

LOOK_EVERY_S = 0.2
QUIET_WAIT_S = 60.0
WAITING = Progress(stage="wait for room on the cluster", done=0, total=0)


class Worker(Protocol):
    @property
    def ready(self) -> bool:
        """False while it waits for a place to run."""

    @property
    def alive(self) -> bool: ...

    def ask(self, request: Request, report: Report) -> Reply:
        """The last reply to the request. Raises `JobFailed("crash")` if the worker dies first."""

    def end(self) -> None:
        """Ends its process tree. Any thread may call this, also while another waits in `ask`."""

    def discard(self) -> None:
        """Only the thread that holds the worker may call this."""


@dataclass(eq=False)
class _Slot:
    """A worker, and the way to start another in its place."""

    start: Callable[[], Worker]
    worker: Worker
    silent_s: float = 0.0
    """Added up look by look, so that time for which this process was suspended does not count."""
    given_up: bool = False


class WorkerPool:
    """An `Executor` with one worker for each of `starts`."""

    def __init__(self, compute: Compute, starts: Sequence[Callable[[], Worker]]) -> None:
        if len(starts) < compute.workers:
            logging.getLogger("ade").warning(
                f"There is room for {len(starts)} of the {compute.workers} workers, so jobs will take turns."
            )
        self._silence_s = compute.silence_s
        self._lease_timeout_s = compute.lease_timeout_s
        self._changed = threading.Condition()
        self._idle = [_Slot(start, start()) for start in starts]
        self._busy: set[_Slot] = set()
        self._queue: deque[object] = deque()
        self._closed = False
        threading.Thread(target=self._end_silent_jobs, daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def run(self, job: BaseJob[R], folder: Path, report: Report) -> R:
        request = Request(job=job, folder=folder, working_directory=Path.cwd())
        slot = self._take(report)

        def hear(progress: Progress) -> None:
            slot.silent_s = 0.0
            report(progress)

        try:
            reply = slot.worker.ask(request, hear)
        except BaseException as error:
            slot.worker.end()  # If it was `report` that raised, the worker is still at this job.
            if self._closed and isinstance(error, JobFailed):
                raise _cancelled() from None
            if slot.given_up and isinstance(error, JobFailed):
                raise JobFailed(
                    "crash",
                    f"The job was silent for {self._silence_s:g} s and was ended. "
                    "If its steps take longer than that, raise compute.silence_s.",
                ) from None
            raise
        finally:
            self._give_back(slot)
        if reply.failure is not None:
            raise JobFailed(reply.failure.fault, reply.failure.message, reply.failure.usage)
        return cast("R", reply.result)

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
            for slot in self._busy:
                slot.worker.end()
            while self._idle:
                self._idle.pop().worker.discard()

    def _take(self, report: Report) -> _Slot:
        ticket, had_room_at, said = object(), time.monotonic(), False
        with self._changed:
            self._queue.append(ticket)
        try:
            while True:
                with self._changed:
                    if self._closed:
                        raise _cancelled()
                    if self._queue[0] is ticket and (slot := self._ready_slot()):
                        return slot
                    if self._busy:
                        had_room_at = time.monotonic()
                    waited = time.monotonic() - had_room_at
                    self._changed.wait(LOOK_EVERY_S)
                if waited > self._lease_timeout_s:
                    raise JobFailed(
                        "outage",
                        f"The cluster had no room for a job in {self._lease_timeout_s:g} s. "
                        "`ray status` shows which nodes are up, and what holds them.",
                    )
                if waited > QUIET_WAIT_S and not said:
                    said = True
                    report(WAITING)
        finally:
            with self._changed:
                self._queue.remove(ticket)
                self._changed.notify_all()

    def _ready_slot(self) -> _Slot | None:
        self._replace_dead()
        for slot in reversed(self._idle):  # The last one used is the likeliest to hold the model.
            if slot.worker.ready:
                self._idle.remove(slot)
                self._busy.add(slot)
                slot.silent_s, slot.given_up = 0.0, False
                return slot
        return None

    def _give_back(self, slot: _Slot) -> None:
        with self._changed:
            self._busy.remove(slot)
            if self._closed:
                slot.worker.discard()
            else:
                self._idle.append(slot)
                self._changed.notify_all()
                self._replace_dead()

    def _end_silent_jobs(self) -> None:
        while not self._closed:
            time.sleep(LOOK_EVERY_S)
            with self._changed:
                for slot in self._busy:
                    slot.silent_s += LOOK_EVERY_S
                    if slot.silent_s > self._silence_s and not slot.given_up:
                        slot.given_up = True
                        slot.worker.end()

    def _replace_dead(self) -> None:
        for slot in self._idle:
            if not slot.worker.alive:
                slot.worker.discard()
                slot.worker = slot.start()


def _cancelled() -> JobFailed:
    return JobFailed("cancelled", "The job was cancelled, because its executor was closed.")
