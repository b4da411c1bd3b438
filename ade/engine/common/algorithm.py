"""The gradient of an algorithm strategy's loss, which never touches the model.

A first pass scores every token, without gradients. The strategy sees the whole update at once, and returns its loss's
slope for each token's log-prob and entropy. A second pass carries those slopes to the weights by the chain rule, so
micro-batches cannot change the gradient, however the loss couples its rows.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from ade.engine.common.prompts import Prompter
from ade.engine.common.rollouts import DrawnGroup, Measures
from ade.engine.common.tokens import Exchange, Sample
from ade.records.problems import Rollout
from ade.records.recipe import Example, Grpo
from ade.sandbox.process import Floats
from ade.scoring.strategies.algorithm import MAX_LOG_RATIO, Algorithm, Batch, Gradient
from ade.scoring.strategies.algorithm_admission import ordinary_batch


@dataclass(frozen=True)
class TokenScores:
    """A row for each response and a column for each token, zero wherever the mask is."""

    logprobs: Floats
    entropy: Floats
    ref_logprobs: Floats

    def measures(self, samples: Sequence[Sample], loss: float) -> Measures:
        chosen = mask_of(samples) > 0
        log_ratio = (self.ref_logprobs - self.logprobs)[chosen].clip(-MAX_LOG_RATIO, MAX_LOG_RATIO)
        sampled = np.concatenate([sample.logprobs[sample.chosen] for sample in samples])
        return Measures(
            loss=loss,
            kl=float((np.expm1(log_ratio) - log_ratio).mean()),
            entropy=float(self.entropy[chosen].mean()),
            logprob_gap=float(np.abs(self.logprobs[chosen] - sampled).mean()),
        )


class Passes(Protocol):
    """The model's part, in whichever trainer holds it. Rows are the graded samples, group after group."""

    def score(self, exchanges: Sequence[Exchange], mask: Floats) -> TokenScores: ...

    def score_taught(self, by_row: Mapping[int, Exchange], mask: Floats) -> Floats:
        """The policy's log-probs of some rows' responses after other prompts, in the shape of the mask."""

    def backward(self, exchanges: Sequence[Exchange], gradient: Gradient) -> None: ...


def mask_of(samples: Sequence[Sample]) -> Floats:
    mask = np.zeros((len(samples), max(len(sample.chosen) for sample in samples)), dtype=np.float32)
    for row, sample in enumerate(samples):
        mask[row, : len(sample.chosen)] = sample.chosen
    return mask


class AlgorithmLoss:
    def __init__(
        self, algorithm: Algorithm, passes: Passes, prompter: Prompter, context_tokens: int | None, recipe: Grpo
    ) -> None:
        self._algorithm = algorithm
        self._passes = passes
        self._prompter = prompter
        self._context_tokens = context_tokens
        self._recipe = recipe

    def accumulate_gradient(self, groups: Sequence[DrawnGroup]) -> Measures:
        """The groups come with GRPO's advantages, and leave with what the strategy made of them."""
        groups = [group for group in groups if group.graded]
        rows = [(group, rollout) for group in groups for rollout in group.graded]
        samples = [group.samples[rollout.sample] for group, rollout in rows]
        if not any(sample.chosen.any() for sample in samples):
            return Measures()
        exchanges, mask = [sample.exchange for sample in samples], mask_of(samples)
        scores = self._passes.score(exchanges, mask)
        batch = self._batch(groups, scores, mask)
        gradient = self._algorithm.gradient(batch)
        pushes = gradient.pushes(batch.mask) if gradient.finite else [None] * len(rows)
        for (group, rollout), push in zip(rows, pushes, strict=True):
            group.note(rollout, advantage=push)
        if gradient.finite:
            self._passes.backward(exchanges, gradient)
        return scores.measures(samples, gradient.loss if gradient.finite else np.inf)

    def probe(self) -> tuple[float, ...]:
        batch = ordinary_batch(self._recipe)
        gradient = self._algorithm.gradient(batch)
        return tuple(gradient.pushes(batch.mask)) if gradient.finite else ()

    def _batch(self, groups: Sequence[DrawnGroup], scores: TokenScores, mask: Floats) -> Batch:
        rollouts = [rollout for group in groups for rollout in group.graded]
        taught = self._taught(groups) if self._algorithm.card.self_teacher else {}
        has_teacher = np.array([row in taught for row in range(len(rollouts))])
        return Batch(
            rewards=np.array([rollout.reward for rollout in rollouts], dtype=np.float32),
            group_index=np.repeat(np.arange(len(groups)), [len(group.graded) for group in groups]),
            has_teacher=has_teacher.astype(np.float32),
            mask=mask,
            advantages=np.array([[rollout.advantage] for rollout in rollouts], dtype=np.float32) * mask,
            logprobs=scores.logprobs,
            ref_logprobs=scores.ref_logprobs,
            teacher_logprobs=np.where(has_teacher[:, None], self._passes.score_taught(taught, mask), scores.logprobs),
            entropy=scores.entropy,
        )

    def _taught(self, groups: Sequence[DrawnGroup]) -> dict[int, Exchange]:
        """By row, each response after an earlier turn in which a correct sibling answered the same problem."""
        taught = {}
        context = self._context_tokens
        rows = [(group, rollout) for group in groups for rollout in group.graded]
        for row, (group, rollout) in enumerate(rows):
            if sibling := _correct_sibling(group, rollout):
                shown = Example(problem=group.problem.text, solution=sibling.text)
                [prompt] = self._prompter.prompts([group.problem.text], earlier=[shown])
                exchange = Exchange(prompt.tokens, group.samples[rollout.sample].exchange.response)
                if context is None or len(exchange.inputs) <= context:
                    taught[row] = exchange
        return taught


def _correct_sibling(group: DrawnGroup, rollout: Rollout) -> Rollout | None:
    others = (each for each in group.graded if each.sample != rollout.sample)
    return next((each for each in others if each.correct and not each.truncated), None)
