"""The trusted side of a warm, confined server that forks a fresh child for each piece of untrusted code."""

import json
import os
import socket
import subprocess
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from typing import IO

from pydantic import JsonValue

from ade.errors import AdeError
from ade.records.recipe import SandboxSettings
from ade.sandbox.channel import CHUNK_BYTES, Garbled
from ade.sandbox.launch import ENVIRONMENT, confining_command
from ade.sandbox.wire import MAX_QUOTE, MAX_REPLY_BYTES, encode

SERVER_TIMEOUT_S = 60.0
# What has already arrived counts even past a deadline: it may be this process that was held up.
SHORTEST_WAIT_S = 0.001
MACOS_FORKING = "(allow process-fork) (allow signal (target children))"


class ServerDied(AdeError):
    """The server ended or stopped answering, which no child can cause."""


class Link:
    """JSON lines over a socket. Both ways raise TimeoutError, Garbled, or EOFError when the other end has gone."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._unread = bytearray()

    def send(self, message: Sequence[object], deadline: float) -> None:
        self._wait_until(deadline)
        try:
            self._connection.sendall(encode(*message))
        except ConnectionError:
            raise EOFError from None
        except RecursionError:
            raise Garbled from None

    def receive(self, deadline: float) -> JsonValue:
        searched = 0
        while (end := self._unread.find(b"\n", searched)) < 0:
            searched = len(self._unread)
            self._read(deadline)
        line, self._unread = self._unread[:end], self._unread[end + 1 :]
        try:
            message: JsonValue = json.loads(line)
        except (ValueError, RecursionError):
            raise Garbled from None
        return message

    def _read(self, deadline: float) -> None:
        if len(self._unread) > MAX_REPLY_BYTES:
            raise Garbled
        self._wait_until(deadline)
        try:
            chunk = self._connection.recv(CHUNK_BYTES)
        except ConnectionError:
            chunk = b""
        if not chunk:
            raise Garbled if self._unread else EOFError
        self._unread += chunk
        if time.monotonic() > deadline and b"\n" not in chunk:  # Or a trickle of bytes would put the deadline off.
            raise TimeoutError

    def _wait_until(self, deadline: float) -> None:
        self._connection.settimeout(max(deadline - time.monotonic(), SHORTEST_WAIT_S))


class Child(Link):
    def __init__(self, connection: socket.socket, pid: int) -> None:
        super().__init__(connection)
        self.pid = pid
        self.ended = False

    def fileno(self) -> int:
        return self._connection.fileno()

    def close(self) -> None:
        self._connection.close()


class ForkServer:
    """For one thread at a time."""

    def __init__(
        self, settings: SandboxSettings, module: str = "forked_server", imports: Sequence[str] | None = None
    ) -> None:
        command = confining_command(settings, module, macos_rules=MACOS_FORKING, imports=imports)
        inherited = {name: value for name, value in os.environ.items() if name == "LD_LIBRARY_PATH"}
        self._control, theirs = socket.socketpair()
        self._link = Link(self._control)
        self._closed = False
        # Linux kills the server when the thread that started it ends, so it gets one that lasts until `close`.
        self._starter = ThreadPoolExecutor(1, thread_name_prefix="ade-fork-server")
        with theirs:
            self._process: subprocess.Popen[bytes] = self._starter.submit(
                lambda: subprocess.Popen(
                    command,
                    stdin=theirs.fileno(),
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.PIPE,
                    env=ENVIRONMENT | inherited,
                    cwd="/",
                    start_new_session=True,
                )
            ).result()
        with self._watching():
            self._link.receive(time.monotonic() + SERVER_TIMEOUT_S)

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def close(self) -> None:
        self._stop()

    @contextmanager
    def child(self, *streams: IO[bytes]) -> Iterator[Child]:
        """A confined child that lives for the block. `streams` are its stdin and stdout, if it is to have any.

        Leaving the block raises `ServerDied` if the server has gone, whatever its child seemed to do.
        """
        child = self.fork(*streams)
        try:
            yield child
        finally:
            with closing(child):
                if not child.ended and not self._closed:
                    self.end(child, 0)

    def fork(self, *streams: IO[bytes]) -> Child:
        """The caller ends it and closes it."""
        ours, theirs = socket.socketpair()
        with ExitStack() as unless_it_starts, self._watching():
            unless_it_starts.enter_context(ours)
            with theirs:
                descriptors = [theirs.fileno(), *(stream.fileno() for stream in streams)]
                socket.send_fds(self._control, [encode("fork")], descriptors)
                pid = self._answer(0)
            assert pid is not None
            child = Child(ours, pid)
            child.receive(time.monotonic() + SERVER_TIMEOUT_S)
            unless_it_starts.pop_all()
        return child

    def end(self, child: Child, patience_s: float) -> int | None:
        """The child's exit code, or None if it was still running after `patience_s`, and so was killed."""
        child.ended = True
        with self._watching():
            self._link.send(["end", child.pid, patience_s], time.monotonic() + SERVER_TIMEOUT_S)
            return self._answer(patience_s)

    def _answer(self, patience_s: float) -> int | None:
        match self._link.receive(time.monotonic() + patience_s + SERVER_TIMEOUT_S):
            case [int() | None as number]:
                return number
        raise Garbled

    @contextmanager
    def _watching(self) -> Iterator[None]:
        """For steps in which no untrusted code has a part."""
        try:
            yield
        except (OSError, EOFError, Garbled):
            cause = self._stop() or "it gave no answer"
            raise ServerDied(
                f"The sandbox's server ended: {cause}. Check that this machine has memory to spare, "
                "and that it lets a process confine itself."
            ) from None
        except BaseException:
            self._stop()  # Its late answer would be taken for that of the next request.
            raise

    def _stop(self) -> str:
        """Returns the last line that the server printed."""
        if self._closed:
            return ""
        self._closed = True
        self._process.kill()
        _, printed = self._process.communicate()
        self._control.close()
        self._starter.shutdown()
        return printed.decode(errors="replace").strip().rpartition("\n")[2][:MAX_QUOTE]
