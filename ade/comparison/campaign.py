"""A comparison from start to end. Every part skips what the store already holds, so this is also how it resumes."""

from collections.abc import Sequence
from functools import partial

from ade.comparison.arms import ArmContext
from ade.comparison.judging import described, judged
from ade.errors import JobFailed
from ade.experiment.attempts import in_attempts
from ade.experiment.budget import BudgetSpent
from ade.experiment.confirmation import seeds_asked
from ade.experiment.context import Context
from ade.experiment.held_out import evaluate_held_out
from ade.experiment.tuning import fit_to_model, freeze_date, measure_for_research, probe_judge
from ade.experiment.weights import discard_weights
from ade.memory.contents import load_problems
from ade.records import events as ev
from ade.records.arms import NO_MODEL, TRAINED, ArmSummary
from ade.records.comparing import ArmsJudged
from ade.records.ids import Key, TrainingId
from ade.records.seeds import TrainingLost
from ade.records.verdicts import BASE
from ade.stats.intervals import TAIL
from ade.stats.stages import Stage, is_settled, stages_among


def conduct(context: Context) -> None:
    store = context.store
    has_base = context.config.model != NO_MODEL
    if has_base:
        _measure_base(context)
    probe_judge(context)
    reference, *others = arms = [ArmContext.of(context, each) for each in context.config.compare.arms]
    for arm in arms:
        arm.prepare()
    if reference.arm.kind != "samples" and not store.has(ev.ResearchClosed, ev.RUN):
        store.append(ev.ResearchClosed(key=ev.RUN, leaders=()))  # Nothing is searched: the arms are fixed from here on.
    if has_base and any(each.arm.kind in TRAINED for each in arms):
        evaluate_held_out(context, TrainingId(BASE))
    _test(context, reference, others)


def _measure_base(context: Context) -> None:
    store = context.store
    context.announce("model", "loading")
    asked = [each for ref in context.history.started.held_out for each in load_problems(store.files, ref)]
    fit_to_model(context, asked)
    if not store.has(ev.ModelMeasured, ev.RUN):
        store.append(measure_for_research(partial(in_attempts, context, "model"), context.config, asked)[0])
    freeze_date(context)


def _test(context: Context, reference: ArmContext, others: Sequence[ArmContext]) -> None:
    """An arm gets no more seeds once its answer is clear."""
    store, config = context.store, context.config
    planned = seeds_asked(context) or 0
    test = str(store.count(ev.ConfirmationAsked))
    earlier = len({Key(key).subject for key in store.keys(ArmsJudged)} - {test})
    if any(each.arm.kind in TRAINED for each in (reference, *others)):
        stages = stages_among(len(others), planned, earlier)
    else:
        stages = [Stage(1, TAIL / len(others))]
    found: dict[str, ArmSummary] = {}
    going = list(others)
    for stage in stages:
        # One seed first, so that an arm which cannot run at all costs one training.
        for seeds in (1, stage.seeds):
            context.together(partial(_score, arm, each) for arm in (reference, *going) for each in arm.trainings(seeds))
            if _failed(reference):
                break
        stands = _failed(reference) or described(reference, stage.seeds, None if others[1:] else others[0])
        for arm in others if stands.failure else going:
            found[arm.arm.name] = _failed(arm) or (
                ArmSummary(name=arm.arm.name, kind=arm.arm.kind) if stands.failure else judged(arm, reference, stage)
            )
        going = [
            arm
            for arm in going
            if (delta := found[arm.arm.name].delta) and not is_settled(delta, config.search.smallest_gain)
        ]
        is_final = not going or stage == stages[-1] or context.history.ending or context.budget.out_of_time
        if not store.has(ArmsJudged, key := f"{test}/{stage.seeds}"):
            store.append(ArmsJudged(key=key, arms=(stands, *found.values()), planned=planned, is_final=is_final))
        if store.need(ArmsJudged, key).is_final:
            return


def _score(arm: ArmContext, training: TrainingId) -> None:
    """An arm that fails is named, and the others go on. Only its first seed's weights are kept."""
    if arm.arm.kind == "samples" or _failed(arm):
        return
    try:
        arm.score(training)
    except (JobFailed, BudgetSpent) as failure:
        arm.store.append(TrainingLost(key=training, reason=str(failure), by_strategy=True))
    else:
        discard_weights(arm.store, [training] if training.seed_index else [])


def _failed(arm: ArmContext) -> ArmSummary | None:
    lost = arm.history.lost_seeds().get(arm.arm.name)
    return ArmSummary(name=arm.arm.name, kind=arm.arm.kind, verdict="failed", failure=lost.reason) if lost else None
