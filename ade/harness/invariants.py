"""Checking a Run of Plans and Trials from its folder alone: the five invariants, and that it kept to its mode."""

import json
from collections.abc import Iterator
from itertools import chain
from typing import Any

from ade.data.overlap.quotes import Quotes, named_strings
from ade.experiment.invariants import one_configuration
from ade.harness.evidence import has_remarks
from ade.memory.contents import load_problems, load_trajectories
from ade.memory.history import History
from ade.records import events as ev
from ade.records.config import MODES, Parts, Role
from ade.records.ids import Key, TrainingId
from ade.records.verdicts import BASELINE
from ade.records.views import ARCHIVE

BLIND_FIELDS = {
    "subject",
    "tables",
    "notes",
    "task",
    "strategy",
    "coverage",
    "known_criteria",
    "design",
    "criteria",
    "records",
}
"""Written out, so that a field added to a blind view is a fault until it is allowed here."""


def invariant_faults(history: History) -> list[str]:
    invariants = (one_configuration, _plans_frozen_and_hidden, _only_admitted_state, _one_version_each, _held_out_kept)
    broken = [f"Invariant {number}: {fault}" for number, check in enumerate(invariants, 1) for fault in check(history)]
    return [*broken, *mode_faults(history)]


def _plans_frozen_and_hidden(history: History) -> Iterator[str]:
    store, place = history.store, _places(history)
    for frozen in store.all(ev.TrialFrozen):
        admitted = store.has(ev.PlanAdmitted, frozen.plan) and store.entry(ev.PlanAdmitted, frozen.plan)
        if not admitted or admitted.digest_of("plan") != frozen.plan_digest:
            yield f"The Plan that {frozen.key} froze is not the one that was admitted."
    for trained in store.all(ev.Trained):
        trial = TrainingId(trained.key).subject
        if trial != BASELINE and place.get((ev.TrialFrozen, trial), len(store.log)) > place[ev.Trained, trained.key]:
            yield f"{trial} was trained before its Plan was frozen."
    for shown in store.all(ev.ViewShown):
        if shown.role in ("analyzer", "review_worker"):
            view = json.loads(store.files.get(shown.blob))
            if extra := set(view) - BLIND_FIELDS:
                yield f"The view {shown.key} holds {', '.join(sorted(extra))}, which the analysis may not see."
            if "strategy" in view and has_remarks(view["strategy"]):
                yield f"The view {shown.key} holds the strategy with its author's remarks."
            if any(table["trial"] != shown.subject or table.get("compares") for table in view["tables"]):
                yield f"The view {shown.key} holds another Trial's evidence."


def _only_admitted_state(history: History) -> Iterator[str]:
    store = history.store
    admitted = {str(Key(each.key).parent) for each in store.all(ev.DeliveryJudged) if not each.faults}
    admitted |= {stage.removesuffix("-again") for stage in admitted}
    delivered = [
        *(f"{each.key}/plan" for each in store.all(ev.PlanAdmitted)),
        *(f"{each.key}/build" for each in store.all(ev.StrategyAdmitted) if each.key != BASELINE),
        *(f"{each.key}/design" for each in store.all(ev.ReviewDesigned) if each.design),
        *(f"{each.key}/findings" for each in store.all(ev.Analyzed) if each.analysis),
        *(f"{each.key}/audit" for each in store.all(ev.Audited) if each.audit),
        *(f"{each.key}/summarize-plan" for each in store.all(ev.PlanMemoryPublished) if each.update.summary),
        *(
            f"{each.key}/summarize-run"
            for each in store.all(ev.RunMemoryPublished)
            if each.version and not each.failure and MODES[history.config.mode].summaries
        ),
    ]
    for stage in delivered:
        if stage not in admitted:
            yield f"The store holds a delivery for {stage} that never passed admission."


def _one_version_each(history: History) -> Iterator[str]:
    store = history.store
    versions = store.all(ev.RunMemoryPublished)
    if [each.version for each in versions] != list(range(len(versions))):
        yield "The Run Memory's versions do not count up from 0."
    for published in versions[1:]:
        if not store.get(ev.PlanMemoryPublished, published.key) or not store.get(ev.Adjudicated, published.key):
            yield f"Run Memory version {published.version} comes from no ended Trial."
    for update in store.all(ev.PlanMemoryPublished):
        if update.key != f"{update.plan}-T{update.version}":
            yield f"{update.key} made version {update.version} of the memory of {update.plan}."
    closed = max((entry.seq for entry in store.entries(ev.ResearchClosed)), default=0)
    for trial in history.trials():
        ended = history.closed or store.entry(ev.TrialFrozen, trial).seq < closed
        if ended and not (store.has(ev.PlanMemoryPublished, trial) and store.has(ev.RunMemoryPublished, trial)):
            yield f"{trial} ended without a version of both memories."


