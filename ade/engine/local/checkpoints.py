"""What a training job keeps in its folder: its log, the state to resume from, and the selected model."""

import os
import shutil
import time
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ade.engine.local.learner import Learner
from ade.records.base import Record, digest_of
from ade.records.jobs import MODEL_FOLDER, CheckpointScore, Consumed, SftStep, StepMetrics, TrainResult
from ade.records.problems import Metric, Rollout, Score

RESUME_FILE = "resume.pt"
PARTIAL = ".partial"


class _Bookmark(Record):
    job_key: str
    log_bytes: int
    log_digest: str = ""
    so_far: TrainResult


class Checkpoints:
    """Opening a folder puts the policy and the optimizer back where the same job last saved them, if it did.

    Every random draw is seeded by its step, so weights and optimizer are all the state there is.
    """

    def __init__(self, folder: Path, job_key: str, learner: Learner, log_file: str) -> None:
        self._folder = folder
        self._job_key = job_key
        self._learner = learner
        self._started = time.perf_counter()
        self._steps: list[StepMetrics | SftStep] = []
        self._scores: list[CheckpointScore] = []
        self._selected_step: int | None = None
        self._selected_weights: dict[str, Tensor] = {}
        self._log = folder / log_file
        self._log.touch()
        os.truncate(self._log, self._resume())

    @property
    def steps_done(self) -> int:
        return len(self._steps)

    def record(self, metrics: StepMetrics | SftStep, rows: Iterable[Rollout | Consumed]) -> None:
        self._steps.append(metrics)
        with self._log.open("ab") as file:
            file.writelines(row.model_dump_json().encode() + b"\n" for row in rows)

    def keep_last(self) -> None:
        """Where nothing is scored, the weights at the end are the selected ones, and need no copy."""
        self._selected_step = self.steps_done

    def _select(self) -> None:
        self._selected_step = self.steps_done
        weights = self._learner.weights.items()
        self._selected_weights = {name: weight.detach().to("cpu", copy=True) for name, weight in weights}

    def offer(self, score: Score, order: tuple[Metric, Metric]) -> None:
        """Selects the present weights unless an earlier checkpoint scored higher."""
        if all(score.rank(order) >= earlier.score.rank(order) for earlier in self._scores):
            self._select()
        self._scores.append(CheckpointScore(step=self.steps_done, score=score))

    def since_gain(self, order: tuple[Metric, Metric]) -> int:
        """How many checkpoints have followed the first one with the best score."""
        ranks = [checkpoint.score.rank(order) for checkpoint in self._scores]
        return len(ranks) - 1 - ranks.index(max(ranks)) if ranks else 0

    def save(self) -> None:
        with self._log.open("ab") as log:
            os.fsync(log.fileno())
        logged = self._log.read_bytes()
        bookmark = _Bookmark(
            job_key=self._job_key, log_bytes=len(logged), log_digest=digest_of(logged), so_far=self._result()
        )
        state = {
            "bookmark": bookmark.model_dump_json(),
            "weights": {name: weight.detach() for name, weight in self._learner.weights.items()},
            "optimizer": self._learner.optimizer.state_dict(),
            "selected": self._selected_weights,
        }
        partial = self._folder / (RESUME_FILE + PARTIAL)
        with partial.open("wb") as file:
            torch.save(state, file)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(self._folder / RESUME_FILE)

    def finish(self) -> TrainResult:
        """The state to resume from goes last, so that a job killed in here loses nothing."""
        target, partial = self._folder / MODEL_FOLDER, self._folder / (MODEL_FOLDER + PARTIAL)
        for stale in (target, partial):
            shutil.rmtree(stale, ignore_errors=True)
        if self._selected_step is not None:
            self._learner.restore(self._selected_weights)
            self._learner.save(partial)
            partial.rename(target)
        (self._folder / RESUME_FILE).unlink(missing_ok=True)
        return self._result()

    def _resume(self) -> int:
        """Returns how much of the log belongs to the steps that are kept."""
        path = self._folder / RESUME_FILE
        if not path.exists():
            return 0
        state = _intact(path)
        bookmark = _Bookmark.model_validate_json(state["bookmark"]) if state else None
        logged = digest_of(self._log.read_bytes()[: bookmark.log_bytes]) if bookmark else None
        if not state or not bookmark or (bookmark.job_key, bookmark.log_digest) != (self._job_key, logged):
            path.unlink()
            return 0
        self._learner.restore(state["weights"])
        self._learner.optimizer.load_state_dict(state["optimizer"])
        self._selected_weights = state["selected"]
        self._selected_step = bookmark.so_far.selected_step
        self._steps = [*bookmark.so_far.steps, *bookmark.so_far.sft_steps]
        self._scores = list(bookmark.so_far.checkpoints)
        self._started -= bookmark.so_far.seconds
        return bookmark.log_bytes

    def _result(self) -> TrainResult:
        return TrainResult(
            steps=tuple(step for step in self._steps if isinstance(step, StepMetrics)),
            sft_steps=tuple(step for step in self._steps if isinstance(step, SftStep)),
            checkpoints=tuple(self._scores),
            selected_step=self._selected_step,
            seconds=time.perf_counter() - self._started,
        )


def _intact(path: Path) -> dict[str, Any] | None:
    """The saved state, unless it is damaged. torch writes checksums, and does not read them."""
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.testzip() is not None:
                return None
        state: dict[str, Any] = torch.load(path, map_location="cpu", weights_only=True)
    except MemoryError:
        raise
    except Exception:  # Damage can make either reader raise nearly anything, and the cure is the same.
        return None
    return state
