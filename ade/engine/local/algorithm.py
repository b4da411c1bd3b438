"""The gradient of an algorithm strategy's loss, which never touches the model.

A first pass scores every token, without gradients. The strategy sees the whole update at once, and returns its loss's
slope for each token's log-prob and entropy. A second pass carries those slopes to the weights by the chain rule, so
micro-batches cannot change the gradient, however the loss couples its rows.
"""

from collections.abc import Sequence

import numpy as np
import torch

from ade.engine.local.groups import DrawnGroup, Measures
from ade.engine.local.logprobs import Entropy, micro_batches, score_tokens
from ade.engine.local.models import LoadedModel
from ade.engine.local.network import Exchange
from ade.engine.local.policy import Policy
from ade.engine.local.prompts import Prompter
from ade.engine.local.sampler import Sample
from ade.records.problems import Rollout
from ade.records.recipe import Example, Grpo
from ade.sandbox.tensors import Floats
from ade.scoring.algorithm import MAX_LOG_RATIO, Algorithm, Batch, Gradient
from ade.scoring.algorithm_probes import ordinary_batch


class AlgorithmLoss:
    def __init__(
        self, algorithm: Algorithm, model: LoadedModel, policy: Policy, prompter: Prompter, recipe: Grpo
    ) -> None:
        self._algorithm = algorithm
        self._model = model
        self._policy = policy
        self._prompter = prompter
        self._recipe = recipe

    def accumulate_gradient(self, groups: Sequence[DrawnGroup]) -> Measures:
        """The groups come with GRPO's advantages, and leave with what the strategy made of them."""
        groups = [group for group in groups if group.graded]
        rows = [(group, rollout) for group in groups for rollout in group.graded]
        samples = [group.samples[rollout.sample] for group, rollout in rows]
        if not any(sample.chosen.any() for sample in samples):
            return Measures()
        batch = self._batch(groups, samples)
        gradient = self._algorithm.gradient(batch)
        pushes = gradient.pushes(batch.mask) if gradient.finite else [None] * len(rows)
        for (group, rollout), push in zip(rows, pushes, strict=True):
            group.note(rollout, advantage=push)
        if gradient.finite:
            self._backward([sample.exchange for sample in samples], gradient)

        chosen = batch.mask > 0
        log_ratio = (batch.ref_logprobs - batch.logprobs)[chosen].clip(-MAX_LOG_RATIO, MAX_LOG_RATIO)
        sampled = np.concatenate([sample.logprobs[sample.chosen] for sample in samples])
        return Measures(
            loss=gradient.loss if gradient.finite else np.inf,
            kl=float((np.expm1(log_ratio) - log_ratio).mean()),
            entropy=float(batch.entropy[chosen].mean()),
            logprob_gap=float(np.abs(batch.logprobs[chosen] - sampled).mean()),
        )

    def probe(self) -> tuple[float, ...]:
        batch = ordinary_batch(self._recipe)
        gradient = self._algorithm.gradient(batch)
        return tuple(gradient.pushes(batch.mask)) if gradient.finite else ()

    def _batch(self, groups: Sequence[DrawnGroup], samples: Sequence[Sample]) -> Batch:
        rollouts = [rollout for group in groups for rollout in group.graded]
        exchanges = {row: sample.exchange for row, sample in enumerate(samples)}
        mask = np.zeros((len(samples), max(len(sample.chosen) for sample in samples)), dtype=np.float32)
        for row, sample in enumerate(samples):
            mask[row, : len(sample.chosen)] = sample.chosen
        logprobs, entropy = self._score(self._policy, exchanges, mask, "measured")
        taught = self._taught(groups) if self._algorithm.card.self_teacher else {}
        has_teacher = np.array([row in taught for row in exchanges])
        return Batch(
            rewards=np.array([rollout.reward for rollout in rollouts], dtype=np.float32),
            group_index=np.repeat(np.arange(len(groups)), [len(group.graded) for group in groups]),
            has_teacher=has_teacher.astype(np.float32),
            mask=mask,
            advantages=np.array([[rollout.advantage] for rollout in rollouts], dtype=np.float32) * mask,
            logprobs=logprobs,
            ref_logprobs=self._score(self._model.policy, exchanges, mask)[0],
            teacher_logprobs=np.where(has_teacher[:, None], self._score(self._policy, taught, mask)[0], logprobs),
            entropy=entropy,
        )

    def _taught(self, groups: Sequence[DrawnGroup]) -> dict[int, Exchange]:
        """By row, each response after an earlier turn in which a correct sibling answered the same problem."""
        taught = {}
        context = self._model.context_tokens
        rows = [(group, rollout) for group in groups for rollout in group.graded]
        for row, (group, rollout) in enumerate(rows):
            if sibling := _correct_sibling(group, rollout):
                shown = Example(problem=group.problem.text, solution=sibling.text)
                [prompt] = self._prompter.prompts([group.problem.text], earlier=[shown])
                exchange = Exchange(prompt.tokens, group.samples[rollout.sample].exchange.response)
                if context is None or len(exchange.inputs) <= context:
                    taught[row] = exchange
        return taught

    @torch.no_grad()
    def _score(
        self, policy: Policy, by_row: dict[int, Exchange], mask: Floats, entropy: Entropy = "none"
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

    def _backward(self, exchanges: Sequence[Exchange], gradient: Gradient) -> None:
        entropy: Entropy = "differentiable" if gradient.entropy.any() else "none"
        rows = np.flatnonzero(gradient.logprobs.any(axis=1) | gradient.entropy.any(axis=1)).tolist()
        for indices in micro_batches(self._policy, [exchanges[row] for row in rows], self._recipe.micro_batch_tokens):
            part = [exchanges[rows[index]] for index in indices]
            scores = score_tokens(self._policy, part, self._recipe.temperature, entropy)
            places = _places([rows[index] for index in indices], part)
            slopes = torch.from_numpy(np.stack([gradient.logprobs[places], gradient.entropy[places]]))
            values = torch.stack([scores.logprobs, scores.entropy])
            (slopes.to(values) * values).sum().backward()


def _correct_sibling(group: DrawnGroup, rollout: Rollout) -> Rollout | None:
    others = (each for each in group.graded if each.sample != rollout.sample)
    return next((each for each in others if each.correct and not each.truncated), None)


def _places(rows: Sequence[int], exchanges: Sequence[Exchange]) -> tuple[list[int], list[int]]:
    """The row and the column of each response token, the responses laid end to end."""
    return (
        [row for row, exchange in zip(rows, exchanges, strict=True) for _ in exchange.response],
        [column for exchange in exchanges for column in range(len(exchange.response))],
    )
