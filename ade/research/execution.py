"""Carrying out an experiment: train or merge, evaluate, package the evidence, and check its integrity."""

import math
from collections.abc import Sequence

from ade.errors import AdeError, JobFailed, Paused
from ade.experiment.attempts import run_job
from ade.experiment.budget import BudgetSpent
from ade.experiment.context import Context
from ade.experiment.evidence import evaluation_tables, gather
from ade.experiment.methods.method import TrainingJob
from ade.experiment.retries import note_failure
from ade.experiment.training import selection_for, train_and_store
from ade.memory.contents import store_table
from ade.memory.research import training_of
from ade.records import events as ev
from ade.records.base import derive_seed
from ade.records.jobs import (
    Lineage,
    MeasureJob,
    MergeJob,
    Parent,
)
from ade.records.research import events as rev
from ade.records.research.actions import SubmitGrpo, SubmitMerge, SubmitSft
from ade.records.research.views import Flag
from ade.records.verdicts import BASE, BASELINE
from ade.research.context import OUT_OF_TIME, OpenContext
from ade.research.evaluation import difference, evaluate_subject, evaluator_of
from ade.research.integrity import experiment_flags, weight_flags
from ade.research.recipes import job_of, pool_of, usable_rows
from ade.tasks.contract import Pool

CHECKER = "code"
UNGRADABLE = (
    "The grader got a known answer wrong during this training. Most likely a row's `answer` is not in the form that it "
    "reads: compare your rows with the task's own."
)


def carry_out(context: OpenContext, key: str) -> None:
    """A failure of the experiment's own is its result. Anything else stops the Run."""
    store, submitted = context.store, context.store.need(rev.ExperimentSubmitted, key)
    try:
        if changed := [flag for start in submitted.inputs for flag in weight_flags(context.research, start)]:
            record_flags(context, changed)
            raise AdeError("A checkpoint that it starts from has changed since it was scored.")
        ended = _scored(context, submitted)
    except Paused:
        raise
    except AdeError as failure:
        # A reward's error can quote only training rows, but an evaluation's could quote an item.
        trained = store.has(ev.Trained, training_of(key))
        ended = rev.ExperimentEnded(
            key=key, score=None, failure=(context.redacted if trained else context.screened)(str(failure))
        )
    record_flags(context, list(experiment_flags(context.research, submitted, ended)), then=ended)
    context.activity(key, None)


