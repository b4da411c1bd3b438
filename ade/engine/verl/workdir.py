"""Where a verl training keeps its files, and the bookmark that says which checkpoint a later try goes on from.

verl's own note of its latest checkpoint is never read: the weights, the metrics and the rollouts must end at one step.
"""

import os
import shutil
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from ade.engine.external.scorer import Scorer
from ade.engine.external.workdir import workdir_of
from ade.engine.files import write_whole
from ade.errors import JobFailed
from ade.records.base import Record
from ade.records.jobs import ROLLOUTS_FILE, StepMetrics
from ade.records.problems import Rollout

LORA_NOTE = "lora_train_meta.json"


@dataclass(frozen=True)
class Files:
    folder: Path
    """The job's."""

    def __truediv__(self, name: str) -> Path:
        return workdir_of(self.folder) / name

    @property
    def schedule(self) -> Path:
        return self / "schedule.parquet"

    @property
    def pool(self) -> Path:
        return self / "pool.parquet"

    @property
    def agent_loop(self) -> Path:
        return self / "agent_loop.yaml"

    @property
    def checkpoints(self) -> Path:
        return self / "checkpoints"

    def checkpoint(self, step: int) -> Path:
        return self.checkpoints / f"global_step_{step}"


class _Bookmark(Record):
    ranks: int
    steps: tuple[StepMetrics, ...] = ()
    log_bytes: int = 0
    seconds: float = 0.0


class Journal:
    """Opening one forgets whatever an earlier try did after its last whole checkpoint."""

    def __init__(self, files: Files, ranks: int, scorer: Scorer) -> None:
        self._files = files
        self._scorer = scorer
        self._path = files / "bookmark.json"
        self._log = files.folder / ROLLOUTS_FILE
        exists = self._path.exists()
        self._bookmark = _Bookmark.model_validate_json(self._path.read_bytes()) if exists else _Bookmark(ranks=ranks)
        if self._bookmark.ranks != ranks:
            raise JobFailed(
                "model",
                f"verl saved this training in shards for {self._bookmark.ranks} GPUs, and cannot go on with {ranks}. "
                "Resume with as many as before.",
            )
        self.steps = list(self._bookmark.steps)
        self._started = time.perf_counter() - self._bookmark.seconds
        self._log.touch()
        os.truncate(self._log, self._bookmark.log_bytes)
        self._hand_over()

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._started

    def record(self, metrics: StepMetrics, rollouts: Iterable[Rollout]) -> None:
        self.steps.append(metrics)
        with self._log.open("ab") as log:
            log.writelines(rollout.model_dump_json().encode() + b"\n" for rollout in rollouts)

    def mark(self) -> None:
        """Once verl has saved the last recorded step."""
        with self._log.open("ab") as log:
            os.fsync(log.fileno())
            so_far = {"steps": tuple(self.steps), "log_bytes": log.tell(), "seconds": self.seconds}
        self._bookmark = self._bookmark.model_copy(update=so_far)
        write_whole(self._path, self._bookmark.model_dump_json())
        self._hand_over()

    def _hand_over(self) -> None:
        kept = self._files.checkpoint(len(self.steps))
        if any((model := kept / "actor" / "huggingface").glob("*.safetensors")):
            self._scorer.offer(len(self.steps), _adapter_in(model) if (kept / "actor" / LORA_NOTE).exists() else model)
            shutil.rmtree(model, ignore_errors=True)
        for checkpoint in self._files.checkpoints.glob("global_step_*"):
            if checkpoint != kept:
                shutil.rmtree(checkpoint)


def _adapter_in(model: Path) -> Path:
    """verl saves the whole of a PEFT model, under PEFT's names."""
    from ade.engine.local.lora import extract_adapter

    extract_adapter(model.glob("*.safetensors"), adapter := model.with_name("adapter"))
    return adapter
