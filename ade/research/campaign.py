"""An open Run from start to end. Every part skips what the store already holds, so this is also how it resumes."""

from functools import partial

from ade.engine.engines import merging_lacks, refusals
from ade.errors import AdeError, InputError, JobFailed
from ade.experiment.attempts import in_attempts
from ade.experiment.context import Context
from ade.experiment.evidence import evaluation_tables
from ade.experiment.training import load_responses
from ade.experiment.tuning import freeze_date, measure_for_research
from ade.memory.contents import store_table
from ade.records import events as ev
from ade.records.bindings import MethodName
from ade.records.operating import CANCELLED
from ade.records.research import events as rev
from ade.records.research.data import Origin, Row
from ade.records.research.outside import OutsideCall
from ade.records.verdicts import BASE, REFERENCE
from ade.research.context import Lab
from ade.research.evaluation import evaluate_subject, evaluator_of
from ade.research.execution import record_flags
from ade.research.experiment_os import ExperimentOS
from ade.research.held_out import look
from ade.research.inference import inference_of
from ade.research.integrity import all_flags
from ade.research.outside import answer
from ade.research.pool import check_rows, registration
from ade.research.supervision import HARNESS, Supervisor, end_once

TRAINING_METHODS: tuple[MethodName, ...] = ("sft", "grpo")


def conduct(context: Context) -> None:
    lab = Lab(context)
    prompt_limit = _measure(lab)
    if not context.store.has(rev.ResearchOpened, ev.RUN):
        _open(lab, prompt_limit)
    if not context.history.closed:
        experiment_os = ExperimentOS(lab)
        with context.serving(OutsideCall, partial(answer, experiment_os)):
            Supervisor(experiment_os).run()
        _close(lab)
    look(lab)


def wind_up(context: Context) -> None:
    """Ends a cancelled Run. What has been scored stays."""
    lab, store = Lab(context), context.store
    for each in lab.research.experiments().values():
        if each.status == "staged":
            store.append(rev.RequestDecided(key=each.id, by=HARNESS, approved=False, reason=CANCELLED))
        elif each.status == "running":
            store.append(rev.ExperimentEnded(key=each.id, score=None, failure=CANCELLED))
    for worker in lab.research.unfinished_workers():
        end_once(lab, rev.WorkerFinalized(key=worker, by=HARNESS, how="stopped", summary=CANCELLED))
    for review in lab.research.unfinished_reviews():
        end_once(lab, rev.ReportPublished(key=review, report=None, redacted=None, failure=CANCELLED))
    if store.has(rev.ResearchOpened, ev.RUN) and not context.history.closed:
        _close(lab)


def _measure(lab: Lab) -> int:
    context, store = lab.context, lab.context.store
    context.announce("model", "loading")
    measured, prompt_limit = measure_for_research(
        partial(in_attempts, context, "model"), context.config, (*context.in_loop, *lab.research.held_out())
    )
    if (store.get(ev.ModelMeasured, ev.RUN) or store.append(measured)).model_digest != measured.model_digest:
        raise AdeError(f"{context.config.model} has changed since this Run began. Restore it, or start a new Run.")
    freeze_date(context)
    return prompt_limit


def _open(lab: Lab, prompt_limit: int) -> None:
    """Scores the untrained model, which also proves the evaluator, and fills the pool."""
    context, files, config = lab.context, lab.context.store.files, lab.context.config
    evaluator = evaluator_of(context)
    try:
        base = evaluate_subject(context, BASE)
        if config.research.reference:
            evaluate_subject(context, REFERENCE)
    except JobFailed as failure:
        raise InputError(f"The evaluator could not score the models as they came. {failure}") from failure
    for name, shown in (("The goal", config.goal), ("`prompt`", config.prompt.model_dump(mode="json"))):
        if lab.items.occur_in(shown):
            raise InputError(f"{name} quotes an evaluation item, which no Worker may see. Use another example.")
    entries, notes = _task_entries(lab)
    if config.research.default_recipe and not (entries and entries[0].with_answer >= config.grpo.prompts_per_step):
        raise InputError(
            "The default recipe needs training problems. Give --train, or --set research.default_recipe=false."
        )
    if lacking := merging_lacks():
        notes.append(f"Workers cannot merge checkpoints. {lacking[0]}")
    if not any(item.text for item in lab.in_loop):
        notes.append("The evaluator reports no prompts, so no data can be checked for overlap with them.")
    tables = evaluation_tables(lab.in_loop, base, load_responses(files, base), lab.context.config.scoring.grader.kind)
    opened = rev.ResearchOpened(
        key=ev.RUN,
        inference=inference_of(lab.model_of(BASE)),
        evaluator=evaluator,
        methods=(*(each for each in TRAINING_METHODS if not refusals(config, each)), *(() if lacking else ("merge",))),
        prompt_limit=prompt_limit,
        tables=tuple(store_table(files, BASE, table) for table in tables),
        notes=(*notes, lab.overlap.check([]).method),
    )
    context.store.append_all([*entries, opened])


def _task_entries(lab: Lab) -> tuple[list[rev.DataRegistered], list[str]]:
    config, data = lab.context.config, lab.context.training_data
    answers = {problem.text: problem.answer for problem in data.problems}
    demonstrations = [Row.of_trajectory(each, answers.get(each.prompt)) for each in data.trajectories]
    entries: list[rev.DataRegistered] = []
    notes = []
    for name, rows in (("problems", list(map(Row.of_problem, data.problems))), ("demonstrations", demonstrations)):
        checked = check_rows(lab, rows)
        if checked.dropped:
            notes.append(f"Left out {checked.dropped} of the {len(rows)} {name}, which overlap evaluation items.")
        if checked.rows:
            origin = Origin(kind="task", source=f"The {name} that came with this Run of {config.task}.")
            entries.append(
                registration(lab.context.store.files, f"D{len(entries) + 1}", HARNESS, name, origin, checked)
            )
    return entries, notes


def _close(lab: Lab) -> None:
    """The checks run once more first, so that nothing which they would flag becomes the result."""
    record_flags(lab, list(all_flags(lab.research)))
    lab.context.store.append(ev.ResearchClosed(key=lab.context.history.closing, leaders=tuple(lab.research.leaders())))
