"""Spending the Run's further trainings where they decide something. `ade.stats.racing` says where that is."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import count

from ade.errors import JobFailed
from ade.experiment.budget import BudgetSpent
from ade.experiment.comparison import compare
from ade.experiment.context import Context
from ade.experiment.training import evaluate, is_its_own_fault
from ade.harness.adjudication import best_of, measured, remeasure
from ade.harness.training import train
from ade.memory.history import History
from ade.records import events as ev
from ade.records.ids import TrainingId
from ade.records.seeds import SeedsGranted, TrainingLost
from ade.records.verdicts import BASELINE, Outcome
from ade.records.views import Offer
from ade.stats.hypotheses import conclude
from ade.stats.racing import AT_ONCE, Runner, allowance, entrants

FIELD = 16
"""The best Trials, among which the seeds go."""
MOST_OFFERS = 5


def race(context: Context, trial: str) -> None:
    """Once a Trial's first seed is scored, and while its evidence is packaged."""
    history, store = context.history, context.store
    if not store.has(ev.Adjudicated, trial):
        begun = store.count(ev.Adjudicated) + 1
        _rounds(context, trial, allowance(history.budget.replications, begun, history.budget.trials), [trial])
        remeasure(context)


def finish_race(context: Context) -> None:
    """With what is left when the last Plan has ended."""
    for grant in context.store.all(SeedsGranted):
        _carry_out(context, grant)
    _rounds(context, context.history.closing, context.history.budget.replications, [])
    remeasure(context, everything=True)


def offers(history: History) -> tuple[Offer, ...]:
    """For the Coordinator."""
    left, found = history.budget.replications - history.replications_spent, []
    for trial in _field(history, history.published())[:MOST_OFFERS]:
        needed = _needs(history, trial, for_hypothesis=True)
        if needed and len(needed) <= left:
            compared = compare(history, trial, history.plan_of(trial).comparator)
            delta = compared.of(history.order[0])
            margin = (delta.high - delta.low) / 2 * math.sqrt(compared.seeds / (compared.seeds + 1))
            found.append(Offer(trial=trial, trainings=len(needed), delta=delta, margin_after=round(margin, 1)))
    return tuple(found)


def grant_request(history: History, plan: str, trial: str) -> None:
    """Another lane may have taken the offer meanwhile. The grant is then empty, and the Coordinator is asked again."""
    with history.store.lock:
        offered = trial in {each.trial for each in offers(history)}
        needed = _needs(history, trial, for_hypothesis=True) if offered else []
        reasons = {trial: "the Coordinator asked"} if needed else {}
        history.store.append(SeedsGranted(key=f"{plan}/1", trainings=tuple(needed), reasons=reasons))


def replicate_for(context: Context, plan: str) -> bool:
    """Carries out what the Plan's Coordinator asked for, and says whether it has asked."""
    if grant := context.store.get(SeedsGranted, f"{plan}/1"):
        _carry_out(context, grant)
        remeasure(context)
    return grant is not None


def _rounds(context: Context, occasion: str, allowed: int, running: Sequence[str]) -> None:
    for number in count(1):
        key = f"{occasion}/{number}"
        with context.store.lock:
            grant = context.store.get(SeedsGranted, key) or _grant(context, key, allowed, running)
        if not grant:
            return
        _carry_out(context, grant)


def _grant(context: Context, key: str, allowed: int, running: Sequence[str]) -> SeedsGranted | None:
    history, store = context.history, context.store
    left = allowed - history.replications_spent
    if left <= 0 or history.ending or context.budget.out_of_time or store.has(ev.LimitReached, ev.RUN):
        return None
    field = [
        *_field(history, store.keys(ev.Adjudicated)),
        *(each for each in running if each not in history.lost_seeds()),
    ]
    outcomes = {trial: measured(context, trial) for trial in field}
    leader = best_of(history, outcomes.values())
    trainings: dict[TrainingId, None] = {}
    reasons: dict[str, str] = {}
    for entrant in entrants(list(_runners(history, outcomes, leader)), leader, context.config.search.smallest_gain):
        needed = dict.fromkeys(_needs(history, entrant.trial, entrant.for_hypothesis))
        if needed and len(trainings | needed) <= left and len(trainings) < AT_ONCE:
            trainings |= needed
            reasons[entrant.trial] = entrant.reason
    return store.append(SeedsGranted(key=key, trainings=tuple(trainings), reasons=reasons)) if trainings else None


def _field(history: History, ended: Sequence[str]) -> list[str]:
    """Without weights a Trial could not be the result, whatever it went on to score."""
    ranked = (each.trial for each in history.ranked(ended) if each.trial != BASELINE)
    return [trial for trial in ranked if not history.store.has(ev.CheckpointPruned, history.training(trial))][:FIELD]


def _runners(history: History, outcomes: Mapping[str, Outcome], leader: str) -> Iterator[Runner]:
    order, smallest = history.order, history.config.search.smallest_gain
    for trial, outcome in outcomes.items():
        assert outcome.against_baseline
        expected = history.plan_of(trial).plan.expectations
        # A failed prediction or an expectation of nothing leaves a hypothesis open on any number of seeds.
        by_scores = conclude(expected, outcome.model_copy(update={"predictions": ()}), order, smallest)
        is_open = by_scores == "inconclusive" and any(expected.of(metric) != "diagnostic" for metric in order)
        lead = compare(history, trial, leader).of(order[0])
        yield Runner(trial, outcome.seeds, outcome.against_baseline.of(order[0]), lead, is_open)


def _needs(history: History, trial: str, for_hypothesis: bool) -> list[TrainingId]:
    """For one more pair. Empty if a side has failed on a seed, or another lane is training one."""
    comparator = history.plan_of(trial).comparator if for_hypothesis else BASELINE
    sides = {name: len(history.searched(name)) for name in (trial, comparator, BASELINE)}
    place = min(sides[trial], sides[comparator]) if for_hypothesis else sides[trial]
    needed = [history.on_seed(name, place) for name, seeds in sides.items() if seeds <= place]
    granted = {each for grant in history.store.all(SeedsGranted) for each in grant.trainings}
    return [] if granted.intersection(needed) else needed


def _carry_out(context: Context, grant: SeedsGranted) -> None:
    context.together(partial(_replicate, context, TrainingId(each)) for each in grant.trainings)


def _replicate(context: Context, training: TrainingId) -> None:
    if context.store.has(TrainingLost, training):
        return
    try:
        train(context, training)
        evaluate(context, training)
    except (JobFailed, BudgetSpent) as failure:
        by_strategy = isinstance(failure, JobFailed) and is_its_own_fault(context, training, failure)
        if by_strategy and training.subject == BASELINE:
            raise
        context.store.append(TrainingLost(key=training, reason=str(failure), by_strategy=by_strategy))
