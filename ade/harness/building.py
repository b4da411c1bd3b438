"""Getting a strategy from the Builder: each draft is admitted and run on fixed inputs, and nothing is trained."""

from dataclasses import dataclass

from ade.errors import DeliveryFailed, StrategyError
from ade.experiment.budget import BudgetSpent
from ade.experiment.consult import Rejected
from ade.experiment.context import Context
from ade.harness.bindings import binding_of
from ade.harness.evidence import blind
from ade.harness.views import consult_with_notes, task_brief
from ade.records import events as ev
from ade.records.deliveries import Revision, Strategy
from ade.records.memory import PlanMemory
from ade.records.problems import Group
from ade.records.recipe import Binding
from ade.records.verdicts import BASELINE, FailedStatus, Realization
from ade.records.views import BuilderView, RevisionView, SourceStrategy

REVISIONS = 2


@dataclass(frozen=True)
class Draft:
    strategy: Strategy
    binding: Binding
    realization: Realization


def build(context: Context, trial: str) -> None:
    store = context.store
    if store.get(ev.StrategyAdmitted, trial):
        return
    context.announce(trial, "building")
    view = _view(context, trial)
    try:
        draft = consult_with_notes(
            context, "build", view, Strategy, lambda strategy, *_: _admit(context, trial, strategy)
        )
    except DeliveryFailed as failure:
        status: FailedStatus = "cancelled" if isinstance(failure, BudgetSpent) else "builder_failed"
        store.append(ev.TrialFailed(key=trial, status=status, reason=str(failure)))
        return
    drafts = 1
    while drafts <= REVISIONS and (revised := _revise(context, view, draft, drafts)):
        draft, drafts = revised, drafts + 1
    store.append(
        ev.StrategyAdmitted(
            key=trial,
            strategy=draft.strategy,
            binding=store.files.put(draft.binding.model_dump_json()),
            realization=draft.realization,
            drafts=drafts,
        )
    )


def realize_baseline(context: Context) -> Realization:
    return context.task.contract.realize(binding_of(context, BASELINE), context.bench_for(BASELINE), _recorded(context))


def _revise(context: Context, view: BuilderView, draft: Draft, drafts: int) -> Draft | None:
    """None keeps the draft, which is also what a revision that is never admitted comes to."""

    def admit(revision: Revision, *_: object) -> Draft | None:
        if revision.strategy is None or revision.strategy.source == draft.strategy.source:
            return None
        return _admit(context, view.subject, revision.strategy)

    left = REVISIONS + 1 - drafts
    shown = RevisionView(**dict(view), draft=draft.strategy, realization=draft.realization, revisions_left=left)
    try:
        return consult_with_notes(context, f"revise-{drafts}", shown, Revision, admit)
    except DeliveryFailed:
        return None


def _admit(context: Context, trial: str, strategy: Strategy) -> Draft:
    contract, playbook, bench = context.task.contract, context.task.playbook, context.bench_for(trial)
    if strategy.moves and not (playbook and playbook.fitting(context.config).wrote(strategy)):
        raise Rejected(["moves: name moves only for the playbook's own code. Leave them out."])
    try:
        binding = contract.bind(strategy.source, bench)
        blind(strategy.source)
        realization = contract.realize(binding, bench, _recorded(context))
    except StrategyError as error:
        raise Rejected([str(error)]) from error
    # A user who asks for one strategy gets it trained, new or not.
    if context.config.strategy is None and (twin := _twin(context, realization)):
        raise Rejected([f"This strategy realizes exactly as {twin} did, which is known already. Change what it does."])
    return Draft(strategy, binding, realization)


def _twin(context: Context, realization: Realization) -> str | None:
    store = context.store
    earlier = {BASELINE: store.need(ev.BaselineRealized, BASELINE).realization}
    # Even a refusal would tell one candidate of another.
    for admitted in store.all(ev.StrategyAdmitted) if context.config.parts.peers else ():
        # A Trial that failed measured nothing, and its mended strategy may well act the same on the fixed inputs.
        if admitted.realization and not store.get(ev.TrialFailed, admitted.key):
            earlier[admitted.key] = admitted.realization
    return next((trial for trial, each in earlier.items() if each.fingerprint == realization.fingerprint), None)


def _recorded(context: Context) -> list[Group]:
    record = context.store.files.get(context.store.need(ev.Preflighted, ev.RUN).rollouts)
    return context.method.recorded_groups(context.config, context.pool, record)


def _view(context: Context, trial: str) -> BuilderView:
    history, frozen = context.history, context.store.need(ev.TrialFrozen, trial)
    admitted = history.plan_of(trial)
    memory = history.plan_memory(admitted.key, frozen.plan_memory_version)
    sources = [history.best_of_plan(source) for source in admitted.plan.sources] or [BASELINE]
    sources += [earlier.outcome.trial for earlier in memory.trials]
    return BuilderView(
        subject=trial,
        task=task_brief(context),
        plan=admitted.plan,
        memory=PlanMemory(plan=admitted.key) if context.config.parts.notes else memory,
        sources=tuple(
            SourceStrategy(trial=source, source=strategy.source)
            for source in sources
            if source and (strategy := history.strategy(source))
        ),
        examples=context.method.examples(context.pool),
        statistics=context.method.statistics(context.pool),
    )
