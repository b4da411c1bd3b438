"""The local engine's passes through the model for an algorithm strategy: first without gradients, then with."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch

from ade.engine.local.algorithm import TokenScores
from ade.engine.local.logprobs import Entropy, micro_batches, score_tokens
from ade.engine.local.network import Exchange
from ade.engine.local.policy import Policy
from ade.records.recipe import Grpo
from ade.sandbox.tensors import Floats
from ade.scoring.strategies.algorithm import Gradient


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
