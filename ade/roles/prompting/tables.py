"""Every table that an agent can read: the view's evidence, and the parts of the view that grow with a Run."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from ade.memory.contents import Evidence
from ade.records.base import Record
from ade.records.deliveries import Analysis
from ade.records.evidence import Fields, Table
from ade.records.memory import RunMemory
from ade.records.views import (
    ARCHIVE,
    CoordinatorView,
    PlanEntry,
    PlanFile,
    ReviewerView,
    RunSummaryView,
    View,
    finding_id,
)


def archived(view: View, evidence: Evidence) -> list[PlanFile]:
    """Oldest first. The best of them are in the view's catalog too."""
    pages = [evidence.table(table.id) for table in view.tables if table.trial == ARCHIVE]
    return [PlanFile.model_validate(fields) for page in pages for fields in page.values()]


@dataclass(frozen=True)
class Listing:
    id: str
    description: str
    count: int
    fields: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.id} ({self.count} records): {self.description} Fields: {', '.join(self.fields) or 'none'}."


class ViewTables:
    def __init__(self, view: View, evidence: Evidence) -> None:
        self.view = view
        self._evidence = evidence
        self._own = {table.name: table for table in _own_tables(view, archived(view, evidence))}
        self.own = [_listing(table) for table in self._own.values()]
        self.evidence_tables = [table for table in view.tables if table.trial != ARCHIVE]
        stored = [Listing(table.id, table.description, table.count, table.fields) for table in self.evidence_tables]
        self.listings = {listing.id: listing for listing in (*self.own, *stored)}

    def table(self, table_id: str) -> dict[str, Fields]:
        """The table's records by id; none if the view has no such table."""
        return self._own[table_id].records if table_id in self._own else self._evidence.table(table_id)


def _listing(table: Table) -> Listing:
    fields = dict.fromkeys(field for fields in table.records.values() for field in fields)
    return Listing(table.name, table.description, len(table.records), tuple(fields))


def _own_tables(view: View, archive: Sequence[PlanFile]) -> list[Table]:
    earlier = tuple(file.entry for file in archive)
    if isinstance(view, CoordinatorView):
        every_audit = (*(audit for file in archive for audit in file.audits), *view.audits)
        audits = Table("audits", "Every audit, in full.", {audit.id: _fields(audit) for audit in every_audit})
        analyses = {trial: analysis for file in archive for trial, analysis in file.analyses.items()} | view.analyses
        lessons = [_lessons(view.memory)] if view.memory else []
        return [*lessons, *_catalog(earlier + view.catalog), _findings(analyses), audits]
    if isinstance(view, RunSummaryView):
        return [_lessons(view.memory), *_catalog(earlier + view.catalog)]
    if isinstance(view, ReviewerView):
        dossiers = {dossier.trial: _fields(dossier, without=["analysis"]) for dossier in view.scope}
        return [
            Table("dossiers", "Each Trial in scope, with its Plan, strategy and outcome.", dossiers),
            _findings({dossier.trial: dossier.analysis for dossier in view.scope if dossier.analysis}),
        ]
    return []


def _lessons(memory: RunMemory) -> Table:
    lessons = {lesson.id: _fields(lesson, without=["id"]) for lesson in memory.lessons}
    return Table("lessons", "The whole Run Memory.", lessons)


def _catalog(catalog: tuple[PlanEntry, ...]) -> list[Table]:
    plans = {entry.id: {"finished": entry.finished, **_fields(entry.plan, without=["moves"])} for entry in catalog}
    trials = {trial.outcome.trial: _fields(trial) for entry in catalog for trial in entry.trials}
    return [
        Table("plans", "Every Plan, in full.", plans),
        Table("trials", "Every ended Trial in the catalog, with its code in `strategy.source`.", trials),
    ]


def _findings(analyses: Mapping[str, Analysis]) -> Table:
    findings: dict[str, Fields] = {
        finding_id(trial, index): {"trial": trial, **_fields(finding)}
        for trial, analysis in analyses.items()
        for index, finding in enumerate(analysis.findings)
    }
    return Table("findings", "Every finding of the blind analyses, with its citations.", findings)


def _fields(record: Record, without: Iterable[str] = ()) -> Fields:
    return record.model_dump(mode="json", exclude=set(without))
