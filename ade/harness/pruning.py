"""Removing the weights that nothing needs. Scores, rollouts, responses and strategies are never removed.

Kept are the baseline's, every leader's, those of the `operator.keep_best` top Trials, and any that may still be scored.
"""

from ade.experiment.weights import discard_weights
from ade.memory.history import History
from ade.records import events as ev
from ade.records.ids import TrainingId
from ade.records.verdicts import BASELINE


def prune(history: History) -> None:
    store, keep_best = history.store, history.config.operator.keep_best
    if keep_best is None:
        return
    with store.lock:
        top = [each.trial for each in history.ranking() if each.trial != BASELINE][:keep_best]
        kept = {history.training(trial) for trial in (*history.leaders(), *top)}
        held = [key for key in store.keys(ev.Trained) if key not in kept and not store.has(ev.CheckpointPruned, key)]
        discard_weights(store, [key for key in held if _is_done_with(history, TrainingId(key))])


def _is_done_with(history: History, training: TrainingId) -> bool:
    store, trial = history.store, training.subject
    if training.is_fresh:
        return all(store.has(ev.HeldOutEvaluated, f"{training}/{each.name}") for each in history.started.held_out)
    if training in history.trainings(trial):
        return trial != BASELINE and store.has(ev.RunMemoryPublished, trial)
    return store.has(ev.Evaluated, training)
