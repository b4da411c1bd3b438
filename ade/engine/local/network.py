"""What sampling and training ask of a model, and the plain path, which is any causal model's own forward pass."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, Protocol

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from torch.utils.checkpoint import checkpoint
from transformers import PreTrainedModel

from ade.engine.common.tokens import Exchange, Tokens
from ade.engine.local.lora import Adapter, layers_of


@dataclass(frozen=True, kw_only=True)
class Forward:
    """A model, and how its forward pass is to be run."""

    model: PreTrainedModel
    dtype: torch.dtype
    """Of the products."""
    adapter: Adapter | None = None
    checkpointing: bool = False
    """Keeps only each layer's input for the backward pass, which then computes the layer again."""
    plain_head: bool = False
    """Whether the logits are the output head's own. Some architectures scale or cap them afterwards."""


class Decoder(Protocol):
    """Rows of text that grow one token at a time. At first there is one row for each prompt."""

    logits: Tensor
    """For each row, of its next token."""

    def advance(self, parents: Tensor, tokens: Tensor) -> None:
        """Row `i` becomes the old row `parents[i]` followed by `tokens[i]`, so rows can fork and end."""


class Network(Protocol):
    def decoder(self, prompts: Sequence[Tokens], max_rows: int, max_tokens: int) -> Decoder: ...

    def states(self, exchanges: Sequence[Exchange]) -> tuple[Tensor, Tensor]:
        """Distinct states, and for each response token in order, the index of the state that predicts it."""

    def logits(self, states: Tensor) -> Tensor:
        """In float32."""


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
    def __init__(self, forward: Forward) -> None:
        self.model = forward.model
        self._forward = forward
        self._arguments = set(inspect.signature(self.model.forward).parameters)

    def call(self, optional: Mapping[str, Tensor | int], **arguments: object) -> Any:
        """The model's forward pass, with those of the `optional` arguments that this architecture takes."""
        taken = {name: value for name, value in optional.items() if name in self._arguments}
        with self._adapted(), self._recomputed():
            return self.model(**arguments, **taken)

    def _adapted(self) -> AbstractContextManager[None]:
        return self._forward.adapter.attached(self.model) if self._forward.adapter else nullcontext()

    @contextmanager
    def _recomputed(self) -> Iterator[None]:
        """transformers checkpoints only in training mode, which would also turn dropout on."""
        layers = list(layers_of(self.model).values()) if self._forward.checkpointing and torch.is_grad_enabled() else []
        for layer in layers:
            layer.forward = partial(
                checkpoint, layer.forward, use_reentrant=False, context_fn=lambda: (nullcontext(), self._adapted())
            )
        try:
            yield
        finally:
            for layer in layers:
                del layer.forward

    def decoder(self, prompts: Sequence[Tokens], max_rows: int, max_tokens: int) -> Decoder:
        return _CachingDecoder(self, prompts)

    def states(self, exchanges: Sequence[Exchange]) -> tuple[Tensor, Tensor]:
        """A state is what the output head reads, or where that is not all, the logits themselves."""
        rows = {exchange: row for row, exchange in enumerate(dict.fromkeys(exchanges))}
        # Padding on the right leaves every position as it would be alone.
        ids, mask = _padded([exchange.inputs for exchange in rows], "right", self.model.device)
        first = min(len(exchange.prompt) for exchange in rows) - 1
        width = ids.shape[1] - first
        run = partial(self.call, {"logits_to_keep": width}, input_ids=ids, attention_mask=mask, use_cache=False)
        states = before_the_head(self.model, run) if self._forward.plain_head else run().logits
        index: list[int] = []
        for exchange in exchanges:
            start = rows[exchange] * width + len(exchange.prompt) - 1 - first
            index.extend(range(start, start + len(exchange.response)))
        wanted, places = torch.tensor(index, device=ids.device).unique(return_inverse=True)
        return states[:, -width:].flatten(0, 1).index_select(0, wanted), places

    def logits(self, states: Tensor) -> Tensor:
        logits: Tensor = self.model.get_output_embeddings()(states) if self._forward.plain_head else states
        return logits.float()


def before_the_head(model: PreTrainedModel, run: Callable[[], object]) -> Tensor:
    """What the output head would read in that forward pass. It is given one position, so no logits are held."""
    read: list[Tensor] = []

    def intercept(module: nn.Module, inputs: tuple[Tensor]) -> Tensor:
        read.append(inputs[0])
        return inputs[0][:, -1:].detach()

    with model.get_output_embeddings().register_forward_pre_hook(intercept):
        run()
    return read[0]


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
        optional: dict[str, Tensor | int] = {"position_ids": positions, "logits_to_keep": 1}
        output = self._network.call(optional, input_ids=ids, attention_mask=self._mask, cache=cache, use_cache=True)
        self._cache = output.cache
        self.logits: Tensor = output.logits[:, -1].float()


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
        self.logits: Tensor = self._network.logits(states)[index]
