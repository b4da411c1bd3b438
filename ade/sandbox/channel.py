"""The trusted end of the pipe. It never blocks past a deadline, and never holds more than a capped reply."""

import contextlib
import json
import os
import select
import subprocess
import time
from collections import deque

from pydantic import JsonValue

from ade.sandbox.wire import MAX_REPLY_BYTES, STACK_SIGNAL

CHUNK_BYTES = 1 << 16
KEPT_OUTPUT_BYTES = 1 << 14
LAST_WORDS_S = 1.0
LONGEST_POLL_S = 60.0


class Garbled(Exception):
    """The child wrote something that is no reply."""


class Channel:
    def __init__(self, process: subprocess.Popen[bytes]) -> None:
        assert process.stdin and process.stdout and process.stderr
        self.process = process
        self._files = (process.stdin, process.stdout, process.stderr)
        self._requests, self._replies, self._prints = (file.fileno() for file in self._files)
        for file in self._files:
            os.set_blocking(file.fileno(), False)
        self._poll = select.poll()
        self._poll.register(self._replies, select.POLLIN)
        self._poll.register(self._prints, select.POLLIN)
        self._unsent = memoryview(b"")
        self._partial_line = bytearray()
        self._lines: deque[bytes] = deque()
        self._output = b""

    def send(self, line: bytes) -> None:
        """Queues the line. `receive` writes it, under its deadline."""
        self._unsent = memoryview(line)
        self._poll.register(self._requests, select.POLLOUT)

    def receive(self, deadline: float) -> JsonValue:
        """The next message. Raises TimeoutError, Garbled, or EOFError when the child has gone."""
        while not self._lines:
            self._pump(deadline)
        try:
            message: JsonValue = json.loads(self._lines.popleft())
        except (ValueError, RecursionError):
            raise Garbled from None
        return message

    def take_output(self) -> str:
        """The end of what the child has printed since this was last asked."""
        if not self.closed:
            self._read_prints()
        output, self._output = self._output, b""
        return output.decode(errors="replace")

    def interrupt(self) -> None:
        """Asks the child to print where it is, then ends it whether it did or not."""
        self.process.send_signal(STACK_SIGNAL)
        deadline = time.monotonic() + LAST_WORDS_S
        with contextlib.suppress(TimeoutError, EOFError, Garbled):
            while time.monotonic() < deadline:
                self._pump(deadline)
        self.close()

    @property
    def closed(self) -> bool:
        return self._files[0].closed

    def close(self) -> None:
        if self.closed:
            return
        self.process.kill()
        self.process.wait()
        self._read_prints()
        for file in self._files:
            file.close()

    def _pump(self, deadline: float) -> None:
        # What has already arrived counts even past the deadline: it may be this process that was held up.
        remaining = deadline - time.monotonic()
        ready = dict(self._poll.poll(1000 * min(max(remaining, 0), LONGEST_POLL_S)))
        if self._requests in ready:
            self._write_request()
        if self._prints in ready and not self._read_prints():
            self._poll.unregister(self._prints)
        if self._replies in ready:
            self._read_replies()
        elif remaining <= 0 and self._requests not in ready:
            raise TimeoutError

    def _write_request(self) -> None:
        try:
            self._unsent = self._unsent[os.write(self._requests, self._unsent) :]
        except BrokenPipeError:
            raise EOFError from None
        if not self._unsent:
            self._poll.unregister(self._requests)

    def _read_replies(self) -> None:
        chunk = os.read(self._replies, CHUNK_BYTES)
        if not chunk:
            raise EOFError
        self._partial_line += chunk
        if b"\n" in chunk:
            *lines, self._partial_line = self._partial_line.split(b"\n")
            self._lines.extend(map(bytes, lines))
        if len(self._partial_line) > MAX_REPLY_BYTES:
            raise Garbled

    def _read_prints(self) -> bool:
        """False once the child can print no more."""
        try:
            chunk = os.read(self._prints, CHUNK_BYTES)
        except BlockingIOError:
            return True
        self._output = (self._output + chunk)[-KEPT_OUTPUT_BYTES:]
        return bool(chunk)
