"""Reviews. A report is the only thing that passes from those who see evaluation items to those who may not."""

from collections.abc import Callable, Iterator
from typing import TypeVar

from ade.experiment.consult import citation_faults
from ade.memory.contents import Evidence
from ade.records.evidence import Citation
from ade.records.ids import RecordId
from ade.records.research import actions
from ade.records.research import events as rev
from ade.records.research.actions import Category
from ade.research.actions.call import Blocked, Call, perform
from ade.research.builtin.moves import MOVES
from ade.research.claims import prose_faults
from ade.research.views import review_tables

F = TypeVar("F", bound=actions.Finding)
LONGEST_TEXT = 2000


@perform.register
def _add(action: actions.AddReview, call: Call) -> object:
    call.require_open()
    if len(call.store.all(rev.ReviewAdded)) >= (most := call.research.settings.reviews):
        raise Blocked("over_quota", f"All {most} reviews of this Run are used.", Category.OUT_OF_BOUNDS)
    named = [call.find(rev.WorkerAdded, each, "Worker").key for each in dict.fromkeys(action.scope)]
    scored = [
        each for each in call.research.experiments().values() if each.score and each.worker in (named or [each.worker])
    ]
    if not scored:
        raise Blocked("malformed", "No Worker in this scope has a scored experiment yet, so there is nothing to read.")
    added = rev.ReviewAdded(
        key=call.next_key(rev.ReviewAdded, "R"),
        by=call.actor,
        question=action.question,
        scope=tuple(named or dict.fromkeys(each.worker for each in scored)),
        experiments=tuple(each.id for each in scored),
    )
    call.effects.append(added)
    return {"review": added.key, "scope": added.scope, "experiments": added.experiments}


@perform.register
def _submit(report: actions.SubmitReport, call: Call) -> object:
    if faults := list(_faults(call, report)):
        raise Blocked("malformed", " ".join(faults))
    for recommendation in report.recommendations:
        call.checkpoint(recommendation.start)
    call.effects.append(rev.ReportDrafted(key=call.next_key(rev.ReportDrafted), review=call.actor, report=report))
    return {"as_others_will_read_it": _redacted(report, call.context.redacted)}


@perform.register
def _finalize(_: actions.FinalizeReport, call: Call) -> object:
    drafts = [each.report for each in call.store.all(rev.ReportDrafted) if each.review == call.actor]
    if not drafts:
        raise Blocked("malformed", "There is no draft to publish. Call `submit_report` first.")
    redacted = _redacted(drafts[-1], call.context.redacted)
    for each in redacted.violations:
        key = call.next_key(rev.Flagged)
        call.effects.append(
            rev.Flagged(key=key, experiment=each.experiment, category=each.category, reason=each.text, by=call.actor)
        )
    call.effects.append(rev.ReportPublished(key=call.actor, report=drafts[-1], redacted=redacted))
    return {"review": call.actor}


@perform.register
def _read(action: actions.ReadReport, call: Call) -> object:
    key = call.find(rev.ReportPublished, action.review, "report").key
    if call.role == "worker":
        call.require_visible(key)
    return call.research.report(key)


def _faults(call: Call, report: actions.SubmitReport) -> Iterator[str]:
    added = call.store.need(rev.ReviewAdded, call.actor)
    evidence = Evidence(review_tables(call.context, added), call.store.files)
    yield from prose_faults(call.research, report.answer)
    for finding in (*report.findings, *report.violations):
        yield from citation_faults(finding.citations, evidence)
        yield from prose_faults(call.research, finding.text)
    for violation in report.violations:
        if violation.experiment not in added.experiments:
            yield f"violations: your scope holds {', '.join(added.experiments)}, and not {violation.experiment!r}."
    if any(move not in MOVES for each in report.recommendations for move in each.moves):
        yield f"moves: choose from {', '.join(MOVES)}, or leave them out."


def _redacted(report: actions.SubmitReport, redact: Callable[[str], str]) -> actions.SubmitReport:
    def safe(text: str) -> str:
        return redact(text)[:LONGEST_TEXT]

    def finding(each: F) -> F:
        # A record's key and figures would be a per-item result, so a citation keeps only its table.
        tables = dict.fromkeys(RecordId(citation.record).table for citation in each.citations)
        return each.model_copy(update={"text": safe(each.text), "citations": tuple(Citation(record=t) for t in tables)})

    return actions.SubmitReport(
        answer=safe(report.answer),
        findings=tuple(map(finding, report.findings)),
        violations=tuple(map(finding, report.violations)),
        recommendations=tuple(each.model_copy(update={"text": safe(each.text)}) for each in report.recommendations),
    )
