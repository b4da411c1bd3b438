"""The built-in Analyzer and Review Worker: they measure the playbook's diagnostics on a Trial's records."""

import math
from collections.abc import Iterator, Mapping
from statistics import fmean, variance
from typing import cast

from ade import stats
from ade.memory.contents import Evidence
from ade.records.deliveries import Analysis, Finding, Labels, ReviewDesign, TableReview
from ade.records.evidence import Citation, Fields
from ade.records.views import DesignView, FindingsView, LabellingView
from ade.tasks.playbook import LABELS, Diagnostic

EXAMPLES_CITED = 2
MOST_DIAGNOSES = 3
MOST_CRITERIA = 12
SMALLEST_SLICE = 10
STANDARD_ERRORS = 2.5


def count_record(trial: str, diagnostic: Diagnostic) -> str:
    return f"{trial}/label_counts/{diagnostic.name}"


def share_found(evidence: Evidence, trial: str, diagnostic: Diagnostic) -> float | None:
    """The percentage that the Trial's review labelled `yes`, or that its records show if no review asked."""
    counts = evidence.record(count_record(trial, diagnostic))
    if counts and isinstance(share := counts.get("yes_percent"), float):
        return share
    records = evidence.table(f"{trial}/{diagnostic.table}").values()
    return 100 * sum(diagnostic.test(fields) is True for fields in records) / len(records) if records else None


def quote(evidence: Evidence, record: str, *names: str) -> Citation:
    fields = evidence.record(record) or {}
    figures = {name: figure for name in names if isinstance(figure := fields.get(name), int | float)}
    return Citation(record=record, figures=figures)


def design(view: DesignView, diagnostics: Mapping[str, Diagnostic]) -> ReviewDesign:
    reviews = []
    for coverage in view.coverage:
        criteria = [each.criterion for each in diagnostics.values() if each.table == coverage.table]
        if criteria:
            reviews.append(
                TableReview(table=coverage.table, sample=coverage.at_least, criteria=tuple(criteria[:MOST_CRITERIA]))
            )
    return ReviewDesign(question="Which known faults does this Trial show, and how often?", reviews=tuple(reviews))


def labels(view: LabellingView, diagnostics: Mapping[str, Diagnostic]) -> Labels:
    """A criterion that is not exactly one of the diagnostics gets no label: a program cannot read a question."""
    known = [each for each in diagnostics.values() if each.criterion in view.criteria]
    return Labels(
        labels={
            record: {each.name: LABELS[each.test(fields)] for each in known} for record, fields in view.records.items()
        }
    )


def findings(view: FindingsView, evidence: Evidence, diagnostics: Mapping[str, Diagnostic]) -> Analysis:
    trial = view.subject
    found = [
        _score(trial, evidence),
        *_weakest_slice(trial, evidence),
        *_confusion(trial, evidence),
        *_learning(trial, evidence),
    ]
    diagnoses = [finding for each in diagnostics.values() for finding in _diagnosis(trial, evidence, each)]
    found += sorted(diagnoses, key=lambda finding: -finding.citations[0].figures["yes_percent"])[:MOST_DIAGNOSES]
    limits = ("One training, seen alone: a fault that is common here need not be what holds the score back.",)
    return Analysis(findings=tuple(found), limits=limits)


def _score(trial: str, evidence: Evidence) -> Finding:
    citation = quote(evidence, f"{trial}/overview/score", "average", "pass", "mean_tokens")
    claim = "The evaluated checkpoint scores Average {average} and Pass {pass}, with {mean_tokens} tokens a response."
    return Finding(claim=claim.format_map(citation.figures), citations=(citation,))


def _weakest_slice(trial: str, evidence: Evidence) -> Iterator[Finding]:
    every = evidence.table(f"{trial}/slices")
    slices = {record: row for record, row in every.items() if cast("int", row["responses"]) >= SMALLEST_SLICE}
    if len(slices) > 1:
        ordered = sorted((quote(evidence, record, "average") for record in slices), key=lambda c: c.figures["average"])
        weakest, strongest = (
            f"{slices[c.record]['slice']} ({c.figures['average']})" for c in (ordered[0], ordered[-1])
        )
        # The ends of many slices lie apart by chance too, so the gap must clear the widest noise that they could have.
        noise = math.sqrt(
            sum(50**2 / cast("int", slices[each.record]["responses"]) for each in (ordered[0], ordered[-1]))
        )
        if ordered[-1].figures["average"] - ordered[0].figures["average"] > STANDARD_ERRORS * noise:
            claim = f"Average is lowest on {weakest} and highest on {strongest}."
            yield Finding(claim=claim, citations=(ordered[0], ordered[-1]))


def _confusion(trial: str, evidence: Evidence) -> Iterator[Finding]:
    record = f"{trial}/confusions/0"
    if (row := evidence.record(record)) and cast("int", row["responses"]) > 1:
        claim = "The commonest error is {given!r} for {reference!r}, in {responses} of the {asked} times it was due."
        yield Finding(claim=claim.format_map(row), citations=(quote(evidence, record, "responses", "asked"),))


def _learning(trial: str, evidence: Evidence) -> Iterator[Finding]:
    """The first third of the updates against the last, where they differ by more than batches do anyway."""
    steps = evidence.table(f"{trial}/steps")
    ids, third, changes = list(steps), len(steps) // 3, []
    for name in ("accuracy", "entropy") if ids and "accuracy" in steps[ids[0]] else ("loss",):
        values = [value for step in steps.values() if isinstance(value := step[name], int | float)]
        if third > 1 and len(values) == len(ids):
            early, late = values[:third], values[-third:]
            noise = stats.margin(math.sqrt((variance(early) + variance(late)) / third), third - 1)
            if abs(fmean(late) - fmean(early)) > noise:
                changes.append(f"{name} went from {fmean(early):.3g} to {fmean(late):.3g}")
    if changes:
        claim = f"From the mean of the first {third} updates to that of the last {third}, {' and '.join(changes)}."
        yield Finding(claim=claim, citations=(Citation(record=ids[0]), Citation(record=ids[-1])))


def _diagnosis(trial: str, evidence: Evidence, diagnostic: Diagnostic) -> Iterator[Finding]:
    counts = quote(evidence, count_record(trial, diagnostic), "yes", "labelled", "yes_percent")
    if not counts.figures.get("yes") or "yes_percent" not in counts.figures:
        return
    labelled = evidence.table(f"{trial}/labels").values()
    examples = [Citation(record=str(row["record"])) for row in labelled if _says_yes(row, diagnostic)]
    claim = "{yes} of {labelled} reviewed {table} ({yes_percent}%) {fault}."
    yield Finding(
        claim=claim.format(table=diagnostic.table, fault=diagnostic.fault, **counts.figures),
        citations=(counts, *examples[:EXAMPLES_CITED]),
    )


def _says_yes(row: Fields, diagnostic: Diagnostic) -> bool:
    given = row["labels"]
    return isinstance(given, dict) and given.get(diagnostic.name) == LABELS[True]
