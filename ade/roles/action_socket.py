"""How a command agent acts: its `ade exp` reaches the Experiment OS over a socket, so the Run's folder stays hidden."""

import os
import socket
import socketserver
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import ValidationError

from ade.errors import AdeError
from ade.records.research.actions import Reply
from ade.records.research.outside import OutsideCall

if TYPE_CHECKING:
    from ade.roles.agent import ActionApi

SOCKET_FILE = "ade-actions.sock"
MOST_BYTES = 1 << 24


@contextmanager
def serving(api: "ActionApi", folder: Path, acting: threading.Event) -> Iterator[None]:
    """`folder` is the command's own, which no other command can reach. `acting` is set while an action runs."""
    one_at_a_time = threading.Lock()

    class Handler(socketserver.StreamRequestHandler):
        def handle(self) -> None:
            # A Run that has halted, or a caller that has gone, leaves nobody to tell.
            with suppress(AdeError, ValidationError, OSError):
                call = OutsideCall.model_validate_json(self.rfile.readline(MOST_BYTES))
                with one_at_a_time:
                    acting.set()
                    try:
                        reply = api.act(call.action or "", call.arguments)
                    finally:
                        acting.clear()
                self.wfile.write(reply.model_dump_json().encode() + b"\n")

    with socketserver.ThreadingUnixStreamServer(str(folder / SOCKET_FILE), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.05}, daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()


def own_socket() -> Path | None:
    """The socket of the assignment that this process is working on, if it is a command agent's."""
    path = Path(os.environ.get("TMPDIR", os.devnull)) / SOCKET_FILE
    return path if path.is_socket() else None


def ask(api: Path, call: OutsideCall) -> Reply:
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(str(api))
        connection.sendall(call.model_dump_json().encode() + b"\n")
        with connection.makefile("rb") as replies:
            if not (line := replies.readline()):
                raise AdeError("This assignment is over, so the action was not taken. Exit now.")
    return Reply.model_validate_json(line)
