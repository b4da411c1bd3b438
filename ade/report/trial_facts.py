"""All that the store holds on one Trial, as its Markdown report and its page both read it."""

from pydantic import JsonValue
from pydantic_core import to_jsonable_python

from ade.memory.history import History
from ade.memory.store import Entry
from ade.records import events as ev
from ade.records.deliveries import Audit
from ade.records.modes import MODES
from ade.records.verdicts import BASELINE
from ade.report.cost import spend_by
from ade.report.verdict import standing_of

AUDIT_SECTIONS = ("supported", "uncertain", "violations", "regressions", "missing_comparisons")


def trial_facts(history: History, trial: str) -> dict[str, object]:
    """The values of a template."""
    store, training = history.store, history.training(trial)
    audits = store.fold(_by_trial, dict).get(trial, [])
    pointed = [each for each in audits if not each.key.startswith(ev.RUN) or _faults(each.audit, trial)]
    return {
        "trial": trial,
        "order": history.order,
        "mode": MODES[history.config.mode],
        "score": history.score(trial),
        "admitted": None if trial == BASELINE else history.plan_of(trial),
        "built": store.get(ev.StrategyAdmitted, trial),
        "trained": store.get(ev.Trained, training),
        "packaged": store.get(ev.EvidencePackaged, trial),
        "designed": store.get(ev.ReviewDesigned, trial),
        "analyzed": store.get(ev.Analyzed, trial),
        "audits": [(each, _about(each.audit, trial)) for each in pointed or audits[-1:]],
        "adjudicated": store.get(ev.Adjudicated, trial),
        "published": store.get(ev.PlanMemoryPublished, trial),
        "standing": standing_of(history, trial),
        "attempts": [each for each in store.all(ev.AttemptFailed) if each.step.startswith(training)],
        "agents": history.config_at(ev.ReviewDesigned, trial).public().agents,
        "spends": spend_by(store.fold(_by_subject, dict).get(trial, []), lambda call: call.role),
    }


def trial_document(history: History, trial: str) -> JsonValue:
    """What `ade show RUN TRIAL --json` prints. A field is null until it is known."""
    store = history.store
    adjudicated, published = store.get(ev.Adjudicated, trial), store.get(ev.PlanMemoryPublished, trial)
    audits = store.fold(_by_trial, dict).get(trial, [])
    standing = standing_of(history, trial)
    document: JsonValue = to_jsonable_python(
        {
            "id": trial,
            "plan": None if trial == BASELINE else history.plan_of(trial).plan,
            "strategy": history.strategy(trial),
            "score": history.score(trial),
            "outcome": adjudicated and adjudicated.outcome,
            "hypothesis": published and published.update.hypothesis,
            "standing": standing and standing.sentence,
            "portfolio": adjudicated and adjudicated.portfolio,
            "summary": published and published.update.summary,
            "analysis": history.analysis(trial),
            "audits": {each.key: _about(each.audit, trial) for each in audits},
            "tables": [table.id for table in history.tables(trial)],
        }
    )
    return document


def _faults(audit: Audit | None, trial: str) -> bool:
    return audit is not None and any(item.trial == trial for item in audit.violations)


def _about(audit: Audit | None, trial: str) -> Audit | None:
    """The part of an audit that concerns one Trial."""
    if audit is None or all(item.trial == trial for item in audit.items):
        return audit
    kept = {name: tuple(item for item in getattr(audit, name) if item.trial == trial) for name in AUDIT_SECTIONS}
    summary = "On this Trial, among others:" if any(kept.values()) else "It says nothing of this Trial."
    return audit.model_copy(update={**kept, "summary": summary, "next_steps": ()})


def _by_trial(audits: dict[str, list[ev.Audited]], entry: Entry) -> dict[str, list[ev.Audited]]:
    if entry.kind == ev.Audited.__name__ and isinstance(entry.event, ev.Audited):
        for trial in entry.event.scope:
            audits.setdefault(trial, []).append(entry.event)
    return audits


def _by_subject(calls: dict[str, list[ev.ModelCalled]], entry: Entry) -> dict[str, list[ev.ModelCalled]]:
    if entry.kind == ev.ModelCalled.__name__ and isinstance(entry.event, ev.ModelCalled):
        calls.setdefault(entry.event.subject, []).append(entry.event)
    return calls
