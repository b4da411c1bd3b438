"""The trainer's log-probs and entropies of response tokens, in pieces that bound memory."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, cast

import torch
from torch import Tensor

from ade.engine.common.tokens import Exchange
from ade.engine.local.network import common_length
from ade.engine.local.policy import Policy
from ade.engine.memory import logits_at_once

# So many at a time stay in the processor's cache, and need no fresh pages.
CACHED_LOGITS = 2**19
LEAST_LOGPROB = -70.0
# On a prefix tree a shared token costs a sequence only a copy of its keys and values.
SHARED_TOKEN_COST = 1 / 16

Entropy = Literal["none", "measured", "differentiable"]


@dataclass(frozen=True)
class ScoredTokens:
    """One value for each response token, the responses laid end to end."""

    logprobs: Tensor
    entropy: Tensor


Loss = Callable[[Tensor | slice, ScoredTokens], Tensor]
"""From some of the response tokens, by their places, and their scores, to the sum of their losses."""


def score_tokens(
    policy: Policy, exchanges: Sequence[Exchange], temperature: float, entropy: Entropy, loss: Loss | None = None
) -> ScoredTokens:
    """With a `loss`, also adds its gradient to the weights.

    Only one chunk's logits exist at a time: each chunk's loss is carried back to its states before the next is scored.
    """
    with torch.set_grad_enabled(loss is not None):
        network = policy.network
        states, index = network.states(exchanges)
        targets = torch.tensor([token for exchange in exchanges for token in exchange.response], device=index.device)
        size = max(1, logits_at_once(index.is_cuda) // policy.model.config.get_text_config().vocab_size)
        scored, slopes = ScoredTokens(*torch.zeros(2, len(targets), device=index.device)), []
        for number, chunk in enumerate(states.detach().split(size)):
            places = (index // size == number).nonzero()[:, 0] if len(states) > size else slice(None)
            logits = network.logits(chunk.requires_grad_(loss is not None))
            own = _scored(logits, index[places] - number * size, targets[places], temperature, entropy)
            del logits
            scored.logprobs[places], scored.entropy[places] = own.logprobs.detach(), own.entropy.detach()
            if loss:
                loss(places, own).backward()
                slopes.append(cast("Tensor", chunk.grad))
        if loss:
            states.backward(torch.cat(slopes))
    return scored


def _scored(logits: Tensor, rows: Tensor, targets: Tensor, temperature: float, entropy: Entropy) -> ScoredTokens:
    logprobs = (logits if temperature == 1 else logits / temperature).log_softmax(dim=-1)
    picked = logprobs.flatten().index_select(0, rows * logprobs.shape[1] + targets)
    if entropy == "none":
        return ScoredTokens(picked, torch.zeros_like(picked))
    if entropy == "measured":
        logprobs = logprobs.detach()
    entropies = torch.cat([_entropy(part) for part in logprobs.split(max(1, CACHED_LOGITS // logprobs.shape[1]))])
    return ScoredTokens(picked, entropies.index_select(0, rows))


def _entropy(logprobs: Tensor) -> Tensor:
    """The clamp keeps an impossible token at 0 * finite, and spares the CPU its slow path for tiny numbers."""
    logprobs = logprobs.clamp(min=LEAST_LOGPROB)
    entropies: Tensor = -torch.linalg.vecdot(logprobs.exp(), logprobs)
    return entropies


def micro_batches(policy: Policy, exchanges: Sequence[Exchange], max_tokens: int) -> Iterator[list[int]]:
    """Indices of exchanges that together take at most `max_tokens` to compute. A longer one goes alone."""
    inputs = [exchange.inputs for exchange in exchanges]
    shares_prefixes = policy.shares_prefixes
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
