"""GRPO, from a step's prompts to its update. `common/rollouts.py` grades and rewards what is sampled.

Each batch of rollouts is used for one update, by the policy that sampled it. The importance ratio is therefore exactly
1, PPO's clip never acts, and the old log-probs are the new ones without their gradient. The loss is the mean, over all
the response tokens of the step that the model itself chose, of

    -advantage * ratio + kl_weight * KL(policy, starting model) - entropy_bonus * entropy

An algorithm strategy may replace the advantages, the loss or both; `algorithm.py` then makes the gradient.
"""

import math
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ade.engine.common.algorithm import AlgorithmLoss, TokenScores
from ade.engine.common.playing import MOST_LOST_IN_TRAINING, require_most
from ade.engine.common.prompts import Prompter
from ade.engine.common.responses import Spending, score_of
from ade.engine.common.rollouts import DrawnGroup, Measures, RolloutCollector, Update, credited, step_metrics
from ade.engine.common.tokens import Exchange, Sample, Tokens
from ade.engine.local.checkpoints import Checkpoints
from ade.engine.local.episodes import Samplers
from ade.engine.local.evaluation import evaluate
from ade.engine.local.learner import Learner
from ade.engine.local.logprobs import Entropy, ScoredTokens, micro_batches, score_tokens
from ade.engine.local.models import LoadedModel
from ade.engine.local.policy import Policy
from ade.engine.local.sampler import shared_length
from ade.engine.memory import require_room, work_of
from ade.engine.protocols import Report
from ade.records.base import derive_seed
from ade.records.compute import Device
from ade.records.jobs import ROLLOUTS_FILE, GrpoJob, Progress, StepMetrics, TrainResult
from ade.records.problems import Problem, Rollout
from ade.records.recipe import Decoding, Grpo
from ade.sandbox.process import Floats
from ade.scoring.strategies.algorithm import MAX_LOG_RATIO, Algorithm, Gradient

MEASURED_PROMPTS = 512
WATCHED_ONE_IN, FEWEST_WATCHED = 4, 4


def train(job: GrpoJob, model: LoadedModel, device: Device, folder: Path, report: Report) -> TrainResult:
    steps = min(job.recipe.steps, len(job.schedule))
    spending = Spending(folder)
    with ExitStack() as resources:
        trainer = _Trainer(job, model, device, spending, resources)
        checkpoints = Checkpoints(folder, job.key(model.digest), trainer.learner, ROLLOUTS_FILE)
        report(Progress(stage="train", done=checkpoints.steps_done, total=steps))
        for step in range(checkpoints.steps_done + 1, steps + 1):
            checkpoints.record(*trainer.step(step))
            if step % job.recipe.checkpoint_every == 0 or step == steps:
                if (selection := job.selection) and not selection.scores:
                    checkpoints.keep_last()
                elif selection:
                    grader = trainer.collector.grader
                    responses = evaluate(
                        trainer.samplers, trainer.learner.policy, trainer.prompter, grader, selection.evaluation
                    )
                    checkpoints.offer(score_of(responses), selection.order)
                checkpoints.save()
            report(Progress(stage="train", done=step, total=steps))
        probed = trainer.algorithm.probe() if trainer.algorithm else ()
    return checkpoints.finish().model_copy(update={"judge_usage": spending.take(), "probe_pushes": probed})


