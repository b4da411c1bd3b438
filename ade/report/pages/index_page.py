"""The page that lists a folder's Runs."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from markupsafe import Markup

from ade.memory.history import History
from ade.records.summary import Summary
from ade.records.verdicts import Interval
from ade.report.ledger import utc
from ade.report.pages.belief import headline
from ade.report.pages.shell import render

GAINS = IN_LOOP, OVER_BASELINE, OVER_BASE = "in the loop vs baseline", "held out vs baseline", "held out vs untrained"


class Listed(NamedTuple):
    name: str
    changed: float
    summary: Summary | None
    gains: Mapping[str, Interval] = {}
    fault: str = ""
    """Why there is no summary."""


def gains_of(history: History, summary: Summary) -> dict[str, Interval]:
    """All in Average, whatever ranks the Run's own Trials, so that a column holds like with like."""
    found: dict[str, Interval | None] = {}
    if outcome := history.outcome(summary.best or ""):
        found[IN_LOOP] = compared.average if (compared := outcome.against_baseline) else None
    if confirmation := summary.confirmation:
        found |= {OVER_BASELINE: confirmation.delta, OVER_BASE: confirmation.against_base}
    elif research := summary.research:
        own = (row.against_baseline for row in summary.held_out if row.trial == summary.best)
        found |= {OVER_BASELINE: next(own, None), OVER_BASE: research.held_out_against_base}
    return {name: gain for name, gain in found.items() if gain}


def index_page(folder: str, runs: Sequence[Listed]) -> Markup:
    return render("index", folder=folder, runs=runs, headline=headline, utc=utc, GAINS=GAINS)
