"""Are the search and the verdict calibrated? Real pairs of trainings, and then simulated Runs with the same noise.

    python -m benchmarks.calibration runs/calibration

The folder holds the real scores, so an interrupted benchmark goes on where it stopped.
"""

import argparse
from collections.abc import Mapping, Sequence
from itertools import combinations
from pathlib import Path
from statistics import fmean

import numpy as np

from ade import stats
from ade.records.verdicts import BASELINE
from ade.stats.racing import RACED_TAIL
from ade.stats.stages import is_clear, stages
from benchmarks.calibration.pairs import train_pairs
from benchmarks.calibration.simulation import (
    BASELINE_SEEDS,
    PAIRS,
    SMALLEST_GAIN,
    Fitted,
    Scenario,
    calls_a_twin,
    simulate,
)

RUNS = 2000
NONE, ONE = (0, 0, 0, 0, 0), (3, 0, 0, 0, 0)
AGAIN = (7, 8, 10, 12, 16, 24)
SCENARIOS = {
    "no effect": Scenario(NONE),
    "no effect, `ade confirm` up to six more times": Scenario(NONE, further_tests=AGAIN),
    "the same, and strategies help different problems": Scenario(NONE, by_problem_sd=15, further_tests=AGAIN),
    "one of five gains 3 points": Scenario(ONE),
    "the same, and strategies help different problems ": Scenario(ONE, by_problem_sd=15),
    "the same, with a spread of 2 points between seeds": Scenario(ONE, seed_sd=2),
}


def on_seeds(arm: stats.Arm, seeds: Sequence[int]) -> stats.Arm:
    return stats.Arm([each[list(seeds)] for each in arm.sets])


def staged_verdict(difference: stats.Arm, seeds: Sequence[int]) -> str:
    for stage in stages(PAIRS):
        delta = stats.paired(on_seeds(difference, seeds[: stage.seeds]), tail=stage.tail)
        if is_clear(delta, SMALLEST_GAIN):
            break
    return stats.verdict(delta)


def real_nulls(held_out: Mapping[str, stats.Arm], dice: np.random.Generator) -> None:
    """Two rewards of pure noise differ by nothing but their salt."""
    difference = held_out["noise-a"] - held_out["noise-b"]
    blocks = [range(first, first + PAIRS) for first in range(0, difference.seeds - PAIRS + 1, PAIRS)]
    print("Noise against noise, on separate seeds:", ", ".join(staged_verdict(difference, each) for each in blocks))
    drawn = [staged_verdict(difference, dice.permutation(difference.seeds).tolist()) for _ in range(RUNS)]
    shares = (f"{verdict} {drawn.count(verdict) / RUNS:.1%}" for verdict in ("confirmed", "worse"))
    print(f"On {RUNS} draws of those seeds:", ", ".join(shares))


def real_coverage(in_loop: Mapping[str, stats.Arm], dice: np.random.Generator) -> None:
    """Of in-loop intervals on one to three real seeds, against the mean of all the seeds."""
    baseline, covered = in_loop[BASELINE], []
    for _ in range(RUNS):
        seeds = dice.permutation(baseline.seeds)[:BASELINE_SEEDS].tolist()
        whole = {name: arm - baseline for name, arm in in_loop.items() if name != BASELINE}
        seen = {name: on_seeds(each, seeds[: dice.integers(1, BASELINE_SEEDS + 1)]) for name, each in whole.items()}
        for name, own in seen.items():
            others = [on_seeds(baseline, seeds), *(each for each in seen.values() if each is not own)]
            delta = stats.paired(own, stats.Spread.pooled(map(stats.Spread.of, others)), RACED_TAIL)
            covered.append(delta.low <= whole[name].seed_means.mean() <= delta.high)
    print(f"Real in-loop intervals cover {fmean(covered):.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=42)
    parser.add_argument("--workers", type=int, default=2)
    args = parser.parse_args()
    scores = train_pairs(args.folder, range(args.seeds), args.workers)
    in_loop, held_out = (
        {name: stats.Arm(sets[part]) for name, sets in scores.items()} for part in (slice(1), slice(1, None))
    )
    print("| pair | gain held out | sd in the loop | sd held out | unpaired |", "| --- " * 5 + "|", sep="\n")
    for first, second in combinations(scores, 2):
        looped, held = (arms[second] - arms[first] for arms in (in_loop, held_out))
        unpaired = held_out[first].seed_variance + held_out[second].seed_variance
        spreads = " | ".join(f"{each**0.5:.2f}" for each in (looped.seed_variance, held.seed_variance, unpaired))
        print(f"| {second} less {first} | {stats.paired(held)} | {spreads} |")
    real_nulls(held_out, np.random.default_rng(0))
    real_coverage(in_loop, np.random.default_rng(0))
    for seed_sd in (None, 2):
        dice, noise = np.random.default_rng(0), Fitted.like(held_out, seed_sd)
        called = fmean(calls_a_twin(noise, 5, dice) for _ in range(RUNS))
        print(
            f"Of five identical arms, with a spread of {seed_sd or 'the fitted'} points, any is called in {called:.1%}"
        )
    print(
        "| true effect | found | confirmed | in-loop coverage | trainings, mean and most |",
        "| --- " * 5 + "|",
        sep="\n",
    )
    for name, scenario in SCENARIOS.items():
        dice, fitted = np.random.default_rng(2), [Fitted.like(each, scenario.seed_sd) for each in (in_loop, held_out)]
        runs = [simulate(fitted[0], fitted[1], scenario, dice) for _ in range(RUNS)]
        found = f"{fmean(run.found for run in runs):.1%}" if any(scenario.gains) else ""
        confirmed, spent = fmean(run.confirmed and run.found for run in runs), [run.trainings for run in runs]
        figures = f"{confirmed:.1%} | {fmean(run.covered for run in runs):.1%} | {fmean(spent):.1f}, {max(spent)}"
        print(f"| {name.strip()} | {found} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
