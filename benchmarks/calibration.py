"""Is the verdict calibrated? Real baseline-against-baseline comparisons, then simulated Runs with the same noise.

    python -m benchmarks.calibration runs/calibration

The folder is a Run that holds the trainings, so an interrupted benchmark goes on where it stopped.
"""

import argparse
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

import ade
from ade import stats
from ade.engine.executors import LocalExecutor
from ade.experiment.comparison import scores
from ade.experiment.context import Context
from ade.experiment.held_out import evaluate_held_out
from ade.harness.training import train
from ade.memory.store import DATABASE, Store
from ade.records.config import RunConfig
from ade.records.events import HeldOutEvaluated
from ade.records.ids import TrainingId
from ade.records.verdicts import BASELINE, ConfirmationVerdict
from ade.tasks.registry import find_task

TASK = "reward-math"
SEEDS = 5
IN_LOOP_PROBLEMS = 500
SIMULATED_RUNS = 2000
DIFFERENT_PROBLEMS = 15.0
"""The sd, in points, of what a strategy adds to one problem in the scenarios where strategies help different ones."""


@dataclass(frozen=True)
class Scenario:
    gains: tuple[int, ...]
    by_problem_sd: float = 0.0
    seeds: int = SEEDS


SCENARIOS = {
    "no true effect": Scenario((0, 0, 0, 0, 0)),
    "no true effect, strategies help different problems": Scenario((0, 0, 0, 0, 0), DIFFERENT_PROBLEMS),
    "the candidate gains 3 points": Scenario((3,)),
    "the candidate gains 3 points, on different problems": Scenario((3,), DIFFERENT_PROBLEMS),
    "the candidate gains 3 points, with six seeds an arm": Scenario((3,), seeds=6),
    "one of five gains 3 points, and must first be picked": Scenario((3, 0, 0, 0, 0)),
}


def train_baselines(folder: Path, count: int, workers: int) -> tuple[RunConfig, stats.Arm]:
    """The held-out scores of `count` trainings of the baseline, each as confirmation would train and score it."""
    if not (folder / DATABASE).exists():
        ade.run(TASK, folder, plans=1, baseline={"seeds": 1}, confirm={"enabled": False}, compute={"workers": workers})
    store, config = Store.open(folder), ade.open_run(folder).config
    trainings = [TrainingId.in_search(BASELINE, index) for index in range(count)]
    with LocalExecutor(config.compute.model_copy(update={"workers": workers})) as executor:
        context = Context(store, find_task(TASK), executor, agents={}, activity=lambda subject, progress: None)
        held_out = context.history.started.held_out

        def score(share: list[TrainingId]) -> None:
            for training in share:
                train(context, training)
                evaluate_held_out(context, training)

        context.together(partial(score, trainings[worker::workers]) for worker in range(workers))
    sets = [[store.need(HeldOutEvaluated, f"{training}/{each.name}") for training in trainings] for each in held_out]
    return config, stats.Arm([scores(store.files, evaluations, "average") for evaluations in sets])


@dataclass(frozen=True)
class World:
    """Each problem has a chance of being solved. Seeds and strategies shift it, most where it is least certain."""

    chances: list[stats.Matrix]
    seed_sd: float
    seed_by_problem_sd: float
    samples: int

    @classmethod
    def like(cls, real: stats.Arm, samples: int) -> "World":
        chances = [each.mean(axis=0) / 100 for each in real.sets]
        sampling = 100**2 * float(np.mean([(each * (1 - each)).mean() for each in chances])) / samples
        return cls(
            chances=chances,
            seed_sd=max(real.seed_variance - real.residual_variance, 0) ** 0.5,
            seed_by_problem_sd=max(real.residual_variance * real.problems - sampling, 0) ** 0.5,
            samples=samples,
        )

    def run(self, scenario: Scenario, dice: np.random.Generator) -> ConfirmationVerdict:
        """Picks the best of the strategies in the loop, then confirms it, as a Run does, on freshly drawn problems."""
        gains, by_problem_sd = scenario.gains, scenario.by_problem_sd
        in_loop = dice.choice(self.chances[0], IN_LOOP_PROBLEMS)
        held_out = [dice.choice(each, len(each)) for each in self.chances]

        def score(problems: stats.Matrix, shifts: stats.Matrix, by_problem: float) -> stats.Matrix:
            points = shifts[:, None] + dice.normal(0, by_problem, len(problems))
            points = points + dice.normal(0, self.seed_by_problem_sd, points.shape)
            room = problems * (1 - problems)
            # The shift is the same up and down, so a strategy with no mean effect has none after clipping either.
            reach = np.minimum(problems, 1 - problems)
            chance = problems + np.clip(points / 100 * room / room.mean(), -reach, reach)
            return np.asarray(100 * dice.binomial(self.samples, np.clip(chance, 0, 1)) / self.samples, np.float64)

        baseline = dice.normal(0, self.seed_sd, scenario.seeds)
        tried = [score(in_loop, gain + dice.normal(0, self.seed_sd, 1), by_problem_sd).mean() for gain in gains]
        if len(gains) > 1 and max(tried) <= score(in_loop, baseline, 0).mean():
            return "no_candidate"
        fresh = gains[int(np.argmax(tried))] + dice.normal(0, self.seed_sd, scenario.seeds)
        winner = stats.Arm([score(each, fresh, by_problem_sd) for each in held_out])
        return stats.verdict(stats.compare(winner, stats.Arm([score(each, baseline, 0) for each in held_out])))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--comparisons", type=int, default=20)
    parser.add_argument("--workers", type=int, default=2)
    args = parser.parse_args()

    config, real = train_baselines(args.folder, args.comparisons * 2 * SEEDS, args.workers)
    arms = [stats.Arm([each[first : first + SEEDS] for each in real.sets]) for first in range(0, real.seeds, SEEDS)]
    deltas = [stats.compare(ours, theirs) for ours, theirs in zip(arms[::2], arms[1::2], strict=True)]
    verdicts = [stats.verdict(delta) for delta in deltas]
    print(f"Real, baseline against baseline: {', '.join(map(str, deltas))}")
    print(f"confirmed {verdicts.count('confirmed')}, worse {verdicts.count('worse')}, of {len(verdicts)}")

    world = World.like(real, config.evaluation.held_out_samples)
    print(f"Fitted noise: seed sd {world.seed_sd:.2f}, seed-by-problem sd {world.seed_by_problem_sd:.1f} points")
    for name, scenario in SCENARIOS.items():
        dice = np.random.default_rng(0)
        confirmed = sum(world.run(scenario, dice) == "confirmed" for _ in range(SIMULATED_RUNS))
        print(f"{name}: confirmed in {confirmed / SIMULATED_RUNS:.1%} of {SIMULATED_RUNS} simulated Runs")


if __name__ == "__main__":
    main()
