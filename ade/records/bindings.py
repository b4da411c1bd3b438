"""What an admitted strategy prescribes. The rest of a training job comes from the Run's frozen configuration."""

from typing import Literal

from ade.records.base import Record

MethodName = Literal["grpo", "sft"]


class GrpoBinding(Record):
    method: Literal["grpo"] = "grpo"
    schedule: tuple[tuple[str, ...], ...] | None = None
    """Problem ids for each step. Without one, each training seed shuffles the pool."""
    reward_source: str | None = None
    """Without one, the reward is the outcome."""
    algorithm_source: str | None = None
    """Without one, the advantages and the loss are GRPO's."""


class SftBinding(Record):
    method: Literal["sft"] = "sft"
    trajectory_ids: tuple[str, ...]
    """Each training seed shuffles them."""


Binding = GrpoBinding | SftBinding
