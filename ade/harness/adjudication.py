"""The harness's own conclusions on a Trial: its outcome and its place, revised as it gets more seeds."""

from collections.abc import Iterable, Sequence

from ade.experiment.comparison import compare
from ade.experiment.context import Context
from ade.experiment.evidence import played
from ade.experiment.retries import canary_misses
from ade.harness.predictions import check_predictions
from ade.memory.history import History
from ade.records import events as ev
from ade.records.ids import TrainingId
from ade.records.problems import Score
from ade.records.seeds import Remeasured, Revised, SeedsGranted, TrainingLost
from ade.records.verdicts import (
    BASE,
    BASELINE,
    UNTESTED,
    Outcome,
    Portfolio,
    RealizationCheck,
    ValidityRow,
)
from ade.records.views import Ranked
from ade.stats.hypotheses import conclude, lesson_kind
from ade.stats.racing import leader

FURTHER_SEEDS = "further seeds"


def outcome_of(context: Context, trial: str) -> Outcome:
    history, store = context.history, context.store
    if known := history.outcome(trial):
        return known
    if failed := store.get(ev.TrialFailed, trial):
        unverified = RealizationCheck(verdict="unverified", reason="The Trial ended before it left evidence.")
        return Outcome(trial=trial, status=failed.status, failure=failed.reason, realization=unverified)
    packaged = store.need(ev.EvidencePackaged, trial)
    examined = {
        "realization": packaged.realization,
        "validity": _on_every_seed(context, trial, packaged.validity),
        "predictions": check_predictions(context, trial),
    }
    return measured(context, trial).model_copy(update=examined)


def measured(context: Context, trial: str) -> Outcome:
    """On all the seeds that it has now. Until it has ended, only the scores count, and it is taken to be sound."""
    history, store = context.history, context.store
    admitted, trainings = history.plan_of(trial), history.searched(trial)
    against = {
        other: compare(history, trial, other) for other in {admitted.comparator, admitted.target, BASELINE, BASE}
    }
    ended = store.get(ev.Adjudicated, trial)
    sound = Outcome(trial=trial, status="scored", realization=RealizationCheck(verdict="verified", reason=""))
    return (ended.outcome if ended else sound).model_copy(
        update={
            "score": Score.mean([store.need(ev.Evaluated, each).score for each in trainings]),
            "seeds": len(trainings),
            "validity": _on_every_seed(context, trial, store.need(ev.EvidencePackaged, trial).validity)
            if ended
            else (),
            "against_comparator": against[admitted.comparator],
            "against_target": against[admitted.target],
            "against_baseline": against[BASELINE],
            "against_base": against[BASE],
        }
    )


def _on_every_seed(context: Context, trial: str, first: Sequence[ValidityRow]) -> tuple[ValidityRow, ...]:
    """The first seed's rows, but for those that are red on a further seed, whose score counts as much."""
    store, rows = context.store, {row.name: row for row in first}
    for number, training in enumerate(context.history.searched(trial)[1:], start=2):
        trained = context.method.validity(store.need(ev.Trained, training).result, canary_misses(store, training))
        for row in (*trained, *played(context, training)):
            if row.light == "red" and rows[row.name].light != "red":
                rows[row.name] = row.model_copy(update={"reading": f"on seed {number}, {row.reading}"})
    if (lost := context.history.lost_seeds().get(trial)) and lost.by_strategy:
        cause = "A strategy that fails on some seeds is not ranked."
        rows[FURTHER_SEEDS] = ValidityRow(name=FURTHER_SEEDS, light="red", reading=lost.reason, likely_cause=cause)
    return tuple(rows.values())


def best_of(history: History, outcomes: Iterable[Outcome]) -> str:
    """Of two that tie, the earlier."""
    entries = {each.trial: Ranked.of(each) for each in outcomes}
    gains = {BASELINE: (0.0, 0.0)} | {trial: each.gain.rank(history.order) for trial, each in entries.items()}
    scores = {trial: history.by_seed(trial)[: entries[trial].seeds if trial in entries else None] for trial in gains}
    return leader(sorted(gains, key=gains.__getitem__, reverse=True), scores)


def would_lead(history: History, outcome: Outcome) -> bool:
    return best_of(history, filter(None, [history.outcome(history.best()), outcome])) == outcome.trial


def adjudicate(context: Context, trial: str) -> None:
    history, store = context.history, context.store
    if store.get(ev.Adjudicated, trial):
        return
    outcome = outcome_of(context, trial)
    with store.lock:
        portfolio: Portfolio = "not_comparable"
        broke = any(row.name == FURTHER_SEEDS for row in outcome.validity)
        if outcome.status == "scored" and outcome.realization.verdict not in UNTESTED and not broke:
            portfolio = "new_best" if would_lead(history, outcome) else "not_new_best"
        lead = compare(history, trial, history.best()).of(history.order[0]) if portfolio == "new_best" else None
        store.append(ev.Adjudicated(key=trial, outcome=outcome, portfolio=portfolio, lead=lead))


def remeasure(context: Context, everything: bool = False) -> None:
    """Revises the ended Trials whose pairs have grown. Every interval also borrows from those, hence `everything`."""
    history, store = context.history, context.store
    with store.lock:
        granted = {TrainingId(each).subject for grant in store.all(SeedsGranted) for each in grant.trainings}
        ended = [each.key for each in store.all(ev.Adjudicated) if granted and each.portfolio != "not_comparable"]
        outcomes = {trial: known for trial in ended if (known := history.outcome(trial))}
        stale = [trial for trial, known in outcomes.items() if everything or _is_outdated(history, known)]
        changed = {trial: now for trial in stale if (now := measured(context, trial)) != outcomes[trial]}
        if not changed:
            return
        best = best_of(history, (each for each in (outcomes | changed).values() if _may_lead(history, each)))
        lead = compare(history, best, history.best()).of(history.order[0]) if best != history.best() else None
        revised = tuple(_revised(history, each) for each in changed.values())
        store.append(Remeasured(key=str(store.count(Remeasured) + 1), revised=revised, best=best, lead=lead))


def _is_outdated(history: History, known: Outcome) -> bool:
    seeds, compared = len(history.searched(known.trial)), (known.against_comparator, known.against_baseline)
    grown = any(each and each.seeds < min(seeds, len(history.searched(each.against))) for each in compared)
    return grown or seeds > known.seeds or history.store.has(TrainingLost, history.on_seed(known.trial, seeds))


def _may_lead(history: History, outcome: Outcome) -> bool:
    pruned = history.store.has(ev.CheckpointPruned, history.training(outcome.trial))
    return not pruned and all(row.name != FURTHER_SEEDS for row in outcome.validity)


def _revised(history: History, now: Outcome) -> Revised:
    order, smallest = history.order, history.config.search.smallest_gain
    then, expected = history.store.need(ev.Adjudicated, now.trial).outcome, history.plan_of(now.trial).plan.expectations
    before, after = (conclude(expected, each, order, smallest) for each in (then, now))
    audit = history.audit(now.trial)
    if (audit and audit.violations) or any(row.light == "red" and row not in then.validity for row in now.validity):
        return Revised(
            outcome=now, hypothesis="inconclusive", lessons=(lesson_kind(then, order[0], smallest), "caution")
        )
    kinds = lesson_kind(then, order[0], smallest), lesson_kind(now, order[0], smallest)
    return Revised(outcome=now, hypothesis=None if after == before else after, lessons=kinds)
