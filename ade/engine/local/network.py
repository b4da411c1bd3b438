"""What sampling and training ask of a model, whichever way its forward pass is computed."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from torch import Tensor

Tokens = tuple[int, ...]


@dataclass(frozen=True, order=True)
class Exchange:
    prompt: Tokens
    response: Tokens

    @property
    def inputs(self) -> Tokens:
        """What the model reads in order to predict the whole response."""
        return self.prompt + self.response[:-1]


class Decoder(Protocol):
    """Rows of text that grow one token at a time. At first there is one row for each prompt."""

    logits: Tensor
    """For each row, of its next token."""

    def advance(self, parents: Tensor, tokens: Tensor) -> None:
        """Row `i` becomes the old row `parents[i]` followed by `tokens[i]`, so rows can fork and end."""


class Network(Protocol):
    @property
    def shares_prefixes(self) -> bool:
        """Whether sequences that begin alike pay for that beginning once."""

    def decoder(self, prompts: Sequence[Tokens], max_rows: int, max_tokens: int) -> Decoder: ...

    def states(self, exchanges: Sequence[Exchange]) -> tuple[Tensor, Tensor]:
        """Distinct states, and for each response token in order, the index of the state that predicts it."""

    def logits(self, states: Tensor) -> Tensor: ...


def common_length(first: Tokens, second: Tokens) -> int:
    for position, (one, other) in enumerate(zip(first, second, strict=False)):
        if one != other:
            return position
    return min(len(first), len(second))
