"""Training and evaluating: the jobs that a frozen configuration calls for, and storing their results."""

import json
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Any, TypeVar

from pydantic import TypeAdapter

from ade.engine.common.adapters import base_of, is_adapter
from ade.engine.common.responses import by_problem
from ade.errors import JobFailed
from ade.experiment.attempts import run_job
from ade.experiment.context import Context
from ade.experiment.methods import METHODS
from ade.experiment.methods.method import TrainingJob
from ade.memory.files import Files
from ade.memory.store import Store
from ade.records import events as ev
from ade.records.base import derive_seed
from ade.records.config import RunConfig
from ade.records.episodes import Episode
from ade.records.ids import TrainingId
from ade.records.jobs import MODEL_FOLDER, BaseJob, EvalJob, Evaluation, MergeJob, Selection, TrainResult
from ade.records.problems import Problem, Response, Score
from ade.records.verdicts import BASE, BASELINE, REFERENCE
from ade.tasks.task import locate_model


def selection_for(context: Context, seed_name: str) -> Selection:
    config = context.config
    samples = config.evaluation.pick_samples
    picking = _evaluation(config, context.in_loop if samples else (), samples or 1, "pick", seed_name)
    return Selection(evaluation=picking, order=context.history.order)


def evaluation_job(config: RunConfig, model: str, problems: Sequence[Problem], samples: int, *purpose: str) -> EvalJob:
    """`model` may also be the folder of an adapter: for the Run's model, unless it names another."""
    evaluation = _evaluation(config, problems, samples, *purpose)
    model, adapter = (base_of(model) or locate_model(config.model), model) if is_adapter(model) else (model, None)
    return EvalJob(model=model, adapter=adapter, prompting=config.prompt, scoring=config.scoring, evaluation=evaluation)


def _evaluation(config: RunConfig, problems: Sequence[Problem], samples: int, *purpose: str) -> Evaluation:
    seed = derive_seed(config.seed, *purpose)
    return Evaluation(problems=tuple(problems), samples=samples, decoding=config.decoding, seed=seed)


E = TypeVar("E", bound=ev.Evaluation)
RESPONSES = TypeAdapter(tuple[Response, ...])


def train_and_store(
    context: Context, training: TrainingId, job: TrainingJob | MergeJob, cache_for: str | None = None
) -> ev.Trained:
    """Keeps the job's checkpoint, and its record of what was trained on. A merge is a training with no steps."""
    store, files = context.store, context.store.files
    described: BaseJob[Any] = job
    with run_job(context, training, described, cache_for) as finished:
        if isinstance(job, MergeJob):
            result, record = (
                TrainResult(steps=(), checkpoints=(), selected_step=None, seconds=finished.result.seconds),
                b"",
            )
        else:
            result, record = finished.result, (finished.folder / METHODS[job.kind].record_file).read_bytes()
        checkpoint = files.put_checkpoint(finished.folder / MODEL_FOLDER)
        trained = ev.Trained(
            key=training, result=result, rollouts=files.put(record), checkpoint=checkpoint, reused=finished.reused
        )
        with store.lock:
            _require_its_seed(store, trained)
            if not files.has_checkpoint(checkpoint):  # The same weights were just pruned for another training.
                files.put_checkpoint(finished.folder / MODEL_FOLDER)
            return store.append(trained)


def _require_its_seed(store: Store, trained: ev.Trained) -> None:
    """Copies of one training would pass for seeds that agree, and so for a result beyond doubt."""
    own = TrainingId(trained.key)
    for other in store.all(ev.Trained) if trained.result.weights else ():
        theirs = TrainingId(other.key)
        if (theirs.subject, theirs.variation, other.result.weights) == (
            own.subject,
            own.variation,
            trained.result.weights,
        ):
            raise JobFailed(
                "strategy",
                "It left the same weights on two seeds, so it ignores `{seed}`. Pass that to `transformers.set_seed` "
                "and to the trainer's `seed`.",
            )


def is_its_own_fault(context: Context, training: TrainingId, failure: JobFailed) -> bool:
    """The strategy broke its contract, or left a model that cannot be run. No further try would mend either."""
    return failure.fault in ("strategy", "lost") or (
        failure.fault == "model" and context.store.has(ev.Trained, training)
    )


def evaluate(context: Context, training: TrainingId) -> ev.Evaluated:
    """Scores the selected checkpoint again, with more samples than picked it, and fresh ones."""
    return score_checkpoint(context, ev.Evaluated, training, context.in_loop, context.config.evaluation.in_loop_samples)


def model_of(context: Context, training: TrainingId) -> tuple[str, str | None]:
    """Where the model lies, and its digest if that is known."""
    store, config = context.store, context.config
    if training == BASE:
        return locate_model(config.model), store.need(ev.ModelMeasured, ev.RUN).model_digest
    if not store.has(ev.Trained, training) and (finished := context.finished_model):
        return finished, None
    if training == REFERENCE and config.research.reference:
        return locate_model(config.research.reference), None
    digest = store.need(ev.Trained, training).checkpoint
    return str(context.history.checkpoint(training).resolve()), digest


def load_responses(files: Files, evaluation: ev.Evaluation) -> tuple[Response, ...]:
    return RESPONSES.validate_json(files.get(evaluation.responses))


def episodes_in(context: Context, evaluations: Iterable[ev.Evaluation]) -> list[Episode]:
    if not context.config.scoring.environment.name:
        return []
    files = context.store.files
    return [each.episode for found in evaluations for each in load_responses(files, found) if each.episode]


def score_checkpoint(
    context: Context,
    kind: type[E],
    training: TrainingId,
    problems: Sequence[Problem],
    samples: int,
    *set_name: str,
    under: TrainingId | None = None,
) -> E:
    """`under` is another training, whose harness it gets in place of its own."""
    crossing = ("under", under.subject) if under else ()
    store, key = context.store, "/".join((training, *set_name, *crossing))
    if evaluated := store.get(kind, key):
        return evaluated
    model, digest = model_of(context, training)
    job = evaluation_job(context.config, model, problems, samples, "score", training.seed_name, *set_name)
    job = job.model_copy(update={"prompting": job.prompting.under(context.harness_of(under or training))})
    step = " ".join((training, "evaluation", *set_name, *crossing))
    with run_job(context, step, job, cache_for=digest if is_shared(context, training) else None) as finished:
        responses = finished.result.responses
        totals, right = by_problem(problems, responses)
        evaluated = kind(
            key=key,
            # Over the problems that were asked, so that one without a response counts as wrong.
            score=Score(average=100 * fmean(totals) / samples, pass_=100 * fmean(min(count, 1) for count in right)),
            samples=samples,
            correct=store.files.put(json.dumps(totals)),
            passed=None if totals == right else store.files.put(json.dumps(right)),
            responses=store.files.put(RESPONSES.dump_json(responses)),
            seconds=finished.result.seconds,
            reused=finished.reused,
        )
        return store.append(evaluated)


def is_shared(context: Context, training: TrainingId) -> bool:
    """Never an arm's or a script's, whose result may depend on libraries and files that ADE cannot hash."""
    if (context.config.script.command or context.config.compare.arms) and training != BASE:
        return False
    return context.config.reuse == "all" or training.subject in (BASE, BASELINE)
