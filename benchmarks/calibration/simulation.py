"""Runs of five candidates, raced and confirmed by a Run's own statistics, on noise that is fitted to real pairs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations, count
from typing import NamedTuple

import numpy as np

from ade import stats
from ade.records.verdicts import BASELINE, Interval
from ade.stats.hypotheses import is_bounded
from ade.stats.racing import AT_ONCE, RACED_TAIL, Runner, allowance, entrants, leader
from ade.stats.stages import is_clear, is_settled, stages, stages_among

BASELINE_SEEDS, REPLICATIONS, PAIRS, SMALLEST_GAIN = 3, 5, 6, 2.0
"""As in the default Run."""


class Noise(NamedTuple):
    """Variances, in squared points: of a whole training, and of one problem's score in it."""

    seed: float
    residual: float

    @classmethod
    def of(cls, arm: stats.Arm) -> "Noise":
        return cls(max(arm.seed_variance - arm.residual_variance, 0), arm.residual_variance * arm.problems)

    def less(self, other: "Noise") -> "Noise":
        return Noise(max(self.seed - other.seed, 0), max(self.residual - other.residual, 0))


@dataclass(frozen=True)
class Fitted:
    """On one problem set. Each candidate differs from the baseline as much as one of the real pairs does."""

    problems: int
    shared: Noise
    baseline: Noise
    candidates: Sequence[Noise]

    @classmethod
    def like(cls, real: Mapping[str, stats.Arm], seed_sd: float | None = None) -> "Fitted":
        """`seed_sd` is for every pair's difference, in place of the measured ones."""
        pairs = [Noise.of(one - other) for one, other in combinations(real.values(), 2)]
        pairs = [each._replace(seed=seed_sd**2) for each in pairs] if seed_sd else pairs
        own = Noise(*(min(each) / 2 for each in zip(*pairs, strict=True)))
        return cls(real[BASELINE].problems, Noise.of(real[BASELINE]).less(own), own, [each.less(own) for each in pairs])


@dataclass(frozen=True)
class Scenario:
    gains: tuple[float, ...]
    by_problem_sd: float = 0.0
    """Of what a strategy adds to one problem, where strategies help different ones."""
    seed_sd: float | None = None
    further_tests: tuple[int, ...] = ()
    """The seeds that `ade confirm` is given, one after another, for as long as the answer is not `confirmed`."""


@dataclass
class Trainings:
    """Draws each strategy's scores on each seed, once."""

    fitted: Fitted
    truth: Mapping[str, tuple[float, int]]
    """Each candidate's gain, and which real pair it is like."""
    by_problem_sd: float
    dice: np.random.Generator
    rows: dict[str, list[stats.Matrix]] = field(default_factory=dict)
    shared: list[stats.Matrix] = field(default_factory=list)
    means: dict[str, stats.Matrix] = field(default_factory=dict)

    def seeds(self, name: str) -> int:
        return len(self.rows.get(name, ()))

    def train(self, name: str, seeds: int) -> stats.Arm:
        gain, pair = self.truth.get(name, (0.0, None))
        if name not in self.means:
            self.means[name] = self.dice.normal(gain, 0 if pair is None else self.by_problem_sd, self.fitted.problems)
        rows = self.rows.setdefault(name, [])
        while len(rows) < seeds:
            self.shared += [self._draw(self.fitted.shared)] if len(self.shared) == len(rows) else []
            own = self.fitted.baseline if pair is None else self.fitted.candidates[pair]
            rows.append(self.means[name] + self.shared[len(rows)] + self._draw(own))
        return stats.Arm([np.array(rows)])

    def _draw(self, noise: Noise) -> stats.Matrix:
        return self.dice.normal(self.dice.normal(0, noise.seed**0.5), noise.residual**0.5, self.fitted.problems)


