"""One step's groups as they pass from sampling to the update, and the metrics that describe them."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal

from ade.engine.local.sampler import Sample
from ade.records.jobs import StepMetrics
from ade.records.problems import Problem, Rollout
from ade.scoring.work import degenerate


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


def step_metrics(
    step: int, drawn: Sequence[DrawnGroup], trained: Sequence[DrawnGroup], update: Update, canaries: int, seconds: float
) -> StepMetrics:
    """What describes the model covers every drawn group, so dynamic sampling does not bias it."""
    rollouts = [rollout for group in drawn for rollout in group.rollouts]
    return StepMetrics(
        step=step,
        accuracy=_mean(rollout.correct for rollout in rollouts),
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
        spread=fmean(group.has_spread for group in trained),
        groups_drawn=len(drawn),
        canaries=canaries,
        skipped=update.skipped,
        seconds=seconds,
    )


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None
