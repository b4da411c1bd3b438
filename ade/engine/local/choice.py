"""Choosing the next token from logits. Temperature and top-p are all that shape the choice."""

import numpy as np
import torch
from torch import Tensor

from ade.records.recipe import Decoding


def choose(logits: Tensor, rows: Tensor, draws: Tensor, decoding: Decoding) -> tuple[Tensor, Tensor]:
    """A token for each sample, from its row of `logits` and its uniform draw, with its log-prob before top-p."""
    logits = logits.float()
    probabilities = (logits if decoding.temperature in (0, 1) else logits / decoding.temperature).softmax(dim=-1)
    if decoding.temperature == 0:
        tokens = logits.argmax(dim=-1)[rows]
    else:
        allowed = probabilities if decoding.top_p == 1 else _nucleus(probabilities, decoding.top_p)
        cumulative = allowed.cumsum(dim=-1).index_select(0, rows)
        tokens = torch.searchsorted(cumulative, draws[:, None] * cumulative[:, -1:], right=True)[:, 0]
        tokens = tokens.clamp(max=logits.shape[1] - 1)  # Logits that are not finite leave no order to search.
    return tokens, probabilities[rows, tokens].log()


def _nucleus(probabilities: Tensor, top_p: float) -> Tensor:
    """Keeps the smallest set of likeliest tokens that holds `top_p`, and any that tie with its last."""
    # On the CPU numpy's vectorized sort is several times quicker than torch's sort, or even its top-k.
    rising = probabilities.sort().values if probabilities.is_cuda else torch.from_numpy(np.sort(probabilities.numpy()))
    dropped = torch.searchsorted(rising.cumsum(dim=-1), torch.full_like(rising[:, :1], 1 - top_p), right=True)
    floor = rising.gather(1, dropped.clamp(max=rising.shape[1] - 1))
    return probabilities.where(probabilities >= floor, 0.0)
