"""Sequences as a prefix tree, in which every distinct beginning is one node.

The system prompt and examples that all prompts share, a group's prompt, and the opening that sibling responses share
are then each computed once. A node's gradient is the sum over the sequences that pass through it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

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
LARGEST_MASK = 2**26


class Attention(NamedTuple):
    """How one layer attends."""

    scale: float
    window: int | None = None
    """How many tokens one sees, itself among them."""
    cap: float | None = None
    """A soft limit on the scores."""


@dataclass(frozen=True)
class _Block:
    """Padded runs of nodes, one a row, with the nodes on the way to them."""

    queries: Tensor
    keys: Tensor
    positions: Tensor
    """Of the queries."""
    masks: dict[tuple[int | None, torch.dtype], Tensor] = field(default_factory=dict)

    def mask(self, window: int | None, dtype: torch.dtype) -> Tensor:
        """To add to the scores. Every layer shares it, where each would keep its own copy of a boolean one."""
        if (window, dtype) not in self.masks:
            columns = torch.arange(self.keys.shape[1], device=self.keys.device)
            positions = self.positions[:, None, :, None]
            hidden = (columns > positions) | (columns <= positions - window) if window else columns > positions
            self.masks[window, dtype] = torch.zeros_like(hidden, dtype=dtype).masked_fill_(hidden, -torch.inf)
        return self.masks[window, dtype]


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
        width, longest = int(ends.max()), int((ends - begins).max())
        # Runs that are most of their sequences are attended to from the start, which needs no mask.
        if 4 * begins.max() <= width or len(paths) * longest * width > LARGEST_MASK:
            positions, queries = np.arange(width)[None], paths[:, :width]
            is_real = (positions >= begins) & (positions < ends)
        else:
            positions = begins + np.arange(longest)
            is_real, positions = positions < ends, np.minimum(positions, ends - 1)
            queries = np.take_along_axis(paths, positions, axis=1)
        slots[queries[is_real]] = sum(block.queries.numel() for block in self._blocks) + np.flatnonzero(is_real)
        self._blocks.append(_Block(self._tensor(queries), self._tensor(paths[:, :width]), self._tensor(positions)))

    def _tensor(self, indices: Indices) -> Tensor:
        return torch.from_numpy(np.ascontiguousarray(indices)).to(self._device)

    def attend(self, attention: Attention, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        """Each node attends to itself and its ancestors. Inputs are [node, head, channel].

        The fused kernels keep scores in float32, whatever the type of their inputs.
        """
        grouped = not (
            queries.is_cuda or attention.cap
        )  # CUDA's kernel for masks wants a key head for each query head.
        if not grouped:
            repeats = queries.shape[1] // keys.shape[1]
            keys, values = keys.repeat_interleave(repeats, dim=1), values.repeat_interleave(repeats, dim=1)
        outputs = []
        for block in self._blocks:
            own, seen = gather(queries, block.queries), (gather(keys, block.keys), gather(values, block.keys))
            width = block.keys.shape[1]
            window = attention.window if attention.window and attention.window < width else None
            if attention.cap:
                scores = capped(own.float() @ seen[0].float().mT * attention.scale, attention.cap)
                attended = (scores + block.mask(window, scores.dtype)).softmax(dim=-1).to(own.dtype) @ seen[1]
            else:
                mask = None if block.positions.shape == (1, width) and not window else block.mask(window, own.dtype)
                attended = scaled_dot_product_attention(
                    own, *seen, attn_mask=mask, is_causal=mask is None, scale=attention.scale, enable_gqa=grouped
                )
            outputs.append(attended.transpose(1, 2).flatten(2).flatten(0, 1))
        return torch.cat(outputs).index_select(0, self._slots)


def capped(scores: Tensor, cap: float | None) -> Tensor:
    return (scores / cap).tanh() * cap if cap else scores


def gather(vectors: Tensor, nodes: Tensor) -> Tensor:
    """From [node, head, channel] and a [row, position] table of nodes to [row, head, position, channel]."""
    return vectors.index_select(0, nodes.flatten()).view(*nodes.shape, *vectors.shape[1:]).transpose(1, 2)