class _Trainer:
    def __init__(
        self, job: GrpoJob, model: LoadedModel, device: Device, spending: Spending, resources: ExitStack
    ) -> None:
        self._job = job
        self._recipe = recipe = job.recipe
        self.prompter = Prompter(model, job.prompting)
        prompts = [
            each.tokens for each in self.prompter.prompts([each.text for each in job.problems[:MEASURED_PROMPTS]])
        ]
        work = work_of(job, list(map(len, prompts)), shared_length(model.policy, prompts))
        plan = require_room(model.shape, work, model.precision, device)
        # Under LoRA the starting model is the same weights, with the adapter off.
        self._reference = model.policy
        trained = model if recipe.lora_rank else replace(model, policy=model.policy.copy())
        self.learner = Learner(trained, recipe, job.seed, plan)
        self.collector = RolloutCollector(job, spending, resources)
        self.algorithm = None
        if job.algorithm_source is not None:
            algorithm = resources.enter_context(Algorithm(job.algorithm_source, recipe, job.scoring.sandbox))
            passes = LocalPasses(self.learner, self._reference, recipe)
            self.algorithm = AlgorithmLoss(algorithm, passes, self.prompter, model.context_tokens, recipe)
        decoding = Decoding(
            temperature=recipe.temperature, max_tokens=job.max_tokens, thinking_budget=job.thinking_budget
        )
        self.samplers = Samplers(job, model, resources)
        self._sampler = self.samplers.of(self.learner.policy, decoding)

    def step(self, step: int) -> tuple[StepMetrics, list[Rollout]]:
        started = time.perf_counter()
        drawn = self.collector.draw(step, partial(self._roll_out, step))
        update = self._update(drawn.trained)
        return step_metrics(step, drawn, update, time.perf_counter() - started), drawn.rollouts

    def _roll_out(self, step: int, draw: int, problems: list[Problem]) -> list[DrawnGroup]:
        prompts = self.prompter.asking(problems)
        seed = derive_seed(self._job.seed, "rollouts", step, draw)
        siblings = self._sampler.sample(prompts, self._recipe.group_size, seed)
        require_most([each.episode for group in siblings for each in group], MOST_LOST_IN_TRAINING, self._job.scoring)
        return [DrawnGroup(problem, samples, []) for problem, samples in zip(problems, siblings, strict=True)]

    def _update(self, groups: list[DrawnGroup]) -> Update:
        if self.algorithm:
            measures = self.algorithm.accumulate_gradient(groups)
        else:
            samples = credited(groups)
            measures = self.learner.fitted(
                lambda policy, tokens: accumulate_gradient(policy, self._reference, samples, self._recipe, tokens)
            )
        if (grad_norm := self.learner.update(measures.loss)) is None:
            return Update.without_gradient(measures, groups)
        is_finite = math.isfinite(grad_norm) and math.isfinite(measures.loss)
        return Update(measures, grad_norm, skipped=None if is_finite else "non_finite")


