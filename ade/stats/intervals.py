"""Intervals that treat both training seeds and problems as random.

`docs/how-it-works/statistics.md` derives them.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from ade.records.verdicts import ConfirmationVerdict, Interval, Settling

CONFIDENCE = 0.95
TAIL = (1 - CONFIDENCE) / 2
POWER = 0.8
FULL_SCALE = 100.0
RULE_OF_THREE = 300.0
MOST_SEEDS = 30
SMALLEST_GAIN_OF_INTEREST = 1.0
MOST_BORROWED_FREEDOM = 8
"""Pairs of strategies differ in their spread, so no number of other pairs makes one pair's spread known."""

Matrix = NDArray[np.float64]


@dataclass(frozen=True)
class Arm:
    """One strategy's scores in points: for each problem set, a row for each seed and a column for each problem."""

    sets: Sequence[Matrix]
    trained: bool = True

    def __sub__(self, other: "Arm") -> "Arm":
        """The differences on the seeds that both have. Row by row, the arms have the same seeds."""
        shared = min(self.seeds, other.seeds)
        return Arm([ours[:shared] - theirs[:shared] for ours, theirs in zip(self.sets, other.sets, strict=True)])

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
class Spread:
    """How many times more a difference varies between seeds than its problems alone would make it.

    Two strategies that part ways on many problems also differ much from seed to seed, so this ratio carries over from
    one pair of strategies to another, where the variance itself does not.
    """

    ratio: float
    freedom: int

    @classmethod
    def of(cls, arm: Arm) -> "Spread | None":
        if arm.seeds < 2 or not (residual := arm.residual_variance):
            return None
        return cls(arm.seed_variance / residual, arm.seeds - 1)

    @classmethod
    def pooled(cls, spreads: Iterable["Spread | None"]) -> "Spread | None":
        known = [each for each in spreads if each]
        if not (freedom := sum(each.freedom for each in known)):
            return None
        ratio = sum(each.ratio * each.freedom for each in known) / freedom
        return cls(ratio, min(freedom, MOST_BORROWED_FREEDOM))


@dataclass(frozen=True)
class Noise:
    """The variance of a paired difference, in the parts that seeds, problems, or both together shrink."""

    seed: float
    problem: float
    residual: float

    def detectable(self, seeds: int, problems_factor: float = 1.0, borrowed_freedom: int = 0) -> float:
        """The smallest true gain whose interval clears zero with probability `POWER`."""
        variance = self.seed / seeds + (self.problem + self.residual / seeds) / problems_factor
        freedom = seeds - 1 + borrowed_freedom or math.inf
        return (_quantile(1 - TAIL, freedom) + _quantile(POWER, freedom)) * math.sqrt(variance)


def paired(difference: Arm, borrowed: Spread | None = None, tail: float = TAIL) -> Interval:
    """The mean of differences that are paired by seed and by problem. `borrowed` is the spread of other pairs."""
    seeds, problem_term = difference.seeds, _problem_term(difference)
    parts = [(problem_term, difference.problems - len(difference.sets))]
    residual = difference.residual_variance if seeds > 1 else problem_term
    estimates = [(difference.seed_variance, seeds - 1)] if seeds > 1 else []
    estimates += [(borrowed.ratio * residual, borrowed.freedom)] if borrowed else []
    if freedom := sum(weight for _, weight in estimates):
        # Seeds that agree better than sampling allows do so by luck, and must not pass for a spread that is known.
        between_seeds = max(sum(variance * weight for variance, weight in estimates) / freedom, residual)
        parts += [(between_seeds / seeds, freedom), (-residual / seeds, max(seeds - 1, 1) * parts[0][1])]
    value = float(difference.seed_means.mean())
    return _interval(value, parts, difference.problems, tail)


def compare(arm: Arm, other: Arm, seeded: Arm | None = None, tail: float = TAIL) -> Interval:
    """`arm` less `other`, where they share problems and no seeds. One seed borrows the seed variance of `seeded`."""
    means = Arm([ours.mean(axis=0, keepdims=True) for ours in arm.sets])
    means -= Arm([theirs.mean(axis=0, keepdims=True) for theirs in other.sets])
    parts = [(_problem_term(means), arm.problems - len(arm.sets))]
    for lender, weight in _seed_weights((arm, other), seeded):
        parts.append((weight * max(lender.seed_variance, lender.residual_variance), lender.seeds - 1))
        parts.append((-weight * lender.residual_variance, (lender.seeds - 1) * (lender.problems - len(lender.sets))))
    return _interval(float(arm.seed_means.mean() - other.seed_means.mean()), parts, arm.problems, tail)


def _interval(value: float, parts: Sequence[tuple[float, int]], problems: int, tail: float) -> Interval:
    """From the terms of its variance, each with its degrees of freedom. The first is that of the problems."""
    variance = max(sum(term for term, _ in parts), parts[0][0])
    half = _quantile(1 - tail, _freedom(variance, parts)) * math.sqrt(variance) if variance > 0 else 0.0
    # N problems on which the arms agree leave room for 3/N of all problems on which they do not.
    half = max(half, RULE_OF_THREE / problems)
    low, high = max(value - half, -FULL_SCALE), min(value + half, FULL_SCALE)
    return Interval(value=value, low=low, high=high, covers="seeds_and_sampling" if parts[1:] else "sampling_only")


def margin(standard_error: float, freedom: float) -> float:
    """Half the width of an interval."""
    return _quantile(1 - TAIL, freedom) * standard_error


def verdict(delta: Interval) -> ConfirmationVerdict:
    if delta.low > 0:
        return "confirmed"
    return "worse" if delta.high < 0 else "not_confirmed"


def settling(difference: Arm) -> Settling:
    """The fewest pairs that would tell the observed gain from none, with more problems where seeds cannot."""
    seeds, residual = difference.seeds, difference.residual_variance
    noise = Noise(
        seed=max(difference.seed_variance - residual, 0.0),
        problem=max(_problem_term(difference) - residual / seeds, 0.0),
        residual=residual,
    )
    gain = max(float(difference.seed_means.mean()), SMALLEST_GAIN_OF_INTEREST)
    most_seeds, factor = max(MOST_SEEDS, 2 * seeds), 1
    while noise.detectable(most_seeds, factor) > gain:
        if noise.detectable(most_seeds, math.inf) > gain / math.sqrt(2):
            most_seeds *= 2
        else:
            factor *= 2
    enough = next(n for n in range(seeds + 1, most_seeds + 1) if noise.detectable(n, factor) <= gain)
    return Settling(gain=gain, seeds=enough, problems=difference.problems * factor)


def _problem_term(difference: Arm) -> float:
    means = [each.mean(axis=0) for each in difference.sets]
    return sum(float(each.var(ddof=1)) / len(each) for each in means) / len(means) ** 2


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
