"""What a strategy comes to on each seed. One that chooses rows chooses them afresh, so a lucky draw is no method.

For each further seed the strategy is shown the pool in another order and under other ids. A rule that goes by what
the rows hold picks the same ones again, and one that goes by a random number, a hash of the id or a place does not.
"""

import random
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial

from ade.errors import StrategyError
from ade.experiment.context import Context
from ade.records.base import derive_seed
from ade.records.ids import TrainingId
from ade.records.problems import RowFeatures
from ade.records.recipe import Binding, GrpoBinding, SftBinding
from ade.tasks.contract import Pool


def rows_of(binding: Binding) -> set[tuple[int, str]]:
    """What it chooses, each with its step. Empty where the training seed does the choosing."""
    if isinstance(binding, SftBinding):
        return {(0, row) for row in binding.trajectory_ids}
    schedule = binding.schedule if isinstance(binding, GrpoBinding) else None
    return {(step, row) for step, batch in enumerate(schedule or ()) for row in batch}


def renamed(binding: Binding, names: Mapping[str, str], pool: Pool) -> Binding:
    if isinstance(binding, SftBinding):
        chosen = {names[row] for row in binding.trajectory_ids}
        return SftBinding(trajectory_ids=tuple(each.id for each in pool.trajectories if each.id in chosen))
    if not isinstance(binding, GrpoBinding):
        return binding
    schedule = binding.schedule and tuple(tuple(names[row] for row in batch) for batch in binding.schedule)
    return binding.model_copy(update={"schedule": schedule})


def redrawn(context: Context, training: TrainingId, source: str) -> Binding | None:
    """A strategy that needs the true ids gets them. None if it fails even so."""
    pool, seed = context.pool, derive_seed(context.config.seed, "draw", training.seed_name)
    for suffix in (f"~{seed:x}", ""):
        bench = replace(context.bench_for(training.subject), load_pool=partial(_disguised, pool, seed, suffix))
        with suppress(StrategyError):
            drawn = context.task.contract.bind(source, bench)
            return renamed(drawn, {row + suffix: row for row in pool.tokens}, pool)
    return None


def _disguised(pool: Pool, seed: int, suffix: str) -> Pool:
    dice = random.Random(seed)

    def features(row: RowFeatures) -> RowFeatures:
        near = tuple(each.model_copy(update={"id": each.id + suffix}) for each in row.neighbours)
        return row.model_copy(update={"neighbours": near})

    problems = [each.model_copy(update={"id": each.id + suffix}) for each in pool.problems]
    trajectories = [
        each.model_copy(update={"id": each.id + suffix, "problem_id": each.problem_id + suffix})
        for each in pool.trajectories
    ]
    return Pool(
        tuple(dice.sample(problems, len(problems))),
        {row + suffix: tokens for row, tokens in pool.tokens.items()},
        tuple(dice.sample(trajectories, len(trajectories))),
        {row + suffix: features(each) for row, each in pool.features.items()},
    )
