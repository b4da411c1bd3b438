"""A quarter of a training, which spares the rest where a Trial is already far behind the baseline's own quarter."""

from ade import stats
from ade.experiment.comparison import scores, spread
from ade.experiment.context import Context
from ade.experiment.methods import OWN_METHODS
from ade.experiment.methods.method import TrainingJob
from ade.experiment.training import evaluate
from ade.harness.training import train, training_job
from ade.records import events as ev
from ade.records.jobs import ScriptJob
from ade.records.verdicts import BASELINE


def fly_pilot(context: Context, trial: str) -> ev.Evaluated:
    whole = context.history.training(trial)

    def quarter() -> TrainingJob:
        job = training_job(context, whole)
        assert not isinstance(job, ScriptJob) and job.selection
        unscored = job.selection.evaluation.model_copy(update={"problems": ()})
        last = job.selection.model_copy(update={"evaluation": unscored})
        halve, rate = OWN_METHODS[job.kind].halved, job.recipe.learning_rate
        return halve(halve(job, rate, last), rate, last)

    train(context, whole.varied("pilot"), quarter)
    return evaluate(context, whole.varied("pilot"))


def lost_pilot(context: Context, trial: str) -> str | None:
    """Why the Trial should stop. Some strategies start slowly, so being behind is not enough."""
    history, metric = context.history, context.history.order[0]
    ours, theirs = (
        stats.Arm([scores(context.store.files, [fly_pilot(context, each)], metric)]) for each in (trial, BASELINE)
    )
    delta = stats.paired(ours - theirs, spread(history, metric))
    if delta.high >= -context.config.search.smallest_gain:
        return None
    return f"After a quarter of a training, its {metric.capitalize()} was {delta} against the baseline's."
