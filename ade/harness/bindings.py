"""What a strategy comes to on each seed. One that chooses rows chooses them afresh, so a lucky draw is no method.

For each further seed the strategy is shown the pool in another order and under other ids. A rule that goes by what
the rows hold picks the same ones again, and one that goes by a random number, a hash of the id or a place does not.
"""

import random
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Literal

from pydantic import TypeAdapter

from ade.errors import JobFailed, StrategyError
from ade.experiment.context import Context
from ade.records import events as ev
from ade.records.base import derive_seed
from ade.records.ids import TrainingId
from ade.records.problems import RowFeatures
from ade.records.recipe import Binding, SftBinding
from ade.records.seeds import Bound
from ade.records.verdicts import BASELINE
from ade.tasks.contract import Pool

BINDING: TypeAdapter[Binding] = TypeAdapter(Binding)
MOSTLY_THE_SAME = 0.9


def binding_of(context: Context, trial: str) -> Binding:
    """As it was admitted."""
    return BINDING.validate_json(context.store.files.get(context.store.need(ev.StrategyAdmitted, trial).binding))


def binding_for(context: Context, training: TrainingId, source: str | None = None) -> Binding:
    """`source` is for a variation with a strategy of its own."""
    store, trial = context.store, training.subject
    if bound := store.get(Bound, training):
        return BINDING.validate_json(store.files.get(bound.binding))
    admitted = binding_of(context, trial)
    first = TrainingId.in_search(trial) if trial == BASELINE else context.history.training(trial)
    if source is None and (training == first or not rows_of(admitted) or store.has(ev.Trained, training)):
        return admitted
    drawn = _redrawn(context, training, source or store.need(ev.StrategyAdmitted, trial).strategy.source)
    if source is not None and drawn is None:
        raise JobFailed("strategy", "It is not admitted.")
    store.append(Bound(key=training, binding=store.files.put((drawn or admitted).model_dump_json())))
    return drawn or admitted


def rows_of(binding: Binding) -> set[tuple[int, str]]:
    """What it chooses, each with its step. Empty where the training seed does the choosing."""
    if isinstance(binding, SftBinding):
        return {(0, row) for row in binding.trajectory_ids}
    return {(step, row) for step, batch in enumerate(binding.schedule or ()) for row in batch}


def drawn_from(context: Context, trainings: Sequence[TrainingId]) -> Literal["rule", "rows"] | None:
    """Whether these trainings test the rule, or only the rows on which they all agree."""
    chosen = [rows_of(binding_for(context, each)) for each in trainings]
    if not chosen[0]:
        return None
    return "rows" if len(set.intersection(*chosen)) >= MOSTLY_THE_SAME * len(chosen[0]) else "rule"


def renamed(binding: Binding, names: Mapping[str, str], pool: Pool) -> Binding:
    if isinstance(binding, SftBinding):
        chosen = {names[row] for row in binding.trajectory_ids}
        return SftBinding(trajectory_ids=tuple(each.id for each in pool.trajectories if each.id in chosen))
    schedule = binding.schedule and tuple(tuple(names[row] for row in batch) for batch in binding.schedule)
    return binding.model_copy(update={"schedule": schedule})


def _redrawn(context: Context, training: TrainingId, source: str) -> Binding | None:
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
