"""Finding what `ade show` and `ade report` are asked for: the Run, or any id that a report cites."""

import json
from dataclasses import dataclass
from pathlib import Path

from pydantic import JsonValue

from ade.errors import AdeError, InputError, unknown
from ade.memory.contents import load_exchanges
from ade.memory.history import History
from ade.memory.ownership import is_owned
from ade.memory.store import Store
from ade.records import events as ev
from ade.records.research.summary import Integrity
from ade.records.verdicts import BASELINE
from ade.records.views import finding_id
from ade.report import markdown
from ade.report.derived import write_everything
from ade.report.kinds import kind_of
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
        return Shown(kind_of(history).report(history, summary), summary.model_dump(mode="json"))
    owner, _, within = subject.partition("/")
    if not history.config.is_open and (cited := _cited(history, subject)):
        return cited
    if not history.config.is_open and owner not in (known := [BASELINE, *history.trials()]):
        raise InputError(unknown("Trial", owner, [*known, *history.store.keys(ev.PlanAdmitted)]))
    if not within and history.config.is_open:
        events = {entry.kind: entry.event.model_dump(mode="json") for entry in history.store.log if entry.key == owner}
        return Shown(part_report(history, owner), dict(events))
    if not within:
        return Shown(markdown.trial_report(history, owner), trial_document(history, owner))
    records = Records(history)
    found: JsonValue = records.record(subject) or dict(records.table(subject))
    if not found:
        listing = ", ".join(f"{table.name} ({table.count})" for table in records.tables(owner)) or "none yet"
        raise InputError(
            f"There is no record {subject!r}. An id is TRIAL/TABLE/KEY, and {owner}'s tables are: {listing}."
        )
    return Shown(fenced(json.dumps(found, indent=2, ensure_ascii=False), "json"), found)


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
    trial = subject.partition("/")[0]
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
    sheets, records = kind_of(history).sheets, Records(history)
    if name in sheets:
        return sheets[name].sheet(name, history, summarize(history, live))
    if name not in (known := [table.id for table in records.tables(name.partition("/")[0])]):
        raise InputError(unknown("table", name, known or [*sheets, "TRIAL/TABLE"]))
    return evidence_sheet(name, records.table(name))


def integrity_of(folder: Path) -> Integrity | None:
    """Of an open Run, as its files are now. None too if its log is damaged, which the audit reports."""
    try:
        store = Store.open(folder)
    except AdeError:
        return None
    if not History(store).config.is_open:
        return None
    from ade.research.integrity import audited

    return audited(store)


def show_calls(folder: Path, trial: str | None) -> Shown:
    """A Trial's calls include those in which its Plan was written."""
    history = History(Store.open(folder))
    files, calls = history.store.files, history.store.all(ev.ModelCalled)
    if trial is not None:
        if trial not in (known := dict.fromkeys([BASELINE, *history.trials(), *(call.subject for call in calls)])):
            raise InputError(unknown("Trial", trial, known))
        calls = [call for call in calls if call.subject in (trial, trial.rpartition("-T")[0])]
    turns = [(call, exchange) for call in calls for exchange in load_exchanges(files, call)]
    data: JsonValue = [
        call.model_dump(mode="json", include={"key", "role", "subject", "model"}) | exchange.model_dump(mode="json")
        for call, exchange in turns
    ]
    return Shown(markdown.calls(turns), data)
