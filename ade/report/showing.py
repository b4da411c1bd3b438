"""Finding what `ade show` and `ade report` are asked for: the Run, or any id that a report cites."""

import json
from dataclasses import dataclass
from pathlib import Path

from pydantic import JsonValue

from ade.errors import InputError, unknown
from ade.memory.contents import load_exchanges
from ade.memory.history import History
from ade.memory.ownership import is_owned
from ade.memory.store import Store
from ade.records import events as ev
from ade.records.ids import Key, TrialId
from ade.records.verdicts import BASELINE
from ade.records.views import finding_id
from ade.report import markdown
from ade.report.derived import write_everything
from ade.report.kinds import reports_of
from ade.report.layout import PAGE_FILE
from ade.report.records import Records
from ade.report.research.markdown import part_report
from ade.report.sheets import Sheet, evidence_sheet
from ade.report.summary import summarize
from ade.report.text import fenced, inline
from ade.report.trials.facts import trial_document


@dataclass(frozen=True)
class Shown:
    markdown: str
    data: JsonValue


def show(folder: Path, subject: str | None) -> Shown:
    live = is_owned(folder)
    history = History(Store.open(folder))
    if subject is None:
        summary = summarize(history, live)
        return Shown(reports_of(history).report(history, summary), summary.model_dump(mode="json"))
    if shown := reports_of(history).show(history, Key(subject)):
        return shown
    owner = Key(subject).subject
    records = Records(history)
    found: JsonValue = records.record(subject) or dict(records.table(subject))
    if not found:
        listing = ", ".join(f"{table.name} ({table.count})" for table in records.tables(owner)) or "none yet"
        raise InputError(
            f"There is no record {subject!r}. An id is TRIAL/TABLE/KEY, and {owner}'s tables are: {listing}."
        )
    return Shown(fenced(json.dumps(found, indent=2, ensure_ascii=False), "json"), found)


def show_in_loop(history: History, subject: Key) -> Shown | None:
    if cited := _cited(history, subject):
        return cited
    if subject.subject not in (known := [BASELINE, *history.trials()]):
        raise InputError(unknown("Trial", subject.subject, [*known, *history.store.keys(ev.PlanAdmitted)]))
    return None if subject.part else Shown(markdown.trial_report(history, subject), trial_document(history, subject))


def show_in_research(history: History, subject: Key) -> Shown | None:
    if subject.part:
        return None
    events = {entry.kind: entry.event.model_dump(mode="json") for entry in history.store.log if entry.key == subject}
    return Shown(part_report(history, subject), dict(events))


def _cited(history: History, subject: str) -> Shown | None:
    """A Plan, a lesson or a finding."""
    store = history.store
    if store.has(ev.PlanAdmitted, subject):
        text = markdown.plan_memory(history, subject, history.plan_memory(subject).version)
        return Shown(text, history.plan_entry(subject).model_dump(mode="json"))
    if abandoned := store.get(ev.PlanAbandoned, subject):
        return Shown(f"{subject} was abandoned. {inline(abandoned.reason)}", abandoned.model_dump(mode="json"))
    for lesson in (lesson for version in store.all(ev.RunMemoryPublished) for lesson in version.added):
        if lesson.id == subject:
            source = inline(lesson.imported_from or ", ".join(lesson.trials))
            return Shown(
                f"**{subject}**, {lesson.kind}: {inline(lesson.text)} ({source})", lesson.model_dump(mode="json")
            )
    trial = Key(subject).subject
    for index, finding in enumerate(analysis.findings if (analysis := history.analysis(trial)) else ()):
        if finding_id(trial, index) == subject:
            cited = (f"- {inline(each.record)}: {inline(Records(history).excerpt(each))}" for each in finding.citations)
            return Shown(
                "\n".join([f"**{subject}**: {inline(finding.claim)}\n", *cited]), finding.model_dump(mode="json")
            )
    return None


def rebuild(folder: Path) -> Path:
    """Writes every derived file anew, and returns the page."""
    write_everything(History(Store.open(folder)), live=is_owned(folder))
    return folder / PAGE_FILE


def sheet(folder: Path, name: str) -> Sheet:
    live = is_owned(folder)
    history = History(Store.open(folder))
    sheets, records = reports_of(history).sheets(), Records(history)
    if name in sheets:
        return sheets[name].sheet(name, history, summarize(history, live))
    if name not in (known := [table.id for table in records.tables(Key(name).subject)]):
        raise InputError(unknown("table", name, known or [*sheets, "TRIAL/TABLE"]))
    return evidence_sheet(name, records.table(name))


def show_calls(folder: Path, trial: str | None) -> Shown:
    """A Trial's calls include those in which its Plan was written."""
    history = History(Store.open(folder))
    files, calls = history.store.files, history.store.all(ev.ModelCalled)
    if trial is not None:
        if trial not in (known := dict.fromkeys([BASELINE, *history.trials(), *(call.subject for call in calls)])):
            raise InputError(unknown("Trial", trial, known))
        calls = [call for call in calls if call.subject in (trial, TrialId(trial).plan)]
    turns = [(call, exchange) for call in calls for exchange in load_exchanges(files, call)]
    data: JsonValue = [
        call.model_dump(mode="json", include={"key", "role", "subject", "model"}) | exchange.model_dump(mode="json")
        for call, exchange in turns
    ]
    return Shown(markdown.calls(turns), data)
