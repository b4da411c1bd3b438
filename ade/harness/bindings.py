"""The binding of each of a Trial's trainings: the admitted one, or one that is drawn afresh for its seed."""

from collections.abc import Sequence
from typing import Literal

from pydantic import TypeAdapter

from ade.errors import JobFailed
from ade.experiment.context import Context
from ade.experiment.draws import redrawn, rows_of
from ade.records import events as ev
from ade.records.ids import TrainingId
from ade.records.recipe import Binding
from ade.records.seeds import Bound
from ade.records.verdicts import BASELINE

BINDING: TypeAdapter[Binding] = TypeAdapter(Binding)
MOSTLY_THE_SAME = 0.9


def binding_of(context: Context, trial: str) -> Binding:
    """As it was admitted."""
    return BINDING.validate_json(context.store.files.get(context.store.need(ev.StrategyAdmitted, trial).binding))


def binding_for(context: Context, training: TrainingId, source: str | None = None) -> Binding:
    """`source` is for a variation with a strategy of its own."""
    store, trial = context.store, training.subject
    if bound := store.get(Bound, training):
        return BINDING.validate_json(store.files.get(bound.binding))
    admitted = binding_of(context, trial)
    first = TrainingId.in_search(trial) if trial == BASELINE else context.history.training(trial)
    if source is None and (training == first or not rows_of(admitted) or store.has(ev.Trained, training)):
        return admitted
    drawn = redrawn(context, training, source or store.need(ev.StrategyAdmitted, trial).strategy.source)
    if source is not None and drawn is None:
        raise JobFailed("strategy", "It is not admitted.")
    store.append(Bound(key=training, binding=store.files.put((drawn or admitted).model_dump_json())))
    return drawn or admitted


def drawn_from(context: Context, trainings: Sequence[TrainingId]) -> Literal["rule", "rows"] | None:
    """Whether these trainings test the rule, or only the rows on which they all agree."""
    chosen = [rows_of(binding_for(context, each)) for each in trainings]
    if not chosen[0]:
        return None
    return "rows" if len(set.intersection(*chosen)) >= MOSTLY_THE_SAME * len(chosen[0]) else "rule"
