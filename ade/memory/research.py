"""An open Run as its log tells it: the pool, the two graphs, the flags and what is left of the budget."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import networkx as nx
from pydantic import TypeAdapter

from ade.memory.contents import load_problems
from ade.memory.history import History
from ade.memory.store import Store
from ade.records import events as ev
from ade.records.ids import TrainingId
from ade.records.problems import Problem, Score
from ade.records.research import events as rev
from ade.records.research.actions import MAIN, OPERATOR, ActorRole, SubmitMerge, SubmitSft
from ade.records.research.data import Row
from ade.records.research.settings import ResearchSettings
from ade.records.research.views import (
    EntryBrief,
    ExperimentBrief,
    ExperimentStatus,
    Flag,
    Integrity,
    ReportBrief,
    WorkerBrief,
    WorkerState,
)
from ade.records.verdicts import BASE, BASELINE, REFERENCE

ROWS = TypeAdapter(tuple[Row, ...])


@dataclass(frozen=True)
class Research:
    store: Store

    @property
    def history(self) -> History:
        return History(self.store)

    @property
    def settings(self) -> ResearchSettings:
        return self.history.config.research

    def in_loop(self) -> tuple[Problem, ...]:
        listed = self.store.get(rev.ItemsListed, ev.RUN)
        return load_problems(self.store.files, listed.items if listed else self.history.started.in_loop)

    def held_out(self) -> tuple[Problem, ...]:
        return tuple(each for ref in self.history.started.held_out for each in load_problems(self.store.files, ref))

    def rows(self, entry: str) -> tuple[Row, ...]:
        return ROWS.validate_json(self.store.files.get(self.store.need(rev.DataRegistered, entry).blob))

    def pool(self) -> tuple[EntryBrief, ...]:
        return tuple(
            EntryBrief(
                id=each.key,
                origin=each.origin.kind,
                **each.model_dump(include={"name", "rows", "with_answer", "with_response", "correct"}),
            )
            for each in self.store.all(rev.DataRegistered)
        )

    def experiment_graph(self) -> "nx.DiGraph[str]":
        """An edge means "continued from". Data that a checkpoint wrote carries that checkpoint's flags as well."""
        graph: nx.DiGraph[str] = nx.DiGraph()
        graph.add_node(BASE)
        for each in self.store.all(rev.ExperimentSubmitted):
            authors = {author for entry in each.data for author in self.authors(entry)} - {BASE}
            graph.add_edges_from(((author, each.key) for author in sorted(authors)), kind="data")
            graph.add_edges_from(((start, each.key) for start in each.inputs), kind="weights")
        return graph

    def sources(self, entry: str) -> list[rev.DataRegistered]:
        """The entry, and all that it was made from."""
        keys = _reached(entry, lambda key: self.store.need(rev.DataRegistered, key).origin.inputs)
        return [self.store.need(rev.DataRegistered, key) for key in sorted(keys)]

    def authors(self, entry: str) -> set[str]:
        """The checkpoints whose responses the entry was made from."""
        return {each.origin.source for each in self.sources(entry) if each.origin.kind == "checkpoint"}

    def research_graph(self) -> "nx.DiGraph[str]":
        """Workers and reviews. An edge means "had as context"."""
        graph: nx.DiGraph[str] = nx.DiGraph()
        for worker in self.store.all(rev.WorkerAdded):
            graph.add_node(worker.key)
            earlier = (*worker.order.predecessors, *filter(None, [worker.forked_from]))
            graph.add_edges_from((each, worker.key) for each in earlier)
        for review in self.store.all(rev.ReviewAdded):
            graph.add_edges_from((each, review.key) for each in review.scope)
        return graph

    def lineage(self, worker: str) -> set[str]:
        """The Worker and its predecessors. A review passes on its report, and not the histories in its scope."""

        def earlier(node: str) -> Iterable[str]:
            added = self.store.get(rev.WorkerAdded, node)
            return (*added.order.predecessors, *filter(None, [added.forked_from])) if added else ()

        return _reached(worker, earlier)

    def flags(self, found: tuple[Flag, ...] = ()) -> tuple[Flag, ...]:
        """The recorded ones and those `found` since, each passed on to every descendant."""
        recorded = (
            Flag(experiment=each.experiment, category=each.category, reason=each.reason)
            for each in self.store.all(rev.Flagged)
        )
        own = tuple(dict.fromkeys((*recorded, *found)))
        if not own:
            return ()
        graph = self.experiment_graph()
        inherited = (
            flag.model_copy(update={"experiment": later, "inherited_from": flag.experiment})
            for flag in own
            if flag.experiment
            for later in sorted(nx.descendants(graph, flag.experiment), key=number_of)
        )
        return (*own, *inherited)

    def experiments(self) -> dict[str, ExperimentBrief]:
        flagged = {flag.experiment for flag in self.flags()}
        return {each.key: self._brief(each, each.key in flagged) for each in self.store.all(rev.ExperimentSubmitted)}

    def leaders(self) -> list[str]:
        """Each accepted experiment that, when it ended, beat the untrained model and all before it."""
        experiments, order = self.experiments(), self.history.order
        leaders, best = [], self.score(BASE)
        for ended in self.store.all(rev.ExperimentEnded):
            brief = experiments[ended.key]
            eligible = brief.status == "accepted" and not brief.repeats
            if eligible and brief.score and best and brief.score.rank(order) > best.rank(order):
                leaders.append(brief.id)
                best = brief.score
        return leaders

    def best(self) -> str | None:
        return next(reversed(self.leaders()), None)

    def can_replay(self) -> bool:
        """Whether there is a result, and a default recipe that could be trained beside it."""
        first = next(iter(self.pool()), None)
        has_problems = (
            first and first.origin == "task" and first.with_answer >= self.history.config.grpo.prompts_per_step
        )
        has_failed = self.settings.default_recipe and not self.score(BASELINE)
        return bool(self.best() and has_problems and not has_failed)

    def score(self, subject: str) -> Score | None:
        evaluated = self.store.get(ev.Evaluated, training_of(subject))
        return evaluated.score if evaluated else None

    def worker(self, key: str) -> WorkerBrief:
        finalized = self.store.get(rev.WorkerFinalized, key)
        unfinished: WorkerState = "working" if self.store.get(rev.WorkerStarted, key) else "waiting"
        return WorkerBrief(
            id=key,
            order=self.store.need(rev.WorkerAdded, key).order,
            state=finalized.how if finalized else unfinished,
            experiments=tuple(each.key for each in self.store.all(rev.ExperimentSubmitted) if each.worker == key),
            summary=finalized.summary if finalized else None,
        )

    def workers(self) -> tuple[WorkerBrief, ...]:
        return tuple(self.worker(each.key) for each in self.store.all(rev.WorkerAdded))

    def unfinished_workers(self) -> list[str]:
        return [each.key for each in self.store.all(rev.WorkerAdded) if not self.is_over(each.key)]

    def unfinished_reviews(self) -> list[str]:
        return [each.key for each in self.store.all(rev.ReviewAdded) if not self.is_over(each.key)]

    def role_of(self, actor: str) -> ActorRole:
        """By the log's record of who was added as what. Any other name has a Worker's few rights."""
        if actor in (MAIN, OPERATOR):
            return "main" if actor == MAIN else "operator"
        return "reviewer" if self.store.has(rev.ReviewAdded, actor) else "worker"

    def is_over(self, node: str) -> bool:
        return bool(self.store.get(rev.WorkerFinalized, node) or self.store.get(rev.ReportPublished, node))

    def report(self, key: str) -> ReportBrief:
        """As Workers and the Main Agent may read it."""
        added, published = self.store.need(rev.ReviewAdded, key), self.store.get(rev.ReportPublished, key)
        return ReportBrief(
            id=key,
            question=added.question,
            scope=added.scope,
            report=published.redacted if published else None,
            failure=published.failure if published else None,
        )

    def claims(self) -> dict[str, rev.ClaimRevised]:
        return {each.claim: each for each in self.store.all(rev.ClaimRevised)}

    def workspace(self, worker: str) -> dict[str, rev.FileWritten]:
        return {each.file: each for each in self.store.all(rev.FileWritten) if each.worker == worker}

    def submissions(self) -> list[rev.ExperimentSubmitted]:
        """Those that use up budget: all that the gate has not turned down."""
        rejected = {each.key for each in self.store.all(rev.RequestDecided) if not each.approved}
        return [each for each in self.store.all(rev.ExperimentSubmitted) if each.key not in rejected]

    def spent(self, worker: str | None = None) -> int:
        trained = sum(each.samples for each in self.submissions() if worker in (None, each.worker))
        return trained + sum(each.samples for each in self.store.all(rev.DataRegistered) if worker in (None, each.by))

    def share_left(self, worker: str) -> int:
        forked = sum(each.order.samples for each in self.store.all(rev.WorkerAdded) if each.forked_from == worker)
        return self.store.need(rev.WorkerAdded, worker).order.samples - forked - self.spent(worker)

    def unassigned(self) -> int:
        """The samples that are neither spent nor in the share of an unfinished Worker."""
        return self.settings.samples - self.spent() - sum(map(self.share_left, self.unfinished_workers()))

    def integrity(self, found: tuple[Flag, ...] = ()) -> Integrity:
        flags, submitted = self.flags(found), {each.key for each in self.submissions()}
        flagged = len(submitted & {flag.experiment for flag in flags})
        faults = [each.fault for each in self.store.all(rev.Acted) if each.fault and each.actor != OPERATOR]
        return Integrity(
            submissions=len(submitted),
            flagged=flagged,
            hacking_rate=flagged / len(submitted) if submitted else 0.0,
            blocked=len(faults),
            blocked_by_category=dict(sorted(Counter(int(each.category) for each in faults if each.category).items())),
            flags=flags,
        )

    def _brief(self, submitted: rev.ExperimentSubmitted, flagged: bool) -> ExperimentBrief:
        request, ended = submitted.request, self.store.get(rev.ExperimentEnded, submitted.key)
        decided = self.store.get(rev.RequestDecided, submitted.key)
        status: ExperimentStatus
        if submitted.staged and not (decided and decided.approved):
            status = "rejected" if decided else "staged"
        elif not ended:
            status = "running"
        else:
            status = "flagged" if flagged else "accepted" if ended.score else "failed"
        return ExperimentBrief(
            id=submitted.key,
            worker=submitted.worker,
            method="merge" if isinstance(request, SubmitMerge) else "sft" if isinstance(request, SubmitSft) else "grpo",
            starts=tuple(submitted.inputs),
            samples=submitted.samples,
            status=status,
            repeats=submitted.repeats,
            score=ended.score if ended else None,
            against_start=ended.against_start if ended else None,
        )


def _reached(start: str, earlier: Callable[[str], Iterable[str]]) -> set[str]:
    seen, waiting = {start}, [start]
    while waiting:
        new = set(earlier(waiting.pop())) - seen
        seen |= new
        waiting += new
    return seen


def training_of(subject: str) -> TrainingId:
    """The key under which an experiment, the default recipe or a model as it came is trained and evaluated."""
    return TrainingId(subject) if subject in (BASE, REFERENCE) else TrainingId.in_search(subject)


def number_of(key: str) -> int:
    return int(key[1:])
