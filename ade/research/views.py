"""What wakes the Main Agent, and each role's view, built from what it may see."""

import json
from collections.abc import Iterable

from ade.memory.research import Research
from ade.memory.store import Store
from ade.records import events as ev
from ade.records.base import derive_seed
from ade.records.config import BUILTIN
from ade.records.evidence import TableRef
from ade.records.research import events as rev
from ade.records.research.actions import MAIN
from ade.records.research.views import Charter, MainView, OpenReviewerView, OpenView, PredictionBrief, WorkerView
from ade.records.verdicts import BASE
from ade.research.builtin.moves import MOVES
from ade.research.context import OpenContext
from ade.research.recipes import GRPO_SETTINGS, SFT_SETTINGS
from ade.roles.prompting.excerpts import clip


def causes_since_last_turn(research: Research) -> list[str]:
    store, turn = research.store, research.store.last(rev.Woken)
    if turn is None:
        return ["The Run has begun."]
    return [cause for entry in store.log[turn.seen :] if (cause := _cause(research, entry.event))]


def _cause(research: Research, event: ev.Event) -> str | None:
    match event:
        case rev.WorkerFinalized() if event.by != MAIN:
            return f"{event.key} has {'been stopped' if event.how == 'stopped' else event.how}."
        case rev.ReportPublished():
            return f"{event.key} has {'failed' if event.failure else 'reported'}."
        case rev.ExperimentSubmitted() if event.staged:
            return f"{event.key} is staged, because {event.staged}."
        case rev.ExperimentEnded() if _outlived_its_worker(research, event.key):
            return f"{event.key} has ended, after its Worker."
        case ev.Guided():
            return "The operator has given guidance."
    return None


def _outlived_its_worker(research: Research, experiment: str) -> bool:
    worker = research.store.need(rev.ExperimentSubmitted, experiment).worker
    order = [entry.key for entry in research.store.entries(rev.WorkerFinalized, rev.ExperimentEnded)]
    return worker in order[: order.index(experiment)]


REMEMBERED_TURNS = 6
RECAP_ACTIONS = 30
RECAP_CHARACTERS = 1200


def main_view(context: OpenContext, turn: rev.Woken) -> MainView:
    research, store = context.research, context.store
    nodes = {*store.keys(rev.WorkerAdded), *store.keys(rev.ReviewAdded)}
    return MainView(
        **dict(_view(context, turn.key, MAIN, nodes)),
        cause=turn.cause,
        remembered=tuple(each.notes for each in store.all(rev.Rested) if not each.failed)[-REMEMBERED_TURNS:],
        guidance=tuple(map(context.screened, research.history.guidance())),
        claims=claim_lines(research),
        candidates=candidate_lines(research),
        predictions=predictions(research),
    )


def worker_view(context: OpenContext, worker: str) -> WorkerView:
    research, added = context.research, context.store.need(rev.WorkerAdded, worker)
    return WorkerView(
        **dict(_view(context, worker, worker, research.lineage(worker) - {worker})),
        order=added.order,
        inherited=_context_of(research, added.forked_from, worker) if added.forked_from else (),
        files=tuple(research.workspace(worker)),
    )


def review_view(context: OpenContext, review: str) -> OpenReviewerView:
    store, added = context.store, context.store.need(rev.ReviewAdded, review)
    view = _view(context, review, review, {*added.scope, *store.keys(rev.ReportPublished)})
    return OpenReviewerView(
        **dict(view) | {"tables": review_tables(context, added)},
        question=added.question,
        claims=claim_lines(context.research),
    )


def review_tables(context: OpenContext, review: rev.ReviewAdded) -> tuple[TableRef, ...]:
    store = context.store
    own = (table for each in review.experiments for table in store.need(rev.ExperimentEnded, each).tables)
    return (*store.need(rev.ResearchOpened, ev.RUN).tables, *own)


def claim_lines(research: Research) -> tuple[str, ...]:
    return tuple(
        f"{claim} ({each.version.kind}, {each.version.status}, by {each.by}): {each.version.text}"
        for claim, each in research.claims().items()
    )


