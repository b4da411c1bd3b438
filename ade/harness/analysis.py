"""The blind analysis: the Analyzer commits a review design before any label exists, and then writes findings."""

import math
from collections.abc import Iterator, Sequence

from ade.errors import DeliveryFailed
from ade.experiment.consult import citation_faults, reject_any
from ade.experiment.context import Context
from ade.harness.labelling import COUNT_FIELDS
from ade.harness.predictions import measurable
from ade.harness.views import consult_with_notes, task_brief
from ade.memory.contents import Evidence
from ade.records import events as ev
from ade.records.config import BUILTIN, RunConfig
from ade.records.deliveries import Analysis, Criterion, ReviewDesign, TableReview
from ade.records.evidence import TableRef
from ade.records.views import Coverage, DesignView, FindingsView

ROOM_BEYOND_THE_SAMPLE = 2


def design_review(context: Context, trial: str) -> None:
    store = context.store
    if store.get(ev.ReviewDesigned, trial) or not context.config.parts.analysis:
        return
    context.announce(trial, "designing the review")
    packaged = store.need(ev.EvidencePackaged, trial)
    tables = _blind(packaged.tables)
    view = DesignView(
        subject=trial,
        tables=tables,
        task=task_brief(context),
        strategy=packaged.strategy,
        coverage=_coverage(tables, context.config),
        known_criteria=_known_criteria(context, tables),
    )
    try:
        design = consult_with_notes(context, "design", view, ReviewDesign, _admit_design)
        store.append(ev.ReviewDesigned(key=trial, design=design))
    except DeliveryFailed as failure:
        store.append(ev.ReviewDesigned(key=trial, design=None, failure=str(failure)))


def analyze(context: Context, trial: str) -> None:
    store = context.store
    if store.get(ev.Analyzed, trial) or not context.config.parts.analysis:
        return
    context.announce(trial, "analyzing")
    designed = store.need(ev.ReviewDesigned, trial)
    if designed.design is None:
        store.append(ev.Analyzed(key=trial, analysis=None, failure=designed.failure))
        return
    view = FindingsView(
        subject=trial,
        tables=_blind(context.history.tables(trial)),
        task=task_brief(context),
        strategy=store.need(ev.EvidencePackaged, trial).strategy,
        design=designed.design,
    )
    try:
        analysis = consult_with_notes(context, "findings", view, Analysis, _admit_analysis)
        store.append(ev.Analyzed(key=trial, analysis=analysis))
    except DeliveryFailed as failure:
        store.append(ev.Analyzed(key=trial, analysis=None, failure=str(failure)))


def _blind(tables: Sequence[TableRef]) -> tuple[TableRef, ...]:
    return tuple(table for table in tables if not table.compares)


def _coverage(tables: Sequence[TableRef], config: RunConfig) -> tuple[Coverage, ...]:
    """A program labels all that the protocol asks for. A model labels a sample, shared out between the tables."""
    reviewed = [table for table in tables if table.review_share]
    sample = None if config.agents.of("review_worker") == BUILTIN else config.review.sample
    coverage = []
    for table in reviewed:
        at_least, at_most = math.ceil(table.review_share * table.count), table.count
        if sample:
            part = max(round(sample * table.review_share / sum(each.review_share for each in reviewed)), 1)
            at_least, at_most = min(at_least, part), min(at_most, ROOM_BEYOND_THE_SAMPLE * part)
        coverage.append(Coverage(table=table.name, at_least=at_least, at_most=at_most))
    return tuple(coverage)


def _known_criteria(context: Context, tables: Sequence[TableRef]) -> dict[str, tuple[Criterion, ...]]:
    known: dict[str, tuple[Criterion, ...]] = {}
    if context.config.agents.of("review_worker") == BUILTIN:
        for diagnostic in measurable(context).values():
            if any(table.name == diagnostic.table and table.review_share for table in tables):
                known[diagnostic.table] = (*known.get(diagnostic.table, ()), diagnostic.criterion)
    return known


def _admit_design(design: ReviewDesign, view: DesignView, evidence: Evidence) -> ReviewDesign:
    reject_any(_design_faults(design, view, evidence))
    return design


def _design_faults(design: ReviewDesign, view: DesignView, evidence: Evidence) -> Iterator[str]:
    required = {coverage.table: coverage for coverage in view.coverage}
    if sorted(review.table for review in design.reviews) != sorted(required):
        yield f"reviews: give exactly one review for each of these tables: {', '.join(required)}."
    criteria = [criterion.id for review in design.reviews for criterion in review.criteria]
    if len(set(criteria)) < len(criteria):
        yield "criteria: give each criterion its own id, across all reviews."
    for review in design.reviews:
        yield from _criterion_faults(review, view)
        if coverage := required.get(review.table):
            table = evidence.table(f"{view.subject}/{review.table}")
            yield from (f"{each!r} is not a record of {review.table}." for each in review.records if each not in table)
            count = len(set(review.records)) + review.sample
            if not coverage.at_least <= count <= coverage.at_most:
                yield (
                    f"{review.table}: `records` and `sample` come to {count}, and must come to between "
                    f"{coverage.at_least} and {coverage.at_most}."
                )


def _criterion_faults(review: TableReview, view: DesignView) -> Iterator[str]:
    known = view.known_criteria.get(review.table, ())
    for criterion in review.criteria:
        if known and criterion not in known:
            listed = " ".join(each.model_dump_json() for each in known)
            yield f"{criterion.id}: the Review Worker is a program, and answers only these here: {listed}"
        for name in criterion.labels:
            if name in COUNT_FIELDS or name.endswith("_percent"):
                yield f"{criterion.id}: the label {name!r} is also a field of the label counts. Call it something else."


def _admit_analysis(analysis: Analysis, _: FindingsView, evidence: Evidence) -> Analysis:
    reject_any(citation_faults((each for finding in analysis.findings for each in finding.citations), evidence))
    return analysis
