"""Is the gain real? The one place that reads the held-out sets, and only after research has closed."""

from collections.abc import Sequence
from functools import partial
from statistics import fmean

from ade import stats
from ade.errors import JobFailed
from ade.experiment.budget import BudgetSpent
from ade.experiment.comparison import scores
from ade.experiment.context import Context
from ade.experiment.training import evaluate_held_out, look_is_due, train
from ade.memory.history import fresh_seed, search_seed
from ade.records import events as ev
from ade.records.problems import Score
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
    fresh = [fresh_seed(winner, index) for index in range(seeds or 0)] if winner != BASELINE else []
    rivals = [search_seed(BASELINE, index) for index in range(len(fresh))]
    searched = [each for trial in scored for each in history.trainings(trial)]
    failures = context.together(partial(_score, context, each) for each in dict.fromkeys((*fresh, *rivals, *searched)))

    looks = history.looks
    confirmation, untrained = None, _arm(context, [BASE])
    if failure := next(filter(None, failures), None):
        confirmation = Confirmation(verdict="not_confirmed", trial=winner, earlier_looks=looks, failure=failure)
    elif winner == BASELINE:
        gain = stats.compare(_arm(context, history.trainings(BASELINE)), untrained)
        confirmation = Confirmation(verdict="no_candidate", against_base=gain, earlier_looks=looks)
    elif fresh:
        ours, theirs = _arm(context, fresh), _arm(context, rivals)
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
    summaries = tuple(_summary(context, trial) for trial in scored)
    store.append(
        ev.HeldOutOpened(key=str(len(store.all(ev.HeldOutOpened)) + 1), scores=summaries, confirmation=confirmation)
    )


def _score(context: Context, training: str) -> str | None:
    """Returns why a training failed, if the strategy or the budget is at fault, which no resume would mend."""
    try:
        if training != BASE:
            train(context, training)
    except (JobFailed, BudgetSpent) as failure:
        if isinstance(failure, JobFailed) and failure.fault != "strategy":
            raise
        return f"{training} could not be trained. {failure}"
    for problem_set in context.history.started.held_out:
        evaluate_held_out(context, training, problem_set)
    return None


def _evaluations(context: Context, trainings: Sequence[str]) -> dict[str, list[ev.HeldOutEvaluated]]:
    return {
        each.name: [context.store.need(ev.HeldOutEvaluated, f"{training}/{each.name}") for training in trainings]
        for each in context.history.started.held_out
    }


def _arm(context: Context, trainings: Sequence[str]) -> stats.Arm:
    sets = [scores(context.store.files, each, "average") for each in _evaluations(context, trainings).values()]
    return stats.Arm(sets, trained=BASE not in trainings)


def _summary(context: Context, trial: str) -> ev.HeldOutScore:
    history = context.history
    trainings, in_loop = history.trainings(trial), history.score(trial)
    assert in_loop
    sets = {name: Score.mean([each.score for each in row]) for name, row in _evaluations(context, trainings).items()}
    own, baseline = _arm(context, trainings), _arm(context, history.trainings(BASELINE))
    return ev.HeldOutScore(
        trial=trial,
        in_loop=in_loop.average,
        sets=sets,
        macro=fmean(score.average for score in sets.values()),
        against_baseline=None if trial == BASELINE else stats.compare(own, baseline, baseline),
        against_base=None if trial == BASE else stats.compare(own, _arm(context, [BASE]), baseline),
    )
