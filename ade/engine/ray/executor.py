"""Runs jobs on a Ray cluster. The owner drives every step, and a node can write nothing here by itself."""

from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path

from ade.engine.common.responses import FILE
from ade.engine.files import write_whole
from ade.engine.pool import WorkerPool
from ade.engine.protocols import Failure, Reply, Report, Request
from ade.engine.ray.actors import News
from ade.engine.ray.cluster import Room, survey
from ade.engine.ray.folders import Folder, FolderChanged, lent
from ade.engine.ray.identity import Identity
from ade.engine.ray.placement import PlacementLease, for_job
from ade.engine.ray.transfer import FolderTransfer
from ade.errors import JobFailed
from ade.records.compute import Compute
from ade.records.jobs import EXCHANGES_FILE, EvalResult, TrainResult


class RayExecutor(WorkerPool):
    """Each worker holds a lease until the executor closes. While a lost one waits for a new node, the others go on."""

    def __init__(self, compute: Compute) -> None:
        room, installed = survey(compute)
        super().__init__(compute, [partial(_RemoteWorker, compute, room, installed)] * room.jobs)


class _RemoteWorker:
    def __init__(self, compute: Compute, room: Room, installed: Identity) -> None:
        self._shared = Path(compute.shared_folder) if compute.shared_folder else None
        self._placement = PlacementLease(compute, room, installed)
        self._transfer = FolderTransfer(self._placement)

    @property
    def ready(self) -> bool:
        return self._placement.granted

    @property
    def alive(self) -> bool:
        return not self._placement.lost

    def end(self) -> None:
        self._placement.end()

    discard = end

    def ask(self, request: Request, report: Report) -> Reply:
        placement = self._placement
        with ExitStack() as until_done:
            try:
                placement.get(placement.started)
                places = {model: self._place(model, report) for model in request.job.models}
                if shared := self._as_nodes_see(request.folder):
                    mirror, there = None, until_done.enter_context(lent(shared))
                else:
                    mirror = until_done.enter_context(closing(Folder(request.folder)))
                    there = self._transfer.send_job_folder(mirror, report)
                moved = request.model_copy(update={"job": request.job.relocated(places), "folder": there})
                placement.get(placement.first.begin.remote(moved, for_job(request.job)))
                reply = self._follow(mirror, report)
            except BaseException as error:
                self.end()  # Before a lent folder is taken back.
                if isinstance(error, FolderChanged):
                    raise JobFailed("crash", f"{error} changed while it was being sent.") from None
                raise
            try:
                for call in [actor.finish.remote() for actor in placement.actors]:
                    placement.get(call)
            except JobFailed:
                self.end()  # The reply and the files are here, so the job loses nothing.
        return _in_own_names(reply, places)

    def _follow(self, mirror: Folder | None, report: Report) -> Reply:
        """Keeps `mirror` up with the job, so that a later Attempt has its last checkpoint and its Judge's spending."""
        placement, failure = self._placement, None
        while True:
            news: News = placement.get(placement.first.poll.remote())
            last = next((reply for reply in news.replies if reply.progress is None), None)
            if news.launch and not last:
                for actor, command in zip(placement.further, news.launch.commands, strict=True):
                    placement.get(actor.launch.remote(command, news.launch.environment))
            if mirror and not last:
                with suppress(FolderChanged):
                    # The engine removes this file to report it, and that report may never arrive.
                    self._transfer.fetch_job_folder(mirror, report, keep=[FILE])
            for reply in news.replies:
                if reply.progress:
                    report(reply.progress)
            if last:
                break
            if not failure and (failure := self._failure_elsewhere()):
                placement.get(placement.first.interrupt.remote())
        if mirror:
            _note_spending(last, mirror.root)
            self._transfer.fetch_job_folder(mirror, report)
        if failure and last.failure:
            return Reply(failure=Failure(fault="crash", message=failure, usage=last.failure.usage))
        return last

    def _failure_elsewhere(self) -> str | None:
        calls = [actor.failure.remote() for actor in self._placement.further]
        return next(filter(None, map(self._placement.get, calls)), None)

    def _place(self, model: str, report: Report) -> str:
        """A Hugging Face id is left for the node to fetch."""
        if not Path(model).is_dir():
            return model
        return str(self._as_nodes_see(Path(model)) or self._transfer.send_model(Path(model).resolve(), report))

    def _as_nodes_see(self, path: Path) -> Path | None:
        if self._shared and self._shared.resolve() in path.resolve().parents:
            return self._shared / path.resolve().relative_to(self._shared.resolve())
        return None


def _note_spending(reply: Reply, folder: Path) -> None:
    """If the node is lost between its last reply and its last file, the next Attempt reports what this one spent."""
    reported = reply.result.judge_usage if isinstance(reply.result, EvalResult | TrainResult) else None
    usage = reply.failure.usage if reply.failure else reported
    if usage and usage.total:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / EXCHANGES_FILE).touch()
        write_whole(folder / FILE, usage.model_dump_json())


def _in_own_names(reply: Reply, places: dict[str, str]) -> Reply:
    if reply.failure is None:
        return reply
    message = reply.failure.message
    for model, place in places.items():
        message = message.replace(place, model)
    return Reply(failure=reply.failure.model_copy(update={"message": message}))
