"""A Run from start to end. Every part skips what the store already holds, so this is also how a Run resumes."""

import threading
from contextlib import suppress
from functools import partial

from ade.errors import AdeError, InputError, JobFailed, Refused, StrategyError
from ade.experiment.attempts import in_attempts
from ade.experiment.comparison import compare
from ade.experiment.confirmation import fresh_trainings
from ade.experiment.context import Context
from ade.experiment.rows import measure_rows
from ade.experiment.training import evaluate
from ade.experiment.tuning import fit_to_model, freeze_date, measure, probe_judge
from ade.harness.adjudication import remeasure
from ade.harness.analysis import analyze, design_review
from ade.harness.audit import audit
from ade.harness.building import realize_baseline
from ade.harness.confirmation import confirm
from ade.harness.evidence import blind, package
from ade.harness.labelling import label
from ade.harness.pilot import fly_pilot
from ade.harness.planning import plan
from ade.harness.preflight import preflight
from ade.harness.pruning import prune
from ade.harness.publication import publish_baseline
from ade.harness.racing import finish_race
from ade.harness.training import sweep_learning_rate, train
from ade.memory.contents import load_problems
from ade.memory.history import trial_ids
from ade.records import events as ev
from ade.records.config import BUILTIN
from ade.records.deliveries import Strategy
from ade.records.ids import PlanId, TrainingId
from ade.records.operating import CANCELLED
from ade.records.verdicts import BASE, BASELINE

CLOSING_QUESTION = "Research has closed. Which Plans and findings does the evidence bear out, and what is left open?"
COLLAPSED, COLLAPSED_IF_UNHEALTHY = 0.1, 0.5
"""Below this part of the untrained model's score; the second where a validity row is red too."""


def conduct(context: Context) -> None:
    _prepare(context)
    if (checked := preflight(context)).refusal:
        raise Refused(f"Pre-flight stopped the Run, because it could not learn. {checked.refusal}", checked.cure)
    sweep_learning_rate(context)
    _establish_baseline(context)
    prune(context.history)
    searched = threading.Event()
    context.together(partial(part, context, searched) for part in (_search, _train_ahead))
    _close(context)
    confirm(context)
    prune(context.history)


def _prepare(context: Context) -> None:
    """The checks that need the model. Nothing is trained."""
    store, started = context.store, context.history.started
    context.announce("model", "loading")
    evaluation = [each for ref in (started.in_loop, *started.held_out) for each in load_problems(store.files, ref)]
    fit_to_model(context, evaluation)
    config = context.config
    measured = measure(partial(in_attempts, context, "model"), context.task, config, context.training_data, evaluation)
    earlier = store.get(ev.ModelMeasured, ev.RUN) or store.append(measured)
    if earlier.model_digest != measured.model_digest:
        raise AdeError(f"{config.model} has changed since this Run began. Restore that model, or start a new Run.")
    freeze_date(context)
    if not store.get(ev.StrategyAdmitted, BASELINE):
        probe_judge(context)
        if config.strategy is not None or config.baseline.source is not None:
            measure_rows(context)  # Otherwise that waits for pre-flight: no generic baseline reads a feature.
        if config.strategy is not None:
            context.task.contract.bind(config.strategy, context.bench_for(ev.RUN))
        _admit_baseline(context)


def _admit_baseline(context: Context) -> None:
    own, contract = context.config.baseline.source, context.task.contract
    source = contract.baseline() if own is None else own
    try:
        binding = contract.bind(source, context.bench_for(BASELINE))
        blind(source)
    except StrategyError as error:
        raise InputError(f"The baseline strategy is not admitted.\n{error}") from error
    changes = "The task's generic strategy." if own is None else "The strategy given as --baseline."
    admitted = ev.StrategyAdmitted(
        key=BASELINE,
        strategy=Strategy(source=source, inherits="Nothing.", changes=changes),
        binding=context.store.files.put(binding.model_dump_json()),
        realization=None,
        drafts=1,
    )
    context.store.append(admitted)


def _establish_baseline(context: Context) -> None:
    def score(training: TrainingId) -> None:
        if training != BASE:
            train(context, training)
        evaluate(context, training)

    scoring = [partial(score, training) for training in (TrainingId(BASE), *context.history.trainings(BASELINE))]
    context.together([*scoring, partial(measure_rows, context)])
    if not context.store.get(ev.BaselineRealized, BASELINE):
        context.store.append(ev.BaselineRealized(key=BASELINE, realization=realize_baseline(context)))
    if context.config.search.pilot:
        fly_pilot(context, BASELINE)
    package(context, BASELINE)
    _refuse_a_collapse(context)
    for step in (design_review, label, analyze):
        step(context, BASELINE)
    publish_baseline(context)
    context.activity(BASELINE, None)


