"""Removing a training's weights. Its scores and its records stay."""

from collections.abc import Iterable

from ade.memory.files import Files
from ade.memory.store import Store
from ade.records import events as ev


def discard_weights(store: Store, trainings: Iterable[str]) -> None:
    """The ledger comes first and the files second, so a kill between the two leaves only work for the next call."""
    with store.lock:
        held = [each for each in store.all(ev.Trained) if not store.has(ev.CheckpointPruned, each.key)]
        wanted = set(trainings)
        spare = [each for each in held if each.key in wanted]
        if spare:
            store.append_all([_pruned(store.files, each) for each in spare])
        needed = {each.checkpoint for each in held if each.key not in wanted}
        gone = {each.checkpoint for each in store.all(ev.CheckpointPruned)} - needed
        for digest in gone.intersection(store.files.checkpoint_digests()):
            store.files.remove_checkpoint(digest)


def _pruned(files: Files, trained: ev.Trained) -> ev.CheckpointPruned:
    size = sum(path.stat().st_size for path in (files.checkpoints / trained.checkpoint).rglob("*") if path.is_file())
    return ev.CheckpointPruned(key=trained.key, checkpoint=trained.checkpoint, size_bytes=size)
