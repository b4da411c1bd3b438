"""A selection move with the code that it stands for."""

from dataclasses import dataclass
from typing import Literal

from ade.tasks.playbook import Move

STRENGTHS = (0.5, 0.9, 1.0)


@dataclass(frozen=True)
class Piece:
    """`code` defines a function of the move's name, which may call `question(candidate)` and `response(candidate)`.

    - `weigh`: `name(candidates, value)` returns a weight for each candidate.
    - `judge`: `async name(candidates, value, judge)` does so for a shortlist, by `await judged(...)`.
    - `order`: `name(order, value, size)` reorders the weighted draw, of which the first `size` are taken.
    """

    move: Move
    code: str
    stage: Literal["weigh", "judge", "order"] = "weigh"
    imports: tuple[str, ...] = ()
