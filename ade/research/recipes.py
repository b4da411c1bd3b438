"""From a training request to its cost and its job. What a request cannot set comes from the frozen configuration."""

import math
from collections.abc import Mapping, Sequence

from ade.experiment.methods import OWN_METHODS
from ade.records.config import RunConfig
from ade.records.jobs import GrpoJob, Selection, SftJob
from ade.records.recipe import GrpoBinding, SftBinding
from ade.records.research.actions import Request, SubmitGrpo, SubmitMerge, SubmitSft
from ade.records.research.data import Row
from ade.tasks.contract import Pool

SFT_SETTINGS = {"epochs", "batch_size", "learning_rate"}
GRPO_SETTINGS = {"steps", "prompts_per_step", "group_size", "learning_rate", "kl_weight"}
GRPO_CHECKPOINTS = 4


def completed(request: Request, config: RunConfig) -> Request:
    if isinstance(request, SubmitMerge):
        return request
    recipe, names = (config.sft, SFT_SETTINGS) if isinstance(request, SubmitSft) else (config.grpo, GRPO_SETTINGS)
    return request.model_copy(update={name: getattr(recipe, name) for name in names if getattr(request, name) is None})


def config_for(request: SubmitSft | SubmitGrpo, config: RunConfig) -> RunConfig:
    if isinstance(request, SubmitSft):
        return config.model_copy(update={"sft": config.sft.model_copy(update=request.model_dump(include=SFT_SETTINGS))})
    settings = request.model_dump(include=GRPO_SETTINGS) | {
        "checkpoint_every": math.ceil(request.steps / GRPO_CHECKPOINTS),
        "dynamic_sampling": False,  # It would draw samples that were not paid for.
    }
    return config.model_copy(update={"grpo": config.grpo.model_copy(update=settings)})


def usable_rows(request: Request, entries: Mapping[str, Sequence[Row]]) -> dict[str, Row]:
    """By `<entry>-<row number>`. GRPO takes each prompt once, because a step's prompts must differ."""
    rows = {f"{entry}-{number}": row for entry, each in entries.items() for number, row in enumerate(each)}
    if isinstance(request, SubmitSft):
        return {key: row for key, row in rows.items() if row.response}
    return dict({row.prompt: (key, row) for key, row in rows.items() if row.answer and not row.earlier}.values())


def samples_of(request: Request, rows: int) -> int:
    if isinstance(request, SubmitSft):
        return rows * request.epochs
    if isinstance(request, SubmitGrpo):
        return request.steps * (request.prompts_per_step or 0) * (request.group_size or 0)
    return 0


def pool_of(request: Request, rows: Mapping[str, Row]) -> Pool:
    if isinstance(request, SubmitSft):
        return Pool((), {}, tuple(row.trajectory(key) for key, row in rows.items()))
    return Pool(tuple(row.problem(key) for key, row in rows.items()), {})


def job_of(
    request: SubmitSft | SubmitGrpo, config: RunConfig, model: str, pool: Pool, selection: Selection, seed: int
) -> GrpoJob | SftJob:
    binding = (
        SftBinding(trajectory_ids=tuple(each.id for each in pool.trajectories))
        if isinstance(request, SubmitSft)
        else GrpoBinding(reward_source=request.reward)
    )
    job = OWN_METHODS[binding.method].job(config_for(request, config), pool, binding, selection, seed)
    # Later experiments start from this one's weights, and merge them.
    return job.model_copy(update={"model": model, "merges_adapter": True})
