"""Choosing the next token from logits. Temperature and top-p are all that shape the choice."""

import numpy as np
import torch
from torch import Tensor

from ade.records.recipe import Decoding

FIXED_POINT_ONE = 2.0**52


def choose(logits: Tensor, rows: Tensor, draws: Tensor, decoding: Decoding) -> tuple[Tensor, Tensor]:
    """A token for each sample, from its row of `logits` and its uniform draw, with its log-prob before top-p."""
    logits = logits.float()
    probabilities = (logits if decoding.temperature in (0, 1) else logits / decoding.temperature).softmax(dim=-1)
    if decoding.temperature == 0:
        tokens = logits.argmax(dim=-1)[rows]
    else:
        allowed = probabilities if decoding.top_p == 1 else _nucleus(probabilities, decoding.top_p)
        cumulative = _running_total(allowed).index_select(0, rows)
        tokens = torch.searchsorted(cumulative, draws[:, None] * cumulative[:, -1:], right=True)[:, 0]
        tokens = tokens.clamp(max=logits.shape[1] - 1)  # Logits that are not finite leave no order to search.
    return tokens, probabilities[rows, tokens].log()


def _nucleus(probabilities: Tensor, top_p: float) -> Tensor:
    """Keeps the smallest set of likeliest tokens that holds `top_p`, and any that tie with its last."""
    # On the CPU numpy's vectorized sort is several times quicker than torch's sort, or even its top-k.
    rising = probabilities.sort().values if probabilities.is_cuda else torch.from_numpy(np.sort(probabilities.numpy()))
    totals = _running_total(rising)
    dropped = torch.searchsorted(totals, torch.full_like(totals[:, :1], 1 - top_p), right=True)
    floor = rising.gather(1, dropped.clamp(max=rising.shape[1] - 1))
    return probabilities.where(probabilities >= floor, 0.0)


def _running_total(probabilities: Tensor) -> Tensor:
    return exact_running_total(probabilities) if probabilities.is_cuda else probabilities.cumsum(dim=-1)


def exact_running_total(probabilities: Tensor) -> Tensor:
    """CUDA adds floats in no fixed order, and refuses to in deterministic mode. Integers add alike in any order."""
    return (probabilities * FIXED_POINT_ONE).long().cumsum(dim=-1).double() / FIXED_POINT_ONE
