"""The built-in Reviewer: it measures each claim again from the primary records."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from statistics import fmean
from typing import cast

import numpy as np

from ade import stats
from ade.memory.tables import Evidence
from ade.records.deliveries import Audit, AuditItem
from ade.records.evidence import Citation
from ade.records.verdicts import BASELINE, CANARY_ROW
from ade.records.views import Dossier, ReviewerView
from ade.roles.builtin.analyzer import count_record, share_found
from ade.tasks.playbook import LABELS, Diagnostic, Playbook

TOLERATED_MISLABELS = 0.1
SMALLEST_SLICE = 20
MOST_NEXT_STEPS = 8

Remark = tuple[str, AuditItem]
"""The section of the audit that an item belongs in, and the item."""


def audit(
    view: ReviewerView, evidence: Evidence, diagnostics: Mapping[str, Diagnostic], playbook: Playbook | None
) -> Audit:
    sections: dict[str, list[AuditItem]] = defaultdict(list)
    for dossier in view.scope:
        check = _Check(view, dossier, evidence)
        remarks = [*check.execution(), *check.labels(diagnostics), *check.gain(), *check.slices()]
        for section, item in [*remarks, *(check.moves(playbook) if playbook else ())]:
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
        if checked:
            section = "uncertain" if wrong > TOLERATED_MISLABELS * checked else "supported"
            yield self._remark(section, f"{checked - wrong} of {checked} labels agree with the records measured again.")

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

    def moves(self, playbook: Playbook) -> Iterator[Remark]:
        """Whether each move's diagnostic fell, as the move predicts."""
        comparison, strategy = self.dossier.outcome.against_baseline, self.dossier.strategy
        if not comparison or not strategy:
            return
        for choice in strategy.moves:
            diagnostic = playbook.move(choice.move).diagnostic
            now, before = (share_found(self.evidence, trial, diagnostic) for trial in (self.trial, BASELINE))
            if now is not None and before is not None:
                text = (
                    f"{choice.move} predicts fewer {diagnostic.table} that {diagnostic.fault}: {now:.1f}% here, "
                    f"{before:.1f}% in the baseline."
                )
                records = [count_record(trial, diagnostic) for trial in (self.trial, BASELINE)]
                yield self._remark("supported" if now < before else "uncertain", text, *records)
        if len(strategy.moves) > 1:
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