def _held_out_kept(history: History) -> Iterator[str]:
    store, closed = history.store, False
    for entry in store.entries(ev.ResearchClosed, ev.Extended, ev.HeldOutEvaluated):
        if not isinstance(entry.event, ev.HeldOutEvaluated):
            closed = isinstance(entry.event, ev.ResearchClosed)
        elif not closed:
            yield f"{entry.key} was scored before research closed."
    readable = [(f"The memory from {each.key}", each.model_dump(mode="json")) for each in _memory_updates(history)]
    blobs = {}
    for shown in store.all(ev.ViewShown):
        blobs[shown.blob] = f"The view {shown.key}"
        for table in json.loads(store.files.get(shown.blob))["tables"]:
            blobs[table["blob"]] = f"The table {table['trial']}/{table['name']}"
    quoting = _Quoting(history)
    for name, value in chain(readable, ((name, json.loads(store.files.get(blob))) for blob, name in blobs.items())):
        if any(quoting.held_out(text) for _, text in named_strings(value)):
            yield f"{name} holds a held-out problem."


def _memory_updates(history: History) -> list[ev.Event]:
    return [*history.store.all(ev.PlanMemoryPublished), *history.store.all(ev.RunMemoryPublished)]


class _Quoting:
    """Finds a held-out problem anywhere in a text, and reads no text twice."""

    def __init__(self, history: History) -> None:
        files, started = history.store.files, history.started
        secret = {each.text for ref in started.held_out for each in load_problems(files, ref) if not each.world}
        # A problem that may be seen can contain a held-out one, such as "2 + 2?" in "12 + 2?", and leaks nothing.
        self._cleared = {each.text for ref in (started.train, started.in_loop) for each in load_problems(files, ref)}
        self._cleared |= {turn.text for each in load_trajectories(files, started.trajectories) for turn in each.turns}
        self._cleared -= secret
        # A quotation of such a problem holds it too.
        seen = "\0".join(self._cleared)
        self._quotes = Quotes(text for text in secret if text not in seen)

    def held_out(self, text: str) -> bool:
        if text not in self._cleared and self._quotes.occur_in(text):
            return True
        self._cleared.add(text)
        return False


def _places(history: History) -> dict[tuple[type[ev.Event], str], int]:
    return {(type(entry.event), entry.event.key): entry.seq for entry in history.store.log}


def mode_faults(history: History) -> Iterator[str]:
    mode, parts, store = history.config.mode, history.config.parts, history.store
    present: dict[Role, bool] = {
        "analyzer": parts.analysis,
        "review_worker": parts.analysis,
        "reviewer": parts.audits,
        "plan_summarizer": parts.summaries,
        "run_summarizer": parts.summaries,
    }
    for shown in store.all(ev.ViewShown):
        if not present.get(shown.role, True):
            yield f"The view {shown.key} is for the {shown.role}, which the mode {mode} does not have."
        view = json.loads(store.files.get(shown.blob))  # As plain data, because an earlier version may have written it.
        held = ["an agent's notes"] if not parts.notes and view.get("notes") else []
        if shown.role == "coordinator":
            held += _removed(view, parts)
        if held:
            yield f"The view {shown.key} holds {' and '.join(held)}, which the mode {mode} keeps out of it."


def _removed(view: dict[str, Any], parts: Parts) -> Iterator[str]:
    ranked, tabled = ({each["trial"] for each in view[part]} for part in ("ranking", "tables"))
    named, memory = {*ranked, *tabled, *view["analyses"]} - {BASELINE}, view["memory"]
    if not parts.peers and (named or view["catalog"] or view["audits"] or (memory and memory["version"])):
        yield "other Plans"
    if not parts.evidence and tabled - {ARCHIVE}:
        yield "evidence"
    if parts.notes and (memory or view["analyses"]):
        yield "structured memory"
