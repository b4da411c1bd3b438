"""Measures a `tiny` pool's headroom on the in-loop set: `python -m scripts.measure_selection math|code`.

Scores the untrained model, then fine-tunes it on a random subset of the pool, once for each seed. Last comes the
ceiling: a subset of the trajectories that equal their problem's reference solution, which no selector is shown.
"""

import argparse
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from ade.data import testbed
from ade.data.testbed import arithmetic, pools
from ade.data.testbed.coding import TINY_CODE
from ade.data.testbed.dice import Dice
from ade.engine.executors import LocalExecutor
from ade.records.base import derive_seed
from ade.records.compute import Compute
from ade.records.jobs import MODEL_FOLDER, EvalJob, Evaluation, Selection, SftJob
from ade.records.problems import Problem, ProblemSets, Trajectory
from ade.records.recipe import Decoding, GraderSettings, Prompting, Scoring, Sft

SAMPLES_TO_PICK = 1
SAMPLES_TO_SCORE = 2


class Bed(NamedTuple):
    model: Path
    max_tokens: int
    recipe: Sft
    scoring: Scoring
    problems: Callable[[], ProblemSets]
    pool: Callable[[], Sequence[Trajectory]]

    def evaluation(self, problems: tuple[Problem, ...], samples: int, seed: int) -> Evaluation:
        decoding = Decoding(temperature=0.6, top_p=0.95, max_tokens=self.max_tokens)
        return Evaluation(problems=problems, samples=samples, decoding=decoding, seed=derive_seed(seed, samples))


BEDS = {
    "math": Bed(
        testbed.MATH_MODEL,
        testbed.MATH_MAX_TOKENS,
        testbed.MATH_SFT,
        Scoring(),
        arithmetic.problem_sets,
        pools.math_pool,
    ),
    "code": Bed(
        testbed.CODE_MODEL,
        testbed.CODE_MAX_TOKENS,
        testbed.CODE_SFT,
        Scoring(grader=GraderSettings(kind="code")),
        TINY_CODE.problem_sets,
        pools.code_pool,
    ),
}


def scored(executor: LocalExecutor, bed: Bed, model: Path, seed: int) -> str:
    evaluation = bed.evaluation(bed.problems().in_loop, SAMPLES_TO_SCORE, seed)
    job = EvalJob(model=str(model), prompting=Prompting(), scoring=bed.scoring, evaluation=evaluation)
    with tempfile.TemporaryDirectory() as folder:
        responses = executor.run(job, Path(folder), lambda progress: None).responses
    passed = len({response.problem_id for response in responses if response.correct}) / len(evaluation.problems)
    return f"Pass {100 * passed:.1f}, Average {100 * fmean(response.correct for response in responses):.1f}"


def trained(executor: LocalExecutor, bed: Bed, candidates: Sequence[Trajectory], seed: int) -> str:
    evaluation = bed.evaluation(bed.problems().in_loop, SAMPLES_TO_PICK, seed)
    job = SftJob(
        model=str(bed.model),
        prompting=Prompting(),
        scoring=bed.scoring,
        recipe=bed.recipe,
        trajectories=tuple(Dice("subset", seed).shuffled(candidates)[: testbed.SELECT_SIZE]),
        selection=Selection(evaluation=evaluation, order=("pass", "average")),
        seed=seed,
    )
    with tempfile.TemporaryDirectory() as folder:
        result = executor.run(job, Path(folder), lambda progress: None)
        return f"{scored(executor, bed, Path(folder) / MODEL_FOLDER, seed)} at step {result.selected_step}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bed", choices=BEDS)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(1, 4), help="for training (default: 1 to 3)")
    arguments = parser.parse_args()

    bed = BEDS[arguments.bed]
    pool = bed.pool()
    references = {problem.id: problem.solution for problem in bed.problems().train}
    sound = [trajectory for trajectory in pool if trajectory.turns[-1].text == references.get(trajectory.problem_id)]
    with LocalExecutor(Compute(threads=1)) as executor:
        print(f"base: {scored(executor, bed, bed.model, seed=0)}", flush=True)
        for seed in arguments.seeds:
            print(f"random, seed {seed}: {trained(executor, bed, pool, seed)}", flush=True)
        print(f"ceiling: {trained(executor, bed, sound, seed=0)}")


if __name__ == "__main__":
    main()
