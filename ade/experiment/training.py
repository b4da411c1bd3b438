"""Training and evaluating: the jobs that a frozen configuration calls for, and storing their results."""

import json
from collections.abc import Sequence
from statistics import fmean
from typing import TypeVar

from pydantic import TypeAdapter

from ade.engine.responses import by_problem
from ade.experiment.attempts import run_job
from ade.experiment.context import Context
from ade.experiment.methods.method import TrainingJob
from ade.memory.contents import load_problems
from ade.memory.files import Files
from ade.records import events as ev
from ade.records.base import derive_seed
from ade.records.bindings import Binding
from ade.records.config import RunConfig
from ade.records.events import StrategyAdmitted
from ade.records.jobs import MODEL_FOLDER, EvalJob, EvalResult, Evaluation, Selection, TrainResult
from ade.records.problems import Problem, Response, Score
from ade.records.verdicts import BASE, BASELINE, REFERENCE
from ade.tasks.task import locate_model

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


E = TypeVar("E", bound=ev.Evaluation)
RESPONSES = TypeAdapter(tuple[Response, ...])


def train(context: Context, training: str) -> ev.Trained:
    if trained := context.store.get(ev.Trained, training):
        return trained
    files, model_digest = context.store.files, context.store.need(ev.ModelMeasured, ev.RUN).model_digest
    job = training_job(context, training)
    with run_job(context, training, job, cache_for=model_digest if _shared(context, training) else None) as finished:
        assert isinstance(finished.result, TrainResult)
        trained = ev.Trained(
            key=training,
            result=finished.result,
            rollouts=files.put((finished.folder / context.method.record_file).read_bytes()),
            checkpoint=files.put_checkpoint(finished.folder / MODEL_FOLDER),
            reused=finished.reused,
        )
        with context.store.lock:
            if not files.has_checkpoint(trained.checkpoint):  # The same weights were just pruned for another training.
                files.put_checkpoint(finished.folder / MODEL_FOLDER)
            return context.store.append(trained)


def rerun(context: Context, training: str, binding: Binding) -> TrainResult:
    """Another binding on the seed of `training`. The Run keeps its result, and no weights."""
    store, seed_name = context.store, training.split("/")[1]
    key = f"{binding.digest()}/{seed_name}"
    if not store.has(ev.Retrained, key):
        job, model_digest = job_for(context, binding, seed_name), store.need(ev.ModelMeasured, ev.RUN).model_digest
        with run_job(context, f"{training} reference", job, cache_for=model_digest) as finished, store.lock:
            assert isinstance(finished.result, TrainResult)
            if not store.has(ev.Retrained, key):  # Another lane may have trained it meanwhile.
                store.append(ev.Retrained(key=key, result=finished.result, reused=finished.reused))
    return store.need(ev.Retrained, key).result


def evaluate(context: Context, training: str) -> ev.Evaluated:
    """Scores the selected checkpoint again, with more samples than picked it, and fresh ones."""
    return _evaluate(context, ev.Evaluated, training, context.in_loop, context.config.evaluation.in_loop_samples)


def evaluate_held_out(context: Context, training: str, problem_set: ev.ProblemSetRef) -> ev.HeldOutEvaluated:
    problems = load_problems(context.store.files, problem_set)
    samples = context.config.evaluation.samples_on(problem_set.name)
    return _evaluate(context, ev.HeldOutEvaluated, training, problems, samples, problem_set.name)


def model_of(context: Context, training: str) -> tuple[str, str | None]:
    """Where the model lies, and its digest if that is known."""
    store, config = context.store, context.config
    if training == BASE:
        return locate_model(config.model), store.need(ev.ModelMeasured, ev.RUN).model_digest
    if training == REFERENCE and config.research.reference:
        return locate_model(config.research.reference), None
    digest = store.need(ev.Trained, training).checkpoint
    return str(context.history.checkpoint(training).resolve()), digest


def load_responses(files: Files, evaluation: ev.Evaluation) -> tuple[Response, ...]:
    return RESPONSES.validate_json(files.get(evaluation.responses))


def _evaluate(
    context: Context, kind: type[E], training: str, problems: Sequence[Problem], samples: int, *set_name: str
) -> E:
    store, key = context.store, "/".join((training, *set_name))
    if evaluated := store.get(kind, key):
        return evaluated
    model, digest = model_of(context, training)
    job = evaluation_job(context.config, model, problems, samples, "score", training.split("/")[-1], *set_name)
    step = " ".join((training, "evaluation", *set_name))
    with run_job(context, step, job, cache_for=digest if _shared(context, training) else None) as finished:
        assert isinstance(finished.result, EvalResult)
        responses = finished.result.responses
        totals, right = by_problem(problems, responses)
        evaluated = kind(
            key=key,
            # Over the problems that were asked, so that one without a response counts as wrong.
            score=Score(average=100 * fmean(totals) / samples, pass_=100 * fmean(count > 0 for count in right)),
            samples=samples,
            correct=store.files.put(json.dumps(totals)),
            passed=None if totals == right else store.files.put(json.dumps(right)),
            responses=store.files.put(RESPONSES.dump_json(responses)),
            seconds=finished.result.seconds,
            reused=finished.reused,
        )
        return store.append(evaluated)


def _shared(context: Context, training: str) -> bool:
    return context.config.reuse == "all" or training.split("/")[0] in (BASE, BASELINE)


def look_is_due(context: Context, by_default: bool) -> bool:
    latest = context.store.last(ev.ConfirmationAsked, ev.HeldOutOpened, ev.Extended)
    return isinstance(latest, ev.ConfirmationAsked) or (by_default and not context.history.current_looks())