def _refuse_a_collapse(context: Context) -> None:
    """Any strategy would beat a baseline that training has ruined, and that would say nothing of the strategy."""
    history, store, config = context.history, context.store, context.config
    if history.published():
        return
    compared = store.get(ev.BaselineCompared, BASELINE) or store.append(
        ev.BaselineCompared(key=BASELINE, against_base=compare(history, BASELINE, BASE))
    )
    trained, untrained = history.score(BASELINE), history.score(BASE)
    assert trained and untrained
    red = [row for row in store.need(ev.EvidencePackaged, BASELINE).validity if row.light == "red"]
    least = (COLLAPSED_IF_UNHEALTHY if red else COLLAPSED) * untrained.average
    if compared.against_base.average.high < 0 and trained.average < least:
        method = context.task.contract.method
        scores = f"it scores {trained.average:.1f}, and the untrained model {untrained.average:.1f}"
        if method == "script":
            cure = "Check that ADE asks as the script teaches, with prompt.template and prompt.system."
            raise Refused(f"The script's own model has collapsed: {scores}. No Plan was spent. {cure}", ())
        rate = getattr(config, method).learning_rate
        own = context.task.profiles[config.profile].settings.get(method)
        usual = own.get("learning_rate") if isinstance(own, dict) else None
        lower = (
            usual if not getattr(config, method).lora_rank and isinstance(usual, float) and usual < rate else rate / 10
        )
        signs = "".join(f" Validity is red for {row.name}: {row.reading}." for row in red)
        raise Refused(
            f"The baseline has collapsed: {scores}. No Plan was spent.{signs} "
            f"To mend it: lower {method}.learning_rate from "
            f"{rate:g}; or check the training data and the baseline strategy.",
            ("--set", f"{method}.learning_rate={lower:g}"),
        )


def _search(context: Context, searched: threading.Event) -> None:
    try:
        context.together(partial(_lane, context, lane) for lane in range(1, context.config.lanes + 1))
        if not context.history.closed:
            finish_race(context)
    finally:
        searched.set()


def _train_ahead(context: Context, searched: threading.Event) -> None:
    """A worker that no lane needs trains the baseline's side of the confirmation. Nothing of it is scored yet."""
    config, history = context.config, context.history
    if config.compute.workers > config.lanes and config.scoring.judge.model == BUILTIN and not history.closed:
        for training in fresh_trainings(BASELINE, history.budget.confirmation // 2):
            if searched.is_set() or context.budget.out_of_time:
                return
            with suppress(JobFailed):  # Confirmation meets the same fault, and says so.
                train(context, training)


def _lane(context: Context, lane: int) -> None:
    from ade.harness.trial import run_trial  # LangGraph takes a second to load, and by now a worker is training.

    store = context.store
    for number in range(1, context.history.plans + 1):
        if not store.has(ev.PlanAdmitted, PlanId.of(lane, number)) and not _may_begin(context):
            continue
        if admitted := plan(context, lane, number):
            for place, trial in enumerate(trial_ids(admitted)):
                begun = place == 0 or store.has(ev.TrialFrozen, trial)
                if not store.has(ev.RunMemoryPublished, trial) and (begun or _may_begin(context)):
                    run_trial(context, trial)
                    prune(context.history)


def _may_begin(context: Context) -> bool:
    history = context.history
    return not history.closed and not history.ending and context.budget.allows_another_trial()


def _close(context: Context) -> None:
    history = context.history
    if history.closed:
        return
    if history.trials():
        audit(context, history.closing, history.trials(), CLOSING_QUESTION)
        context.activity(history.closing, None)
    context.store.append(ev.ResearchClosed(key=history.closing, leaders=tuple(history.leaders())))


def wind_up(context: Context) -> None:
    """Ends a cancelled Run. No job runs and no agent is asked, and each running Trial still reaches both memories."""
    from ade.harness.trial import freeze, run_trial

    history, store = context.history, context.store
    for admitted in store.all(ev.PlanAdmitted):
        for place, trial in enumerate(trial_ids(admitted)):
            if place == 0 or store.has(ev.TrialFrozen, trial):
                freeze(context, trial)
                if not store.has(ev.Adjudicated, trial) and not store.has(ev.TrialFailed, trial):
                    store.append(ev.TrialFailed(key=trial, status="cancelled", reason=CANCELLED))
                run_trial(context, trial)
    if history.published() and not history.closed:
        remeasure(context, everything=True)
        store.append(ev.ResearchClosed(key=history.closing, leaders=tuple(history.leaders())))
    prune(history)
