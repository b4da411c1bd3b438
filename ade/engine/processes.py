"""The processes that an executor starts: a warm worker, and a job's command on another node."""

import os
import signal
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from ade.engine.protocols import Reply, Report, Request
from ade.errors import JobFailed
from ade.records.compute import Compute
from ade.sandbox.supervisor import Command, Supervised

LOG_TAIL_BYTES = 3000
EXIT_WAIT_S = 5.0
HUGE_PAGES = {"THP_MEM_ALLOC_ENABLE": "1"}
"""PyTorch maps each large tensor afresh, and would otherwise take a page fault for every 4 KiB of it."""
PYTHON = (sys.executable, "-P", "-m")  # -P: a file in the user's folder must not shadow a library.


class LoggedProcess:
    """A supervised command whose output is kept, to say how it died."""

    def __init__(self, command: Command, environment: Mapping[str, str]) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as the process)
        self._process = Supervised(command, self._log, environment)

    @property
    def exit_code(self) -> int | None:
        return self._process.exit_code()

    def describe_death(self) -> str:
        """What follows the process's name in a sentence."""
        self._process.exit_code(EXIT_WAIT_S)
        self.end()
        code = self.exit_code or 0
        if code == -signal.SIGKILL:
            cause = "was killed. If the system ran out of memory, lower `micro_batch_tokens` or the number of workers."
        elif code < 0:
            cause = f"died of signal {-code} ({signal.strsignal(-code)})."
        else:
            cause = f"ended with exit code {code}."
        size = os.fstat(self._log.fileno()).st_size
        tail = os.pread(self._log.fileno(), LOG_TAIL_BYTES, max(0, size - LOG_TAIL_BYTES)).decode(errors="replace")
        return f"{cause} Its log ends:\n{tail.strip()}" if tail.strip() else cause

    def end(self) -> None:
        """Any thread may call this."""
        self._process.end()

    def discard(self) -> None:
        self.end()
        self._log.close()


class WorkerProcess:
    """It starts at once, and imports torch while its caller does other things."""

    ready = True

    def __init__(self, compute: Compute, environment: Mapping[str, str], scratch: Sequence[Path] = ()) -> None:
        their_requests, our_requests = os.pipe()
        our_replies, their_replies = os.pipe()
        words = [*PYTHON, "ade.engine.worker", compute.model_dump_json(), str(their_requests), str(their_replies)]
        command = Command(words, pass_fds=(their_requests, their_replies), scratch=list(map(str, scratch)))
        self._process = LoggedProcess(command, {**environment, **_settings(compute)})
        os.close(their_requests)
        os.close(their_replies)
        self._requests = os.fdopen(our_requests, "wb")
        self._replies = os.fdopen(our_replies, "rb")

    @property
    def alive(self) -> bool:
        return self._process.exit_code is None

    def ask(self, request: Request, report: Report) -> Reply:
        with suppress(BrokenPipeError):  # The missing reply tells the same story.
            self._requests.write(request.model_dump_json().encode() + b"\n")
            self._requests.flush()
        while (line := self._replies.readline()).endswith(b"\n"):
            reply = Reply.model_validate_json(line)
            if reply.progress is None:
                return reply
            report(reply.progress)
        raise JobFailed("crash", f"The worker {self._process.describe_death()}")

    def end(self) -> None:
        self._process.end()

    def discard(self) -> None:
        self._process.discard()
        with suppress(BrokenPipeError):
            self._requests.close()
        self._replies.close()


def _settings(compute: Compute) -> dict[str, str]:
    settings = {"TOKENIZERS_PARALLELISM": "false", "OPENBLAS_NUM_THREADS": "1", **HUGE_PAGES}
    if compute.threads is not None:
        settings |= {"OMP_NUM_THREADS": str(compute.threads), "MKL_NUM_THREADS": str(compute.threads)}
    if compute.device == "cpu":
        settings["CUDA_VISIBLE_DEVICES"] = ""
    return settings
