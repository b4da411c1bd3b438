"""SFT, from an epoch's order to its checkpoint.

The loss is the mean, over all the assistant's tokens in a batch, of their negative log-probs.
"""

import math
import time
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import torch

from ade.engine.common.prompts import Prompter
from ade.engine.common.responses import Spending, score_of
from ade.engine.common.sft_examples import SftExample, sft_examples
from ade.engine.common.sft_schedule import batches, learning_rate, steps_per_epoch
from ade.engine.common.tokens import Exchange
from ade.engine.local.checkpoints import Checkpoints
from ade.engine.local.episodes import Samplers
from ade.engine.local.evaluation import evaluate
from ade.engine.local.learner import Learner
from ade.engine.local.logprobs import micro_batches, score_tokens
from ade.engine.local.models import LoadedModel
from ade.engine.local.policy import Policy
from ade.engine.local.sampler import shared_length
from ade.engine.memory import require_room, work_of
from ade.engine.protocols import Report
from ade.records.compute import Device
from ade.records.jobs import CONSUMED_FILE, Consumed, Progress, SftJob, SftStep, TrainResult

LOSS_BATCH_TOKENS = 1024


def train(job: SftJob, model: LoadedModel, device: Device, folder: Path, report: Report) -> TrainResult:
    """Without LoRA it trains `model` itself: SFT needs no reference policy."""
    key, model = job.key(model.digest), model.grown(job.recipe.added_tokens)
    trainer = _Trainer(job, model, device)
    prompter = Prompter(model, job.prompting)
    checkpoints = Checkpoints(folder, key, trainer.learner, CONSUMED_FILE)
    report(Progress(stage="train", done=checkpoints.steps_done, total=trainer.steps))
    with Spending(folder).grader(job) as grader, ExitStack() as resources:
        samplers = Samplers(job, model, resources)
        for epoch in range(checkpoints.steps_done // trainer.steps_per_epoch + 1, job.recipe.epochs + 1):
            selection, patience = job.selection, job.recipe.patience
            if selection and patience and checkpoints.since_gain(selection.order) >= patience:
                break
            # A broken grader should end the job before an epoch is spent, not after.
            canaries = grader.check_canaries(selection.evaluation.problems) if selection and selection.scores else 0
            for batch in trainer.batches(epoch):
                checkpoints.record(*trainer.step(checkpoints.steps_done + 1, epoch, batch, canaries))
                canaries = 0
                report(Progress(stage="train", done=checkpoints.steps_done, total=trainer.steps))
            if selection and not selection.scores:
                checkpoints.keep_last()
            elif selection:
                responses = evaluate(samplers, trainer.learner.policy, prompter, grader, selection.evaluation)
                checkpoints.offer(score_of(responses), selection.order)
            checkpoints.save()
    return checkpoints.finish().model_copy(update={"judge_usage": Spending(folder).take()})


class _Trainer:
    def __init__(self, job: SftJob, model: LoadedModel, device: Device) -> None:
        self._recipe = recipe = job.recipe
        self._job = job
        self._examples = sft_examples(model, job.prompting, job.trajectories)
        self._limit = min(recipe.max_tokens, model.context_tokens or recipe.max_tokens)
        self.steps_per_epoch = steps_per_epoch(job)
        self.steps = recipe.epochs * self.steps_per_epoch
        inputs = [each.exchanges[-1].inputs[: self._limit] for each in self._examples]
        work = work_of(job, list(map(len, inputs)), shared_length(model.policy, inputs))
        self.learner = Learner(model, recipe, job.seed, require_room(model.shape, work, model.precision, device))

    def batches(self, epoch: int) -> list[list[SftExample]]:
        return [[self._examples[place] for place in batch] for batch in batches(self._job, epoch)]

    def step(self, step: int, epoch: int, batch: list[SftExample], canaries: int) -> tuple[SftStep, list[Consumed]]:
        started = time.perf_counter()
        kept = [example.within(self._limit) for example in batch]
        tokens = [sum(len(exchange.response) for exchange in exchanges) for exchanges in kept]
        losses = self.learner.fitted(partial(accumulate_gradient, kept))
        loss, rate = _mean(sum(losses), sum(tokens)), learning_rate(self._recipe, step, self.steps)
        grad_norm = self.learner.update(sum(losses), rate)
        is_finite = loss is not None and grad_norm is not None and math.isfinite(grad_norm)

        consumed = [
            Consumed(
                step=step,
                epoch=epoch,
                trajectory_id=example.trajectory_id,
                tokens=count,
                truncated=example.length > self._limit,
                loss=_mean(total, count),
                length=example.length,
            )
            for example, count, total in zip(batch, tokens, losses, strict=True)
        ]
        metrics = SftStep(
            step=step,
            epoch=epoch,
            loss=loss,
            grad_norm=grad_norm if is_finite else None,
            learning_rate=rate,
            tokens=sum(tokens),
            truncated=sum(each.truncated for each in consumed) / len(consumed),
            canaries=canaries,
            skipped=None if is_finite else "non_finite" if sum(tokens) else "nothing_to_learn",
            seconds=time.perf_counter() - started,
        )
        return metrics, consumed


def accumulate_gradient(batch: Sequence[Sequence[Exchange]], policy: Policy, micro_batch_tokens: int) -> list[float]:
    """Adds the loss's gradient to the policy's weights, and returns each trajectory's summed loss."""
    exchanges = [exchange for trajectory in batch for exchange in trajectory]
    owners = [owner for owner, trajectory in enumerate(batch) for _ in trajectory]
    total_tokens = sum(len(exchange.response) for exchange in exchanges)
    losses = [0.0] * len(batch)
    for indices in micro_batches(policy, exchanges, micro_batch_tokens):
        part = [exchanges[index] for index in indices]
        scored = score_tokens(policy, part, 1, "none", lambda _, scores: -scores.logprobs.sum() / total_tokens)
        by_exchange = scored.logprobs.cpu().split([len(exchange.response) for exchange in part])
        for index, own in zip(indices, by_exchange, strict=True):
            losses[owners[index]] -= float(own.sum())
    return losses


def losses(model: LoadedModel, examples: Sequence[SftExample], report: Report) -> tuple[float | None, ...]:
    """Each trajectory's mean loss under the model as it is."""
    kept = [example.within(model.context_tokens or example.length) for example in examples]
    exchanges = [exchange for trajectory in kept for exchange in trajectory]
    owners = [owner for owner, trajectory in enumerate(kept) for _ in trajectory]
    totals, done = [0.0] * len(kept), 0
    with torch.inference_mode():
        for indices in micro_batches(model.policy, exchanges, LOSS_BATCH_TOKENS):
            report(Progress(stage="measure", done=done, total=len(exchanges)))
            part = [exchanges[index] for index in indices]
            logprobs = score_tokens(model.policy, part, temperature=1, entropy="none").logprobs
            for index, own in zip(indices, logprobs.cpu().split([len(each.response) for each in part]), strict=True):
                totals[owners[index]] -= float(own.sum())
            done += len(part)
    return tuple(_mean(total, sum(len(each.response) for each in own)) for total, own in zip(totals, kept, strict=True))


def _mean(total: float, count: int) -> float | None:
    return total / count if count and math.isfinite(total) else None
