"""The Reviewer checks the claims made on some Trials against their primary evidence."""

from collections.abc import Sequence

from ade.errors import DeliveryFailed
from ade.experiment.consult import citation_faults, consult, reject_any
from ade.experiment.context import Context
from ade.harness.adjudication import outcome_of, would_lead
from ade.harness.views import task_brief
from ade.memory.contents import Evidence
from ade.records import events as ev
from ade.records.deliveries import Audit
from ade.records.verdicts import BASELINE
from ade.records.views import Dossier, ReviewerView


def audit_trial(context: Context, trial: str) -> None:
    if context.store.has(ev.Adjudicated, trial):
        return
    outcome = outcome_of(context, trial)
    red = [row.name for row in outcome.validity if row.light == "red"]
    if red:
        audit(context, trial, [trial], f"Validity is red for {', '.join(red)}. Can this result be trusted?")
    elif would_lead(context.history, outcome):
        audit(context, trial, [trial], "This would be the new best. Does the evidence bear that out?")
    elif context.config.review.audit == "all":
        audit(context, trial, [trial], "Does the evidence bear out what is claimed of this Trial?")


def audit(context: Context, key: str, scope: Sequence[str], question: str) -> None:
    history, store = context.history, context.store
    if store.get(ev.Audited, key) or not context.config.parts.audits:
        return
    context.announce(key, "auditing")
    compared = dict.fromkeys([*scope, *(history.plan_of(trial).comparator for trial in scope), BASELINE])
    view = ReviewerView(
        subject=key,
        tables=tuple(table for trial in compared for table in history.tables(trial)),
        task=task_brief(context),
        question=question,
        scope=tuple(
            Dossier(
                trial=trial,
                plan=history.plan_of(trial).plan,
                strategy=history.strategy(trial),
                outcome=outcome_of(context, trial),
                analysis=history.analysis(trial),
            )
            for trial in dict.fromkeys(scope)
        ),
    )
    report, failure = None, None
    try:
        report = consult(context, "audit", view, Audit, _admit)
    except DeliveryFailed as error:
        failure = str(error)
    store.append(ev.Audited(key=key, scope=tuple(scope), question=question, audit=report, failure=failure))


def _admit(report: Audit, view: ReviewerView, evidence: Evidence) -> Audit:
    scope = [dossier.trial for dossier in view.scope]
    strays = [
        f"{item.trial!r} is outside your scope: {', '.join(scope)}." for item in report.items if item.trial not in scope
    ]
    reject_any([*strays, *citation_faults((each for item in report.items for each in item.citations), evidence)])
    return report
