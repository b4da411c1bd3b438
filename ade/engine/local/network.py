"""What sampling and training ask of a model, and the plain path, which is any causal model's own forward pass."""

import inspect
from collections.abc import Sequence
from typing import Literal, Protocol

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import PreTrainedModel

from ade.engine.common.tokens import Exchange, Tokens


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


def _padded(rows: Sequence[Tokens], side: Literal["left", "right"], device: torch.device) -> tuple[Tensor, Tensor]:
    """Token ids and their mask. The mask comes from lengths, so no token id is mistaken for padding."""
    ids = pad_sequence([torch.tensor(row) for row in rows], batch_first=True, padding_value=-1, padding_side=side)
    return ids.clamp(min=0).to(device), (ids >= 0).long().to(device)


class PlainNetwork:
    shares_prefixes = False

    def __init__(self, model: PreTrainedModel) -> None:
        self.model = model
        self._arguments = set(inspect.signature(model.forward).parameters)

    def optional(self, **arguments: Tensor | int) -> dict[str, Tensor | int]:
        """Those of the arguments that this architecture takes."""
        return {name: value for name, value in arguments.items() if name in self._arguments}

    def decoder(self, prompts: Sequence[Tokens], max_rows: int, max_tokens: int) -> Decoder:
        return _CachingDecoder(self, prompts)

    def states(self, exchanges: Sequence[Exchange]) -> tuple[Tensor, Tensor]:
        """A state is the logits themselves: some architectures scale or cap them after their last layer."""
        rows = {exchange: row for row, exchange in enumerate(dict.fromkeys(exchanges))}
        # Padding on the right leaves every position as it would be alone.
        ids, mask = _padded([exchange.inputs for exchange in rows], "right", self.model.device)
        first = min(len(exchange.prompt) for exchange in rows) - 1
        width = ids.shape[1] - first
        output = self.model(input_ids=ids, attention_mask=mask, use_cache=False, **self.optional(logits_to_keep=width))
        index: list[int] = []
        for exchange in exchanges:
            start = rows[exchange] * width + len(exchange.prompt) - 1 - first
            index.extend(range(start, start + len(exchange.response)))
        return output.logits[:, -width:].flatten(0, 1), torch.tensor(index, device=ids.device)

    def logits(self, states: Tensor) -> Tensor:
        return states


class UncachedNetwork(PlainNetwork):
    """For the few architectures whose cache cannot be padded or reordered."""

    def decoder(self, prompts: Sequence[Tokens], max_rows: int, max_tokens: int) -> Decoder:
        return _RecomputingDecoder(self, prompts)


class _CachingDecoder:
    def __init__(self, network: PlainNetwork, prompts: Sequence[Tokens]) -> None:
        self._network = network
        ids, self._mask = _padded(prompts, "left", network.model.device)
        self._read(ids, cache=None)

    def advance(self, parents: Tensor, tokens: Tensor) -> None:
        if not torch.equal(parents, torch.arange(len(self._mask), device=parents.device)):
            self._cache.reorder_cache(parents)
        self._mask = torch.nn.functional.pad(self._mask[parents], (0, 1), value=1)
        self._read(tokens[:, None], self._cache)

    def _read(self, ids: Tensor, cache: object) -> None:
        positions = (self._mask.cumsum(dim=1) - 1).clamp(min=0)[:, -ids.shape[1] :]
        optional = self._network.optional(position_ids=positions, logits_to_keep=1)
        output = self._network.model(input_ids=ids, attention_mask=self._mask, cache=cache, use_cache=True, **optional)
        self._cache = output.cache
        self.logits: Tensor = output.logits[:, -1]


class _RecomputingDecoder:
    def __init__(self, network: PlainNetwork, prompts: Sequence[Tokens]) -> None:
        self._network = network
        self._read(list(prompts))

    def advance(self, parents: Tensor, tokens: Tensor) -> None:
        pairs = zip(parents.tolist(), tokens.tolist(), strict=True)
        self._read([(*self._rows[parent], token) for parent, token in pairs])

    def _read(self, rows: list[Tokens]) -> None:
        self._rows = rows
        states, index = self._network.states([Exchange(row, response=(0,)) for row in rows])
        self.logits: Tensor = states[index]
