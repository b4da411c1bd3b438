"""GRPO, from a step's prompts to its update. `common/rollouts.py` grades and rewards what is sampled.

Each batch of rollouts is used for one update, by the policy that sampled it. The importance ratio is therefore exactly
1, PPO's clip never acts, and the old log-probs are the new ones without their gradient. The loss is the mean, over all
the response tokens of the step that the model itself chose, of

    -advantage * ratio + kl_weight * KL(policy, starting model) - entropy_bonus * entropy

An algorithm strategy may replace the advantages, the loss or both; `algorithm.py` then makes the gradient.
"""

import math
import time
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ade.engine.common.algorithm import AlgorithmLoss
from ade.engine.common.prompts import Prompter
from ade.engine.common.responses import Spending, score_of
from ade.engine.common.rollouts import DrawnGroup, Measures, RolloutCollector, Update, credited, step_metrics
from ade.engine.common.tokens import Sample
from ade.engine.local.checkpoints import Checkpoints
from ade.engine.local.evaluation import evaluate
from ade.engine.local.logprobs import Entropy, LocalPasses, micro_batches, score_tokens
from ade.engine.local.models import LoadedModel, Policy
from ade.engine.local.sampler import Sampler
from ade.engine.protocols import Report
from ade.records.base import derive_seed
from ade.records.jobs import ROLLOUTS_FILE, GrpoJob, Progress, StepMetrics, TrainResult
from ade.records.problems import Problem, Rollout
from ade.records.recipe import Decoding, Grpo
from ade.scoring.strategies.algorithm import MAX_LOG_RATIO, Algorithm


def train(job: GrpoJob, model: LoadedModel, folder: Path, report: Report) -> TrainResult:
    steps = min(job.recipe.steps, len(job.schedule))
    spending = Spending(folder)
    with ExitStack() as resources:
        trainer = _Trainer(job, model, spending, resources)
        checkpoints = Checkpoints(folder, job.key(model.digest), trainer.policy, trainer.optimizer, ROLLOUTS_FILE)
        report(Progress(stage="train", done=checkpoints.steps_done, total=steps))
        for step in range(checkpoints.steps_done + 1, steps + 1):
            checkpoints.record(*trainer.step(step))
            if step % job.recipe.checkpoint_every == 0 or step == steps:
                if (selection := job.selection) and not selection.scores:
                    checkpoints.keep_last()
                elif selection:
                    grader = trainer.collector.grader
                    responses = evaluate(model, trainer.policy, trainer.prompter, grader, selection.evaluation)
                    checkpoints.offer(score_of(responses), selection.order)
                checkpoints.save()
            report(Progress(stage="train", done=step, total=steps))
        probed = trainer.algorithm.probe() if trainer.algorithm else ()
    return checkpoints.finish(model).model_copy(update={"judge_usage": spending.take(), "probe_pushes": probed})


class _Trainer:
    def __init__(self, job: GrpoJob, model: LoadedModel, spending: Spending, resources: ExitStack) -> None:
        self._job = job
        self._recipe = recipe = job.recipe
        self._reference = model.policy
        self.policy = model.policy.copy()
        self.optimizer = torch.optim.AdamW(
            self.policy.model.parameters(), lr=recipe.learning_rate, weight_decay=recipe.weight_decay, fused=True
        )
        self.prompter = Prompter(model, job.prompting)
        self.collector = RolloutCollector(job, spending, resources)
        self.algorithm = None
        if job.algorithm_source is not None:
            algorithm = resources.enter_context(Algorithm(job.algorithm_source, recipe, job.scoring.sandbox))
            passes = LocalPasses(self.policy, self._reference, recipe)
            self.algorithm = AlgorithmLoss(algorithm, passes, self.prompter, model.context_tokens, recipe)
        decoding = Decoding(
            temperature=recipe.temperature, max_tokens=job.max_tokens, thinking_budget=job.thinking_budget
        )
        self._sampler = Sampler(model, self.policy, decoding)

    def step(self, step: int) -> tuple[StepMetrics, list[Rollout]]:
        started = time.perf_counter()
        drawn = self.collector.draw(step, partial(self._roll_out, step))
        update = self._update(drawn.trained)
        return step_metrics(step, drawn, update, time.perf_counter() - started), drawn.rollouts

    def _roll_out(self, step: int, draw: int, problems: list[Problem]) -> list[DrawnGroup]:
        prompts = self.prompter.prompts([problem.text for problem in problems])
        seed = derive_seed(self._job.seed, "rollouts", step, draw)
        siblings = self._sampler.sample(prompts, self._recipe.group_size, seed)
        return [DrawnGroup(problem, samples, []) for problem, samples in zip(problems, siblings, strict=True)]

    def _update(self, groups: list[DrawnGroup]) -> Update:
        if self.algorithm:
            measures = self.algorithm.accumulate_gradient(groups)
        else:
            measures = accumulate_gradient(self.policy, self._reference, credited(groups), self._recipe)
        weights = [weight for weight in self.policy.model.parameters() if weight.grad is not None]
        if not weights:
            return Update.without_gradient(measures, groups)
        grad_norm = float(torch.nn.utils.clip_grad_norm_(weights, self._recipe.max_grad_norm))
        is_finite = math.isfinite(grad_norm) and math.isfinite(measures.loss)
        if is_finite:
            self.optimizer.step()
        self.optimizer.zero_grad()
        return Update(measures, grad_norm, skipped=None if is_finite else "non_finite")


