"""The two trackers. In each, a training is a run of its own, and `result` holds the leaderboard and the verdict."""

import os
import shutil
from collections.abc import Callable, Mapping
from typing import Any, Protocol

from ade.memory.history import History
from ade.records.base import digest_of
from ade.report.sheets import Sheet
from ade.report.text import inline

Curves = dict[int, dict[str, float]]
"""By step, and then by name."""
RESULT = "result"


class Destination(Protocol):
    def training(self, name: str, curves: Curves) -> None: ...

    def result(self, verdict: str, board: Sheet, step: int) -> None: ...


class TensorBoard:
    def __init__(self, history: History) -> None:
        self._folder = history.store.folder / "track" / "tensorboard"

    def training(self, name: str, curves: Curves) -> None:
        shutil.rmtree(self._folder / name, ignore_errors=True)  # A kill may have left half of it.
        with self._writer(name) as writer:
            for step, values in curves.items():
                for tag, value in values.items():
                    writer.add_scalar(tag, value, step)

    def result(self, verdict: str, board: Sheet, step: int) -> None:
        rows = [board.columns, *([_shown(row.get(column)) for column in board.columns] for row in board.rows)]
        lines = [f"| {' | '.join(map(inline, row))} |" for row in rows]
        with self._writer(RESULT) as writer:
            writer.add_text("verdict", inline(verdict), step)
            writer.add_text("leaderboard", "\n".join([lines[0], "| --- " * len(board.columns) + "|", *lines[1:]]), step)

    def _writer(self, name: str) -> Any:
        from torch.utils.tensorboard import SummaryWriter

        return SummaryWriter(str(self._folder / name))


class WeightsAndBiases:
    """The project and the entity are those of `WANDB_PROJECT` and `WANDB_ENTITY`, as in any other script."""

    def __init__(self, history: History) -> None:
        self._history = history

    def training(self, name: str, curves: Curves) -> None:
        with self._run(name) as run:
            for step, values in curves.items():
                if step >= run.step:  # A kill may have come after some were sent.
                    run.log(values, step=step)

    def result(self, verdict: str, board: Sheet, step: int) -> None:
        import wandb

        rows = [[row.get(column) for column in board.columns] for row in board.rows]
        with self._run(RESULT) as run:
            run.log({"leaderboard": wandb.Table(columns=[*board.columns], data=rows, allow_mixed_types=True)})
            run.summary["verdict"] = verdict

    def _run(self, name: str) -> Any:
        import wandb

        store, config = self._history.store, self._history.config
        # Only what is logged is sent: no code, no console, no list of packages and nothing of the machine.
        private = {
            "console": "off",
            "disable_git": True,
            "disable_code": True,
            "x_disable_meta": True,
            "x_disable_stats": True,
            "x_save_requirements": False,
        }
        return wandb.init(
            dir=store.folder / "track",
            project=os.environ.get("WANDB_PROJECT", "ade"),
            group=store.folder.name,
            name=name,
            id=digest_of(f"{store.folder} {store.log[0].time} {name}")[:16],
            resume="allow",
            config={"task": config.task, "seed": config.seed},
            settings=wandb.Settings.model_validate(private),
        )


def _shown(value: object) -> str:
    return "" if value is None else f"{value:.2f}" if isinstance(value, float) else str(value)


DESTINATIONS: Mapping[str, Callable[[History], Destination]] = {"tensorboard": TensorBoard, "wandb": WeightsAndBiases}
