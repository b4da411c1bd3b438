"""The built-in Reviewer: it measures each claim again from the primary records."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from statistics import fmean
from typing import cast

import numpy as np

from ade import stats
from ade.memory.contents import Evidence
from ade.records.deliveries import Audit, AuditItem
from ade.records.evidence import Citation
from ade.records.verdicts import CANARY_ROW
from ade.records.views import Dossier, ReviewerView
from ade.tasks.playbook import LABELS, Diagnostic

TOLERATED_MISLABELS = 0.1
SMALLEST_SLICE = 20
MOST_NEXT_STEPS = 8

Remark = tuple[str, AuditItem]
"""The section of the audit that an item belongs in, and the item."""


def audit(view: ReviewerView, evidence: Evidence, diagnostics: Mapping[str, Diagnostic]) -> Audit:
    sections: dict[str, list[AuditItem]] = defaultdict(list)
    for dossier in view.scope:
        check = _Check(view, dossier, evidence)
        remarks = [*check.execution(), *check.labels(diagnostics), *check.gain(), *check.slices(), *check.predictions()]
        for section, item in remarks:
            sections[section].append(item)
    faulted = list(dict.fromkeys(item.trial for item in sections["violations"]))
    next_steps = [f"Do not build on {trial} until its result is repeated without the fault." for trial in faulted]
    next_steps += [f"{item.trial}: {item.text}" for item in sections["missing_comparisons"]]
    summary = (
        f"Violations: {len(faulted) or 'none'}. Checks that held: {len(sections['supported'])}. "
        f"Left open: {len(sections['uncertain'])}. Regressions: {len(sections['regressions'])}."
    )
    return Audit.model_validate({"summary": summary, "next_steps": next_steps[:MOST_NEXT_STEPS], **sections})


@dataclass(frozen=True)
class _Check:
    view: ReviewerView
    dossier: Dossier
    evidence: Evidence

    @property
    def trial(self) -> str:
        return self.dossier.trial

    def execution(self) -> Iterator[Remark]:
        outcome = self.dossier.outcome
        if outcome.realization.verdict == "deviated":
            yield self._remark("violations", f"Training deviated from the strategy. {outcome.realization.reason}")
        if outcome.realization.verdict in ("no_op", "no_signal"):
            yield self._remark("uncertain", outcome.realization.reason)
        for row in outcome.validity:
            if row.light == "red":
                # The grades around a missed canary were thrown away, so they cannot have shaped the result.
                section = "uncertain" if row.name == CANARY_ROW else "violations"
                yield self._remark(section, f"Validity is red for {row.name}: {row.reading}. {row.likely_cause}")
        if outcome.failure:
            yield self._remark("uncertain", f"It ended as {outcome.status}, so its idea is untested.")

    def labels(self, diagnostics: Mapping[str, Diagnostic]) -> Iterator[Remark]:
        checked = wrong = 0
        for row in self.evidence.table(f"{self.trial}/labels").values():
            record, given = self.evidence.record(str(row["record"])), row["labels"]
            if record is not None and isinstance(given, dict):
                for name, label in given.items():
                    known = diagnostics.get(name)
                    if known and known.table == row["table"] and label in LABELS.values():
                        checked += 1
                        wrong += label != LABELS[known.test(record)]
        if wrong > TOLERATED_MISLABELS * checked:  # That they agree is no support for any claim.
            yield self._remark("uncertain", f"{wrong} of {checked} labels disagree with the records measured again.")

    def gain(self) -> Iterator[Remark]:
        if comparison := self.dossier.outcome.against_comparator:
            metric = self.view.task.order[0]
            delta = comparison.of(metric)
            measured = f"{metric.capitalize()} is {delta} against {comparison.against}"
            score = f"{self.trial}/overview/score"
            if delta.low > 0:
                yield self._remark("supported", f"{measured}: above zero.", score)
            elif delta.high < 0:
                yield self._remark("regressions", f"{measured}: below zero.", score)
            else:
                yield self._remark("uncertain", f"{measured}: within noise.", score)

    def slices(self) -> Iterator[Remark]:
        if not (comparison := self.dossier.outcome.against_comparator):
            return
        ours, theirs = self._by_slice(self.trial), self._by_slice(comparison.against)
        for name, scores in ours.items():
            if len(scores) >= SMALLEST_SLICE and name in theirs:
                delta = stats.compare(stats.Arm([np.array([scores])]), stats.Arm([np.array([theirs[name]])]))
                if delta.high < 0:
                    text = f"On {name}, Average is {delta} against {comparison.against}"
                    yield self._remark("regressions", f"{text} (sampling noise only; one of {len(ours)} slices).")

    def predictions(self) -> Iterator[Remark]:
        for check in self.dossier.outcome.predictions:
            yield self._remark("supported" if check.verdict == "met" else "uncertain", f"Predicted: {check}")
        if self.dossier.strategy and len(self.dossier.strategy.moves) > 1:
            yield self._remark("missing_comparisons", "Leave out one move at a time to see which ones are needed.")

    def _by_slice(self, trial: str) -> dict[str, list[float]]:
        grades: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
        for response in self.evidence.table(f"{trial}/responses").values():
            for field in ("subject", "level"):
                if response[field] is not None:
                    score = cast("float", response.get("score", response["correct"]))
                    grades[f"{field} {response[field]}"][str(response["problem_id"])].append(score)
        return {name: [100 * fmean(each) for each in problems.values()] for name, problems in grades.items()}

    def _remark(self, section: str, text: str, *records: str) -> Remark:
        citations = tuple(Citation(record=record) for record in records if self.evidence.record(record))
        return section, AuditItem(trial=self.trial, text=text, citations=citations)
