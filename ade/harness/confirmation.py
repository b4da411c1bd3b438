"""Opening the held-out sets: the leaders are scored, and the winner is tested and explained."""

from collections.abc import Callable
from functools import partial

from ade import stats
from ade.experiment.confirmation import confirm_in_stages, fresh_trainings, seeds_asked
from ade.experiment.context import Context
from ade.experiment.held_out import evaluate_held_out, held_out_arm, held_out_scores, look_is_due
from ade.harness.bindings import drawn_from
from ade.harness.controls import run_controls
from ade.harness.pruning import prune
from ade.harness.training import train
from ade.records import events as ev
from ade.records.verdicts import BASE, BASELINE, Confirmation


def confirm(context: Context) -> None:
    """Takes the look that the configuration or `ade confirm` asks for, unless it has been taken."""
    history, store = context.history, context.store
    if not look_is_due(context, by_default=context.config.confirm.enabled and not context.budget.out_of_time):
        return
    winner, seeds = history.best(), seeds_asked(context)
    scored = {trial: history.trainings(trial) for trial in (BASE, BASELINE, *history.leaders())}
    selected = [partial(evaluate_held_out, context, each) for trainings in scored.values() for each in trainings]
    if winner == BASELINE:
        context.together(selected)
        gain = stats.compare(held_out_arm(context, scored[BASELINE]), held_out_arm(context, [BASE]))
        confirmation: Confirmation | None = Confirmation(
            verdict="no_candidate", against_base=gain, earlier_looks=history.looks
        )
    else:
        # The first of `selected` is the untrained model, which a test scores itself.
        calls: list[Callable[[], Confirmation | None]] = [partial(_tested, context, winner, seeds)]
        calls += selected[1:] if seeds else selected
        confirmation = context.together(calls)[0]
    key = str(store.count(ev.HeldOutOpened) + 1)
    store.append(ev.HeldOutOpened(key=key, scores=held_out_scores(context, scored), confirmation=confirmation))


def _tested(context: Context, winner: str, seeds: int | None) -> Confirmation | None:
    if not seeds:
        return None
    found = confirm_in_stages(context, winner, seeds, partial(train, context))
    prune(context.history)
    about = drawn_from(context, fresh_trainings(winner, found.seeds)) if found.delta else None
    controls = run_controls(context, winner, found.seeds) if found.verdict == "confirmed" else ()
    return found.model_copy(update={"about": about, "controls": controls})