def candidate_lines(research: Research) -> tuple[str, ...]:
    taken = {each.order.candidate: each.key for each in research.store.all(rev.WorkerAdded)}
    return tuple(
        f"{each.key} (by {each.by}, {f'taken up by {taken[each.key]}' if each.key in taken else 'open'}): "
        f"{each.title}. {each.rationale}"
        for each in research.store.all(rev.CandidateProposed)
    )


def predictions(research: Research) -> tuple[PredictionBrief, ...]:
    def brief(recorded: rev.PredictionRecorded) -> PredictionBrief:
        bound = research.store.get(rev.PredictionBound, recorded.key)
        reconciled = research.store.get(rev.PredictionReconciled, recorded.key)
        return PredictionBrief(
            id=recorded.key,
            prediction=recorded.prediction,
            worker=bound.worker if bound else None,
            held=reconciled.held if reconciled else None,
            score=reconciled.score if reconciled else None,
        )

    return tuple(map(brief, research.store.all(rev.PredictionRecorded)))


def _view(context: OpenContext, subject: str, actor: str, nodes: set[str]) -> OpenView:
    """`nodes` are the Workers and reviews that it shows."""
    research = context.research
    return OpenView(
        subject=subject,
        task=_charter(context),
        seed=derive_seed(context.config.seed, "view", subject),
        pool=research.pool(),
        experiments=tuple(research.experiments().values()),
        workers=tuple(each for each in research.workers() if each.id in nodes),
        reports=tuple(research.report(each) for each in research.store.keys(rev.ReviewAdded) if each in nodes),
        left=context.left(actor),
    )


def _charter(context: OpenContext) -> Charter:
    config, base = context.config, context.research.score(BASE)
    assert base and config.goal
    settings = config.research
    evaluator = (
        f"{len(context.scored_items)} items, each sampled {config.evaluation.in_loop_samples} times at temperature "
        f"{config.evaluation.temperature:g} for up to {config.max_tokens} tokens, and graded as "
        f"`{config.scoring.grader.kind}`. Items and training rows are asked as {json.dumps(config.prompt.template)}."
    )
    built_in = config.agents.of("worker") == BUILTIN and not settings.outside
    return Charter(
        goal=config.goal,
        model=config.model,
        evaluator=f"the operator's own command, on {len(context.scored_items)} items."
        if settings.evaluator
        else evaluator,
        base=base,
        methods=context.methods,
        discovery=settings.discovery.enabled,
        sft=config.sft.model_dump(include=SFT_SETTINGS - {"epochs"}),
        grpo=config.grpo.model_dump(include=GRPO_SETTINGS - {"steps"}),
        rollout_temperature=config.grpo.temperature,
        order=context.research.history.order,
        reward_guide=context.task.contract.guide(config),
        moves={name: move.summary for name, move in MOVES.items()} if built_in else {},
        **settings.model_dump(
            include={"teachers", "samples", "experiments", "workers", "parallel", "reviews", "written_rows"}
        ),
    )


def _context_of(research: Research, parent: str, child: str) -> tuple[str, ...]:
    """The parent's brief, and its actions up to the fork."""
    store = research.store
    forked = next(entry.seq for entry in store.entries(rev.WorkerAdded) if entry.key == child)
    earlier = (store.need(rev.Acted, entry.key) for entry in store.entries(rev.Acted) if entry.seq < forked)
    brief = f"The brief of {parent}: {store.need(rev.WorkerAdded, parent).order.brief}"
    return (brief, *recap(store, (each for each in earlier if each.actor == parent)))


def recap(store: Store, acted: Iterable[rev.Acted]) -> tuple[str, ...]:
    """The latest of the actions that took effect, each with its answer."""
    taken = [each for each in acted if not each.fault][-RECAP_ACTIONS:]
    return tuple(
        " -> ".join(clip(store.files.get(blob).decode(), RECAP_CHARACTERS) for blob in (each.arguments, each.answer))
        for each in taken
    )
