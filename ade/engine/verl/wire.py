"""What the plug-in and ADE say to each other in one step, in this order. Both run under one user, on one machine.

    plug-in   Drawn       Drawn      Scored    Taught             Updated   Saved
    ADE           DrawMore     Credit      Teach     Learn | Skip

`DrawMore`, `Teach` and `Saved` come only where they are needed. A table has a row for each credited response, in the
order of the `Credit`, and a column for each token.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ade.records.base import Record
from ade.records.recipe import Prompting, Scoring

AMD_GPUS = "ROCR_VISIBLE_DEVICES"
"""Slurm sets it on any machine, and verl refuses it beside CUDA_VISIBLE_DEVICES."""
SOCKET_VARIABLE = "ADE_VERL_SOCKET"
CLUSTER_VARIABLE = "ADE_VERL_CLUSTER"

Tokens = tuple[int, ...]
Floats = NDArray[np.float32]


EPISODE_FIELD = "ade_episode"


class Staging(Record):
    """What the agent loop needs for episodes."""

    model: str
    prompting: Prompting
    scoring: Scoring


@dataclass(frozen=True)
class Response:
    tokens: Tokens
    logprobs: Floats
    chosen: NDArray[np.bool_]
    episode: str | None = None
    """As JSON."""


@dataclass(frozen=True)
class Siblings:
    problem_id: str
    prompt: Tokens
    responses: list[Response]


@dataclass(frozen=True)
class Drawn:
    step: int
    groups: list[Siblings]


@dataclass(frozen=True)
class DrawMore:
    problems: list[int]
    """Rows of the pool."""


@dataclass(frozen=True)
class Credited:
    group: int
    """Counted over all the draws of the step."""
    sample: int
    reward: float
    advantage: float


@dataclass(frozen=True)
class Credit:
    groups: list[int]
    """Those that are trained on."""
    responses: list[Credited]
    """The other responses of those groups could not be graded, and carry no loss."""


@dataclass(frozen=True)
class Scored:
    logprobs: Floats
    entropy: Floats
    ref_logprobs: Floats


@dataclass(frozen=True)
class Teach:
    prompts: dict[int, Tokens]
    """For some rows, another prompt to score the response after."""


@dataclass(frozen=True)
class Taught:
    logprobs: dict[int, Floats]


@dataclass(frozen=True)
class Slopes:
    """Of an algorithm strategy's loss, for each token's log-prob and entropy."""

    logprobs: Floats
    entropy: Floats


@dataclass(frozen=True)
class Learn:
    slopes: Slopes | None
    """Without them, the loss is verl's own."""


@dataclass(frozen=True)
class Skip:
    """Leave the weights and the optimizer as they are."""


@dataclass(frozen=True)
class Updated:
    advantages: list[float]
    """Read back from where verl's workers found them."""
    loss: float
    grad_norm: float


@dataclass(frozen=True)
class Saved:
    step: int


Order = DrawMore | Credit | Teach | Learn | Skip
