"""Is the gain real? The winner and the baseline are trained on fresh pairs of seeds until the answer is clear."""

from collections.abc import Callable
from functools import partial

from ade import stats
from ade.errors import JobFailed
from ade.experiment.budget import BudgetSpent
from ade.experiment.context import Context
from ade.experiment.held_out import evaluate_held_out, held_out_arm, held_out_losses
from ade.experiment.training import is_its_own_fault
from ade.memory.history import History
from ade.records import events as ev
from ade.records.ids import Key, TrainingId
from ade.records.seeds import StageJudged
from ade.records.verdicts import BASE, BASELINE, Confirmation
from ade.stats.stages import is_clear, stages

Retrain = Callable[[TrainingId], object]
"""Trains on a fresh seed, unless that is done."""


def seeds_asked(context: Context) -> int | None:
    asked = context.store.last(ev.ConfirmationAsked)
    return (asked and asked.seeds) or context.config.confirm.seeds


def confirm_in_stages(context: Context, winner: str, planned: int, retrain: Retrain) -> Confirmation:
    history, store = context.history, context.store
    test = f"{winner} {planned} {store.count(ev.HeldOutOpened)}"
    for stage in stages(planned, _earlier_tests(history, test)):
        ours, theirs = (fresh_trainings(each, stage.seeds) for each in (winner, BASELINE))
        failures = context.together(
            partial(_score, context, each, retrain) for each in (*ours, *theirs, TrainingId(BASE))
        )
        if failure := next(filter(None, failures), None):
            return Confirmation(verdict="not_confirmed", trial=winner, earlier_looks=history.looks, failure=failure)
        difference = held_out_arm(context, ours) - held_out_arm(context, theirs)
        delta, key = stats.paired(difference, tail=stage.tail), f"{test}/{stage.seeds}"
        if not store.has(StageJudged, key):
            store.append(StageJudged(key=key, trial=winner, seeds=stage.seeds, level=stage.level, delta=delta))
        if is_clear(delta, context.config.search.smallest_gain):
            break
    gain = stats.compare(held_out_arm(context, ours), held_out_arm(context, [BASE]))
    verdict = "worse_than_untrained" if gain.value < 0 else stats.verdict(delta)
    return Confirmation(
        verdict=verdict,
        trial=winner,
        seeds=stage.seeds,
        planned=planned,
        delta=delta,
        level=stage.level,
        by_seed=tuple(difference.seed_means.tolist()),
        against_base=gain,
        settling=stats.settling(difference) if verdict == "not_confirmed" else None,
        earlier_looks=history.looks,
        lost={each[0].subject: row for each in (ours, theirs) if (row := held_out_losses(context, each))},
    )


def fresh_trainings(subject: str, seeds: int) -> list[TrainingId]:
    return [TrainingId.fresh(subject, index) for index in range(seeds)]


def _score(context: Context, training: TrainingId, retrain: Retrain) -> str | None:
    """Returns why it failed, if the strategy or the budget is at fault, which no resume would mend."""
    try:
        if training != BASE:
            retrain(training)
        evaluate_held_out(context, training)
    except (JobFailed, BudgetSpent) as failure:
        if isinstance(failure, JobFailed) and not is_its_own_fault(context, training, failure):
            raise
        return f"{training} could not be trained. {failure}"
    return None


def _earlier_tests(history: History, test: str) -> int:
    """Every test that has shown a figure, even one that was then given up. Store format 1 has no stages."""
    store = history.store
    unstaged = [each for look in store.all(ev.HeldOutOpened) if (each := look.confirmation) and not each.planned]
    return len({Key(key).subject for key in store.keys(StageJudged)} - {test}) + sum(
        bool(each.delta) for each in unstaged
    )
