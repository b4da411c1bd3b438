"""What the store holds on one Trial, which events outdate its report, and the graph of Plans that it belongs to."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import cast

import networkx as nx
from pydantic import JsonValue
from pydantic_core import to_jsonable_python

from ade.memory.history import History
from ade.memory.store import Entry
from ade.records import events as ev
from ade.records.config import MODES
from ade.records.deliveries import Audit
from ade.records.evidence import Fields
from ade.records.ids import Key, StepId
from ade.records.seeds import Remeasured
from ade.records.verdicts import BASELINE
from ade.report.cost import spend_by
from ade.report.records import Records
from ade.report.sheets import Sheet
from ade.report.trials.verdict import lead_notice, split_sentence


def research_dag(history: History) -> "nx.DiGraph[str]":
    """An edge is `compared` if its source gives the Plan its comparator."""
    dag: nx.DiGraph[str] = nx.DiGraph()
    dag.add_node(BASELINE)
    for admitted in history.store.all(ev.PlanAdmitted):
        for place, source in enumerate(admitted.plan.sources or (BASELINE,)):
            dag.add_edge(source, admitted.key, compared=place == 0)
    return dag


def outline(history: History) -> Iterator[tuple[int, ev.PlanAdmitted]]:
    """Each Plan with its depth, under the source that it is compared with."""
    dag = research_dag(history)
    tree = nx.subgraph_view(dag, filter_edge=lambda source, plan: dag[source][plan]["compared"])
    depths = nx.single_source_shortest_path_length(tree, BASELINE)
    for plan in nx.dfs_preorder_nodes(tree, BASELINE):
        if plan != BASELINE:
            yield depths[plan] - 1, history.store.need(ev.PlanAdmitted, plan)


def revisions(history: History) -> dict[str, int]:
    """For each Trial, the number of the last event that its report shows."""
    return history.store.fold(_revised, dict)


def _revised(latest: dict[str, int], entry: Entry) -> dict[str, int]:
    subjects = [Key(entry.key).subject]
    if entry.kind == ev.Audited.__name__ and isinstance(entry.event, ev.Audited):
        subjects += entry.event.scope
    elif entry.kind == ev.AttemptFailed.__name__ and isinstance(entry.event, ev.AttemptFailed):
        subjects.append(StepId(entry.event.step).subject)
    elif entry.kind == Remeasured.__name__ and isinstance(entry.event, Remeasured):
        subjects += [each.outcome.trial for each in entry.event.revised]
    latest.update(dict.fromkeys(subjects, entry.seq))
    return latest


AUDIT_SECTIONS = ("supported", "uncertain", "violations", "regressions", "missing_comparisons")


def trial_facts(history: History, trial: str) -> dict[str, object]:
    """The values of a template."""
    store, training = history.store, history.training(trial)
    audits = store.fold(_by_trial, dict).get(trial, [])
    pointed = [each for each in audits if not each.key.startswith(ev.RUN) or _faults(each.audit, trial)]
    return {
        "trial": trial,
        "order": history.order,
        "mode": MODES[history.config.mode],
        "score": history.score(trial),
        "admitted": None if trial == BASELINE else history.plan_of(trial),
        "built": store.get(ev.StrategyAdmitted, trial),
        "trained": store.get(ev.Trained, training),
        "packaged": store.get(ev.EvidencePackaged, trial),
        "designed": store.get(ev.ReviewDesigned, trial),
        "analyzed": store.get(ev.Analyzed, trial),
        "audits": [(each, _about(each.audit, trial)) for each in pointed or audits[-1:]],
        "adjudicated": store.get(ev.Adjudicated, trial),
        "published": store.get(ev.PlanMemoryPublished, trial),
        "outcome": history.outcome(trial),
        "hypothesis": history.hypothesis(trial),
        "is_revised": bool(history.revised(trial)),
        "standing": lead_notice(history, trial),
        "split": split_sentence(history, trial).strip(),
        "attempts": [each for each in store.all(ev.AttemptFailed) if each.step.startswith(training)],
        "agents": history.config_at(ev.ReviewDesigned, trial).public().agents,
        "spends": spend_by(store.fold(_by_subject, dict).get(trial, []), lambda call: call.role),
    }


def trial_document(history: History, trial: str) -> JsonValue:
    """What `ade show RUN TRIAL --json` prints. A field is null until it is known."""
    store = history.store
    adjudicated, published = store.get(ev.Adjudicated, trial), store.get(ev.PlanMemoryPublished, trial)
    audits = store.fold(_by_trial, dict).get(trial, [])
    standing = lead_notice(history, trial)
    document: JsonValue = to_jsonable_python(
        {
            "id": trial,
            "plan": None if trial == BASELINE else history.plan_of(trial).plan,
            "strategy": history.strategy(trial),
            "score": history.score(trial),
            "outcome": history.outcome(trial),
            "hypothesis": history.hypothesis(trial),
            "standing": standing and standing.sentence,
            "portfolio": adjudicated and adjudicated.portfolio,
            "summary": published and published.update.summary,
            "analysis": history.analysis(trial),
            "audits": {each.key: _about(each.audit, trial) for each in audits},
            "tables": [table.id for table in history.tables(trial)],
        }
    )
    return document


def _faults(audit: Audit | None, trial: str) -> bool:
    return audit is not None and any(item.trial == trial for item in audit.violations)


def _about(audit: Audit | None, trial: str) -> Audit | None:
    """The part of an audit that concerns one Trial."""
    if audit is None or all(item.trial == trial for item in audit.items):
        return audit
    kept = {name: tuple(item for item in getattr(audit, name) if item.trial == trial) for name in AUDIT_SECTIONS}
    summary = "On this Trial, among others:" if any(kept.values()) else "It says nothing of this Trial."
    return audit.model_copy(update={**kept, "summary": summary, "next_steps": ()})


def _by_trial(audits: dict[str, list[ev.Audited]], entry: Entry) -> dict[str, list[ev.Audited]]:
    if entry.kind == ev.Audited.__name__ and isinstance(entry.event, ev.Audited):
        for trial in entry.event.scope:
            audits.setdefault(trial, []).append(entry.event)
    return audits


def _by_subject(calls: dict[str, list[ev.ModelCalled]], entry: Entry) -> dict[str, list[ev.ModelCalled]]:
    if entry.kind == ev.ModelCalled.__name__ and isinstance(entry.event, ev.ModelCalled):
        calls.setdefault(entry.event.subject, []).append(entry.event)
    return calls


Answer = tuple[str, Fields]
"""A response's record: its id and its fields."""


