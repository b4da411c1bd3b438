"""The one place where reports ask which kind of Run they are of: Plans and Trials, or open research."""

from collections.abc import Callable
from dataclasses import dataclass

from ade.memory.history import History
from ade.records.summary import Summary
from ade.report import markdown
from ade.report.pages.site import Site
from ade.report.records import Records
from ade.report.research.markdown import research_report
from ade.report.research.site import RESEARCH_SHEETS, ResearchSite
from ade.report.run_sheets import RUN_SHEETS, SheetMakers
from ade.report.trials.site import LoopSite


@dataclass(frozen=True)
class Kind:
    site: Callable[[History, Summary, Records, bool], Site]
    """The last argument is whether a server sends it."""
    report: Callable[[History, Summary], str]
    sheets: SheetMakers


def kind_of(history: History) -> Kind:
    if history.config.is_open:
        return Kind(ResearchSite, research_report, RESEARCH_SHEETS)
    return Kind(LoopSite, markdown.run_report, RUN_SHEETS)
