"""An open Run, its experiments, Workers and reviews: the facts that its pages also show, and their Markdown."""

import json
from dataclasses import dataclass

import networkx as nx
from pydantic import JsonValue

from ade.errors import InputError, unknown
from ade.memory.history import History
from ade.memory.research import Research, number_of, training_of
from ade.records import events as ev
from ade.records.research import events as rev
from ade.records.research.actions import MAIN, Category
from ade.records.summary import Summary
from ade.records.verdicts import BASE, BASELINE, REFERENCE
from ade.report.markdown import card_facts, render
from ade.report.run_facts import run_facts
from ade.report.sheets import ranked_experiments
from ade.report.summary import summarize

NAMES = {BASE: "untrained model", BASELINE: "default recipe", REFERENCE: "reference model", MAIN: "Main Agent"}


@dataclass(frozen=True)
class TakenAction:
    acted: rev.Acted
    arguments: JsonValue
    result: JsonValue


def research_facts(history: History, summary: Summary) -> dict[str, object]:
    store, research = history.store, Research(history.store)
    opened = store.get(rev.ResearchOpened, ev.RUN)
    return {
        **run_facts(history, summary, opened.notes if opened else ()),
        "research": summary.research,
        "names": NAMES,
        "category": Category,
        "experiments": [(each, store.get(rev.ExperimentEnded, each.id)) for each in ranked_experiments(summary)],
        "blocked": [each for each in store.all(rev.Acted) if each.fault],
        "reviews": [(each, store.get(rev.ReportPublished, each.key)) for each in store.all(rev.ReviewAdded)],
        "pool": store.all(rev.DataRegistered),
        "pool_notes": store.all(rev.DataNoted),
        "claims": list(research.claims().values()),
        "predictions": [
            (each, store.get(rev.PredictionBound, each.key), store.get(rev.PredictionReconciled, each.key))
            for each in store.all(rev.PredictionRecorded)
        ],
        "candidates": store.all(rev.CandidateProposed),
        "whiteboard": store.all(rev.WhiteboardWritten),
        "turns": [(each, store.get(rev.Rested, each.key)) for each in store.all(rev.Woken)],
    }


def experiment_facts(history: History, key: str) -> dict[str, object]:
    store, research = history.store, Research(history.store)
    submitted, briefs = store.need(rev.ExperimentSubmitted, key), research.experiments()
    ancestors = sorted(nx.ancestors(research.experiment_graph(), key) - {BASE}, key=number_of)
    return {
        "names": NAMES,
        "experiment": briefs[key],
        "submitted": submitted,
        "settings": submitted.request.model_dump(mode="json", exclude={"why", "reward"}, exclude_none=True),
        "reward": getattr(submitted.request, "reward", None),
        "decided": store.get(rev.RequestDecided, key),
        "ended": store.get(rev.ExperimentEnded, key),
        "trained": store.get(ev.Trained, training_of(key)),
        "lineage": [briefs[each] for each in (*ancestors, key)],
        "entries": [entry for each in submitted.data if (entry := store.get(rev.DataRegistered, each))],
        "flags": [flag for flag in research.flags() if flag.experiment == key],
    }


def worker_facts(history: History, key: str) -> dict[str, object]:
    store, research = history.store, Research(history.store)
    worker, briefs = research.worker(key), research.experiments()
    return {
        "names": NAMES,
        "worker": worker,
        "added": store.need(rev.WorkerAdded, key),
        "spent": research.spent(key),
        "experiments": [(briefs[each], store.get(rev.ExperimentEnded, each)) for each in worker.experiments],
        "actions_taken": actions_taken(history, key),
        "messages": [each for each in store.all(rev.MessageSent) if each.worker == key],
    }


def review_facts(history: History, key: str) -> dict[str, object]:
    store = history.store
    return {"review": store.need(rev.ReviewAdded, key), "published": store.get(rev.ReportPublished, key)}


def actions_taken(history: History, actor: str) -> list[TakenAction]:
    files = history.store.files
    return [
        TakenAction(each, _arguments(each, files.get(each.arguments)), json.loads(files.get(each.answer)).get("result"))
        for each in history.store.all(rev.Acted)
        if each.actor == actor
    ]


def _arguments(acted: rev.Acted, content: bytes) -> JsonValue:
    """An agent's arguments are kept even when they are malformed."""
    try:
        parsed: JsonValue = json.loads(content)
    except (ValueError, RecursionError):
        return content.decode(errors="replace")
    return parsed["arguments"] if isinstance(parsed, dict) and parsed.get("action") == acted.action else parsed


PARTS = (
    (rev.ExperimentSubmitted, "research/experiment", experiment_facts),
    (rev.WorkerAdded, "research/worker", worker_facts),
    (rev.ReviewAdded, "research/review", review_facts),
)


def research_report(history: History, summary: Summary) -> str:
    return render("research/run", **research_facts(history, summary))


def part_report(history: History, key: str) -> str:
    for kind, template, facts_of in PARTS:
        if history.store.has(kind, key):
            return render(template, **facts_of(history, key))
    known = [each for kind, _, _ in PARTS for each in history.store.keys(kind)]
    raise InputError(unknown("experiment, Worker or review", key, known))


def research_card(history: History, experiment: str) -> str:
    """The README of an exported checkpoint."""
    return render(
        "research/model_card",
        **experiment_facts(history, experiment) | card_facts(history, history.config),
        evaluated=history.store.need(ev.Evaluated, training_of(experiment)),
        summary=summarize(history, live=False),
    )
