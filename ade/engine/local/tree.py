"""Sequences as a prefix tree, in which every distinct beginning is one node.

The system prompt and examples that all prompts share, a group's prompt, and the opening that sibling responses share
are then each computed once. A node's gradient is the sum over the sequences that pass through it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from ade.engine.common.tokens import Tokens

Indices = NDArray[np.int64]

# More blocks waste less on padding, and cost more calls.
MAX_BLOCKS = 4
MIN_BLOCK_ROWS = 16


@dataclass(frozen=True)
class _Block:
    """Padded runs of nodes, one a row, with the nodes on the way to them."""

    queries: Tensor
    keys: Tensor
    visible: Tensor


class TokenTree:
    def __init__(self, sequences: Sequence[Tokens], prompt_lengths: Sequence[int], device: torch.device) -> None:
        self._device = device
        # Once sorted, a sequence shares with its predecessor all that it shares with any earlier one.
        order = sorted(range(len(sequences)), key=sequences.__getitem__)
        lengths = np.array([len(sequences[index]) for index in order])
        columns = np.arange(lengths.max() + 1)
        grid = np.full((len(order), len(columns)), -1)
        for row, index in enumerate(order):
            grid[row, : lengths[row]] = sequences[index]
        inherited = np.zeros_like(lengths)
        inherited[1:] = ((grid[1:] != grid[:-1]) | (grid[1:] < 0)).argmax(axis=1)
        is_new = (columns >= inherited[:, None]) & (grid >= 0)
        numbers = np.where(is_new, is_new.cumsum().reshape(grid.shape) - 1, 0)
        paths = np.maximum.accumulate(numbers, axis=0)

        self.tokens = self._tensor(grid[is_new])
        self.positions = self._tensor(is_new.nonzero()[1])
        self.paths: Indices = paths[np.argsort(order)]
        """For each sequence, its node at each position."""
        self.shared = int(inherited[1:].min(initial=lengths.min()))
        """The length of the beginning that all sequences have."""

        # Attention is padded, so runs of a like length go together: the shared beginning, prompts, then responses.
        prompt_ends = np.maximum(np.array(prompt_lengths)[order], self.shared)
        self._blocks: list[_Block] = []
        slots = np.empty(len(self.tokens), dtype=np.int64)
        begins = inherited
        for ends in (np.full_like(lengths, self.shared), prompt_ends, lengths):
            runs = ends - begins
            by_run = np.argsort(-runs, kind="stable")[: np.count_nonzero(runs > 0)]
            size = max(MIN_BLOCK_ROWS, math.ceil(len(by_run) / MAX_BLOCKS))
            for start in range(0, len(by_run), size):
                rows = by_run[start : start + size]
                self._add_block(paths[rows], begins[rows, None], ends[rows, None], slots)
            begins = np.maximum(begins, ends)
        self._slots = self._tensor(slots)

    def _add_block(self, paths: Indices, begins: Indices, ends: Indices, slots: Indices) -> None:
        """Notes in `slots` where each of the block's nodes comes out among the outputs of all blocks."""
        positions = begins + np.arange((ends - begins).max())
        is_real = positions < ends
        positions = np.minimum(positions, ends - 1)
        queries = np.take_along_axis(paths, positions, axis=1)
        slots[queries[is_real]] = sum(block.queries.numel() for block in self._blocks) + np.flatnonzero(is_real)
        width = int(ends.max())
        visible = torch.arange(width, device=self._device) <= self._tensor(positions)[:, None, :, None]
        self._blocks.append(_Block(self._tensor(queries), self._tensor(paths[:, :width]), visible))

    def _tensor(self, indices: Indices) -> Tensor:
        return torch.from_numpy(np.ascontiguousarray(indices)).to(self._device)

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        """Each node attends to itself and its ancestors. Inputs are [node, head, channel]."""
        if queries.is_cuda:  # CUDA's fused kernel for masked attention wants a key head for each query head.
            repeats = queries.shape[1] // keys.shape[1]
            keys, values = keys.repeat_interleave(repeats, dim=1), values.repeat_interleave(repeats, dim=1)
        outputs = []
        for block in self._blocks:
            attended = scaled_dot_product_attention(
                gather(queries, block.queries),
                gather(keys, block.keys),
                gather(values, block.keys),
                attn_mask=block.visible,
                enable_gqa=not queries.is_cuda,
            )
            outputs.append(attended.transpose(1, 2).flatten(2).flatten(0, 1))
        return torch.cat(outputs).index_select(0, self._slots)


def gather(vectors: Tensor, nodes: Tensor) -> Tensor:
    """From [node, head, channel] and a [row, position] table of nodes to [row, head, position, channel]."""
    return vectors.index_select(0, nodes.flatten()).view(*nodes.shape, *vectors.shape[1:]).transpose(1, 2)
