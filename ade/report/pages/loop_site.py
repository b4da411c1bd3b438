"""The pages of a Run of Plans and Trials: `memory`, `audit` and `trial/ID`."""

from collections.abc import Hashable

from markupsafe import Markup

from ade.records import events as ev
from ade.records.ablation import result_file
from ade.records.verdicts import BASELINE
from ade.report.pages.run_page import audit_page, memory_page, run_page
from ade.report.pages.site import Site
from ade.report.pages.trial_page import trial_page
from ade.report.revisions import revisions
from ade.report.run_sheets import best_first
from ade.report.verdict import standing_of


class LoopSite(Site):
    def revision(self, route: str) -> Hashable:
        kind, _, trial = route.partition("/")
        if kind != "trial":
            return super().revision(route)
        held_out = next((row for row in self._summary.held_out if row.trial == trial), None)
        ablation = result_file(self._history.store.folder, trial)
        ablated = ablation.stat().st_mtime if ablation.exists() else None
        return (
            trial in self._whole,
            revisions(self._history).get(trial),
            held_out,
            ablated,
            standing_of(self._history, trial),
        )

    def _page(self, kind: str, subject: str) -> Markup | None:
        history = self._history
        if (kind, subject) == ("", ""):
            return run_page(history, self._summary, self._records, self._in_brief)
        if (kind, subject) == ("memory", ""):
            return memory_page(history)
        if (kind, subject) == ("audit", ""):
            return audit_page(history, self._records)
        if kind == "trial" and (subject == BASELINE or history.store.has(ev.TrialFrozen, subject)):
            return trial_page(history, self._records, subject, subject in self._whole)
        return None

    def _best_first(self) -> list[str]:
        return [trial.id for trial in best_first(self._summary)]
