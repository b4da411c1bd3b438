"""The page of a comparison, and its table."""

from collections.abc import Iterator

from markupsafe import Markup

from ade.memory.history import History
from ade.records.evidence import Fields
from ade.records.summary import Summary
from ade.report.pages.belief import Check, headline
from ade.report.pages.forests import arms_chart
from ade.report.pages.shell import link, render
from ade.report.pages.site import Site
from ade.report.run_facts import run_facts
from ade.report.sheets import RUN_SHEETS, SheetMaker, SheetMakers, interval_fields


def _arms(_: History, summary: Summary) -> list[Fields]:
    return [
        {
            **arm.model_dump(mode="json", include={"name", "kind", "verdict", "average", "level", "seeds", "problems"}),
            **interval_fields("against_first", arm.delta),
        }
        for arm in summary.arms
    ]


ARM_SHEETS: SheetMakers = {
    "arms": SheetMaker(_arms, ("name", "kind", "verdict", "average", *interval_fields("against_first", None))),
    **{name: RUN_SHEETS[name] for name in ("cost", "ledger")},
}


class ComparisonSite(Site):
    def _page(self, kind: str, subject: str) -> Markup | None:
        if kind or subject:
            return None
        history, summary = self._history, self._summary
        return render(
            "arms",
            **run_facts(history, summary),
            headline=headline(summary),
            checks=list(_checks(summary)),
            chart=arms_chart(summary),
            sheets={name: maker.sheet(name, history, summary) for name, maker in ARM_SHEETS.items()},
        )

    def _best_first(self) -> list[str]:
        return []


def _checks(summary: Summary) -> Iterator[Check]:
    there = link(at="arms")
    for arm in summary.arms:
        yield from (Check("amber", f"{arm.name}: {each}", there) for each in arm.warnings)
        if arm.failure:
            yield Check("red", f"{arm.name} failed, and has no score.", there)
        elif arm.by_seed:
            yield Check(
                "green", f"{arm.name} is paired with {summary.arms[0].name} on {len(arm.by_seed)} seeds.", there
            )
        elif arm.delta:
            yield Check("amber", f"{arm.name}: the noise of a finished model's training seed is not covered.", there)