class Search:
    def __init__(self, trainings: Trainings) -> None:
        self._trainings = trainings
        baseline = trainings.train(BASELINE, BASELINE_SEEDS)
        typical = int(np.argmin(abs(baseline.seed_means - baseline.seed_means.mean())))
        for rows in (trainings.rows[BASELINE], trainings.shared):
            rows.insert(0, rows.pop(typical))
        self.arms = {BASELINE: trainings.train(BASELINE, BASELINE_SEEDS)}
        self._spreads = {BASELINE: stats.Spread.of(baseline)}
        self.spent = 0

    def run(self) -> None:
        names = list(self._trainings.truth)
        for begun, name in enumerate(names, start=1):
            self._train(name, 1)
            while needed := self._granted(allowance(REPLICATIONS, begun, len(names)) - self.spent):
                self.spent += len(needed)
                for each, seeds in sorted(needed, key=lambda pair: pair[0] != BASELINE):
                    self._train(each, seeds)

    def compare(self, name: str, other: str) -> Interval:
        others = (spread for each, spread in self._spreads.items() if each == BASELINE or each not in (name, other))
        return stats.paired(self.arms[name] - self.arms[other], stats.Spread.pooled(others), RACED_TAIL)

    def leader(self) -> str:
        ranked = sorted(self.arms, key=lambda name: -(self.arms[name] - self.arms[BASELINE]).seed_means.mean())
        return leader(ranked, {name: arm.seed_means.tolist() for name, arm in self.arms.items()})

    def _train(self, name: str, seeds: int) -> None:
        arm = self.arms[name] = self._trainings.train(name, seeds)
        self._spreads[name] = stats.Spread.of(arm if name == BASELINE else arm - self.arms[BASELINE])

    def _granted(self, left: int) -> set[tuple[str, int]]:
        if left <= 0:
            return set()
        best, runners, granted = self.leader(), [], set[tuple[str, int]]()
        for name in list(self.arms)[1:]:
            gain = self.compare(name, BASELINE)
            is_open = gain.low <= 0 and not is_bounded(gain, SMALLEST_GAIN)
            runners.append(Runner(name, self.arms[name].seeds, gain, self.compare(name, best), is_open))
        for entrant in entrants(runners, best, SMALLEST_GAIN):
            seeds = self.arms[entrant.trial].seeds + 1
            needed = {(name, seeds) for name in (entrant.trial, BASELINE) if self.arms[name].seeds < seeds}
            if len(granted | needed) <= left and len(granted) < AT_ONCE:
                granted |= needed
        return granted


class Simulated(NamedTuple):
    confirmed: bool
    """Whatever the winner."""
    found: bool
    """A candidate with the largest true gain won the search."""
    covered: float
    """The share of the in-loop intervals, as they stand when research closes, that hold the true gain."""
    trainings: int


def simulate(in_loop: Fitted, held_out: Fitted, scenario: Scenario, dice: np.random.Generator) -> Simulated:
    gains = dice.permutation(scenario.gains).tolist()
    truth = {f"T{number}": (gain, int(dice.integers(len(in_loop.candidates)))) for number, gain in zip(count(1), gains)}
    search = Search(Trainings(in_loop, truth, scenario.by_problem_sd, dice))
    search.run()
    intervals = [search.compare(name, BASELINE) for name in truth]
    covered = float(np.mean([each.low <= gain <= each.high for each, gain in zip(intervals, gains, strict=True)]))
    winner, spent = search.leader(), BASELINE_SEEDS + len(gains) + search.spent
    if winner == BASELINE:
        return Simulated(False, False, covered, spent)
    fresh = Trainings(held_out, truth, scenario.by_problem_sd, dice)
    for earlier, planned in enumerate((PAIRS, *scenario.further_tests)):
        for stage in stages(planned, earlier):
            delta = stats.paired(fresh.train(winner, stage.seeds) - fresh.train(BASELINE, stage.seeds), tail=stage.tail)
            if is_clear(delta, SMALLEST_GAIN):
                break
        if delta.low > 0:
            break
    return Simulated(delta.low > 0, truth[winner][0] == max(gains), covered, spent + 2 * fresh.seeds(winner))


def calls_a_twin(held_out: Fitted, arms: int, dice: np.random.Generator) -> bool:
    """Whether `ade compare`, given identical arms, calls any one better or worse than the first."""
    like = int(dice.integers(len(held_out.candidates)))
    trainings = Trainings(held_out, dict.fromkeys(map(str, range(arms)), (0.0, like)), 0, dice)
    for arm in range(1, arms):
        for stage in stages_among(arms - 1, PAIRS):
            difference = trainings.train(str(arm), stage.seeds) - trainings.train("0", stage.seeds)
            if is_settled(delta := stats.paired(difference, tail=stage.tail), SMALLEST_GAIN):
                break
        if stats.verdict(delta) != "not_confirmed":
            return True
    return False
