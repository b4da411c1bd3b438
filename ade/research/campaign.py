"""An open Run from start to end. Every part skips what the store already holds, so this is also how it resumes."""

from functools import partial

from ade.engine.engines import merging_lacks, refusals
from ade.errors import AdeError, InputError, JobFailed
from ade.experiment.attempts import in_attempts
from ade.experiment.confirmation import confirm_in_stages, seeds_asked
from ade.experiment.context import Context
from ade.experiment.evidence import evaluation_tables
from ade.experiment.held_out import evaluate_held_out, held_out_scores, look_is_due
from ade.experiment.tuning import freeze_date, measure_for_research, probe_judge
from ade.experiment.weights import discard_weights
from ade.memory.contents import store_table
from ade.memory.research import training_of
from ade.records import events as ev
from ade.records.ids import TrainingId
from ade.records.operating import CANCELLED
from ade.records.recipe import MethodName
from ade.records.research import events as rev
from ade.records.research.data import Origin, Row
from ade.records.research.outside import OutsideCall
from ade.records.verdicts import BASE, BASELINE, REFERENCE
from ade.research.context import OpenContext
from ade.research.evaluation import evaluate_subject, evaluator_of
from ade.research.execution import record_flags
from ade.research.experiment_os import ExperimentOS
from ade.research.inference import inference_of
from ade.research.integrity import all_flags
from ade.research.outside import answer
from ade.research.pool import check_rows, registration
from ade.research.replay import replay
from ade.research.supervision import HARNESS, Supervisor, end_once

TRAINING_METHODS: tuple[MethodName, ...] = ("sft", "grpo")


def conduct(plain: Context) -> None:
    context = OpenContext.of(plain)
    prompt_limit = _measure(context)
    if not context.store.has(rev.ResearchOpened, ev.RUN):
        _open(context, prompt_limit)
    if not context.history.closed:
        experiment_os = ExperimentOS(context)
        with context.serving(OutsideCall, partial(answer, experiment_os)):
            Supervisor(experiment_os).run()
        _close(context)
    _look(context)


def wind_up(plain: Context) -> None:
    """Ends a cancelled Run. What has been scored stays."""
    context, store = OpenContext.of(plain), plain.store
    for each in context.research.experiments().values():
        if each.status == "staged":
            store.append(rev.RequestDecided(key=each.id, by=HARNESS, approved=False, reason=CANCELLED))
        elif each.status == "running":
            store.append(rev.ExperimentEnded(key=each.id, score=None, failure=CANCELLED))
    for worker in context.research.unfinished_workers():
        end_once(context, rev.WorkerFinalized(key=worker, by=HARNESS, how="stopped", summary=CANCELLED))
    for review in context.research.unfinished_reviews():
        end_once(context, rev.ReportPublished(key=review, report=None, redacted=None, failure=CANCELLED))
    if store.has(rev.ResearchOpened, ev.RUN) and not context.history.closed:
        _close(context)


def _measure(context: OpenContext) -> int:
    store = context.store
    context.announce("model", "loading")
    measured, prompt_limit = measure_for_research(
        partial(in_attempts, context, "model"), context.config, (*context.in_loop, *context.research.held_out())
    )
    if (store.get(ev.ModelMeasured, ev.RUN) or store.append(measured)).model_digest != measured.model_digest:
        raise AdeError(f"{context.config.model} has changed since this Run began. Restore it, or start a new Run.")
    freeze_date(context)
    return prompt_limit


def _open(context: OpenContext, prompt_limit: int) -> None:
    """Scores the untrained model, which also proves the evaluator, and fills the pool."""
    files, config = context.store.files, context.config
    evaluator = evaluator_of(context)
    probe_judge(context)
    try:
        evaluate_subject(context, BASE)
        if config.research.reference:
            evaluate_subject(context, REFERENCE)
    except JobFailed as failure:
        raise InputError(f"The evaluator could not score the models as they came. {failure}") from failure
    for name, shown in (("The goal", config.goal), ("`prompt`", config.prompt.model_dump(mode="json"))):
        if context.items.occur_in(shown):
            raise InputError(f"{name} quotes an evaluation item, which no Worker may see. Use another example.")
    entries, notes = _task_entries(context)
    if config.research.default_recipe and not (entries and entries[0].with_answer >= config.grpo.prompts_per_step):
        raise InputError(
            "The default recipe needs training problems. Give --train, or --set research.default_recipe=false."
        )
    if lacking := merging_lacks():
        notes.append(f"Workers cannot merge checkpoints. {lacking[0]}")
    if not any(item.text for item in context.scored_items):
        notes.append("The evaluator reports no prompts, so no data can be checked for overlap with them.")
    tables = evaluation_tables(context, training_of(BASE), context.scored_items)
    opened = rev.ResearchOpened(
        key=ev.RUN,
        inference=inference_of(context.model_of(BASE)),
        evaluator=evaluator,
        methods=(*(each for each in TRAINING_METHODS if not refusals(config, each)), *(() if lacking else ("merge",))),
        prompt_limit=prompt_limit,
        tables=tuple(store_table(files, BASE, table) for table in tables),
        notes=(*notes, context.overlap.check([]).method),
    )
    context.store.append_all([*entries, opened])


def _task_entries(context: OpenContext) -> tuple[list[rev.DataRegistered], list[str]]:
    config, data = context.config, context.training_data
    answers = {problem.text: problem.answer for problem in data.problems}
    demonstrations = [Row.of_trajectory(each, answers.get(each.prompt)) for each in data.trajectories]
    entries: list[rev.DataRegistered] = []
    notes = []
    for name, rows in (("problems", list(map(Row.of_problem, data.problems))), ("demonstrations", demonstrations)):
        checked = check_rows(context, rows)
        if checked.dropped:
            notes.append(f"Left out {checked.dropped} of the {len(rows)} {name}, which overlap evaluation items.")
        if checked.rows:
            origin = Origin(kind="task", source=f"The {name} that came with this Run of {config.task}.")
            entries.append(registration(context.store.files, f"D{len(entries) + 1}", HARNESS, name, origin, checked))
    return entries, notes


def _close(context: OpenContext) -> None:
    """The checks run once more first, so that nothing which they would flag becomes the result."""
    record_flags(context, list(all_flags(context.research)))
    context.store.append(ev.ResearchClosed(key=context.history.closing, leaders=tuple(context.research.leaders())))


def _look(context: OpenContext) -> None:
    """Scores the leaders on the held-out sets, and tests the last of them against the default recipe."""
    store, sets = context.store, context.history.started.held_out
    # Time is the agents' budget here, and they are meant to use all of it.
    if not sets or not look_is_due(context, by_default=context.config.confirm.enabled):
        return
    leaders = context.research.leaders()
    scored = {
        each: [training_of(each)] for each in (BASE, BASELINE, REFERENCE, *leaders) if context.research.score(each)
    }
    context.together(partial(evaluate_held_out, context, training) for (training,) in scored.values())
    seeds, confirmation = seeds_asked(context), None
    if seeds and context.research.can_replay():
        confirmation = confirm_in_stages(context, leaders[-1], seeds, partial(replay, context))
        discard_weights(store, [key for key in store.keys(ev.Trained) if TrainingId(key).is_fresh])
    scores, key = held_out_scores(context, scored), str(store.count(ev.HeldOutOpened) + 1)
    compared = [
        rev.ResultCompared(key=key, experiment=best.trial, against_base=best.against_base)
        for best in scores[-1:]
        if leaders and best.against_base
    ]
    store.append_all([*compared, ev.HeldOutOpened(key=key, scores=scores, confirmation=confirmation)])
