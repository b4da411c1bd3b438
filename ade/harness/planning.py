"""Getting a Plan from the Coordinator, and admitting it against the current catalog."""

from collections.abc import Iterator, Mapping

from ade.errors import DeliveryFailed, unknown
from ade.experiment.consult import Rejected, reject_any
from ade.experiment.context import Context
from ade.harness.audit import audit
from ade.harness.evidence import REVIEW_TABLES
from ade.harness.predictions import measurable
from ade.harness.racing import grant_request, offers, replicate_for
from ade.harness.views import Catalog, audit_entries, catalog_of, consult_with_notes, shared_analyses, task_brief
from ade.memory.contents import Evidence
from ade.memory.history import History
from ade.records import events as ev
from ade.records.base import derive_seed
from ade.records.config import BUILTIN, RunConfig
from ade.records.deliveries import Analysis, AuditRequest, Plan, Proposal
from ade.records.ids import PlanId
from ade.records.verdicts import BASELINE
from ade.records.views import CoordinatorView, MoveBrief, finding_id
from ade.roles.prompting.tables import archived
from ade.tasks.playbook import diagnostics_of
from ade.tasks.task import Task

SOURCE_COUNTS = {"new": (0, 0), "revisit": (1, 1), "contradict": (1, 1), "combine": (2, 8)}
UNMEASURED_TABLES = ("slices", "confusions", "coverage", "distribution")
"""Their records are summaries, and no sample of anything."""


def plan(context: Context, lane: int, number: int) -> ev.PlanAdmitted | None:
    """None if the Coordinator delivered no admissible Plan."""
    store, key = context.store, PlanId.of(lane, number)

    def admit(proposal: Proposal, view: CoordinatorView, evidence: Evidence) -> Proposal:
        if sum(each is not None for each in (proposal.plan, proposal.audit, proposal.replicate)) != 1:
            raise Rejected(["Deliver exactly one of `plan`, `audit` and `replicate`."])
        if proposal.audit:
            reject_any(_request_faults(proposal.audit, view, evidence))
        elif proposal.plan:
            faults = [*_plan_faults(proposal.plan, view, evidence), *_move_faults(proposal.plan, view, context.config)]
            reject_any([*faults, *_catalog_faults(proposal.plan, context.history)])
        elif proposal.replicate not in (offered := [each.trial for each in view.offers]):
            raise Rejected([f"replicate: your view offers {', '.join(offered) or 'none. Deliver a Plan'}."])
        return proposal

    def commit(proposal: Proposal) -> None:
        if proposal.plan:
            store.append(_admitted(context.history, key, lane, proposal.plan))
        elif proposal.replicate:
            grant_request(context.history, key, proposal.replicate)

    while not store.get(ev.PlanAdmitted, key) and not store.get(ev.PlanAbandoned, key):
        has_asked = replicate_for(context, key) or store.has(ev.Audited, key)
        context.announce(key, "planning")
        view = _view(context, key, context.history.plans - number, has_asked)
        stage = "plan-again" if has_asked else "plan"
        try:
            request = consult_with_notes(context, stage, view, Proposal, admit, commit).audit
        except DeliveryFailed as failure:
            store.append(ev.PlanAbandoned(key=key, reason=str(failure)))
        else:
            if request:
                audit(context, key, request.trials, request.question)
    context.activity(key, None)
    return store.get(ev.PlanAdmitted, key)


def _view(context: Context, key: str, plans_left: int, has_asked: bool) -> CoordinatorView:
    history, store, parts = context.history, context.store, context.config.parts
    with store.lock:
        known = catalog_of(history) if parts.peers else Catalog()
        published, trials = set(history.published()), set(known.trials)
        audits = [each for each in store.all(ev.Audited) if each.key == key or trials.intersection(each.scope)]
        evidence = [table for trial in known.trials for table in history.tables(trial)] if parts.evidence else []
        forked = store.last(ev.Forked)
        return CoordinatorView(
            subject=key,
            tables=(*evidence, *known.pages),
            task=task_brief(context),
            seed=derive_seed(context.config.seed, "plan", key),
            guidance=history.guidance(),
            sees_peers=parts.peers,
            set_aside=forked.set_aside if forked and forked.before == key else (),
            memory=None if parts.notes else history.run_memory(None if parts.peers else 0),
            catalog=known.catalog,
            archived={entry.id: entry.plan.moves for entry in known.only_in_pages},
            ranking=tuple(entry for entry in history.ranking() if parts.peers or entry.trial == BASELINE),
            analyses=shared_analyses(history, known.trials),
            audits=audit_entries([each for each in audits if published.issuperset(each.scope)]),
            plans_left=plans_left,
            trials_per_plan=context.config.trials_per_plan,
            may_request_audit=parts.audits and len(trials) > 1 and not has_asked,
            replications_left=max(history.budget.replications - history.replications_spent, 0) if parts.peers else 0,
            offers=offers(history) if parts.peers and not has_asked else (),
            moves=offered_moves(context.task, context.config),
            measures=_measures(context),
        )


