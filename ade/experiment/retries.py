"""What jobs and agents share when an Attempt fails."""

from ade.memory.store import Store
from ade.records import events as ev

RETRIES = 3


def canary_misses(store: Store, training: str) -> int:
    own_steps = (training, f"{training} evaluation")
    return sum(each.fault == "canary" and each.step in own_steps for each in store.all(ev.AttemptFailed))


def note_failure(store: Store, step: str, fault: str, message: str) -> None:
    with store.lock:
        key = str(store.count(ev.AttemptFailed) + 1)
        store.append(ev.AttemptFailed(key=key, step=step, fault=fault, message=message))
