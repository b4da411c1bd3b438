"""An open Run's two graphs, its scores over time, and its timeline."""

import networkx as nx

from ade.memory.history import History
from ade.memory.research import Research
from ade.records import events as ev
from ade.records.research import events as rev
from ade.records.research.views import ExperimentBrief, WorkerBrief
from ade.records.summary import Summary
from ade.records.verdicts import BASE, BASELINE
from ade.report.pages.charts import Axis, Chart, Edge, GraphLayout, Mark, Node, Point, Tone, lay_out
from ade.report.pages.score_charts import MOST_WHISKERS, noise_marks, onward, whisker
from ade.report.pages.shell import link
from ade.report.pages.timeline import Clock, Span, lanes_chart

ENDED = Axis(label="Experiments ended", whole=True)
PHASES: dict[str, Tone] = {"at work": "grey", "an experiment is under way": "blue", "reviewing": "purple"}
WORKING, EXPERIMENTING, REVIEWING = PHASES


def experiment_graph(research: Research) -> GraphLayout:
    leaders, base = research.leaders(), research.score(BASE)

    def node(brief: ExperimentBrief) -> Node:
        submitted = research.store.need(rev.ExperimentSubmitted, brief.id)
        remark = "best" if brief.id in leaders[-1:] else None if brief.status == "accepted" else brief.status
        note = " · ".join(filter(None, (f"Average {brief.score.average:.1f}" if brief.score else None, remark)))
        tone: Tone = "red" if brief.status in ("flagged", "failed") else "blue" if brief.id in leaders else "grey"
        tag, href = f"{brief.method} by {brief.worker}", link("experiment", brief.id)
        return Node(brief.id, submitted.request.why, note, tag, href, "green" if remark == "best" else tone)

    nodes = [Node(BASE, "The untrained model", f"Average {base.average:.1f}" if base else "")]
    graph = research.experiment_graph()
    edges = [Edge(start, end, graph.edges[start, end]["kind"] == "data") for start, end in graph.in_edges()]
    return lay_out([*nodes, *map(node, research.experiments().values())], sorted(edges, key=lambda edge: edge.dashed))


def research_graph(research: Research) -> GraphLayout:
    briefs, best = research.experiments(), research.best()

    def worker(brief: WorkerBrief) -> Node:
        own = [briefs[each] for each in brief.experiments]
        scores = [each.score.average for each in own if each.score and each.status == "accepted"]
        note = brief.state + (f" · best {max(scores):.1f}" if scores else "")
        tone: Tone = (
            "green" if best in brief.experiments else "red" if brief.state in ("crashed", "stalled") else "grey"
        )
        return Node(brief.id, brief.order.brief, note, brief.order.purpose, link("worker", brief.id), tone)

    def review(added: rev.ReviewAdded) -> Node:
        published = research.store.get(rev.ReportPublished, added.key)
        note = "reading" if not published else "reported" if published.report else "failed"
        return Node(added.key, added.question, note, "review", link(at=added.key), "purple")

    nodes = [*map(worker, research.workers()), *map(review, research.store.all(rev.ReviewAdded))]
    return lay_out(nodes, [Edge(*pair) for pair in nx.transitive_reduction(research.research_graph()).in_edges()])


def in_loop_chart(history: History, summary: Summary) -> Chart | None:
    if not summary.base:
        return None
    research, start, ended = Research(history.store), summary.base.average, history.store.all(rev.ExperimentEnded)
    briefs, led = research.experiments(), research.leaders()
    leaders, others, flagged, whiskers = [Point(x=0, y=start)], list[Point](), list[Point](), []
    for number, each in enumerate(ended, 1):
        if each.score and each.against_base:
            tip = f"{each.key}: {each.score.average:.1f}\n{each.against_base} against the untrained model"
            group = leaders if each.key in led else flagged if briefs[each.key].status == "flagged" else others
            group.append(Point(x=number, y=each.score.average, tip=tip, href=link("experiment", each.key)))
            if each.key in led or len(ended) <= MOST_WHISKERS:
                whiskers.append(whisker(number, start, each.against_base))
    return Chart(
        title="In the loop",
        caption="The agents saw these scores. Each 95% interval is of the gain over the untrained model.",
        x=ENDED,
        y=Axis(label="Average"),
        marks=[
            *noise_marks(history, [[history.store.need(ev.Evaluated, BASE)]], "average", "untrained"),
            _default_recipe(summary.baseline.average if summary.baseline else None),
            Mark(kind="whisker", points=whiskers, tone="grey"),
            Mark(kind="step", points=onward(leaders, len(ended))),
            Mark(kind="ring", points=others, tone="grey", label="others"),
            Mark(kind="ring", points=flagged, tone="red", label="flagged"),
            Mark(kind="dot", points=leaders, label="best so far"),
        ],
    )


def held_out_chart(history: History, summary: Summary) -> Chart | None:
    rows = {row.trial: row for row in summary.held_out}
    if BASE not in rows:
        return None
    store, base = history.store, rows[BASE]
    order = [BASE, *store.keys(rev.ExperimentEnded)]
    held, looped = [], []
    for number, key in enumerate(order):
        if row := rows.get(key):
            href = None if key == BASE else link("experiment", key)
            held.append(Point(x=number, y=row.macro, tip=f"{key}: {row.macro:.1f}", href=href))
            looped.append(Point(x=number, y=base.macro + row.in_loop - base.in_loop))
    evaluations = [store.need(ev.HeldOutEvaluated, f"{BASE}/{name}") for name in base.sets]
    return Chart(
        title="Held out",
        caption="No agent saw these problems. A gain that does not hold here is overfitting.",
        x=ENDED,
        y=Axis(label="Average"),
        marks=[
            *noise_marks(history, [evaluations], "average", "untrained"),
            _default_recipe(rows[BASELINE].macro if BASELINE in rows else None),
            Mark(kind="step", points=onward(looped, len(order) - 1), label="had the in-loop gain held"),
            Mark(kind="step", points=onward(held, len(order) - 1), tone="orange"),
            Mark(kind="dot", points=held, tone="orange", label="best so far"),
        ],
    )


def timeline(history: History) -> Chart | None:
    store, clock, spans = history.store, Clock(history), []
    for key in store.keys(rev.WorkerStarted):
        times = clock.at(rev.WorkerStarted, key), clock.at(rev.WorkerFinalized, key)
        spans.append(Span(key, WORKING, key, *times, link("worker", key)))
    for each in Research(store).submissions():
        times = clock.at(rev.ExperimentSubmitted, each.key), clock.at(rev.ExperimentEnded, each.key)
        spans.append(Span(each.worker, EXPERIMENTING, each.key, *times, link("experiment", each.key)))
    for key in store.keys(rev.ReviewAdded):
        times = clock.at(rev.ReviewAdded, key), clock.at(rev.ReportPublished, key)
        spans.append(Span(key, REVIEWING, key, *times, link(at=key)))
    rows = [entry.key for entry in store.entries(rev.WorkerStarted, rev.ReviewAdded)]
    return lanes_chart("Workers and Reviewers", rows, spans, PHASES, clock)


def _default_recipe(score: float | None) -> Mark:
    return Mark(kind="level", points=[] if score is None else [Point(y=score)], tone="purple", label="default recipe")
