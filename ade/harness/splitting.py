"""Splitting a harness's gain into what the untrained model gets from it, and what training under it adds."""

from contextlib import suppress

from ade import stats
from ade.errors import JobFailed
from ade.experiment.budget import BudgetSpent
from ade.experiment.comparison import scores
from ade.experiment.context import Context
from ade.experiment.training import score_checkpoint
from ade.records import events as ev
from ade.records.harnesses import CrossEvaluated, GainSplit
from ade.records.ids import TrainingId
from ade.records.verdicts import BASE, BASELINE


def split_gain(context: Context, trial: str) -> None:
    store, own = context.store, context.history.training(trial)
    baseline, base = TrainingId.of(BASELINE, own.seed_name), TrainingId(BASE)
    if store.has(GainSplit, trial) or context.harness_of(own) == context.harness_of(baseline):
        return

    def arm(training: TrainingId, under: TrainingId | None = None) -> stats.Arm:
        asked = (training, context.in_loop, context.config.evaluation.in_loop_samples)
        scored = (
            score_checkpoint(context, CrossEvaluated, *asked, under=under)
            if under
            else store.need(ev.Evaluated, training)
        )
        return stats.Arm([scores(store.files, [scored], "average")])

    with suppress(JobFailed, BudgetSpent):  # The Trial's score stands without it.
        alone = arm(base, under=own) - arm(base)
        training, carried = arm(own) - arm(baseline) - alone, arm(own, under=baseline) - arm(baseline)
        store.append(
            GainSplit(
                key=trial, alone=stats.paired(alone), training=stats.paired(training), carried=stats.paired(carried)
            )
        )
