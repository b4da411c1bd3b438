"""Is the gain real? Once research has closed, the winner is trained on fresh seeds and scored on held-out sets."""

from functools import partial

from ade import stats
from ade.errors import JobFailed
from ade.experiment.budget import BudgetSpent
from ade.experiment.context import Context
from ade.experiment.held_out import evaluate_held_out, held_out_arm, held_out_scores, look_is_due
from ade.harness.training import train
from ade.records import events as ev
from ade.records.ids import TrainingId
from ade.records.verdicts import BASE, BASELINE, Confirmation


def confirm(context: Context) -> None:
    """Takes the look that the configuration or `ade confirm` asks for, unless it has been taken."""
    if look_is_due(context, by_default=context.config.confirm.enabled and not context.budget.out_of_time):
        asked = context.store.last(ev.ConfirmationAsked)
        _open_held_out(context, asked.seeds if asked else context.config.confirm.seeds)


def _open_held_out(context: Context, seeds: int | None) -> None:
    """Scores the base model, the baseline and each leader; with `seeds`, also retrains the winner and judges it."""
    history, store = context.history, context.store
    scored = [BASE, BASELINE, *history.leaders()]
    winner = history.best()
    fresh = [TrainingId.fresh(winner, index) for index in range(seeds or 0)] if winner != BASELINE else []
    rivals = [TrainingId.in_search(BASELINE, index) for index in range(len(fresh))]
    searched = [each for trial in scored for each in history.trainings(trial)]
    failures = context.together(partial(_score, context, each) for each in dict.fromkeys((*fresh, *rivals, *searched)))

    looks = history.looks
    confirmation, untrained = None, held_out_arm(context, [BASE])
    if failure := next(filter(None, failures), None):
        confirmation = Confirmation(verdict="not_confirmed", trial=winner, earlier_looks=looks, failure=failure)
    elif winner == BASELINE:
        gain = stats.compare(held_out_arm(context, history.trainings(BASELINE)), untrained)
        confirmation = Confirmation(verdict="no_candidate", against_base=gain, earlier_looks=looks)
    elif fresh:
        ours, theirs = held_out_arm(context, fresh), held_out_arm(context, rivals)
        delta, gain = stats.compare(ours, theirs), stats.compare(ours, untrained)
        verdict = "worse_than_untrained" if gain.value < 0 else stats.verdict(delta)
        confirmation = Confirmation(
            verdict=verdict,
            trial=winner,
            seeds=len(fresh),
            delta=delta,
            against_base=gain,
            settling=stats.settling(ours, theirs) if verdict == "not_confirmed" else None,
            earlier_looks=looks,
        )
    summaries = held_out_scores(context, {trial: history.trainings(trial) for trial in scored})
    store.append(
        ev.HeldOutOpened(key=str(len(store.all(ev.HeldOutOpened)) + 1), scores=summaries, confirmation=confirmation)
    )


def _score(context: Context, training: TrainingId) -> str | None:
    """Returns why a training failed, if the strategy or the budget is at fault, which no resume would mend."""
    try:
        if training != BASE:
            train(context, training)
    except (JobFailed, BudgetSpent) as failure:
        if isinstance(failure, JobFailed) and failure.fault != "strategy":
            raise
        return f"{training} could not be trained. {failure}"
    evaluate_held_out(context, training)
    return None
