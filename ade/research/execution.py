"""Carrying out an experiment: train or merge, evaluate, package the evidence, and check its integrity."""

import math
from collections.abc import Sequence

from ade.errors import AdeError, JobFailed, Paused
from ade.experiment.attempts import run_job
from ade.experiment.budget import BudgetSpent
from ade.experiment.context import Context
from ade.experiment.evidence import evaluation_tables, validity_evidence
from ade.experiment.methods import METHODS
from ade.experiment.methods.method import Done, TrainingJob
from ade.experiment.retries import canary_misses, note_failure
from ade.experiment.training import load_responses, selection_for
from ade.memory.contents import store_table
from ade.memory.research import training_of
from ade.records import events as ev
from ade.records.base import derive_seed
from ade.records.jobs import (
    MODEL_FOLDER,
    Lineage,
    MeasureJob,
    MeasureResult,
    MergeJob,
    MergeResult,
    Parent,
    TrainResult,
)
from ade.records.research import events as rev
from ade.records.research.actions import SubmitGrpo, SubmitMerge, SubmitSft
from ade.records.research.summary import Flag
from ade.records.verdicts import BASE, BASELINE, ValidityRow
from ade.research.context import OUT_OF_TIME, Lab
from ade.research.evaluation import difference, evaluate_subject, evaluator_of
from ade.research.integrity import experiment_flags, weight_flags
from ade.research.recipes import job_of, pool_of, usable_rows
from ade.tasks.contract import Pool

CHECKER = "code"
UNGRADABLE = (
    "The grader got a known answer wrong during this training. Most likely a row's `answer` is not in the form that it "
    "reads: compare your rows with the task's own."
)


def carry_out(lab: Lab, key: str) -> None:
    """A failure of the experiment's own is its result. Anything else stops the Run."""
    store, submitted = lab.context.store, lab.context.store.need(rev.ExperimentSubmitted, key)
    try:
        if changed := [flag for start in submitted.inputs for flag in weight_flags(lab.research, start)]:
            record_flags(lab, changed)
            raise AdeError("A checkpoint that it starts from has changed since it was scored.")
        ended = _scored(lab, submitted)
    except Paused:
        raise
    except AdeError as failure:
        # A reward's error can quote only training rows, but an evaluation's could quote an item.
        trained = store.has(ev.Trained, training_of(key))
        ended = rev.ExperimentEnded(
            key=key, score=None, failure=(lab.redacted if trained else lab.screened)(str(failure))
        )
    record_flags(lab, list(experiment_flags(lab.research, submitted, ended)), then=ended)
    lab.context.activity(key, None)


