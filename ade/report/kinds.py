"""The one place where reports ask which kind of Run they are of: Plans and Trials, open research, or a comparison.

Pages and graphs are slow to import, and `ade status` needs neither, so each method imports what it uses.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Protocol

from ade.errors import InputError, unknown
from ade.memory.history import History
from ade.records import events as ev
from ade.records.ids import Key
from ade.records.research.views import ResearchSummary
from ade.records.summary import Summary
from ade.records.verdicts import BASELINE
from ade.report.arms import summary as arms
from ade.report.text import inline
from ade.report.trials import verdict

if TYPE_CHECKING:
    from ade.report.pages.site import Site
    from ade.report.records import Records
    from ade.report.sheets import SheetMakers
    from ade.report.showing import Shown


def reports_of(history: History) -> Reports:
    if history.config.compare.arms:
        return ComparisonReports()
    return ResearchReports() if history.config.is_open else LoopReports()


class Reports(Protocol):
    def result(self, history: History) -> str:
        """The verdict of a Run that has ended."""

    def lead(self, history: History) -> str:
        """What can be said before that."""

    def best(self, history: History) -> str | None: ...

    def research(self, history: History) -> ResearchSummary | None:
        """Its part of `summary.json`."""

    def own_lines(self, history: History, event: ev.Event) -> Iterable[str]:
        """For someone watching, in place of the lines that both kinds have."""

    def trials(self, history: History) -> Sequence[str]:
        """Those with a report of their own under `trials/`."""

    def show(self, history: History, subject: Key) -> Shown | None:
        """None for a table or a record, which both kinds show alike."""

    def report(self, history: History, summary: Summary) -> str: ...

    def site(self, history: History, summary: Summary, records: Records, served: bool) -> Site: ...

    def sheets(self) -> SheetMakers: ...


class LoopReports:
    def result(self, history: History) -> str:
        return verdict.result(history)

    def lead(self, history: History) -> str:
        return verdict.lead_so_far(history)

    def best(self, history: History) -> str | None:
        return next(reversed(history.leaders()), None)

    def research(self, history: History) -> ResearchSummary | None:
        return None

    def own_lines(self, history: History, event: ev.Event) -> Iterable[str]:
        return ()

    def trials(self, history: History) -> Sequence[str]:
        return (BASELINE, *history.trials())

    def show(self, history: History, subject: Key) -> Shown | None:
        from ade.report.showing import show_in_loop

        return show_in_loop(history, subject)

    def report(self, history: History, summary: Summary) -> str:
        from ade.report.markdown import run_report

        return run_report(history, summary)

    def site(self, history: History, summary: Summary, records: Records, served: bool) -> Site:
        from ade.report.trials.site import LoopSite

        return LoopSite(history, summary, records, served)

    def sheets(self) -> SheetMakers:
        from ade.report.sheets import RUN_SHEETS

        return RUN_SHEETS


class ResearchReports:
    def result(self, history: History) -> str:
        from ade.report.research.summary import research_result

        return research_result(history)

    def lead(self, history: History) -> str:
        from ade.report.research.summary import research_lead

        return research_lead(history)

    def best(self, history: History) -> str | None:
        from ade.memory.research import Research

        return Research(history.store).best()

    def research(self, history: History) -> ResearchSummary | None:
        from ade.report.research.summary import research_summary

        return research_summary(history)

    def own_lines(self, history: History, event: ev.Event) -> Iterable[str]:
        from ade.report.research.narration import narrate_research

        return narrate_research(history, event)

    def trials(self, history: History) -> Sequence[str]:
        return ()

    def show(self, history: History, subject: Key) -> Shown | None:
        from ade.report.showing import show_in_research

        return show_in_research(history, subject)

    def report(self, history: History, summary: Summary) -> str:
        from ade.report.research.markdown import research_report

        return research_report(history, summary)

    def site(self, history: History, summary: Summary, records: Records, served: bool) -> Site:
        from ade.report.research.site import ResearchSite

        return ResearchSite(history, summary, records, served)

    def sheets(self) -> SheetMakers:
        from ade.report.research.site import RESEARCH_SHEETS

        return RESEARCH_SHEETS


class ComparisonReports:
    def result(self, history: History) -> str:
        return arms.comparison_result(history)

    def lead(self, history: History) -> str:
        return arms.comparison_result(history)

    def best(self, history: History) -> str | None:
        return arms.best_arm(history)

    def research(self, history: History) -> ResearchSummary | None:
        return None

    def own_lines(self, history: History, event: ev.Event) -> Iterable[str]:
        return arms.narrate_comparison(history, event)

    def trials(self, history: History) -> Sequence[str]:
        return ()

    def show(self, history: History, subject: Key) -> Shown | None:
        from ade.report.showing import Shown

        by_name = {arm.name: arm for arm in arms.arms_of(history)}
        if subject not in by_name:
            raise InputError(unknown("arm", subject, by_name))
        arm = by_name[subject]
        return Shown(inline(arm.sentence or " ".join(filter(None, arms.arm_row(arm)))), arm.model_dump(mode="json"))

    def report(self, history: History, summary: Summary) -> str:
        from ade.report.arms.markdown import comparison_report

        return comparison_report(history, summary)

    def site(self, history: History, summary: Summary, records: Records, served: bool) -> Site:
        from ade.report.arms.site import ComparisonSite

        return ComparisonSite(history, summary, records, served)

    def sheets(self) -> SheetMakers:
        from ade.report.arms.site import ARM_SHEETS

        return ARM_SHEETS
