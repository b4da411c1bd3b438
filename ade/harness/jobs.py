"""Binding a strategy to the frozen configuration: the jobs of a training and of an evaluation."""

from collections.abc import Sequence

from pydantic import TypeAdapter

from ade.harness.context import Context
from ade.harness.methods.method import TrainingJob
from ade.records.base import derive_seed
from ade.records.bindings import Binding
from ade.records.config import RunConfig
from ade.records.events import StrategyAdmitted
from ade.records.jobs import EvalJob, Evaluation, Selection
from ade.records.problems import Problem

BINDING: TypeAdapter[Binding] = TypeAdapter(Binding)


def binding_of(context: Context, trial: str) -> Binding:
    return BINDING.validate_json(context.store.files.get(context.store.need(StrategyAdmitted, trial).binding))


def training_job(context: Context, training: str) -> TrainingJob:
    """The job of `<trial>/<seed name>`."""
    trial, seed_name = training.split("/")
    return job_for(context, binding_of(context, trial), seed_name)


def job_for(context: Context, binding: Binding, seed_name: str) -> TrainingJob:
    """Its seeds depend on the seed name alone."""
    config, selection = context.config, selection_for(context, seed_name)
    return context.method.job(config, context.pool, binding, selection, derive_seed(config.seed, "train", seed_name))


def selection_for(context: Context, seed_name: str) -> Selection:
    config = context.config
    samples = config.evaluation.pick_samples
    picking = _evaluation(config, context.in_loop if samples else (), samples or 1, "pick", seed_name)
    return Selection(evaluation=picking, order=context.history.order)


def evaluation_job(config: RunConfig, model: str, problems: Sequence[Problem], samples: int, *purpose: str) -> EvalJob:
    evaluation = _evaluation(config, problems, samples, *purpose)
    return EvalJob(model=model, prompting=config.prompt, scoring=config.scoring, evaluation=evaluation)


def _evaluation(config: RunConfig, problems: Sequence[Problem], samples: int, *purpose: str) -> Evaluation:
    seed = derive_seed(config.seed, *purpose)
    return Evaluation(problems=tuple(problems), samples=samples, decoding=config.decoding, seed=seed)