def train_default_recipe(lab: Lab) -> None:
    """Plain GRPO on the task's own problems, with all the samples that the agents are given."""
    context, config = lab.timed, lab.context.config
    recipe = config.grpo
    request = SubmitGrpo(
        why="The default recipe.",
        start=BASE,
        entries=(lab.research.pool()[0].id,),
        steps=max(config.research.samples // (recipe.prompts_per_step * recipe.group_size), 1),
        **recipe.model_dump(include={"prompts_per_step", "group_size", "learning_rate", "kl_weight"}),
    )
    try:
        if not context.store.has(ev.Trained, training_of(BASELINE)):
            _train(context, BASELINE, _job(lab, BASELINE, request, derive_seed(config.seed, "train", BASELINE))[0])
        evaluate_subject(context, BASELINE)
    except Paused:
        raise
    except AdeError as failure:  # The research stands without a baseline.
        note_failure(context.store, training_of(BASELINE), "abandoned", f"The default recipe has no score. {failure}")


def record_flags(lab: Lab, flags: Sequence[Flag], then: ev.Event | None = None) -> None:
    store = lab.context.store
    with store.lock:
        known = set(lab.research.flags())
        new = enumerate((flag for flag in dict.fromkeys(flags) if flag not in known), store.count(rev.Flagged) + 1)
        events: list[ev.Event] = [
            rev.Flagged(key=str(number), by=CHECKER, **flag.model_dump(exclude={"inherited_from"}))
            for number, flag in new
        ]
        if events or then:
            store.append_all([*events, *filter(None, [then])])


def _scored(lab: Lab, submitted: rev.ExperimentSubmitted) -> rev.ExperimentEnded:
    context = lab.timed
    store, key, request = context.store, submitted.key, submitted.request
    earlier = sum(each.fingerprint == submitted.fingerprint for each in _before(lab, key))
    seed = derive_seed(context.config.seed, "train", submitted.fingerprint, earlier)
    examined, too_long = None, 0
    validity: tuple[ValidityRow, ...] = ()
    if isinstance(request, SubmitMerge):
        trained = store.get(ev.Trained, training_of(key)) or _merge(lab, context, submitted, request, seed)
    else:
        job, pool = _job(lab, key, request, seed)
        too_long = len(pool.tokens) - len(pool.problems or pool.trajectories)
        trained = store.get(ev.Trained, training_of(key)) or _train_on_chosen_rows(context, key, job)
        examined = METHODS[job.kind].examine(Done(job, trained.result, store.files.get(trained.rollouts)), pool)
    evaluated = evaluate_subject(context, key)
    if examined:
        misses = canary_misses(store, training_of(key))
        validity = (*METHODS[job.kind].validity(trained.result, misses), *examined.validity)
    if context.budget.out_of_time:
        raise BudgetSpent(OUT_OF_TIME)
    tables = [
        *evaluation_tables(
            lab.in_loop,
            evaluated,
            load_responses(store.files, evaluated),
            lab.context.config.scoring.grader.kind,
            trained,
        ),
        *((*examined.tables, validity_evidence(validity)) if examined else ()),
    ]
    starts = [store.need(ev.Evaluated, training_of(each)) for each in submitted.inputs]
    return rev.ExperimentEnded(
        key=key,
        score=evaluated.score,
        against_start=difference(store.files, evaluated, max(starts, key=lambda each: each.score.average)),
        against_base=difference(store.files, evaluated, store.need(ev.Evaluated, BASE)),
        evaluator=evaluator_of(context),
        tables=tuple(store_table(store.files, key, table) for table in tables),
        validity=validity,
        too_long=too_long,
        realization=examined.realization if examined else None,
    )


def _before(lab: Lab, key: str) -> list[rev.ExperimentSubmitted]:
    store = lab.context.store
    return store.all(rev.ExperimentSubmitted)[: store.keys(rev.ExperimentSubmitted).index(key)]


def _job(lab: Lab, subject: str, request: SubmitSft | SubmitGrpo, seed: int) -> tuple[TrainingJob, Pool]:
    context, model = lab.context, lab.model_of(request.start)
    entries = {entry: lab.research.rows(entry) for entry in request.entries}
    pool = _measured(lab, subject, pool_of(request, usable_rows(request, entries)))
    if isinstance(request, SubmitGrpo) and len(pool.problems) < (request.prompts_per_step or 0):
        raise JobFailed("model", f"Only {len(pool.problems)} of the prompts are short enough to train on.")
    if isinstance(request, SubmitSft) and not pool.trajectories:
        raise JobFailed(
            "model", f"Every row is too long to train on: the shortest has {min(pool.tokens.values())} tokens."
        )
    return job_of(request, context.config, model, pool, selection_for(context, "s0"), seed), pool


def _measured(lab: Lab, subject: str, pool: Pool) -> Pool:
    """With the token counts of all its rows, and without those that are too long. A row is never cut."""
    context, prompt_limit = lab.timed, lab.context.store.need(rev.ResearchOpened, ev.RUN).prompt_limit
    job = MeasureJob(
        model=lab.model_of(BASE),
        prompting=context.config.prompt,
        problems=pool.problems,
        trajectories=pool.trajectories,
    )
    with run_job(context, f"{training_of(subject)} measuring", job) as finished:
        result = finished.result
    assert isinstance(result, MeasureResult)
    ids = (each.id for each in pool.problems or pool.trajectories)
    tokens = dict(zip(ids, result.prompt_tokens or result.trajectory_tokens, strict=True))
    longest = min(context.config.sft.max_tokens, result.context_tokens or math.inf)
    return Pool(
        tuple(each for each in pool.problems if tokens[each.id] <= prompt_limit),
        tokens,
        tuple(each for each in pool.trajectories if tokens[each.id] <= longest),
    )


def _train_on_chosen_rows(context: Context, subject: str, job: TrainingJob) -> ev.Trained:
    """The grader has passed its canaries on the items, so a miss here lies in the rows, and no resume would mend it."""
    try:
        return _train(context, subject, job)
    except Paused as pause:
        if isinstance(pause.__cause__, JobFailed) and pause.__cause__.fault == "canary":
            raise AdeError(UNGRADABLE) from pause
        raise


def _train(context: Context, subject: str, job: TrainingJob) -> ev.Trained:
    files = context.store.files
    with run_job(context, training_of(subject), job) as finished:
        assert isinstance(finished.result, TrainResult)
        trained = ev.Trained(
            key=training_of(subject),
            result=finished.result,
            rollouts=files.put((finished.folder / METHODS[job.kind].record_file).read_bytes()),
            checkpoint=files.put_checkpoint(finished.folder / MODEL_FOLDER),
            reused=False,
        )
        return context.store.append(trained)


def _merge(
    lab: Lab, context: Context, submitted: rev.ExperimentSubmitted, request: SubmitMerge, seed: int
) -> ev.Trained:
    parents = tuple(Parent(name=name, checkpoint=digest) for name, digest in submitted.inputs.items())
    job = MergeJob(
        model=lab.model_of(BASE),
        lineage=Lineage(method=request.method, parents=parents, seed=seed),
        folders=tuple(map(lab.model_of, submitted.inputs)),
    )
    with run_job(context, training_of(submitted.key), job) as finished:
        assert isinstance(finished.result, MergeResult)
        trained = ev.Trained(
            key=training_of(submitted.key),
            result=TrainResult(steps=(), checkpoints=(), selected_step=None, seconds=finished.result.seconds),
            rollouts=context.store.files.put(b""),
            checkpoint=context.store.files.put_checkpoint(finished.folder / MODEL_FOLDER),
            reused=False,
        )
        return context.store.append(trained)
