"""A model's labels, kept by content, so that no Run pays for the same question about the same record twice."""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from pydantic import TypeAdapter

from ade.caching import cache_folder
from ade.memory.files import write_atomically
from ade.records.base import digest_of
from ade.records.deliveries import Criterion
from ade.records.events import PromptRef
from ade.records.evidence import Fields

LABELS = TypeAdapter(dict[str, str])


class LabelCache:
    def __init__(self, worker: str, prompts: Sequence[PromptRef], criteria: Sequence[Criterion]) -> None:
        self._asked = digest_of(" ".join([worker, *(each.digest() for each in (*prompts, *criteria))]))
        self._criteria = criteria

    def get(self, record: Fields) -> dict[str, str] | None:
        with suppress(OSError, ValueError):
            labels = LABELS.validate_json(self._path(record).read_bytes())
            return labels if self._whole(labels) else None
        return None

    def keep(self, record: Fields, labels: dict[str, str]) -> None:
        if self._whole(labels):
            with suppress(OSError):
                write_atomically(self._path(record), LABELS.dump_json(labels))

    def _whole(self, labels: dict[str, str]) -> bool:
        return all(labels.get(criterion.id) in criterion.labels for criterion in self._criteria)

    def _path(self, record: Fields) -> Path:
        digest = digest_of(self._asked + json.dumps(record, sort_keys=True))
        return cache_folder() / "labels" / digest[:2] / f"{digest}.json"
