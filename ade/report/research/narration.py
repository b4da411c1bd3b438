"""One plain line for each event of an open Run that someone watching would want to hear of."""

from collections.abc import Iterator

from ade.memory.history import History
from ade.memory.research import Research
from ade.records import events as ev
from ade.records.ids import Key
from ade.records.research import events as rev
from ade.records.research.views import Flag
from ade.records.verdicts import BASELINE, REFERENCE
from ade.report.text import first_line

LONGEST = 160


def narrate_research(history: History, event: ev.Event) -> Iterator[str]:
    match event:
        case rev.ResearchOpened():
            yield from event.notes
        case ev.Evaluated() if (subject := Key(event.key).subject) in (BASELINE, REFERENCE):
            name = "Default recipe, same budget" if subject == BASELINE else "Reference model"
            yield f"{name}: Average {event.score.average:.1f}, Pass {event.score.pass_:.1f}"
        case rev.WorkerAdded():
            earlier = ", ".join((*event.order.predecessors, *filter(None, [event.forked_from])))
            after = f", after {earlier}" if earlier else ""
            yield f"{event.key} ({event.order.purpose}{after}): {_short(event.order.brief)}"
        case rev.WorkerStarted() if history.config.research.outside:
            yield f"{event.key} waits to be played: ade mcp {history.store.folder} --as {event.key}"
        case rev.WorkerFinalized() if event.how != "finished":
            yield f"{event.key} {event.how}. {_short(event.summary)}"
        case rev.ExperimentSubmitted() if event.staged:
            yield f"  {event.key} is staged, because {event.staged}."
        case rev.ExperimentEnded():
            yield _ended(Research(history.store), event)
        case rev.ReviewAdded():
            yield f"{event.key} (review of {', '.join(event.scope)}): {_short(event.question)}"
        case rev.ReportPublished():
            yield f"  {event.key}: {_short(event.redacted.answer if event.redacted else f'failed. {event.failure}')}"
        case rev.Acted() if event.fault and event.fault.category:
            yield f"{event.actor}: `{event.action}` was blocked, as {event.fault.category.words}."
        case rev.Flagged():
            yield str(Flag(experiment=event.experiment, category=event.category, reason=event.reason))
        case rev.Rested() if event.failed:
            yield f"The Main Agent's turn failed. {_short(event.notes)}"
        case rev.StopAsked():
            yield f"Closing. {_short(event.reason)}"


def _ended(research: Research, event: rev.ExperimentEnded) -> str:
    brief = research.experiments()[event.key]
    what = f"  {brief.id} ({brief.worker}, {brief.method} from {' and '.join(brief.starts)})"
    if not event.score:
        return f"{what} failed: {_short(event.failure or '')}"
    remarks = [f"red for {row.name}" for row in event.validity if row.light == "red"]
    remarks += ["new best"] if research.best() == brief.id else [] if brief.status == "accepted" else [brief.status]
    return "; ".join((f"{what}: Average {event.score.average:.1f}, {event.against_start} against its start", *remarks))


def _short(text: str) -> str:
    line = first_line(text)
    return line if len(line) <= LONGEST else f"{line[: LONGEST - 3]}..."
