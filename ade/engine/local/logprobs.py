"""The trainer's log-probs and entropies of response tokens, in pieces that bound memory."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from ade.engine.common.algorithm import TokenScores
from ade.engine.common.tokens import Exchange
from ade.engine.local.models import Policy
from ade.engine.local.network import common_length
from ade.records.recipe import Grpo
from ade.sandbox.process import Floats
from ade.scoring.strategies.algorithm import Gradient

LOGITS_PER_CHUNK = 2**25
# So many at a time stay in the processor's cache, and need no fresh pages.
CACHED_LOGITS = 2**19
# On a prefix tree a shared token costs a sequence only a copy of its keys and values.
SHARED_TOKEN_COST = 1 / 16

Entropy = Literal["none", "measured", "differentiable"]


@dataclass(frozen=True)
class ScoredTokens:
    """One value for each response token, the responses laid end to end."""

    logprobs: Tensor
    entropy: Tensor


def score_tokens(policy: Policy, exchanges: Sequence[Exchange], temperature: float, entropy: Entropy) -> ScoredTokens:
    network = policy.network

    def score_chunk(states: Tensor, rows: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        with policy.precision():
            logits = network.logits(states).float()
        logprobs = (logits if temperature == 1 else logits / temperature).log_softmax(dim=-1)
        picked = logprobs.flatten().index_select(0, rows * logprobs.shape[1] + targets)
        if entropy == "none":
            return picked, torch.zeros_like(picked)
        if entropy == "measured":
            logprobs = logprobs.detach()
        entropies = torch.cat([_entropy(part) for part in logprobs.split(max(1, CACHED_LOGITS // logprobs.shape[1]))])
        return picked, entropies.index_select(0, rows)

    with policy.precision():
        states, index = network.states(exchanges)
    targets = torch.tensor([token for exchange in exchanges for token in exchange.response], device=index.device)
    size = max(1, LOGITS_PER_CHUNK // policy.model.config.get_text_config().vocab_size)
    if len(states) <= size:
        return ScoredTokens(*score_chunk(states, index, targets))

    # Only one chunk's logits exist at a time: the backward pass computes them again.
    places, scores = [], []
    for number, chunk in enumerate(states.split(size)):
        place = (index // size == number).nonzero()[:, 0]
        places.append(place)
        scores.append(checkpoint(score_chunk, chunk, index[place] % size, targets[place], use_reentrant=False))
    order = torch.cat(places).argsort()
    return ScoredTokens(*(torch.cat(parts).index_select(0, order) for parts in zip(*scores, strict=True)))


def _entropy(logprobs: Tensor) -> Tensor:
    """The clamp keeps an impossible token at 0 * finite."""
    entropies: Tensor = -torch.linalg.vecdot(logprobs.exp(), logprobs.clamp(min=torch.finfo(logprobs.dtype).min))
    return entropies


def micro_batches(policy: Policy, exchanges: Sequence[Exchange], max_tokens: int) -> Iterator[list[int]]:
    """Indices of exchanges that together take at most `max_tokens` to compute. A longer one goes alone."""
    inputs = [exchange.inputs for exchange in exchanges]
    shares_prefixes = policy.network.shares_prefixes
    # Neighbours should begin alike where that is shared, and be of a like length where they are padded.
    order = sorted(range(len(inputs)), key=lambda index: (0 if shares_prefixes else -len(inputs[index]), inputs[index]))
    batch: list[int] = []
    total = 0.0
    for index in order:
        cost = length = float(len(inputs[index]))
        if batch and shares_prefixes:
            cost -= common_length(inputs[batch[-1]], inputs[index]) * (1 - SHARED_TOKEN_COST)
        elif batch:
            cost = len(inputs[batch[0]])
        if batch and total + cost > max_tokens:
            yield batch
            batch, total, cost = [], 0.0, length
        batch.append(index)
        total += cost
    if batch:
        yield batch


class LocalPasses:
    def __init__(self, policy: Policy, reference: Policy, recipe: Grpo) -> None:
        self._policy = policy
        self._reference = reference
        self._recipe = recipe

    def score(self, exchanges: Sequence[Exchange], mask: Floats) -> TokenScores:
        by_row = dict(enumerate(exchanges))
        logprobs, entropy = self._score(self._policy, by_row, mask, "measured")
        return TokenScores(logprobs, entropy, ref_logprobs=self._score(self._reference, by_row, mask)[0])

    def score_taught(self, by_row: Mapping[int, Exchange], mask: Floats) -> Floats:
        return self._score(self._policy, by_row, mask)[0]

    def backward(self, exchanges: Sequence[Exchange], gradient: Gradient) -> None:
        entropy: Entropy = "differentiable" if gradient.entropy.any() else "none"
        rows = np.flatnonzero(gradient.logprobs.any(axis=1) | gradient.entropy.any(axis=1)).tolist()
        for indices in micro_batches(self._policy, [exchanges[row] for row in rows], self._recipe.micro_batch_tokens):
            part = [exchanges[rows[index]] for index in indices]
            scores = score_tokens(self._policy, part, self._recipe.temperature, entropy)
            places = _places([rows[index] for index in indices], part)
            slopes = torch.from_numpy(np.stack([gradient.logprobs[places], gradient.entropy[places]]))
            values = torch.stack([scores.logprobs, scores.entropy])
            (slopes.to(values) * values).sum().backward()

    @torch.no_grad()
    def _score(
        self, policy: Policy, by_row: Mapping[int, Exchange], mask: Floats, entropy: Entropy = "none"
    ) -> tuple[Floats, Floats]:
        """Log-probs and entropies in the shape of the mask, and zero where it is."""
        rows, exchanges = list(by_row), list(by_row.values())
        tables = np.zeros((2, *mask.shape), dtype=np.float32)
        for indices in micro_batches(policy, exchanges, self._recipe.micro_batch_tokens):
            part = [exchanges[index] for index in indices]
            scores = score_tokens(policy, part, self._recipe.temperature, entropy)
            places = _places([rows[index] for index in indices], part)
            tables[0][places], tables[1][places] = scores.logprobs.cpu().numpy(), scores.entropy.cpu().numpy()
        tables[:, mask == 0] = 0
        return tables[0], tables[1]


def _places(rows: Sequence[int], exchanges: Sequence[Exchange]) -> tuple[list[int], list[int]]:
    """The row and the column of each response token, the responses laid end to end."""
    return (
        [row for row, exchange in zip(rows, exchanges, strict=True) for _ in exchange.response],
        [column for exchange in exchanges for column in range(len(exchange.response))],
    )
