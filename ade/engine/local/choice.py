"""Choosing the next token from logits. Temperature and top-p are all that shape the choice."""

import torch
from torch import Tensor

from ade.records.recipe import Decoding

# Sorting a whole vocabulary costs as much as a small model's forward pass, and the nucleus is nearly always small.
FIRST_CANDIDATES = 8
CANDIDATE_GROWTH = 32


def choose(logits: Tensor, rows: Tensor, draws: Tensor, decoding: Decoding) -> tuple[Tensor, Tensor]:
    """A token for each sample, from its row of `logits` and its uniform draw, with its log-prob before top-p."""
    logprobs = (logits.float() / (decoding.temperature or 1.0)).log_softmax(dim=-1)
    if decoding.temperature == 0:
        tokens = logits.argmax(dim=-1)[rows]
    else:
        probabilities = logprobs.exp()
        if decoding.top_p < 1:
            probabilities *= probabilities >= _nucleus_floor(probabilities, decoding.top_p, FIRST_CANDIDATES)
        cumulative = probabilities.cumsum(dim=-1).index_select(0, rows)
        tokens = torch.searchsorted(cumulative, draws[:, None] * cumulative[:, -1:], right=True)[:, 0]
        tokens = tokens.clamp(max=logits.shape[1] - 1)  # Logits that are not finite leave no order to search.
    return tokens, logprobs[rows, tokens]


def _nucleus_floor(probabilities: Tensor, top_p: float, candidates: int) -> Tensor:
    """For each row, the probability of the last token in the smallest set of likeliest tokens that holds `top_p`."""
    vocabulary = probabilities.shape[1]
    likeliest = probabilities.topk(min(candidates, vocabulary)).values
    short = likeliest.cumsum(dim=-1) < top_p
    floor = likeliest.gather(1, short[:, :-1].sum(dim=-1, keepdim=True))
    wider = short[:, -1]
    if candidates < vocabulary and wider.any():
        floor[wider] = _nucleus_floor(probabilities[wider], top_p, candidates * CANDIDATE_GROWTH)
    return floor
