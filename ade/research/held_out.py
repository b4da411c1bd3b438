"""Scoring an open Run's leaders on the held-out sets, once research has closed."""

from functools import partial
from statistics import fmean

from ade import stats
from ade.experiment.comparison import scores
from ade.experiment.training import evaluate_held_out, look_is_due
from ade.memory.research import training_of
from ade.records import events as ev
from ade.records.research import events as rev
from ade.records.verdicts import BASE, BASELINE, REFERENCE
from ade.research.context import Lab


def look(lab: Lab) -> None:
    context, store, sets = lab.context, lab.context.store, lab.context.history.started.held_out
    # Time is the agents' budget here, and they are meant to use all of it.
    if not sets or not look_is_due(context, by_default=context.config.confirm.enabled):
        return
    leaders = lab.research.leaders()
    subjects = [each for each in (BASE, BASELINE, REFERENCE, *leaders) if lab.research.score(each)]
    context.together(partial(evaluate_held_out, context, training_of(each), ref) for each in subjects for ref in sets)

    def evaluations(subject: str) -> dict[str, ev.HeldOutEvaluated]:
        return {ref.name: store.need(ev.HeldOutEvaluated, f"{training_of(subject)}/{ref.name}") for ref in sets}

    def arm(subject: str) -> stats.Arm:
        return stats.Arm([scores(store.files, [each], "average") for each in evaluations(subject).values()])

    def summary(subject: str) -> ev.HeldOutScore:
        compared = BASELINE in subjects and subject != BASELINE
        return ev.HeldOutScore(
            trial=subject,
            in_loop=store.need(ev.Evaluated, training_of(subject)).score.average,
            sets={name: each.score for name, each in evaluations(subject).items()},
            macro=fmean(each.score.average for each in evaluations(subject).values()),
            against_baseline=stats.compare(arm(subject), arm(BASELINE)) if compared else None,
            against_base=None if subject == BASE else stats.compare(arm(subject), arm(BASE)),
        )

    key = str(store.count(ev.HeldOutOpened) + 1)
    compared = [
        rev.ResultCompared(key=key, experiment=best, against_base=stats.compare(arm(best), arm(BASE)))
        for best in leaders[-1:]
    ]
    store.append_all([*compared, ev.HeldOutOpened(key=key, scores=tuple(map(summary, subjects)), confirmation=None)])
