"""The files through which ADE and its plug-in in LLaMA-Factory's process speak. They lie in the workdir."""

from array import array
from collections.abc import Sequence

from ade.records.base import Record, digest_of

ORDERS_FILE = "orders.json"
UPDATES_FILE = "updates.jsonl"
STOP_FILE = "stop"
COMPLETE_FILE = "complete"
"""In a checkpoint's folder, once every process has written its part."""
NO_LOSS = -100


class Orders(Record):
    rows: tuple[int, ...]
    """Of the data set, in the order of training, for all epochs."""
    rates: tuple[float, ...]
    """The learning rate of each update."""


class Seen(Record):
    """A row as the model was given it. It is known by its tokens, so that no label can vouch for other content."""

    fingerprint: str
    length: int
    tokens: int
    loss: float | None
    """Summed over the tokens that carried one."""


class Update(Record):
    step: int
    loss: float | None
    grad_norm: float | None
    learning_rate: float
    skipped: bool
    seconds: float
    seen: tuple[Seen, ...]


def fingerprint(tokens: Sequence[int]) -> str:
    return digest_of(array("q", tokens).tobytes())[:24]
