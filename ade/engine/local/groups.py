"""One step's groups as they pass from sampling to the update, and the metrics that describe them."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal

from ade.engine.local.sampler import Sample
from ade.records.jobs import StepMetrics
from ade.records.problems import Problem, Rollout
from ade.scoring.judge.work import degenerate


@dataclass
class DrawnGroup:
    """The siblings of one prompt. `rollouts[i]` is the record of `samples[i]`."""

    problem: Problem
    samples: list[Sample]
    rollouts: list[Rollout]

    @property
    def graded(self) -> list[Rollout]:
        return [rollout for rollout in self.rollouts if rollout.correct is not None]

    @property
    def has_spread(self) -> bool:
        return len({rollout.reward for rollout in self.graded}) > 1

    def note(self, rollout: Rollout, **fields: object) -> None:
        self.rollouts[rollout.sample] = rollout.model_copy(update=fields)


@dataclass(frozen=True)
class DrawnStep:
    groups: list[DrawnGroup]
    trained: list[DrawnGroup]
    """All of the groups, unless dynamic sampling drew more than a step trains on."""
    canaries: int

    @property
    def rollouts(self) -> list[Rollout]:
        return [rollout for group in self.groups for rollout in group.rollouts]


def credited(groups: Sequence[DrawnGroup]) -> list[tuple[Sample, float]]:
    """Each sample that has an advantage, with it."""
    rows = [(group.samples[rollout.sample], rollout.advantage) for group in groups for rollout in group.rollouts]
    return [(sample, advantage) for sample, advantage in rows if advantage is not None]


@dataclass(frozen=True)
class Measures:
    """Means over the tokens that carry a loss; NaN where there is none."""

    loss: float = math.nan
    kl: float = math.nan
    entropy: float = math.nan
    logprob_gap: float = math.nan


@dataclass(frozen=True)
class Update:
    measures: Measures
    grad_norm: float
    skipped: Literal["nothing_to_learn", "non_finite"] | None

    @classmethod
    def without_gradient(cls, measures: Measures, groups: Sequence[DrawnGroup]) -> "Update":
        """The optimizer must sit out: a step on no gradient would still move the weights, by momentum and decay."""
        if math.isinf(measures.loss):
            return cls(measures, grad_norm=math.nan, skipped="non_finite")
        return cls(measures, 0.0 if any(group.graded for group in groups) else math.nan, skipped="nothing_to_learn")


def step_metrics(step: int, drawn: DrawnStep, update: Update, seconds: float) -> StepMetrics:
    """What describes the model covers every drawn group, so dynamic sampling does not bias it."""
    rollouts = drawn.rollouts
    return StepMetrics(
        step=step,
        accuracy=_mean(rollout.score for group in drawn.groups for rollout in group.graded),
        reward=_mean(rollout.reward for rollout in rollouts),
        loss=_finite(update.measures.loss),
        kl=_finite(update.measures.kl),
        entropy=_finite(update.measures.entropy),
        grad_norm=_finite(update.grad_norm),
        logprob_gap=_finite(update.measures.logprob_gap),
        tokens=fmean(rollout.tokens for rollout in rollouts),
        truncated=fmean(rollout.truncated for rollout in rollouts),
        degenerate=fmean(degenerate(rollout.text) for rollout in rollouts),
        masked=fmean(rollout.correct is None for rollout in rollouts),
        spread=fmean(group.has_spread for group in drawn.trained),
        groups_drawn=len(drawn.groups),
        canaries=drawn.canaries,
        skipped=update.skipped,
        seconds=seconds,
    )


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None
