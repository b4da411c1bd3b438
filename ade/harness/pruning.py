"""Removing the weights that nothing needs. Scores, rollouts, responses and strategies are never removed.

Kept are the baseline's, every leader's, those of the `operator.keep_best` top Trials, and any that may still be scored.
"""

from ade.memory.history import History
from ade.records import events as ev
from ade.records.ids import TrainingId
from ade.records.verdicts import BASELINE


def prune(history: History) -> None:
    """The ledger comes first and the files second, so a kill between the two leaves only work for the next call."""
    store, keep_best = history.store, history.config.operator.keep_best
    if keep_best is None:
        return
    with store.lock:
        top = [each.trial for each in history.ranking() if each.trial != BASELINE][:keep_best]
        kept = {history.training(trial) for trial in (*history.leaders(), *top)}
        held = [
            store.need(ev.Trained, key) for key in store.keys(ev.Trained) if not store.has(ev.CheckpointPruned, key)
        ]
        spare = [each for each in held if each.key not in kept and _is_done_with(history, TrainingId(each.key))]
        if spare:
            store.append_all([_pruned(history, each) for each in spare])
        needed = {each.checkpoint for each in held if each not in spare}
        gone = {each.checkpoint for each in store.all(ev.CheckpointPruned)} - needed
        for digest in gone.intersection(store.files.checkpoint_digests()):
            store.files.remove_checkpoint(digest)


def _is_done_with(history: History, training: TrainingId) -> bool:
    store, trial = history.store, training.subject
    if training.is_fresh:
        return all(store.has(ev.HeldOutEvaluated, f"{training}/{each.name}") for each in history.started.held_out)
    if training in history.trainings(trial):
        return trial != BASELINE and store.has(ev.RunMemoryPublished, trial)
    return store.has(ev.Evaluated, training)


def _pruned(history: History, trained: ev.Trained) -> ev.CheckpointPruned:
    folder = history.store.files.checkpoints / trained.checkpoint
    size = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
    return ev.CheckpointPruned(key=trained.key, checkpoint=trained.checkpoint, size_bytes=size)