def accumulate_gradient(
    policy: Policy, reference: Policy, samples: Sequence[tuple[Sample, float]], recipe: Grpo
) -> Measures:
    """Adds the loss's gradient to the policy's weights, from samples and their advantages."""
    total_tokens = sum(int(sample.chosen.sum()) for sample, _ in samples)
    if not total_tokens:
        return Measures()
    # A sample whose loss is zero is measured, but needs no backward pass.
    regularized = recipe.kl_weight > 0 or recipe.entropy_bonus > 0
    teaching = [(sample, advantage) for sample, advantage in samples if regularized or advantage != 0]
    idle = [(sample, advantage) for sample, advantage in samples if not regularized and advantage == 0]
    sums = torch.zeros(4, dtype=torch.float64, device=policy.model.device)
    for part, needs_gradient in ((teaching, True), (idle, False)):
        for indices in micro_batches(policy, [sample.exchange for sample, _ in part], recipe.micro_batch_tokens):
            with torch.set_grad_enabled(needs_gradient):
                loss, *others = _token_terms(policy, reference, [part[index] for index in indices], recipe)
            if needs_gradient:
                (loss.sum() / total_tokens).backward()
            sums += torch.stack([loss, *others]).detach().sum(dim=1, dtype=torch.float64)
    return Measures(*(sums / total_tokens).tolist())


def _token_terms(
    policy: Policy, reference: Policy, batch: list[tuple[Sample, float]], recipe: Grpo
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The loss, KL, entropy and sampler-trainer gap of each token that the model chose."""
    exchanges = [sample.exchange for sample, _ in batch]
    with torch.no_grad():
        starting = score_tokens(reference, exchanges, recipe.temperature, entropy="none")
    entropy_use: Entropy = "differentiable" if recipe.entropy_bonus else "measured"
    current = score_tokens(policy, exchanges, recipe.temperature, entropy_use)

    device = policy.model.device
    chosen = torch.from_numpy(np.concatenate([sample.chosen for sample, _ in batch])).to(device)
    sampled = torch.from_numpy(np.concatenate([sample.logprobs for sample, _ in batch])).to(device)[chosen]
    advantage = torch.tensor([value for sample, value in batch for _ in sample.exchange.response]).to(sampled)[chosen]
    logprobs, entropy = current.logprobs[chosen], current.entropy[chosen]

    kl = kl_estimate(logprobs, starting.logprobs[chosen])
    ratio = (logprobs - logprobs.detach()).exp()
    loss = -advantage * ratio + recipe.kl_weight * kl - recipe.entropy_bonus * entropy
    return loss, kl, entropy, (logprobs - sampled).abs()


def kl_estimate(logprobs: Tensor, reference: Tensor) -> Tensor:
    """The `k3` estimator, which is never negative."""
    log_ratio = (reference - logprobs).clamp(-MAX_LOG_RATIO, MAX_LOG_RATIO)
    return log_ratio.expm1() - log_ratio