def default_recipe(context: OpenContext) -> SubmitGrpo:
    """Plain GRPO on the task's own problems, with all the samples that the agents are given."""
    recipe = context.config.grpo
    return SubmitGrpo(
        why="The default recipe.",
        start=BASE,
        entries=(context.research.pool()[0].id,),
        steps=max(context.config.research.samples // (recipe.prompts_per_step * recipe.group_size), 1),
        **recipe.model_dump(include={"prompts_per_step", "group_size", "learning_rate", "kl_weight"}),
    )


def train_default_recipe(context: OpenContext) -> None:
    timed, config = context.timed, context.config
    try:
        if not context.store.has(ev.Trained, training_of(BASELINE)):
            job, _ = _job(context, BASELINE, default_recipe(context), derive_seed(config.seed, "train", BASELINE))
            train_and_store(timed, training_of(BASELINE), job)
        evaluate_subject(timed, BASELINE)
    except Paused:
        raise
    except AdeError as failure:  # The research stands without a baseline.
        note_failure(context.store, training_of(BASELINE), "abandoned", f"The default recipe has no score. {failure}")


def record_flags(context: OpenContext, flags: Sequence[Flag], then: ev.Event | None = None) -> None:
    store = context.store
    with store.lock:
        known = set(context.research.flags())
        new = enumerate((flag for flag in dict.fromkeys(flags) if flag not in known), store.count(rev.Flagged) + 1)
        events: list[ev.Event] = [
            rev.Flagged(key=str(number), by=CHECKER, **flag.model_dump(exclude={"inherited_from"}))
            for number, flag in new
        ]
        if events or then:
            store.append_all([*events, *filter(None, [then])])


def _scored(context: OpenContext, submitted: rev.ExperimentSubmitted) -> rev.ExperimentEnded:
    timed = context.timed
    store, key, request = context.store, submitted.key, submitted.request
    earlier = sum(each.fingerprint == submitted.fingerprint for each in _before(context, key))
    seed = derive_seed(context.config.seed, "train", submitted.fingerprint, earlier)
    training, gathered, too_long = training_of(key), None, 0
    if isinstance(request, SubmitMerge):
        if not store.has(ev.Trained, training):
            train_and_store(timed, training, _merge_job(context, submitted, request, seed))
        evaluated = evaluate_subject(timed, key)
    else:
        job, pool = _job(context, key, request, seed)
        too_long = len(pool.tokens) - len(pool.problems or pool.trajectories)
        if not store.has(ev.Trained, training):
            _train_on_chosen_rows(timed, key, job)
        evaluated = evaluate_subject(timed, key)
        gathered = gather(context, training, context.scored_items, job, pool)
    if context.budget.out_of_time:
        raise BudgetSpent(OUT_OF_TIME)
    tables = gathered.tables() if gathered else evaluation_tables(context, training, context.scored_items)
    starts = [store.need(ev.Evaluated, training_of(each)) for each in submitted.inputs]
    return rev.ExperimentEnded(
        key=key,
        score=evaluated.score,
        against_start=difference(store.files, evaluated, max(starts, key=lambda each: each.score.average)),
        against_base=difference(store.files, evaluated, store.need(ev.Evaluated, BASE)),
        evaluator=evaluator_of(context),
        tables=tuple(store_table(store.files, key, table) for table in tables),
        validity=gathered.validity if gathered else (),
        too_long=too_long,
        realization=gathered.examined.realization if gathered else None,
    )


def _before(context: OpenContext, key: str) -> list[rev.ExperimentSubmitted]:
    store = context.store
    return store.all(rev.ExperimentSubmitted)[: store.keys(rev.ExperimentSubmitted).index(key)]


def _job(context: OpenContext, subject: str, request: SubmitSft | SubmitGrpo, seed: int) -> tuple[TrainingJob, Pool]:
    pool = fitting_pool(context, context.timed, training_of(subject), request)
    if isinstance(request, SubmitGrpo) and len(pool.problems) < (request.prompts_per_step or 0):
        raise JobFailed("model", f"Only {len(pool.problems)} of the prompts are short enough to train on.")
    if isinstance(request, SubmitSft) and not pool.trajectories:
        raise JobFailed(
            "model", f"Every row is too long to train on: the shortest has {min(pool.tokens.values())} tokens."
        )
    return job_of(
        request, context.config, context.model_of(request.start), pool, selection_for(context, "s0"), seed
    ), pool


def fitting_pool(context: OpenContext, timed: Context, training: str, request: SubmitSft | SubmitGrpo) -> Pool:
    """With the token counts of all its rows, and without those that are too long. A row is never cut."""
    pool = pool_of(request, usable_rows(request, {entry: context.research.rows(entry) for entry in request.entries}))
    prompt_limit = context.store.need(rev.ResearchOpened, ev.RUN).prompt_limit
    job = MeasureJob(
        model=context.model_of(BASE),
        prompting=context.config.prompt,
        problems=pool.problems,
        trajectories=pool.trajectories,
    )
    with run_job(timed, f"{training} measuring", job) as finished:
        result = finished.result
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
        return train_and_store(context, training_of(subject), job)
    except Paused as pause:
        if isinstance(pause.__cause__, JobFailed) and pause.__cause__.fault == "canary":
            raise AdeError(UNGRADABLE) from pause
        raise


def _merge_job(context: OpenContext, submitted: rev.ExperimentSubmitted, request: SubmitMerge, seed: int) -> MergeJob:
    parents = tuple(Parent(name=name, checkpoint=digest) for name, digest in submitted.inputs.items())
    return MergeJob(
        model=context.model_of(BASE),
        lineage=Lineage(method=request.method, parents=parents, seed=seed),
        folders=tuple(map(context.model_of, submitted.inputs)),
    )
