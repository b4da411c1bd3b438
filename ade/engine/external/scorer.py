"""Scoring a heavy engine's checkpoints as they appear, and keeping the best.

Checkpoints are scored in the order of their steps, and patience is counted in that order. So the result does not
depend on how far training has run ahead.
"""

import shutil
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import Self

from ade.engine.common.responses import score_of
from ade.engine.external.process import TICK_S, Heartbeat
from ade.engine.external.workdir import workdir_of
from ade.engine.files import write_whole
from ade.engine.protocols import Report
from ade.errors import JobFailed
from ade.records.base import Record
from ade.records.jobs import MODEL_FOLDER, CheckpointScore, EvalJob, GrpoJob, Progress, Selection, SftJob
from ade.records.problems import Response

CANDIDATES = "candidates"
SCORING = "scoring"

Evaluate = Callable[[EvalJob, Path, Report], Sequence[Response]]


class BestSoFar(Record):
    checkpoints: tuple[CheckpointScore, ...] = ()
    selected_step: int | None = None
    last_step: int = 0
    stopped_at: int | None = None
    """The step at which patience ran out. Later ones do not count, even if they were trained."""


class Scorer:
    """Its state lies in the workdir, so a later try goes on from it. Without a selection, it keeps nothing."""

    def __init__(
        self,
        job: GrpoJob | SftJob,
        folder: Path,
        evaluate: Evaluate,
        dress: Callable[[Path], None],
        heartbeat: Heartbeat,
        overlap: bool,
    ) -> None:
        """`dress` gives a checkpoint the tokenizer that its training data was made with."""
        self._job = job
        self._folder = folder
        self._evaluate = evaluate
        self._dress = dress
        self._heartbeat = heartbeat
        self._overlap = overlap
        self._patience = job.recipe.patience if isinstance(job, SftJob) else None
        self._held = workdir_of(folder) / CANDIDATES
        self._file = workdir_of(folder) / "best.json"
        self._best = BestSoFar.model_validate_json(self._file.read_bytes()) if self._file.exists() else BestSoFar()
        self._thread = ThreadPoolExecutor(1)
        self._scoring: Future[None] | None = None
        self._leaving = threading.Event()

    def __enter__(self) -> Self:
        self._held.mkdir(parents=True, exist_ok=True)
        return self

    def __exit__(self, *exception: object) -> None:
        self._leaving.set()
        self._thread.shutdown()

    def offer(self, step: int, checkpoint: Path) -> None:
        """Takes away a complete model or adapter. Offer it only once training could resume from this step."""
        if self._job.selection is None or step <= self._best.last_step or step in self._waiting():
            shutil.rmtree(checkpoint)
        else:
            checkpoint.rename(self._held / str(step))

    def wants_more(self) -> bool:
        """Call on every tick: it starts the next scoring, and raises what the last one raised."""
        self._advance(self._overlap)
        return self._best.stopped_at is None

    def finish(self) -> BestSoFar:
        """Once the training process has ended: scores what is left, and puts the best in `MODEL_FOLDER`."""
        while scoring := self._advance(start=True):
            done = len(self._best.checkpoints)
            self._heartbeat(Progress(stage="score checkpoints", done=done, total=done + len(self._waiting())))
            wait([scoring], TICK_S)
        target = self._folder / MODEL_FOLDER
        shutil.rmtree(target, ignore_errors=True)
        if self._best.selected_step is not None:
            shutil.copytree(self._held / str(self._best.selected_step), target, copy_function=link_or_copy)
        return self._best

    def _waiting(self) -> list[int]:
        return sorted(step for path in self._held.iterdir() if (step := int(path.name)) > self._best.last_step)

    def _advance(self, start: bool) -> Future[None] | None:
        if self._scoring and self._scoring.done():
            self._scoring.result()
            self._scoring = None
        if start and not self._scoring and self._best.stopped_at is None and (waiting := self._waiting()):
            self._scoring = self._thread.submit(self._score, waiting[0])
        return self._scoring

    def _score(self, step: int) -> None:
        selection, model, earlier = self._job.selection, self._held / str(step), self._best.selected_step
        assert selection is not None
        if not self._job.recipe.lora_rank:
            self._dress(model)
        best = (
            self._judge(step, model, selection) if selection.scores else BestSoFar(selected_step=step, last_step=step)
        )
        write_whole(self._file, best.model_dump_json())
        self._best = best
        for loser in {earlier, step} - {None, best.selected_step}:
            shutil.rmtree(self._held / str(loser))

    def _judge(self, step: int, model: Path, selection: Selection) -> BestSoFar:
        job = self._job
        evaluation = EvalJob(
            model=job.model if job.recipe.lora_rank else str(model),
            adapter=str(model) if job.recipe.lora_rank else None,
            precision=job.precision,
            prompting=job.prompting,
            scoring=job.scoring,
            evaluation=selection.evaluation,
            judge_allowance=job.judge_allowance,
        )
        responses = self._evaluate(evaluation, workdir_of(self._folder) / SCORING, self._hear)
        scores = (*self._best.checkpoints, CheckpointScore(step=step, score=score_of(responses)))
        ranks = [each.score.rank(selection.order) for each in scores]
        since_gain = len(ranks) - 1 - ranks.index(max(ranks))
        return BestSoFar(
            last_step=step,
            checkpoints=scores,
            selected_step=step if ranks[-1] == max(ranks) else self._best.selected_step,
            stopped_at=step if self._patience and since_gain >= self._patience else None,
        )

    def _hear(self, _: Progress) -> None:
        if self._leaving.is_set():
            raise JobFailed("cancelled", "The training that this checkpoint belongs to has ended.")
        self._heartbeat.beat()


def link_or_copy(source: str | Path, target: str | Path) -> None:
    try:
        Path(target).hardlink_to(source)
    except OSError:
        shutil.copy2(source, target)
