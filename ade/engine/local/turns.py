"""Decoders for episodes, whose rows grow unevenly: by a token, by a tool's result, or not at all while a tool works."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from ade.engine.common.tokens import Tokens
from ade.engine.local.lean import COPIED_AT_ONCE, MIN_SHARED_PREFIX, LeanNetwork
from ade.engine.local.network import Network
from ade.engine.local.tree import Attention, Indices, TokenTree, capped, gather

SCORES_AT_ONCE = 2**24


class TurnDecoder(Protocol):
    logits: Tensor
    """For each row that has just grown, in their order, of its next token. At first, one row for each prompt."""
    keeps_cache: bool
    """If not, every result makes it read all rows again, so results should come together."""

    def extend(self, parents: Indices, runs: Sequence[Tokens]) -> None:
        """Row `i` becomes the old row `parents[i]` followed by `runs[i]`. At least one run has a token."""


def turn_decoder(network: Network, prompts: Sequence[Tokens], max_rows: int, max_tokens: int) -> TurnDecoder:
    if isinstance(network, LeanNetwork):
        return _RaggedDecoder(network, prompts, max_rows, max_tokens)
    return _RereadingDecoder(network, prompts, max_rows, max_tokens)


class _RaggedDecoder:
    """Each row's keys and values begin in the buffer's first column, after one copy of what all prompts share."""

    keeps_cache = True

    def __init__(self, network: LeanNetwork, prompts: Sequence[Tokens], max_rows: int, max_tokens: int) -> None:
        self._network = network
        lengths = np.array([len(prompt) for prompt in prompts])
        tree = TokenTree(prompts, lengths.tolist(), network.device)
        self._shared = tree.shared if tree.shared >= MIN_SHARED_PREFIX else 0
        self._filled = lengths - self._shared
        width = int(self._filled.max())
        shape = (network.depth, 2, max_rows, network.key_heads, width + max_tokens, network.channels)
        # Columns beyond a row's end are masked, which would not hide a NaN. They are cleared as they come into use.
        self._cache, self._cleared = torch.empty(shape, dtype=network.dtype, device=network.device), width
        self._cache[:, :, :, :, :width] = 0
        self._prefix: list[tuple[Tensor, Tensor]] = []
        paths = self._tensor(tree.paths)

        def attend(layer: int, attention: Attention, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
            for side, vectors in enumerate((keys, values)):
                self._cache[layer, side, : len(prompts), :, :width] = gather(
                    vectors, paths[:, self._shared : self._shared + width]
                )
            common = paths[:1, : self._shared]
            self._prefix.append((gather(keys, common)[0].float(), gather(values, common)[0]))
            return tree.attend(attention, queries, keys, values)

        last = self._tensor(tree.paths[np.arange(len(prompts)), lengths - 1])
        self.logits = network.logits(network.forward(tree.tokens, tree.positions, attend, last))

    def extend(self, parents: Indices, runs: Sequence[Tokens]) -> None:
        self._move(parents)
        counts, starts = np.array([len(run) for run in runs]), self._filled[parents]
        self._filled, firsts = starts + counts, counts.cumsum() - counts
        width = int(self._filled.max())
        self._cache[:, :, :, :, self._cleared : width] = 0
        self._cleared = max(self._cleared, width)
        owners = np.repeat(np.arange(len(runs)), counts)
        rows, columns = self._tensor(owners), self._tensor(starts[owners] + np.arange(len(owners)) - firsts[owners])

        # Every row's last token is attended from where the row lies. Only rows that read a result are gathered.
        last = self._tensor(np.maximum(firsts + counts - 1, 0))
        grown, reading = self._tensor(np.flatnonzero(counts)), np.flatnonzero(counts > 1)
        steps = np.arange(counts.max() - 1)
        at_once = max(1, SCORES_AT_ONCE // (len(steps) * (width + self._shared) * self._network.query_heads + 1))
        blocks = [
            (self._tensor(some), self._tensor(firsts[some, None] + np.minimum(steps, counts[some, None] - 2)))
            for some in (reading[at : at + at_once] for at in range(0, len(reading), at_once))
        ]

        def attend(layer: int, attention: Attention, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
            cache = self._cache[layer, :, : len(runs), :, :width]
            cache[0][rows, :, columns], cache[1][rows, :, columns] = keys, values
            attended = torch.empty_like(queries, memory_format=torch.contiguous_format)
            ends = self._attended(layer, attention, queries[last][:, None], columns[last][:, None], cache)
            attended[last[grown]] = ends[grown, 0]
            for some, places in blocks if layer < self._network.depth - 1 else ():  # Only ends leave the last layer.
                attended[places] = self._attended(layer, attention, queries[places], columns[places], cache[:, some])
            return attended.flatten(1)

        tokens = self._tensor(np.array([token for run in runs for token in run]))
        self.logits = self._network.logits(self._network.forward(tokens, columns + self._shared, attend, last[grown]))

    def _move(self, parents: Indices) -> None:
        moved, filled = (
            np.flatnonzero(parents != np.arange(len(parents))),
            self._cache[:, :, :, :, : self._filled.max()],
        )
        if len(moved) and filled.numel():
            targets, sources = self._tensor(moved), self._tensor(parents[moved])
            for layers in filled.split(max(1, COPIED_AT_ONCE // (len(moved) * filled[0, :, 0].numel()))):
                layers.index_copy_(2, targets, layers.index_select(2, sources))

    def _attended(self, layer: int, attention: Attention, queries: Tensor, columns: Tensor, cache: Tensor) -> Tensor:
        """From [row, token, head, channel] and each token's column, to the same shape."""
        (rows, count, _, channels), (keys, values), (prefix_keys, prefix_values) = (
            queries.shape,
            cache,
            self._prefix[layer],
        )
        # The query heads that share a key head stand beside the tokens, so no key is repeated.
        grouped = (
            queries.view(rows, count, keys.shape[1], -1, channels).transpose(1, 2).flatten(2, 3).float()
            * attention.scale
        )
        scores = grouped @ keys.float().mT
        if self._shared:
            scores = torch.cat((torch.einsum("rhqc,hpc->rhqp", grouped, prefix_keys), scores), dim=-1)
        back = columns[:, None, :, None, None] - torch.arange(-self._shared, keys.shape[2], device=columns.device)
        hidden = (back < 0) | (back >= attention.window) if attention.window else back < 0
        weights = (
            capped(scores, attention.cap).unflatten(2, (count, -1)).masked_fill_(hidden, -torch.inf).softmax(dim=-1)
        )
        on_prefix, on_own = weights.flatten(2, 3).to(values.dtype).tensor_split([self._shared], dim=-1)
        mixed: Tensor = on_own @ values
        if self._shared:
            mixed += torch.einsum("rhqp,hpc->rhqc", on_prefix, prefix_values)
        return mixed.reshape(rows, keys.shape[1], count, -1, channels).transpose(1, 2).flatten(2, 3)

    def _tensor(self, indices: Indices) -> Tensor:
        return torch.from_numpy(indices).to(self._network.device)


class _RereadingDecoder:
    """For any other architecture. Its cache lasts for one turn."""

    keeps_cache = False

    def __init__(self, network: Network, prompts: Sequence[Tokens], max_rows: int, max_tokens: int) -> None:
        self._network, self._sizes = network, (max_rows, max_tokens)
        self._rows, self._places = list(prompts), {row: row for row in range(len(prompts))}
        self._decoder = network.decoder(prompts, *self._sizes)
        self.logits = self._decoder.logits

    def extend(self, parents: Indices, runs: Sequence[Tokens]) -> None:
        self._rows = [self._rows[parent] + run for parent, run in zip(parents, runs, strict=True)]
        grown = [row for row, run in enumerate(runs) if run]
        if all(len(runs[row]) == 1 and parents[row] in self._places for row in grown):
            steps = ([self._places[parents[row]] for row in grown], [runs[row][0] for row in grown])
            self._decoder.advance(*(torch.tensor(each, device=self.logits.device) for each in steps))
        else:
            self._decoder = self._network.decoder([self._rows[row] for row in grown], *self._sizes)
        self._places, self.logits = {row: place for place, row in enumerate(grown)}, self._decoder.logits
