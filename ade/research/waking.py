"""What wakes the Main Agent."""

from ade.memory.research import Research
from ade.records import events as ev
from ade.records.research import events as rev
from ade.records.research.actions import MAIN


def causes_since_last_turn(research: Research) -> list[str]:
    store, turn = research.store, research.store.last(rev.Woken)
    if turn is None:
        return ["The Run has begun."]
    return [cause for entry in store.log[turn.seen :] if (cause := _cause(research, entry.event))]


def _cause(research: Research, event: ev.Event) -> str | None:
    match event:
        case rev.WorkerFinalized() if event.by != MAIN:
            return f"{event.key} has {'been stopped' if event.how == 'stopped' else event.how}."
        case rev.ReportPublished():
            return f"{event.key} has {'failed' if event.failure else 'reported'}."
        case rev.ExperimentSubmitted() if event.staged:
            return f"{event.key} is staged, because {event.staged}."
        case rev.ExperimentEnded() if _outlived_its_worker(research, event.key):
            return f"{event.key} has ended, after its Worker."
        case ev.Guided():
            return "The operator has given guidance."
    return None


def _outlived_its_worker(research: Research, experiment: str) -> bool:
    worker = research.store.need(rev.ExperimentSubmitted, experiment).worker
    order = [entry.key for entry in research.store.entries(rev.WorkerFinalized, rev.ExperimentEnded)]
    return worker in order[: order.index(experiment)]
