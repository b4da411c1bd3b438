"""Measures the `tiny` test bed's headroom on the in-loop set: `python -m scripts.measure_math`.

Scores the untrained model, then trains it with the outcome reward on shuffled problems, once for each seed.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

from ade.data.testbed import MATH_MAX_TOKENS, MATH_MODEL, MATH_RECIPE
from ade.data.testbed.arithmetic import problem_sets
from ade.data.testbed.dice import Dice
from ade.engine.executors import LocalExecutor
from ade.records.base import derive_seed
from ade.records.compute import Compute
from ade.records.jobs import MODEL_FOLDER, EvalJob, Evaluation, GrpoJob, Selection
from ade.records.problems import Problem, ProblemSets
from ade.records.recipe import Decoding, Prompting, Scoring

DECODING = Decoding(temperature=0.6, top_p=0.95, max_tokens=MATH_MAX_TOKENS)
SAMPLES_TO_PICK = 1
SAMPLES_TO_SCORE = 3


def average(executor: LocalExecutor, model: Path, problems: tuple[Problem, ...], seed: int) -> float:
    evaluation = Evaluation(
        problems=problems, samples=SAMPLES_TO_SCORE, decoding=DECODING, seed=derive_seed(seed, "score")
    )
    job = EvalJob(model=str(model), prompting=Prompting(), scoring=Scoring(), evaluation=evaluation)
    with tempfile.TemporaryDirectory() as folder:
        result = executor.run(job, Path(folder), lambda progress: None)
    return 100 * statistics.mean(response.correct for response in result.responses)


def baseline_job(model: Path, sets: ProblemSets, seed: int) -> GrpoJob:
    ids = Dice("schedule", seed).shuffled([problem.id for problem in sets.train])
    width = MATH_RECIPE.prompts_per_step
    evaluation = Evaluation(
        problems=sets.in_loop, samples=SAMPLES_TO_PICK, decoding=DECODING, seed=derive_seed(seed, "pick")
    )
    return GrpoJob(
        model=str(model),
        prompting=Prompting(),
        scoring=Scoring(),
        recipe=MATH_RECIPE,
        max_tokens=MATH_MAX_TOKENS,
        problems=sets.train,
        schedule=tuple(tuple(ids[step * width : (step + 1) * width]) for step in range(MATH_RECIPE.steps)),
        reward_source=None,
        selection=Selection(evaluation=evaluation, order=("average", "pass")),
        seed=seed,
    )


def baseline_average(executor: LocalExecutor, model: Path, sets: ProblemSets, seed: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        result = executor.run(baseline_job(model, sets, seed), Path(folder), lambda progress: None)
        score = average(executor, Path(folder) / MODEL_FOLDER, sets.in_loop, seed)
    print(f"seed {seed}: {score:.1f} at step {result.selected_step}, trained in {result.seconds:.1f} s", flush=True)
    return score


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, default=MATH_MODEL, help="its folder (default: the packaged model)")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(1, 9), help="for training (default: 1 to 8)")
    arguments = parser.parse_args()

    sets = problem_sets()
    with LocalExecutor(Compute(threads=1)) as executor:
        print(f"base: {average(executor, arguments.model, sets.in_loop, seed=0):.1f}", flush=True)
        scores = [baseline_average(executor, arguments.model, sets, seed) for seed in arguments.seeds]
    spread = f", sd {statistics.stdev(scores):.1f}" if len(scores) > 1 else ""
    print(f"baseline: mean {statistics.mean(scores):.1f}{spread}")


if __name__ == "__main__":
    main()
