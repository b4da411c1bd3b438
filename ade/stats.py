"""Paired intervals that treat both training seeds and problems as random.

`docs/how-it-works/statistics.md` derives them.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from ade.records.verdicts import ConfirmationVerdict, Interval, Settling

CONFIDENCE = 0.95
POWER = 0.8
FULL_SCALE = 100.0
RULE_OF_THREE = 300.0
MOST_SEEDS = 30
SMALLEST_GAIN_OF_INTEREST = 1.0

Matrix = NDArray[np.float64]


@dataclass(frozen=True)
class Arm:
    """One strategy's scores in points: for each problem set, a row for each seed and a column for each problem."""

    sets: Sequence[Matrix]
    trained: bool = True

    @property
    def seeds(self) -> int:
        return len(self.sets[0])

    @property
    def seed_means(self) -> Matrix:
        means: Matrix = np.mean([scores.mean(axis=1) for scores in self.sets], axis=0)
        return means

    @property
    def seed_variance(self) -> float:
        return float(self.seed_means.var(ddof=1))

    @property
    def residual_variance(self) -> float:
        """The part of `seed_variance` that comes from drawing few samples of few problems."""
        total = 0.0
        for scores in self.sets:
            seeds, problems = scores.shape
            residuals = scores - scores.mean(axis=0) - scores.mean(axis=1, keepdims=True) + scores.mean()
            total += float((residuals**2).sum()) / ((seeds - 1) * (problems - 1)) / problems
        return total / len(self.sets) ** 2

    @property
    def problems(self) -> int:
        return sum(scores.shape[1] for scores in self.sets)


@dataclass(frozen=True)
class Noise:
    """The variance of a difference, in the parts that seeds, problems, or both together shrink."""

    seed: float
    problem: float
    residual: float

    def detectable(self, seeds: int, problems_factor: float = 1.0) -> float:
        """The smallest true gain whose interval clears zero with probability `POWER`."""
        variance = self.seed / seeds + (self.problem + self.residual / seeds) / problems_factor
        freedom = 2 * (seeds - 1) if seeds > 1 else math.inf
        return (_quantile((1 + CONFIDENCE) / 2, freedom) + _quantile(POWER, freedom)) * math.sqrt(variance)


def compare(arm: Arm, other: Arm, seeded: Arm | None = None) -> Interval:
    """`arm` less `other`, as the mean over the sets. An arm with one seed borrows the seed variance of `seeded`."""
    problem_term = _problem_term(arm, other)
    parts = [(problem_term, arm.problems - len(arm.sets))]
    lenders = _seed_weights((arm, other), seeded)
    for lender, weight in lenders:
        parts.append((weight * lender.seed_variance, lender.seeds - 1))
        parts.append((-weight * lender.residual_variance, (lender.seeds - 1) * (lender.problems - len(lender.sets))))
    variance = max(sum(term for term, _ in parts), problem_term)
    half = margin(math.sqrt(variance), _freedom(variance, parts)) if variance > 0 else 0.0
    # N problems on which the arms agree leave room for 3/N of all problems on which they do not.
    half = max(half, RULE_OF_THREE / arm.problems)
    value = float(arm.seed_means.mean() - other.seed_means.mean())
    covers = "seeds_and_sampling" if lenders else "sampling_only"
    low, high = max(value - half, -FULL_SCALE), min(value + half, FULL_SCALE)
    return Interval.model_validate({"value": value, "low": low, "high": high, "covers": covers})


def margin(standard_error: float, freedom: float) -> float:
    """Half the width of an interval."""
    return _quantile((1 + CONFIDENCE) / 2, freedom) * standard_error


def verdict(delta: Interval) -> ConfirmationVerdict:
    if delta.low > 0:
        return "confirmed"
    return "worse" if delta.high < 0 else "not_confirmed"


def settling(arm: Arm, other: Arm) -> Settling:
    """The fewest seeds that would tell the observed gain from none, with more problems where seeds cannot."""
    residual = arm.residual_variance + other.residual_variance
    noise = Noise(
        seed=max(arm.seed_variance + other.seed_variance - residual, 0.0),
        problem=max(_problem_term(arm, other) - residual / arm.seeds, 0.0),
        residual=residual,
    )
    gain = max(float(arm.seed_means.mean() - other.seed_means.mean()), SMALLEST_GAIN_OF_INTEREST)
    most_seeds, factor = max(MOST_SEEDS, 2 * arm.seeds), 1
    while noise.detectable(most_seeds, factor) > gain:
        if noise.detectable(most_seeds, math.inf) > gain / math.sqrt(2):
            most_seeds *= 2
        else:
            factor *= 2
    seeds = next(n for n in range(arm.seeds + 1, most_seeds + 1) if noise.detectable(n, factor) <= gain)
    return Settling(gain=gain, seeds=seeds, problems=arm.problems * factor)


def _problem_term(arm: Arm, other: Arm) -> float:
    differences = [ours.mean(axis=0) - theirs.mean(axis=0) for ours, theirs in zip(arm.sets, other.sets, strict=True)]
    return sum(float(each.var(ddof=1)) / len(each) for each in differences) / len(differences) ** 2


def _seed_weights(arms: Sequence[Arm], seeded: Arm | None) -> list[tuple[Arm, float]]:
    """Each estimate of seed variance with its weight. One estimate used twice is one term, or its freedom doubles."""
    weights: dict[int, tuple[Arm, float]] = {}
    for arm in arms:
        lender = arm if arm.seeds > 1 else seeded
        if arm.trained and lender is not None and lender.seeds > 1:
            weights[id(lender)] = (lender, weights.get(id(lender), (lender, 0.0))[1] + 1 / arm.seeds)
    return list(weights.values())


def _freedom(variance: float, parts: Sequence[tuple[float, int]]) -> float:
    """Satterthwaite's. Terms that nearly cancel would send it towards zero, and the interval towards infinity."""
    estimate = variance**2 / sum(term**2 / freedom for term, freedom in parts)
    return max(estimate, min(freedom for _, freedom in parts))


def _quantile(probability: float, freedom: float) -> float:
    return float(stdtrit(freedom, probability))
