"""The actors that hold a lease's nodes. No job runs in an actor itself, so ending one ends its whole process tree."""

import os
import queue
import shutil
import tempfile
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import ray

from ade.engine import lease
from ade.engine.lease import Commands, Lease
from ade.engine.processes import LoggedProcess, WorkerProcess
from ade.engine.protocols import Failure, Reply, Request
from ade.engine.ray.folders import Folder, Manifest, Piece
from ade.engine.ray.identity import Identity, identity
from ade.records.compute import Compute
from ade.sandbox.supervisor import Command

POLL_S = 1.0
MODELS_KEPT = 4
JOB = "job"
RAY_PREFERENCES = ("RAY_USAGE_STATS", "RAY_TMPDIR")


@dataclass(frozen=True)
class News:
    replies: tuple[Reply, ...]
    launch: Commands | None


class NodeActor:
    """On a further node of a lease, where it runs what the job launches."""

    def __init__(self, compute: Compute, installed: Identity) -> None:
        self._compute = compute
        self._installed = installed
        self._command: LoggedProcess | None = None
        self._ended = threading.Event()

    def address(self) -> str:
        address: str = ray.util.get_node_ip_address()
        if identity() != self._installed:  # The node may have joined after the survey.
            raise RuntimeError(f"{address} has ADE {', '.join(identity())}, unlike the other nodes.")
        return address

    def hold(self) -> None:
        """The call fails when the node is lost, which is how its caller learns of that."""
        self._ended.wait()

    def launch(self, command: Sequence[str], variables: Mapping[str, str]) -> None:
        self.finish()
        self._command = LoggedProcess(Command(command), self._environment(variables))

    def failure(self) -> str | None:
        if self._command is None or not self._command.exit_code:
            return None
        return f"The job's command on {self.address()} {self._command.describe_death()}"

    def finish(self) -> None:
        command, self._command = self._command, None
        if command:
            command.discard()

    def end(self) -> None:
        self._ended.set()
        NodeActor.finish(self)

    def _environment(self, variables: Mapping[str, str]) -> dict[str, str]:
        """An engine that starts a Ray of its own must not find this cluster."""
        own = {
            name: value
            for name, value in os.environ.items()
            if name != "OMP_NUM_THREADS" and (not name.startswith("RAY_") or name.startswith(RAY_PREFERENCES))
        }
        return own | dict(variables)


class FirstNodeActor(NodeActor):
    """Where the warm worker runs, beside copies of its job's folder and of the last few models."""

    def start(self, shared_scratch: Path | None, variables: Mapping[str, str], *addresses: str) -> None:
        self._private = Path(tempfile.mkdtemp(prefix="ade-worker-"))
        self._scratch = shared_scratch or self._private
        self._folders: dict[str, Folder] = {}
        self._lease = Lease(addresses=addresses, mailbox=self._private / "launch.json")
        self._variables = dict(variables)
        if len(addresses) > 1:
            self._variables[lease.VARIABLE] = self._lease.model_dump_json()
        self._replies: queue.SimpleQueue[Reply] = queue.SimpleQueue()
        self._worker = self._start_worker()
        self._scratch.mkdir(mode=0o700, exist_ok=True)

    def expect(self, name: str, manifest: Manifest) -> tuple[Path, list[Piece]]:
        """`name` is `JOB`, or the digest of a model."""
        known = self._folders.pop(name, None)
        folder = self._folders[name] = known or Folder(self._scratch / name)
        folder.root.mkdir(exist_ok=True)
        return folder.root, folder.expect(manifest)

    def put(self, name: str, piece: Piece, data: bytes) -> None:
        self._folders[name].put(piece, data)

    def commit(self, name: str) -> None:
        self._folders[name].commit()

    def begin(self, request: Request, variables: Mapping[str, str]) -> None:
        for name in [name for name in self._folders if name != JOB][:-MODELS_KEPT]:
            if str(self._folders[name].root) not in request.job.models:
                self._remove(name)
        if not self._worker.alive or not variables.items() <= self._variables.items():
            self._variables |= variables
            self._replace_worker()
        request = request.model_copy(update={"working_directory": self._scratch})
        threading.Thread(target=self._relay, args=(request,), daemon=True).start()

    def poll(self) -> News:
        replies = []
        with suppress(queue.Empty):
            replies.append(self._replies.get(timeout=POLL_S))
            while True:
                replies.append(self._replies.get_nowait())
        return News(tuple(replies), self._lease.take_launch())

    def snapshot(self) -> Manifest:
        return self._folders[JOB].snapshot()

    def read(self, piece: Piece) -> bytes:
        return self._folders[JOB].read(piece)

    def interrupt(self) -> None:
        self._worker.end()

    def finish(self) -> None:
        if JOB in self._folders:
            self._remove(JOB)
        if not self._worker.alive:
            self._replace_worker()

    def end(self) -> None:
        super().end()
        self._worker.end()
        for folder in (self._scratch, self._private):
            shutil.rmtree(folder, ignore_errors=True)

    def _relay(self, request: Request) -> None:
        try:
            reply = self._worker.ask(request, lambda progress: self._replies.put(Reply(progress=progress)))
        except Exception as error:  # Whatever it was, the owner is waiting for a last reply.
            self._worker.end()
            reply = Reply(failure=Failure(fault="crash", message=f"On {self._lease.addresses[0]}: {error}"))
        self._replies.put(reply)

    def _start_worker(self) -> WorkerProcess:
        return WorkerProcess(self._compute, self._environment(self._variables), (self._scratch, self._private))

    def _replace_worker(self) -> None:
        self._worker.discard()
        self._worker = self._start_worker()

    def _remove(self, name: str) -> None:
        folder = self._folders.pop(name)
        folder.close()
        shutil.rmtree(folder.root, ignore_errors=True)
