"""Making the result again on a fresh seed: every training and merge that led to it, on the data that each had."""

from ade.experiment.training import selection_for, train_and_store
from ade.records import events as ev
from ade.records.base import derive_seed
from ade.records.ids import TrainingId
from ade.records.jobs import Lineage, MergeJob, Parent
from ade.records.research import events as rev
from ade.records.research.actions import SubmitMerge
from ade.records.verdicts import BASE, BASELINE
from ade.research.context import OpenContext
from ade.research.execution import default_recipe, fitting_pool
from ade.research.recipes import job_of


def replay(context: OpenContext, training: TrainingId, *step: str) -> None:
    """The last training has the seed of the default recipe's, and each earlier `step` one of its own."""
    store, subject = context.store, training.subject
    if store.has(ev.Trained, training):
        return
    submitted = None if subject == BASELINE else store.need(rev.ExperimentSubmitted, subject)
    request = submitted.request if submitted else default_recipe(context)
    models, digests = {}, {}
    for start in submitted.inputs if submitted else [BASE]:
        if start == BASE:
            models[start], digests[start] = context.model_of(BASE), context.digest_of(BASE)
        else:
            replay(context, earlier := TrainingId.of(start, training.seed_name), start)
            models[start] = str(context.history.checkpoint(earlier).resolve())
            digests[start] = store.need(ev.Trained, earlier).checkpoint
    seed = derive_seed(context.config.seed, "train", training.seed_name, *step)
    if isinstance(request, SubmitMerge):
        parents = tuple(Parent(name=name, checkpoint=digest) for name, digest in digests.items())
        lineage = Lineage(method=request.method, parents=parents, seed=seed)
        merge = MergeJob(model=context.model_of(BASE), lineage=lineage, folders=tuple(models.values()))
        train_and_store(context, training, merge)
    else:
        pool, selection = fitting_pool(context, context, training, request), selection_for(context, training.seed_name)
        train_and_store(
            context, training, job_of(request, context.config, models[request.start], pool, selection, seed)
        )
