"""Which Trials' reports an event outdates, so that a long Run rewrites those alone."""

from ade.memory.history import History
from ade.memory.store import Entry
from ade.records import events as ev


def revisions(history: History) -> dict[str, int]:
    """For each Trial, the number of the last event that its report shows."""
    return history.store.fold(_revised, dict)


def _revised(latest: dict[str, int], entry: Entry) -> dict[str, int]:
    subjects = [entry.key.partition("/")[0]]
    if entry.kind == ev.Audited.__name__ and isinstance(entry.event, ev.Audited):
        subjects += entry.event.scope
    elif entry.kind == ev.AttemptFailed.__name__ and isinstance(entry.event, ev.AttemptFailed):
        subjects.append(entry.event.step.partition("/")[0])
    latest.update(dict.fromkeys(subjects, entry.seq))
    return latest
