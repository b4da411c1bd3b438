"""Binding a strategy to the frozen configuration: the one place where jobs are written."""

import random
from collections.abc import Sequence

from pydantic import TypeAdapter

from ade.harness.context import Context
from ade.records.base import derive_seed
from ade.records.bindings import Binding
from ade.records.config import RunConfig
from ade.records.events import StrategyAdmitted
from ade.records.jobs import EvalJob, Evaluation, GrpoJob, Selection
from ade.records.problems import Problem
from ade.tasks.task import locate_model

BINDING: TypeAdapter[Binding] = TypeAdapter(Binding)


def binding_of(context: Context, trial: str) -> Binding:
    return BINDING.validate_json(context.store.files.get(context.store.need(StrategyAdmitted, trial).binding))


def training_job(context: Context, training: str) -> GrpoJob:
    """The job of `<trial>/<seed name>`. Its seeds depend on the seed name alone."""
    trial, seed_name = training.split("/")
    config, binding, problems = context.config, binding_of(context, trial), context.pool.problems
    seed = derive_seed(config.seed, "train", seed_name)
    picking = _evaluation(config, context.in_loop, config.evaluation.pick_samples, "pick", seed_name)
    return GrpoJob(
        model=locate_model(config.model),
        prompting=config.prompt,
        scoring=config.scoring,
        recipe=config.grpo,
        max_tokens=config.max_tokens,
        thinking_budget=config.thinking_budget,
        problems=problems,
        schedule=binding.schedule or _shuffled(problems, config.grpo.steps, config.grpo.prompts_per_step, seed),
        reward_source=binding.reward_source,
        selection=Selection(evaluation=picking, order=context.history.order),
        seed=seed,
    )


def evaluation_job(config: RunConfig, model: str, problems: Sequence[Problem], samples: int, *purpose: str) -> EvalJob:
    evaluation = _evaluation(config, problems, samples, *purpose)
    return EvalJob(model=model, prompting=config.prompt, scoring=config.scoring, evaluation=evaluation)


def _evaluation(config: RunConfig, problems: Sequence[Problem], samples: int, *purpose: str) -> Evaluation:
    seed = derive_seed(config.seed, *purpose)
    return Evaluation(problems=tuple(problems), samples=samples, decoding=config.decoding, seed=seed)


def _shuffled(problems: Sequence[Problem], steps: int, size: int, seed: int) -> tuple[tuple[str, ...], ...]:
    """Whole batches from one shuffle after another, so that no batch holds a problem twice."""
    dice, ids = random.Random(seed), [problem.id for problem in problems]
    batches: list[tuple[str, ...]] = []
    while len(batches) < steps:
        dice.shuffle(ids)
        batches += [tuple(ids[start : start + size]) for start in range(0, len(ids) - size + 1, size)]
    return tuple(batches[:steps])
