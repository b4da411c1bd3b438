"""Prompts and responses as tokens, as samplers and trainers pass them to each other."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from ade.records.episodes import Episode

Tokens = tuple[int, ...]


@dataclass(frozen=True, order=True)
class Exchange:
    prompt: Tokens
    response: Tokens

    @property
    def inputs(self) -> Tokens:
        """What the model reads in order to predict the whole response."""
        return self.prompt + self.response[:-1]


@dataclass(frozen=True)
class Sample:
    exchange: Exchange
    """Its response ends with the stop token or a stop text, unless it was truncated."""
    logprobs: NDArray[np.float32]
    chosen: NDArray[np.bool_]
    """False for the tokens that the thinking budget inserted, and for those between an episode's turns."""
    text: str
    truncated: bool
    episode: Episode | None = None

    def of_episode(self, episode: Episode) -> "Sample":
        return replace(self, text=episode.transcript, truncated=episode.ending == "token_limit", episode=episode)
