"""The pages of a Run of Plans and Trials: its own, `memory`, `audit` and `trial/ID`."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass

from markupsafe import Markup

from ade.memory.history import History
from ade.records import events as ev
from ade.records.memory import KeptLesson
from ade.records.study import result_file
from ade.records.summary import Summary, TrialSummary
from ade.records.verdicts import BASELINE
from ade.report.pages import belief
from ade.report.pages.charts import Edge, GraphLayout, Node, Tone, lay_out
from ade.report.pages.differences import Change, changed_words
from ade.report.pages.forests import comparisons_chart, confirmation_chart
from ade.report.pages.score_charts import held_out_chart, in_loop_chart
from ade.report.pages.shell import link, render
from ade.report.pages.site import Site
from ade.report.pages.timeline import timeline
from ade.report.records import Records
from ade.report.run_facts import run_facts
from ade.report.sheets import RUN_SHEETS, best_first
from ade.report.trials.facts import research_dag, revisions, tally
from ade.report.trials.trial_page import span, trial_page
from ade.report.trials.verdict import lead_notice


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
            lead_notice(self._history, trial),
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


@dataclass(frozen=True)
class Version:
    published: ev.RunMemoryPublished
    retired: list[KeptLesson]
    overview: list[tuple[Change, str]]


def run_page(history: History, summary: Summary, records: Records, in_brief: int) -> Markup:
    """`in_brief` counts the Trials whose pages leave out the bulky evidence."""
    checks = list(belief.checks(history, summary))
    return render(
        "run",
        **run_facts(history, summary),
        headline=belief.headline(summary, doubted=any(check.light == "red" for check in checks)),
        checks=checks,
        claim=history.plan_of(summary.best).plan if summary.best else None,
        charts=[chart for chart in (in_loop_chart(history, summary), held_out_chart(history, summary)) if chart],
        comparisons=comparisons_chart(history, summary),
        explained=confirmation_chart(summary),
        sheets={name: maker.sheet(name, history, summary) for name, maker in RUN_SHEETS.items()},
        span=span,
        dag=_dag(history, summary) if history.store.count(ev.PlanAdmitted) else None,
        versions=list(_versions(history, latest=3)),
        episodes=_episodes(history, summary, records),
        timeline=timeline(history),
        records=records,
        in_brief=in_brief,
    )


def _episodes(history: History, summary: Summary, records: Records) -> dict[str, object] | None:
    """The winner's beside the baseline's, or with no winner those of the Trial that came nearest."""
    trial = summary.best or next((each.id for each in best_first(summary)), None)
    if not history.config.prompt.tools or not trial:
        return None
    counted = tally(history, (trial, history.training(trial)), (BASELINE, history.training(BASELINE)))
    contests = counted.contests([*counted.won[:2], *counted.lost[:1]], records.record) if counted else []
    return {"tally": counted, "contests": contests} if contests else None


def memory_page(history: History) -> Markup:
    return render("memory", versions=list(_versions(history)))


def audit_page(history: History, records: Records) -> Markup | None:
    """A page of its own, because in a long Run it would be most of the first page, and slow its opening."""
    audited = history.store.get(ev.Audited, history.closing)
    return render("audit", audited=audited, records=records) if audited else None


def _versions(history: History, latest: int = 0) -> Iterator[Version]:
    """The newest first."""
    changes = history.store.all(ev.RunMemoryPublished)
    lessons = {lesson.id: lesson for change in changes for lesson in change.added}
    for change, before in reversed(list(zip(changes, [None, *changes], strict=False))[-latest:]):
        overview = changed_words(before.overview if before else "", change.overview)
        yield Version(change, [lessons[each] for each in change.retired], overview)


def _dag(history: History, summary: Summary) -> GraphLayout:
    shown: dict[str, TrialSummary] = {}
    for trial in best_first(summary):
        shown.setdefault(history.plan_of(trial.id).key, trial)
    score = f"{summary.metric.capitalize()} {summary.baseline.of(summary.metric):.1f}" if summary.baseline else ""
    nodes = [Node(BASELINE, "What every Plan must beat", score, href=link("trial", BASELINE))]
    nodes += [_node(each, shown.get(each.key), summary) for each in history.store.all(ev.PlanAdmitted)]
    dag = research_dag(history)
    edges = [Edge(source, plan, dashed=not edge["compared"]) for source, plan, edge in dag.in_edges(data=True)]
    return lay_out(nodes, edges)


def _node(admitted: ev.PlanAdmitted, trial: TrialSummary | None, summary: Summary) -> Node:
    plan = admitted.plan
    if not trial:
        return Node(admitted.key, plan.title, "no Trial has begun", plan.relation)
    note = trial.status.replace("_", " ")
    tone: Tone = "grey" if trial.status in ("running", "scored", "cancelled") else "red"
    if trial.delta_baseline:
        note = f"{trial.delta_baseline}{' · best' if trial.id == summary.best else ''}"
    if trial.portfolio == "new_best" or trial.id == summary.best:
        tone = "green" if trial.id == summary.best else "blue"
    return Node(admitted.key, plan.title, note, plan.relation, link("trial", trial.id), tone)
