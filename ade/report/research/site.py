"""The pages of an open Run: `experiment/ID`, `worker/ID` and `main`."""

import re
from functools import cached_property

from markupsafe import Markup, escape

from ade.memory.research import Research, training_of
from ade.records import events as ev
from ade.records.research import events as rev
from ade.records.research.actions import MAIN
from ade.records.verdicts import BASE
from ade.report.contests import tally
from ade.report.pages import differences
from ade.report.pages.belief import headline
from ade.report.pages.curves import curves
from ade.report.pages.shell import link, render
from ade.report.pages.site import Site
from ade.report.pages.trial_page import CONTESTS_SHOWN, span
from ade.report.research import drawings, facts
from ade.report.research.belief import checks
from ade.report.research.sheets import RESEARCH_SHEETS
from ade.report.run_sheets import ranked_experiments
from ade.report.sheets import Sheet
from ade.report.text import printable

PART_ID = re.compile(r"\b[EWRD]\d+\b(?!/)")


class ResearchSite(Site):
    def _page(self, kind: str, subject: str) -> Markup | None:
        history = self._history
        if (kind, subject) == ("", ""):
            return self._run_page()
        if (kind, subject) == (MAIN, ""):
            turns = facts.research_facts(history, self._summary)["turns"]
            return self._render("main", turns=turns, deeds=facts.deeds(history, MAIN))
        if kind == "experiment" and history.store.has(rev.ExperimentSubmitted, subject):
            return self._experiment_page(subject)
        if kind == "worker" and history.store.has(rev.WorkerAdded, subject):
            return self._render("worker", **facts.worker_facts(history, subject))
        return None

    def _best_first(self) -> list[str]:
        return [each.id for each in ranked_experiments(self._summary)]

    def _run_page(self) -> Markup:
        history, summary, research = self._history, self._summary, Research(self._history.store)
        assert summary.research
        found = list(checks(history, summary, summary.research))
        charts = (drawings.in_loop_chart(history, summary), drawings.held_out_chart(history, summary))
        return self._render(
            "run",
            **facts.research_facts(history, summary),
            headline=headline(summary, doubted=any(check.light == "red" for check in found)),
            checks=found,
            result=facts.experiment_facts(history, summary.best) if summary.best else None,
            charts=[chart for chart in charts if chart],
            sheets={name: maker.sheet(name, history, summary) for name, maker in RESEARCH_SHEETS.items()},
            experiment_graph=drawings.experiment_graph(research),
            research_graph=drawings.research_graph(research),
            timeline=drawings.timeline(history),
            in_brief=self._in_brief,
        )

    def _experiment_page(self, key: str) -> Markup:
        history, whole = self._history, key in self._whole
        start = next(iter(history.store.need(rev.ExperimentSubmitted, key).inputs), BASE)
        trained = history.store.get(ev.Trained, training_of(key))
        steps = (trained.result.steps or trained.result.sft_steps) if trained else ()
        counted = tally(history, (key, training_of(key)), (start, training_of(start)))
        shown = counted if whole else None
        return self._render(
            "experiment",
            **facts.experiment_facts(history, key),
            whole=whole,
            best=self._summary.best,
            held_out=next((row for row in self._summary.held_out if row.trial == key), None),
            curves=list(curves(history, key, None)) if steps else [],
            steps=Sheet(f"{key}-steps", [step.model_dump() for step in steps if whole]),
            tables=self._records.tables(key),
            tally=counted,
            won=shown.contests(shown.won[:CONTESTS_SHOWN], self._records.record) if shown else [],
            lost=shown.contests(shown.lost[:CONTESTS_SHOWN], self._records.record) if shown else [],
        )

    def _render(self, name: str, /, **values: object) -> Markup:
        shared = {"linked": self._linked, "records": self._records, "span": span, "listing": differences.listing}
        return render(f"research/{name}", **shared, **values)

    def _linked(self, text: str) -> Markup:
        """Text in which the id of each experiment, Worker, review and entry of the pool is a link."""

        def anchor(match: re.Match[str]) -> str:
            href = self._addresses.get(match[0])
            return f'<a class="id" href="{href}">{match[0]}</a>' if href else match[0]

        return Markup(PART_ID.sub(anchor, str(escape(printable(facts.NAMES.get(text, text))))))

    @cached_property
    def _addresses(self) -> dict[str, str]:
        store = self._history.store
        return {
            **{key: link("experiment", key) for key in store.keys(rev.ExperimentSubmitted)},
            **{key: link("worker", key) for key in store.keys(rev.WorkerAdded)},
            **{entry.key: link(at=entry.key) for entry in store.entries(rev.ReviewAdded, rev.DataRegistered)},
        }
