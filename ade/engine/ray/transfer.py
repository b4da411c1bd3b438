"""Getting a job's folder and models to its node, and the folder back."""

from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from ade.engine.protocols import Report
from ade.engine.ray.actors import JOB, MODELS_KEPT
from ade.engine.ray.folders import Folder, Manifest, Piece
from ade.engine.ray.placement import PlacementLease
from ade.records.base import digest_of
from ade.records.jobs import Progress

IN_FLIGHT = 4
PIECES_FOR_A_REPORT = 16
MODEL_SUBFOLDERS = ("additional_chat_templates",)
"""All else that transformers loads lies at the top of a model's folder."""


class FolderTransfer:
    def __init__(self, placement: PlacementLease) -> None:
        self._placement = placement
        self._models: dict[Path, Folder] = {}

    def send_model(self, path: Path, report: Report) -> Path:
        """The node names it by its content, and is sent nothing if it has that already."""
        known = self._models.pop(path, None)
        folder = self._models[path] = known or Folder(path, MODEL_SUBFOLDERS)
        self._models = dict(list(self._models.items())[-MODELS_KEPT:])
        try:
            manifest = folder.snapshot()
            return self._send(digest_of(repr(sorted(manifest.items()))), folder, manifest, report)
        finally:
            folder.release()

    def send_job_folder(self, folder: Folder, report: Report) -> Path:
        return self._send(JOB, folder, folder.snapshot(), report)

    def fetch_job_folder(self, folder: Folder, report: Report, keep: Collection[str] = ()) -> None:
        actor = self._placement.first
        with closing(folder):
            pieces = folder.expect(self._placement.get(actor.snapshot.remote()))
            for piece, data in self._each(pieces, actor.read.remote, "fetch files", report):
                folder.put(piece, data)
            folder.commit(keep)

    def _send(self, name: str, folder: Folder, manifest: Manifest, report: Report) -> Path:
        actor = self._placement.first
        there, pieces = self._placement.get(actor.expect.remote(name, manifest))
        for _ in self._each(pieces, lambda one: actor.put.remote(name, one, folder.read(one)), "send files", report):
            pass
        self._placement.get(actor.commit.remote(name))
        return Path(there)

    def _each(
        self, pieces: Sequence[Piece], call: Callable[[Piece], Any], stage: str, report: Report
    ) -> Iterator[tuple[Piece, bytes]]:
        """A few calls run ahead, which fills the link without placement a whole checkpoint in memory."""
        calls = deque(map(call, pieces[:IN_FLIGHT]))
        for done, piece in enumerate(pieces, start=1):
            yield piece, self._placement.get(calls.popleft())
            calls.extend(map(call, pieces[done + IN_FLIGHT - 1 : done + IN_FLIGHT]))
            if done % PIECES_FOR_A_REPORT == 0:
                report(Progress(stage=stage, done=done, total=len(pieces)))
