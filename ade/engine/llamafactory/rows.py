"""A job's trajectories as a tokenized data set, and what the trainer saw of it as evidence.

ADE tokenizes, because LLaMA-Factory's own templates would train on other prompts than an evaluation gives.
"""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from ade.engine.common import sft_schedule
from ade.engine.common.language import Language
from ade.engine.common.sft_examples import sft_examples
from ade.engine.common.tokens import Exchange, Tokens
from ade.engine.llamafactory.wire import NO_LOSS, Orders, Seen, Update, fingerprint
from ade.records.jobs import Consumed, SftJob, SftStep

ARROW_FILE = "data-00000-of-00001.arrow"


@dataclass(frozen=True)
class Row:
    tokens: Tokens
    labels: Tokens


FILLER = Row((0, 0), (NO_LOSS, NO_LOSS))
"""Teaches nothing. It fills an update up, so that any batch divides among any number of GPUs."""


class Rows:
    def __init__(self, job: SftJob, language: Language) -> None:
        self._job = job
        self._limit = min(job.recipe.max_tokens, language.context_tokens or job.recipe.max_tokens)
        self._examples = sft_examples(language, job.prompting, job.trajectories)
        self._rows = [FILLER]
        self._numbers: list[range] = []
        self._owners: defaultdict[str, list[int]] = defaultdict(list)
        for place, example in enumerate(self._examples):
            own = _rows_of(example.within(self._limit))
            self._numbers.append(range(len(self._rows), len(self._rows) + len(own)))
            self._rows += own
            for row in own:
                self._owners[fingerprint(row.tokens)].append(place)
        epochs = range(1, job.recipe.epochs + 1)
        self._batches = [batch for epoch in epochs for batch in sft_schedule.batches(job, epoch)]

    @property
    def longest(self) -> int:
        return max(len(row.tokens) for row in self._rows)

    @property
    def most_in_an_update(self) -> int:
        return max(1, *(sum(len(self._numbers[place]) for place in batch) for batch in self._batches))

    def orders(self, rows_per_update: int) -> Orders:
        rows: list[int] = []
        for batch in self._batches:
            numbers = [number for place in batch for number in self._numbers[place]]
            rows += numbers + [0] * (rows_per_update - len(numbers))
        steps = len(self._batches)
        rates = [sft_schedule.learning_rate(self._job.recipe, step, steps) for step in range(1, steps + 1)]
        return Orders(rows=tuple(rows), rates=tuple(rates))

    def save(self, folder: Path) -> None:
        """As the `datasets` library saves one to disk."""
        columns = {
            "input_ids": pa.array([row.tokens for row in self._rows], pa.list_(pa.int32())),
            "attention_mask": pa.array([[1] * len(row.tokens) for row in self._rows], pa.list_(pa.int8())),
            "labels": pa.array([row.labels for row in self._rows], pa.list_(pa.int32())),
        }
        table = pa.table(columns)
        folder.mkdir(parents=True, exist_ok=True)
        with pa.ipc.new_stream(str(folder / ARROW_FILE), table.schema) as stream:
            stream.write_table(table)
        state = {"_data_files": [{"filename": ARROW_FILE}], "_fingerprint": "ade", "_split": None}
        formats: dict[str, object] = {"_format_columns": None, "_format_kwargs": {}, "_format_type": None}
        (folder / "state.json").write_text(json.dumps({**state, **formats, "_output_all_columns": False}))
        (folder / "dataset_info.json").write_text("{}")

    def evidence(self, update: Update, canaries: int) -> tuple[SftStep, list[Consumed]]:
        """From what the trainer saw, not what it was told. Tokens that are no trajectory's get an id of their own."""
        epoch = (update.step - 1) // sft_schedule.steps_per_epoch(self._job) + 1
        consumed = []
        for place, seen in self._by_trajectory(update):
            example = None if place is None else self._examples[place]
            tokens, losses = sum(row.tokens for row in seen), [row.loss for row in seen if row.loss is not None]
            whole = sum(len(exchange.response) for exchange in example.exchanges) if example else tokens
            consumed.append(
                Consumed(
                    step=update.step,
                    epoch=epoch,
                    trajectory_id=example.trajectory_id if example else f"unknown-{seen[0].fingerprint}",
                    tokens=tokens,
                    truncated=tokens < whole,
                    loss=sum(losses) / tokens if tokens and len(losses) == len(seen) else None,
                    length=example.length if example and tokens < whole else max(row.length for row in seen),
                )
            )
        tokens = sum(each.tokens for each in consumed)
        metrics = SftStep(
            step=update.step,
            epoch=epoch,
            loss=update.loss,
            grad_norm=None if update.skipped else update.grad_norm,
            learning_rate=update.learning_rate,
            tokens=tokens,
            truncated=sum(each.truncated for each in consumed) / max(len(consumed), 1),
            canaries=canaries,
            skipped="nothing_to_learn" if not tokens else "non_finite" if update.skipped else None,
            seconds=update.seconds,
        )
        return metrics, consumed

    def _by_trajectory(self, update: Update) -> list[tuple[int | None, list[Seen]]]:
        """Trajectories with the same tokens cannot be told apart, so such rows go first to those that were due."""
        left: defaultdict[str, list[Seen]] = defaultdict(list)
        for row in update.seen:
            if row.tokens or row.fingerprint != fingerprint(FILLER.tokens):
                left[row.fingerprint].append(row)
        found: list[tuple[int | None, list[Seen]]] = []
        for place in self._batches[update.step - 1]:
            due = [fingerprint(self._rows[number].tokens) for number in self._numbers[place]]
            if seen := [left[mark].pop() for mark in due if left[mark]]:
                found.append((place, seen))
        return found + [(next(iter(self._owners[mark]), None), [row]) for mark in left for row in left[mark]]


def _rows_of(exchanges: Sequence[Exchange]) -> list[Row]:
    """One, unless the chat template rewrites earlier turns, as those that drop old reasoning do."""
    rows: list[Row] = []
    for exchange in exchanges:
        goes_on = rows and exchange.prompt[: len(rows[-1].tokens)] == rows[-1].tokens
        earlier = rows.pop().labels if goes_on else ()
        labels = earlier + (NO_LOSS,) * (len(exchange.prompt) - len(earlier)) + exchange.response
        rows.append(Row(exchange.prompt + exchange.response, labels))
    return rows