@dataclass(frozen=True)
class Contest:
    """One problem, with the best response of the side that did better and the worst of the other."""

    ours: Answer
    theirs: Answer
    right: tuple[float, float]


@dataclass(frozen=True)
class Tally:
    trial: str
    comparator: str
    samples: int
    right: Sequence[tuple[float, float]]
    """For each problem, the sum of the Trial's scores and of the comparator's."""

    @property
    def won(self) -> list[int]:
        """By the widest margin first."""
        return self._by_margin(1)

    @property
    def lost(self) -> list[int]:
        return self._by_margin(-1)

    def contests(self, problems: Sequence[int], record: Callable[[str], Fields | None]) -> list[Contest]:
        def answer(trial: str, problem: int, best: bool) -> Answer | None:
            ids = (f"{trial}/responses/{problem * self.samples + sample}" for sample in range(self.samples))
            answers = [(each, fields) for each in ids if (fields := record(each)) and "lost" not in fields]
            return (max if best else min)(answers, key=_score, default=None)

        found = []
        for problem in problems:
            won = self.right[problem][0] > self.right[problem][1]
            ours, theirs = answer(self.trial, problem, won), answer(self.comparator, problem, not won)
            found += [Contest(ours, theirs, self.right[problem])] if ours and theirs else []
        return found

    def _by_margin(self, sign: int) -> list[int]:
        margins = [sign * (ours - theirs) for ours, theirs in self.right]
        return sorted((problem for problem, margin in enumerate(margins) if margin > 0), key=lambda at: -margins[at])


def _score(answer: Answer) -> float:
    return cast("float", answer[1].get("score", answer[1]["correct"]))


def tally(history: History, ours: tuple[str, str], theirs: tuple[str, str]) -> Tally | None:
    """Each side is a name, and the training whose evaluation stands for it."""
    store = history.store
    one, other = (store.get(ev.Evaluated, training) for _, training in (ours, theirs))
    if not one or not other:
        return None
    counts = (json.loads(store.files.get(each.correct)) for each in (one, other))
    return Tally(ours[0], theirs[0], one.samples, list(zip(*counts, strict=False)))


UNREADABLE_SHOWN, ENDING_CHARACTERS = 3, 240


@dataclass(frozen=True)
class Unreadable:
    """The responses in which the grader found no answer, which may be a fault of format and not of the model."""

    count: int
    of: int
    truncated: int
    endings: list[tuple[str, str]]


def unreadable(records: Records, trial: str) -> Unreadable | None:
    responses = records.table(f"{trial}/responses")
    found = {name: each for name, each in responses.items() if each["answer"] is None and not each["correct"]}
    finished_first = sorted(found, key=lambda name: bool(found[name]["truncated"]))[:UNREADABLE_SHOWN]
    endings = [(name, str(found[name]["response"])[-ENDING_CHARACTERS:]) for name in finished_first]
    truncated = sum(bool(each["truncated"]) for each in found.values())
    return Unreadable(len(found), len(responses), truncated, endings) if found else None


CONFUSIONS_SHOWN = 10


@dataclass(frozen=True)
class Breakdown:
    slices: Sheet
    """The largest loss first and the largest gain last; without a comparator, the lowest score first."""
    confusions: list[Fields]


def breakdown(records: Records, trial: str, comparator: str | None) -> Breakdown | None:
    theirs = {row["slice"]: row["average"] for row in records.table(f"{comparator}/slices").values()}
    rows: list[Fields] = []
    for row in records.table(f"{trial}/slices").values():
        ours, other = cast("float", row["average"]), cast("float | None", theirs.get(row["slice"]))
        rows.append({**row, "comparator": other, "difference": None if other is None else round(ours - other, 2)})
    rows.sort(key=lambda row: (row["difference"] or 0, row["average"]))
    confusions = list(records.table(f"{trial}/confusions").values())[:CONFUSIONS_SHOWN]
    return Breakdown(Sheet(f"{trial}-slices", rows), confusions) if rows else None
