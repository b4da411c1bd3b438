"""The blind analysis: the Analyzer commits a review design before any label exists, and then writes findings."""

import math
from collections.abc import Iterator

from ade.errors import DeliveryFailed
from ade.harness.briefs import task_brief
from ade.harness.citations import citation_faults
from ade.harness.consult import consult, reject_any
from ade.harness.context import Context
from ade.memory.tables import Evidence
from ade.records import events as ev
from ade.records.deliveries import Analysis, ReviewDesign
from ade.records.views import Coverage, DesignView, FindingsView


def design_review(context: Context, trial: str) -> None:
    store = context.store
    if store.get(ev.ReviewDesigned, trial):
        return
    context.announce(trial, "designing the review")
    packaged = store.need(ev.EvidencePackaged, trial)
    view = DesignView(
        subject=trial,
        tables=packaged.tables,
        task=task_brief(context),
        strategy=packaged.strategy,
        coverage=tuple(
            Coverage(table=table.name, at_least=math.ceil(table.review_share * table.count), at_most=table.count)
            for table in packaged.tables
            if table.review_share
        ),
    )
    try:
        store.append(ev.ReviewDesigned(key=trial, design=consult(context, "design", view, ReviewDesign, _admit_design)))
    except DeliveryFailed as failure:
        store.append(ev.ReviewDesigned(key=trial, design=None, failure=str(failure)))


def analyze(context: Context, trial: str) -> None:
    store = context.store
    if store.get(ev.Analyzed, trial):
        return
    context.announce(trial, "analyzing")
    designed = store.need(ev.ReviewDesigned, trial)
    if designed.design is None:
        store.append(ev.Analyzed(key=trial, analysis=None, failure=designed.failure))
        return
    view = FindingsView(
        subject=trial,
        tables=context.history.tables(trial),
        task=task_brief(context),
        strategy=store.need(ev.EvidencePackaged, trial).strategy,
        design=designed.design,
    )
    try:
        store.append(ev.Analyzed(key=trial, analysis=consult(context, "findings", view, Analysis, _admit_analysis)))
    except DeliveryFailed as failure:
        store.append(ev.Analyzed(key=trial, analysis=None, failure=str(failure)))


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
        if coverage := required.get(review.table):
            table = evidence.table(f"{view.subject}/{review.table}")
            yield from (f"{each!r} is not a record of {review.table}." for each in review.records if each not in table)
            count = len(set(review.records)) + review.sample
            if not coverage.at_least <= count <= coverage.at_most:
                yield (
                    f"{review.table}: `records` and `sample` come to {count}, and must come to between "
                    f"{coverage.at_least} and {coverage.at_most}."
                )


def _admit_analysis(analysis: Analysis, _: FindingsView, evidence: Evidence) -> Analysis:
    reject_any(citation_faults((each for finding in analysis.findings for each in finding.citations), evidence))
    return analysis