def accumulate_gradient(
    policy: Policy, reference: Policy, samples: Sequence[tuple[Sample, float]], recipe: Grpo, micro_batch_tokens: int
) -> Measures:
    """Adds the loss's gradient to the policy's weights, from samples and their advantages."""
    total_tokens = sum(int(sample.chosen.sum()) for sample, _ in samples)
    if not total_tokens:
        return Measures()
    # A sample whose loss is zero is measured, but needs no backward pass.
    regularized = recipe.kl_weight > 0 or recipe.entropy_bonus > 0
    teaching = [(sample, advantage) for sample, advantage in samples if regularized or advantage != 0]
    idle = [(sample, advantage) for sample, advantage in samples if not regularized and advantage == 0]
    # A KL that is only watched, and not in the loss, is worth a pass of the starting model over some of the groups.
    prompts = list(dict.fromkeys(sample.exchange.prompt for sample, _ in samples))
    watched = set(prompts[:: 1 if recipe.kl_weight else max(min(len(prompts) // FEWEST_WATCHED, WATCHED_ONE_IN), 1)])
    sums = torch.zeros(4, dtype=torch.float64, device=policy.model.device)
    for part, weight in ((teaching, 1 / total_tokens), (idle, 0.0)):
        for indices in micro_batches(policy, [sample.exchange for sample, _ in part], micro_batch_tokens):
            sums += _summed(policy, reference, [part[index] for index in indices], recipe, weight, watched)
    loss, kl, entropy, gap = sums.tolist()
    watched_tokens = sum(int(sample.chosen.sum()) for sample, _ in samples if sample.exchange.prompt in watched)
    return Measures(loss / total_tokens, kl / max(watched_tokens, 1), entropy / total_tokens, gap / total_tokens)


def _summed(
    policy: Policy,
    reference: Policy,
    batch: list[tuple[Sample, float]],
    recipe: Grpo,
    weight: float,
    watched: Collection[Tokens],
) -> Tensor:
    """The loss, KL, entropy and sampler-trainer gap, over the tokens that the model chose. Each has `weight`."""
    exchanges, device = [sample.exchange for sample, _ in batch], policy.model.device

    def of_tokens(values: Iterable[float]) -> Tensor:
        return torch.from_numpy(np.repeat(list(values), [len(each.response) for each in exchanges])).to(device)

    chosen = torch.from_numpy(np.concatenate([sample.chosen for sample, _ in batch])).to(device)
    sampled = torch.from_numpy(np.concatenate([sample.logprobs for sample, _ in batch])).to(device)
    advantage, starting = of_tokens(value for _, value in batch).float(), torch.zeros_like(sampled)
    compared = of_tokens(each.prompt in watched for each in exchanges)
    if own := [each for each in exchanges if each.prompt in watched]:
        starting[compared] = score_tokens(reference, own, recipe.temperature, entropy="none").logprobs

    def losses(places: Tensor | slice, scores: ScoredTokens) -> Tensor:
        terms = -advantage[places] * (scores.logprobs - scores.logprobs.detach()).exp()
        if recipe.kl_weight:
            terms = terms + recipe.kl_weight * kl_estimate(scores.logprobs, starting[places])
        return (terms - recipe.entropy_bonus * scores.entropy)[chosen[places]]

    def loss(places: Tensor | slice, scores: ScoredTokens) -> Tensor:
        return weight * losses(places, scores).sum()

    entropy: Entropy = "differentiable" if recipe.entropy_bonus else "measured"
    current = score_tokens(policy, exchanges, recipe.temperature, entropy, loss if weight else None)
    kl, gap = kl_estimate(current.logprobs, starting)[chosen & compared], (current.logprobs - sampled).abs()
    terms = (losses(slice(None), current), kl, current.entropy[chosen], gap[chosen])
    return torch.stack([each.sum(dtype=torch.float64) for each in terms])


def kl_estimate(logprobs: Tensor, reference: Tensor) -> Tensor:
    """The `k3` estimator, which is never negative."""
    log_ratio = (reference - logprobs).clamp(-MAX_LOG_RATIO, MAX_LOG_RATIO)
    return log_ratio.expm1() - log_ratio


class LocalPasses:
    """The passes through the model for an algorithm strategy: first without gradients, then with its slopes."""

    def __init__(self, learner: Learner, reference: Policy, recipe: Grpo) -> None:
        self._learner = learner
        self._reference = reference
        self._temperature = recipe.temperature

    def score(self, exchanges: Sequence[Exchange], mask: Floats) -> TokenScores:
        by_row = dict(enumerate(exchanges))
        logprobs, entropy = self._learner.fitted(partial(self._score, by_row, mask, "measured"))
        starting, _ = self._learner.fitted(lambda _, tokens: self._score(by_row, mask, "none", self._reference, tokens))
        return TokenScores(logprobs, entropy, ref_logprobs=starting)

    def score_taught(self, by_row: Mapping[int, Exchange], mask: Floats) -> Floats:
        return self._learner.fitted(partial(self._score, by_row, mask, "none"))[0]

    def backward(self, exchanges: Sequence[Exchange], gradient: Gradient) -> None:
        self._learner.fitted(partial(self._backward, exchanges, gradient))

    def _backward(self, exchanges: Sequence[Exchange], gradient: Gradient, policy: Policy, tokens: int) -> None:
        entropy: Entropy = "differentiable" if gradient.entropy.any() else "none"
        rows = np.flatnonzero(gradient.logprobs.any(axis=1) | gradient.entropy.any(axis=1)).tolist()
        for indices in micro_batches(policy, [exchanges[row] for row in rows], tokens):
            part = [exchanges[rows[index]] for index in indices]
            cells = _places([rows[index] for index in indices], part)
            slopes = torch.from_numpy(np.stack([gradient.logprobs[cells], gradient.entropy[cells]]))
            loss = partial(_along, slopes.to(policy.model.device, torch.float32))
            score_tokens(policy, part, self._temperature, entropy, loss)

    def _score(
        self, by_row: Mapping[int, Exchange], mask: Floats, entropy: Entropy, policy: Policy, tokens: int
    ) -> tuple[Floats, Floats]:
        """Log-probs and entropies in the shape of the mask, and zero where it is."""
        rows, exchanges = list(by_row), list(by_row.values())
        tables = np.zeros((2, *mask.shape), dtype=np.float32)
        for indices in micro_batches(policy, exchanges, tokens):
            part = [exchanges[index] for index in indices]
            scores = score_tokens(policy, part, self._temperature, entropy)
            places = _places([rows[index] for index in indices], part)
            tables[0][places], tables[1][places] = scores.logprobs.cpu().numpy(), scores.entropy.cpu().numpy()
        tables[:, mask == 0] = 0
        return tables[0], tables[1]


def _along(slopes: Tensor, places: Tensor | slice, scores: ScoredTokens) -> Tensor:
    return (slopes[:, places] * torch.stack([scores.logprobs, scores.entropy])).sum()


def _places(rows: Sequence[int], exchanges: Sequence[Exchange]) -> tuple[list[int], list[int]]:
    """The row and the column of each response token, the responses laid end to end."""
    return (
        [row for row, exchange in zip(rows, exchanges, strict=True) for _ in exchange.response],
        [column for exchange in exchanges for column in range(len(exchange.response))],
    )
