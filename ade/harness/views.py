"""The parts that the roles' views share: the task, an agent's own notes, and the Run's Plans so far.

A page is stored once and never changes, so a view costs as little at the five hundredth Plan as at the fiftieth.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, cast

from pydantic import Field, create_model

from ade.experiment.consult import D, T, V, consult
from ade.experiment.context import Context
from ade.memory.contents import Evidence, store_table
from ade.memory.history import History, trial_ids
from ade.memory.store import Store
from ade.records import events as ev
from ade.records.base import Record
from ade.records.deliveries import Analysis
from ade.records.evidence import Table, TableRef
from ade.records.ids import PlanId, TrialId
from ade.records.verdicts import BASELINE
from ade.records.views import ARCHIVE, AuditEntry, PlanEntry, PlanFile, TaskBrief
from ade.roles.prompting.excerpts import clip

SHOWN_TEMPLATE = 800


def task_brief(context: Context) -> TaskBrief:
    config, task, started = context.config, context.task, context.history.started
    megabytes = context.store.need(ev.ModelMeasured, ev.RUN).checkpoint_bytes / 1e6
    kept = "best" if config.evaluation.pick_samples else "last"
    evaluation, template = config.evaluation, config.prompt.template
    decoding = f"at temperature {evaluation.temperature:g} and top-p {evaluation.top_p:g}"
    asked = "" if template == "{problem}" else f" The model is asked {clip(template, SHOWN_TEMPLATE)!r}."
    return TaskBrief(
        name=task.name,
        description=task.description,
        order=started.order,
        contract=task.contract.guide(config),
        recipe=f"{context.method.recipe(config)} The {kept} checkpoint is scored on {started.in_loop.count} problems x "
        f"{evaluation.in_loop_samples} samples, {decoding if evaluation.temperature else 'greedily'}, by the "
        f"`{config.scoring.grader.kind}` grader.{asked} None of this can be changed. The weights take "
        f"{megabytes:,.1f} MB.",
    )


MOST_CHARACTERS = 12_000


def consult_with_notes(
    context: Context,
    stage: str,
    view: V,
    shape: type[D],
    admit: Callable[[D, V, Evidence], T],
    commit: Callable[[T], None] | None = None,
) -> T:
    """As `consult`, which is all that it does in a mode without notes."""
    if not context.config.parts.notes:
        return consult(context, stage, view, shape, admit, commit)
    store, key = context.store, f"{view.subject}/{stage}"

    def admit_and_keep(delivered: Record, shown: V, evidence: Evidence) -> T:
        fields = dict(delivered)
        notes = fields.pop("notes")
        admitted = admit(shape(**fields), shown, evidence)
        if notes is not None and not store.get(ev.NotesKept, key):
            store.append(ev.NotesKept(key=key, subject=view.subject, text=notes))
        return admitted

    noted = view.model_copy(update={"notes": _latest(store, view.subject)})
    return consult(context, stage, noted, _with_notes(shape), admit_and_keep, commit)


def _latest(store: Store, subject: str) -> str:
    """Each lane is one agent, and all begin with the notes from the baseline's analysis."""
    own = (PlanId(subject).lane, BASELINE)
    return next((each.text for each in reversed(store.all(ev.NotesKept)) if PlanId(each.subject).lane in own), "")


@cache
def _with_notes(shape: type[Record]) -> type[Record]:
    description = "Your notes, whole: they replace the old ones. Null keeps those."
    notes: Any = (str | None, Field(default=None, max_length=MOST_CHARACTERS, description=description))
    return cast("type[Record]", create_model(shape.__name__, __base__=shape, __doc__=shape.__doc__, notes=notes))


BEST, LATEST, PAGE = 16, 32, 16


@dataclass(frozen=True)
class Catalog:
    catalog: tuple[PlanEntry, ...] = ()
    trials: tuple[str, ...] = (BASELINE,)
    """The baseline and the catalog's published Trials, in the order of publication."""
    pages: tuple[TableRef, ...] = ()
    only_in_pages: tuple[PlanEntry, ...] = ()


def catalog_of(history: History) -> Catalog:
    catalog = history.catalog()
    by_last_trial = {entry.trials[-1].outcome.trial: entry for entry in catalog if entry.finished and entry.trials}
    published = history.published()
    finished = [by_last_trial[trial] for trial in published if trial in by_last_trial]
    paged = finished[: max(len(finished) - LATEST, 0) // PAGE * PAGE]
    best = {TrialId(entry.trial).plan for entry in history.ranking()[:BEST]}
    hidden = {entry.id: entry for entry in paged if entry.id not in best}
    return Catalog(
        catalog=tuple(entry for entry in catalog if entry.id not in hidden),
        trials=tuple(trial for trial in published if TrialId(trial).plan not in hidden),
        pages=tuple(
            history.store.settled((ARCHIVE, at), partial(_page, history, at // PAGE + 1, paged[at : at + PAGE]))
            for at in range(0, len(paged), PAGE)
        ),
        only_in_pages=tuple(hidden.values()),
    )


def shared_analyses(history: History, trials: Sequence[str]) -> dict[str, Analysis]:
    """None for a continuing agent, which keeps of its own findings only what it notes."""
    if history.config.parts.notes:
        return {}
    return {trial: analysis for trial in trials if (analysis := history.analysis(trial))}


def audit_entries(audits: list[ev.Audited]) -> tuple[AuditEntry, ...]:
    return tuple(AuditEntry(id=each.key, scope=each.scope, audit=each.audit) for each in audits if each.audit)


def _page(history: History, number: int, entries: list[PlanEntry]) -> TableRef:
    files = {entry.id: _file(history, entry).model_dump(mode="json") for entry in entries}
    return store_table(history.store.files, ARCHIVE, Table(f"page-{number}", "Earlier Plans.", files))


def _file(history: History, entry: PlanEntry) -> PlanFile:
    trials = trial_ids(history.store.need(ev.PlanAdmitted, entry.id))
    return PlanFile(
        entry=entry,
        analyses=shared_analyses(history, trials),
        audits=audit_entries([each for key in (entry.id, *trials) if (each := history.store.get(ev.Audited, key))]),
    )
