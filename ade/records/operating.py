"""How a Run looks after itself while nobody watches, and what other processes may ask of its owner."""

import secrets
import time
from typing import Literal

from pydantic import Field

from ade.records.base import Record

CANCELLED = "The operator cancelled the Run."


class OperatorSettings(Record):
    notify: str | None = Field(default=None, description="A command to call on a new best, a pause and the end.")
    notify_timeout_s: float = Field(default=30.0, gt=0, description="After this long, that command is ended.")
    track: tuple[Literal["tensorboard", "wandb"], ...] = Field(
        default=(), description="Where to send curves, the leaderboard and the verdict; `--track` sets it."
    )
    keep_best: int | None = Field(
        default=5, ge=0, description="Top Trials whose checkpoints are kept beside each leader's; null keeps all."
    )
    min_free_mb: int = Field(default=64, ge=0, description="The Run pauses before a job would leave its disk less.")


def _request_id() -> str:
    return f"{time.time_ns():020}-{secrets.token_hex(4)}"


class Request(Record):
    """Left in a Run's inbox. An owner that is killed before it replies may see it twice, so key events by `id`."""

    id: str = Field(default_factory=_request_id, pattern=r"^[\w-]+$")


class Order(Request):
    action: Literal["pause", "finish", "cancel", "guide"]
    text: str = ""


class Receipt(Record):
    message: str


class Check(Record):
    """One line of `ade doctor`."""

    name: str
    ok: bool
    detail: str
