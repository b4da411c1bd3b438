"""Real trainings of several rewards on the same seeds, scored in the loop and held out as a Run would score them."""

import json
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import ade
from ade.engine.common.responses import by_problem
from ade.engine.executors import LocalExecutor
from ade.experiment.context import Context
from ade.experiment.training import evaluation_job
from ade.harness.training import job_for
from ade.memory.contents import load_problems
from ade.memory.store import DATABASE, Store
from ade.records.deliveries import MoveChoice
from ade.records.jobs import MODEL_FOLDER
from ade.records.recipe import GrpoBinding
from ade.stats import Matrix
from ade.tasks.registry import find_task
from ade.tasks.reward.playbook import ASSIGN, write

TASK = "reward-math"
NOISE = """import hashlib


def noise(record, records):
    return hashlib.sha256(({salt!r} + record["response"]).encode()).digest()[0] / 255

"""
SOUND_STEPS, RARITY = MoveChoice(move="sound_steps", value=0.5), MoveChoice(move="rarity", value=0.5)


def noise_reward(salt: str) -> str:
    """As strong as the playbook's shaping, and with no information in it."""
    return NOISE.format(salt=salt) + ASSIGN.format(merits="(noise, 0.5)", stages="")


REWARDS = {
    "baseline": None,
    "sound_steps": write([SOUND_STEPS]),
    "sound_steps+rarity": write([SOUND_STEPS, RARITY]),
    "noise-a": noise_reward("a"),
    "noise-b": noise_reward("b"),
}


def train_pairs(folder: Path, seeds: range, workers: int) -> dict[str, list[Matrix]]:
    """For each reward, the in-loop scores and then each held-out set's, with a row for each seed."""
    run = folder / "run"
    if not (run / DATABASE).exists():
        ade.run(
            TASK, run, plans=1, seed=1000, baseline={"seeds": 1}, search={"replications": 0}, confirm={"enabled": False}
        )
    with LocalExecutor(ade.open_run(run).config.compute.model_copy(update={"workers": workers})) as executor:
        context = Context(Store.open(run), find_task(TASK), executor, {}, lambda subject, progress: None)

        def scored(cell: tuple[int, str]) -> list[list[float]]:
            file = folder / "{}-{}.json".format(*cell)
            if not file.exists():
                file.write_text(json.dumps(_train(context, *cell)))
            return list(json.loads(file.read_text()))

        cells = [(seed, name) for seed in seeds for name in REWARDS]
        with ThreadPoolExecutor(workers) as threads:
            done = dict(zip(cells, threads.map(scored, cells), strict=True))
    return {
        name: [np.array(rows) for rows in zip(*(done[seed, name] for seed in seeds), strict=True)] for name in REWARDS
    }


def _train(context: Context, seed: int, name: str) -> Sequence[Sequence[float]]:
    config, started, seed_name, found = context.config, context.history.started, f"c{seed}", []
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        job = job_for(context, GrpoBinding(reward_source=REWARDS[name]), seed_name)
        context.executor.run(job, folder, lambda _: None)
        for each in (started.in_loop, *started.held_out):
            problems, samples = load_problems(context.store.files, each), config.evaluation.samples_on(each.name)
            asked = evaluation_job(config, str(folder / MODEL_FOLDER), problems, samples, "score", seed_name, each.name)
            totals, _ = by_problem(problems, context.executor.run(asked, folder, lambda _: None).responses)
            found.append([100 * total / samples for total in totals])
    return found
