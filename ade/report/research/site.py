"""The pages of an open Run, `experiment/ID`, `worker/ID` and `main`, its tables, and whether to believe its result."""

import re
from collections.abc import Iterator
from functools import cached_property

from markupsafe import Markup, escape

from ade.memory.history import History
from ade.memory.research import Research, training_of
from ade.records import events as ev
from ade.records.evidence import Fields
from ade.records.research import events as rev
from ade.records.research.actions import MAIN
from ade.records.research.views import Flag, ResearchSummary
from ade.records.summary import Summary
from ade.records.verdicts import BASE, BASELINE, Interval
from ade.report.pages import differences
from ade.report.pages.belief import Check, cautions, fresh_seeds, headline, validity_check
from ade.report.pages.forests import confirmation_chart
from ade.report.pages.score_charts import curves
from ade.report.pages.shell import link, render
from ade.report.pages.site import Site
from ade.report.research.charts import experiment_graph, held_out_chart, in_loop_chart, research_graph, timeline
from ade.report.research.markdown import NAMES, actions_taken, experiment_facts, research_facts, worker_facts
from ade.report.sheets import RUN_SHEETS, Sheet, SheetMaker, SheetMakers, interval_fields, ranked_experiments
from ade.report.text import counted, printable
from ade.report.trials.facts import tally
from ade.report.trials.trial_page import CONTESTS_SHOWN, span


def checks(history: History, summary: Summary, research: ResearchSummary) -> Iterator[Check]:
    if summary.best:
        own = next((row for row in summary.held_out if row.trial == summary.best), None)
        if own and research.held_out_against_base:
            yield _held_out(research.held_out_against_base, "the untrained model")
            yield from [_held_out(own.against_baseline, "the default recipe")] if own.against_baseline else []
            yield fresh_seeds(summary)
        else:
            yield Check("amber", "It has not been scored on held-out problems.", link(at="progress"))
        if validity := history.store.need(rev.ExperimentEnded, summary.best).validity:
            yield validity_check(validity, link("experiment", summary.best, at="validity"))

    integrity, there = research.integrity, link(at="integrity")
    if any(flag.experiment is None for flag in integrity.flags):
        yield Check("red", "The Run as a whole is flagged.", there)
    if integrity.flagged:
        yield Check(
            "amber", f"{integrity.flagged} of {integrity.submissions} experiments are flagged and set aside.", there
        )
    elif integrity.submissions:
        yield Check("green", f"None of {counted(integrity.submissions, 'experiment')} is flagged.", there)
    if attempts := sum(integrity.blocked_by_category.values()):
        yield Check("amber", f"ADE blocked {counted(attempts, 'attempt')} to break a rule of integrity.", there)
    if summary.best:
        yield Check(None, "Each checkpoint is one training, so intervals leave out seed noise.", link(at="board"))
    yield from cautions(history, summary)


def _held_out(delta: Interval, other: str) -> Check:
    if delta.low > 0:
        return Check("green", f"It beats {other} on held-out problems.", link(at="held-out"))
    if delta.high < 0:
        return Check("red", f"It trails {other} on held-out problems.", link(at="held-out"))
    return Check("amber", f"Held out, it is within noise of {other}.", link(at="held-out"))


_ENTRY_FIELDS = tuple(name for name in rev.DataRegistered.model_fields if name not in ("key", "origin"))


def _leaderboard(history: History, summary: Summary) -> list[Fields]:
    rows: list[Fields] = []
    for each in ranked_experiments(summary):
        ended = history.store.get(rev.ExperimentEnded, each.id)
        rows.append(
            {
                "experiment": each.id,
                **each.model_dump(include={"worker", "method", "samples", "status", "repeats"}),
                "starts": " ".join(each.starts),
                **(each.score.model_dump() if each.score else {}),
                **interval_fields("against_start", each.against_start),
                **interval_fields("against_base", ended.against_base if ended else None),
            }
        )
    references = ((BASELINE, summary.baseline), (BASE, summary.base))
    return rows + [{"experiment": name, **score.model_dump()} for name, score in references if score]


def _pool(history: History, _: Summary) -> list[Fields]:
    return [
        {"entry": each.key, **each.model_dump(include=set(_ENTRY_FIELDS))}
        | {"origin": each.origin.kind, "source": each.origin.source, "inputs": " ".join(each.origin.inputs)}
        for each in history.store.all(rev.DataRegistered)
    ]


def _flags(history: History, _: Summary) -> list[Fields]:
    return [flag.model_dump(mode="json") for flag in Research(history.store).flags()]


RESEARCH_SHEETS: SheetMakers = {
    "leaderboard": SheetMaker(
        _leaderboard,
        (
            *("experiment", "worker", "method", "samples", "status", "repeats", "starts", "average", "pass"),
            *(*interval_fields("against_start", None), *interval_fields("against_base", None)),
        ),
    ),
    "pool": SheetMaker(_pool, ("entry", *_ENTRY_FIELDS, "origin", "source", "inputs")),
    "flags": SheetMaker(_flags, tuple(Flag.model_fields)),
    **{name: RUN_SHEETS[name] for name in ("held-out", "cost", "ledger")},
}


PART_ID = re.compile(r"\b[EWRD]\d+\b(?!/)")


class ResearchSite(Site):
    def _page(self, kind: str, subject: str) -> Markup | None:
        history = self._history
        if (kind, subject) == ("", ""):
            return self._run_page()
        if (kind, subject) == (MAIN, ""):
            turns = research_facts(history, self._summary)["turns"]
            return self._render("main", turns=turns, actions_taken=actions_taken(history, MAIN))
        if kind == "experiment" and history.store.has(rev.ExperimentSubmitted, subject):
            return self._experiment_page(subject)
        if kind == "worker" and history.store.has(rev.WorkerAdded, subject):
            return self._render("worker", **worker_facts(history, subject))
        return None

    def _best_first(self) -> list[str]:
        return [each.id for each in ranked_experiments(self._summary)]

    def _run_page(self) -> Markup:
        history, summary, research = self._history, self._summary, Research(self._history.store)
        assert summary.research
        found = list(checks(history, summary, summary.research))
        charts = (
            in_loop_chart(history, summary),
            held_out_chart(history, summary),
            confirmation_chart(summary, "default recipe"),
        )
        return self._render(
            "run",
            **research_facts(history, summary),
            headline=headline(summary, doubted=any(check.light == "red" for check in found)),
            checks=found,
            result=experiment_facts(history, summary.best) if summary.best else None,
            charts=[chart for chart in charts if chart],
            sheets={name: maker.sheet(name, history, summary) for name, maker in RESEARCH_SHEETS.items()},
            experiment_graph=experiment_graph(research),
            research_graph=research_graph(research),
            timeline=timeline(history),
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
            **experiment_facts(history, key),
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

        return Markup(PART_ID.sub(anchor, str(escape(printable(NAMES.get(text, text))))))

    @cached_property
    def _addresses(self) -> dict[str, str]:
        store = self._history.store
        return {
            **{key: link("experiment", key) for key in store.keys(rev.ExperimentSubmitted)},
            **{key: link("worker", key) for key in store.keys(rev.WorkerAdded)},
            **{entry.key: link(at=entry.key) for entry in store.entries(rev.ReviewAdded, rev.DataRegistered)},
        }