def _measures(context: Context) -> dict[str, str]:
    """The playbook's diagnostics come only with its moves. The fields are those that hold a number or a flag."""
    shown = measurable(context) if offered_moves(context.task, context.config) else diagnostics_of(None)
    tables = [table for table in context.history.tables(BASELINE) if table.name not in REVIEW_TABLES]
    names = {table.name for table in tables}
    found = {name: f"share of {each.table} that {each.fault}" for name, each in shown.items() if each.table in names}

    def fields() -> dict[str, str]:
        evidence = Evidence(tables, context.store.files)
        firsts = {each.name: next(iter(evidence.table(each.id).values())) for each in tables if each.count > 1}
        return {
            f"{table}.{field}": "mean"
            for table, record in firsts.items()
            for field, value in record.items()
            if table not in UNMEASURED_TABLES and isinstance(value, int | float)
        }

    return found | context.store.settled("measurable fields", fields)


def offered_moves(task: Task, config: RunConfig) -> tuple[MoveBrief, ...]:
    """A model that plans for a model is not shown the playbook, which would only narrow its ideas."""
    if not task.playbook or BUILTIN not in (config.agents.of("coordinator"), config.agents.of("builder")):
        return ()
    moves = task.playbook.fitting(config).moves
    return tuple(MoveBrief(name=move.name, summary=move.action, values=move.values) for move in moves)


def _request_faults(request: AuditRequest, view: CoordinatorView, evidence: Evidence) -> Iterator[str]:
    if not view.may_request_audit:
        yield "You have had this Plan's audit or replication, or no audit is on offer. Deliver a Plan."
    finished = {trial.outcome.trial for entry in view.catalog for trial in entry.trials}
    if not finished.issuperset(request.trials):
        finished |= {trial.outcome.trial for file in archived(view, evidence) for trial in file.entry.trials}
    for trial in request.trials:
        if trial not in finished:
            yield f"audit.trials: {trial!r} is not a finished Trial in the catalog."


def _plan_faults(proposed: Plan, view: CoordinatorView, evidence: Evidence) -> Iterator[str]:
    fewest, most = SOURCE_COUNTS[proposed.relation]
    if not fewest <= len(set(proposed.sources)) == len(proposed.sources) <= most:
        allowed = str(most) if fewest == most else f"{fewest} to {most} different"
        yield f"sources: a `{proposed.relation}` Plan takes {allowed} sources, not {len(proposed.sources)}."
    if proposed.trials > view.trials_per_plan:
        yield f"trials: a Plan may have at most {view.trials_per_plan}."
    if any(_repeats(proposed, other) for other in view.set_aside):
        yield "This repeats a Plan that is set aside. Propose something else."
    for prediction in proposed.predictions:
        if prediction.measure not in view.measures:
            yield f"predictions: {unknown('measure', prediction.measure, view.measures)}"
    known = {lesson.id for lesson in (view.memory.lessons if view.memory else ())} | _finding_ids(view.analyses)
    strange = [reason for reason in proposed.motivation if reason not in known and evidence.record(reason) is None]
    if strange:
        known = {finding for file in archived(view, evidence) for finding in _finding_ids(file.analyses)}
    for reason in strange:
        if reason not in known:
            yield f"motivation: {reason!r} is not the id of a lesson, finding or record in your view."


def _finding_ids(analyses: Mapping[str, Analysis]) -> set[str]:
    return {finding_id(trial, index) for trial, each in analyses.items() for index in range(len(each.findings))}


def _move_faults(proposed: Plan, view: CoordinatorView, config: RunConfig) -> Iterator[str]:
    if not proposed.moves and config.strategy is None and config.agents.of("builder") == BUILTIN:
        yield "moves: the Builder is a program that writes the listed moves and nothing else. Name at least one."
    offered = {move.name: move.values for move in view.moves}
    for choice in proposed.moves:
        if choice.value not in offered.get(choice.move, ()):
            yield f"moves: your view lists no move {choice.move!r} with the value {choice.value}."
    if len({choice.move for choice in proposed.moves}) < len(proposed.moves):
        yield "moves: name each move once."


def _catalog_faults(proposed: Plan, history: History) -> Iterator[str]:
    catalog = {entry.id: entry for entry in (history.catalog() if history.config.parts.peers else ())}
    for source in proposed.sources:
        if source not in catalog:
            yield f"sources: there is no Plan {source!r}. The catalog has: {', '.join(catalog) or 'none yet'}."
        elif not catalog[source].finished:
            yield f"sources: {source} is still running, so nothing can be built on it yet."
        elif source == proposed.sources[0] and history.best_of_plan(source) is None:
            yield f"sources: {source} has no scored Trial to compare with. To try its idea again, use `new`."
    for entry in catalog.values():
        if not entry.finished and _repeats(proposed, entry.plan):
            yield f"This repeats {entry.id} ({entry.plan.title}), which is running now. Propose something else."


def _repeats(proposed: Plan, running: Plan) -> bool:
    def words(text: str) -> list[str]:
        return text.casefold().split()

    same_moves = bool(proposed.moves) and set(proposed.moves) == set(running.moves)
    return same_moves or words(proposed.intervention) == words(running.intervention)


def _admitted(history: History, key: str, lane: int, proposed: Plan) -> ev.PlanAdmitted:
    comparator = history.best_of_plan(proposed.sources[0]) if proposed.sources else None
    target = history.ranking()[0].trial
    return ev.PlanAdmitted(key=key, lane=lane, plan=proposed, comparator=comparator or BASELINE, target=target)
