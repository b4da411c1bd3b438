"""The catalog, the ranking and the memory versions, derived from the event log."""

from dataclasses import dataclass
from itertools import pairwise

from ade.memory.store import Store
from ade.records import events as ev
from ade.records.config import RunConfig
from ade.records.deliveries import Analysis, Audit, Strategy
from ade.records.evidence import TableRef
from ade.records.memory import KeptLesson, PlanMemory, RunMemory
from ade.records.problems import Metric, Score
from ade.records.verdicts import BASE, BASELINE
from ade.records.views import PlanEntry, Ranked, TrialEntry


def plan_id(lane: int, number: int) -> str:
    return f"L{lane}-P{number}"


def trial_ids(admitted: ev.PlanAdmitted) -> list[str]:
    return [f"{admitted.key}-T{number}" for number in range(1, admitted.plan.trials + 1)]


def search_seed(trial: str, index: int = 0) -> str:
    """Names a training with one of the baseline's seeds."""
    return f"{trial}/s{index}"


def fresh_seed(trial: str, index: int) -> str:
    return f"{trial}/c{index}"


@dataclass(frozen=True)
class History:
    store: Store

    @property
    def started(self) -> ev.RunStarted:
        return self.store.need(ev.RunStarted, ev.RUN)

    @property
    def config(self) -> RunConfig:
        return self.started.config

    @property
    def order(self) -> tuple[Metric, Metric]:
        return self.started.order

    @property
    def state(self) -> ev.RunState:
        ledger = self.store.all(ev.StateChanged)
        return ledger[-1].state if ledger else "running"

    @property
    def wall_seconds(self) -> float:
        """Up to the last event, without the time between a stop and the next start."""
        gaps = pairwise(self.store.log[1:])
        return sum(later.time - earlier.time for earlier, later in gaps if not _restarts(later.event))

    @property
    def looks(self) -> int:
        """How often the held-out sets have been opened."""
        return self.started.earlier_looks + len(self.store.all(ev.HeldOutOpened))

    def trials(self) -> list[str]:
        """The searched Trials, running ones too, in the order in which they began."""
        return [frozen.key for frozen in self.store.all(ev.TrialFrozen)]

    def published(self) -> list[str]:
        """The Trials that planning may know of, the baseline first."""
        return [event.key for event in self.store.all(ev.RunMemoryPublished)]

    def plan_of(self, trial: str) -> ev.PlanAdmitted:
        return self.store.need(ev.PlanAdmitted, self.store.need(ev.TrialFrozen, trial).plan)

    def strategy(self, trial: str) -> Strategy | None:
        admitted = self.store.get(ev.StrategyAdmitted, trial)
        return admitted.strategy if admitted else None

    def analysis(self, trial: str) -> Analysis | None:
        analyzed = self.store.get(ev.Analyzed, trial)
        return analyzed.analysis if analyzed else None

    def audit(self, key: str) -> Audit | None:
        audited = self.store.get(ev.Audited, key)
        return audited.audit if audited else None

    def tables(self, trial: str) -> tuple[TableRef, ...]:
        packaged, labelled = self.store.get(ev.EvidencePackaged, trial), self.store.get(ev.ReviewLabelled, trial)
        return (packaged.tables if packaged else ()) + (labelled.tables if labelled else ())

    def trainings(self, trial: str) -> list[str]:
        """The trainings whose in-loop scores make up the Trial's."""
        if trial == BASELINE:
            return [search_seed(trial, index) for index in range(self.config.baseline.seeds)]
        return [BASE if trial == BASE else self.training(trial)]

    def training(self, trial: str) -> str:
        """The training that a Trial's evidence and exported model come from.

        Every Trial trains with one seed, so that Trials differ by strategy alone. It is the seed on which the baseline
        came nearest to its mean: a lucky one would lift every Trial above the baseline, and an unlucky one sink them.
        """
        mean, metric = self.score(BASELINE), self.order[0]
        if mean is None:
            return search_seed(trial)
        scores = [self.store.need(ev.Evaluated, each).score.of(metric) for each in self.trainings(BASELINE)]
        distances = [round(abs(score - mean.of(metric)), 6) for score in scores]
        return search_seed(trial, distances.index(min(distances)))

    def score(self, trial: str) -> Score | None:
        evaluations = [self.store.get(ev.Evaluated, training) for training in self.trainings(trial)]
        scores = [evaluation.score for evaluation in evaluations if evaluation]
        return Score.mean(scores) if len(scores) == len(evaluations) else None

    def evaluations(self) -> list[ev.Evaluation]:
        return [*self.store.all(ev.Evaluated), *self.store.all(ev.HeldOutEvaluated)]

    def leaders(self) -> list[str]:
        return [event.key for event in self.store.all(ev.Adjudicated) if event.portfolio == "new_best"]

    def best(self) -> str:
        return [BASELINE, *self.leaders()][-1]

    def ranking(self) -> tuple[Ranked, ...]:
        """The published, comparable Trials and the baseline, best first. Of two that tie, the earlier leads."""
        ranked = [
            Ranked(trial=trial, score=score)
            for trial in self.published()
            if (score := self.score(trial))
            and (trial == BASELINE or self.store.need(ev.Adjudicated, trial).portfolio != "not_comparable")
        ]
        return tuple(sorted(ranked, key=lambda entry: entry.score.rank(self.order), reverse=True))

    def best_of_plan(self, plan: str) -> str | None:
        own = trial_ids(self.store.need(ev.PlanAdmitted, plan))
        return next((entry.trial for entry in self.ranking() if entry.trial in own), None)

    def catalog(self) -> tuple[PlanEntry, ...]:
        entries = []
        for admitted in self.store.all(ev.PlanAdmitted):
            ended = [trial for trial in trial_ids(admitted) if self.store.get(ev.RunMemoryPublished, trial)]
            finished = len(ended) == admitted.plan.trials
            trials = tuple(self._trial_entry(trial) for trial in ended)
            entries.append(PlanEntry(id=admitted.key, plan=admitted.plan, finished=finished, trials=trials))
        return tuple(entries)

    def plan_memory(self, plan: str, version: int | None = None) -> PlanMemory:
        own = trial_ids(self.store.need(ev.PlanAdmitted, plan))
        updates = [event.update for trial in own if (event := self.store.get(ev.PlanMemoryPublished, trial))]
        return PlanMemory(plan=plan, trials=tuple(updates[:version]))

    def run_memory(self, version: int | None = None) -> RunMemory:
        changes = self.store.all(ev.RunMemoryPublished)[: None if version is None else version + 1]
        lessons: dict[str, KeptLesson] = {}
        for change in changes:
            for retired in change.retired:
                del lessons[retired]
            lessons |= {lesson.id: lesson for lesson in change.added}
        return RunMemory(version=changes[-1].version, overview=changes[-1].overview, lessons=tuple(lessons.values()))

    def queue(self) -> list[ev.PlanMemoryPublished]:
        updates = self.store.all(ev.PlanMemoryPublished)
        return [update for update in updates if not self.store.get(ev.RunMemoryPublished, update.key)]

    def _trial_entry(self, trial: str) -> TrialEntry:
        update = self.store.need(ev.PlanMemoryPublished, trial).update
        return TrialEntry(
            strategy=self.strategy(trial),
            outcome=update.outcome,
            hypothesis=update.hypothesis,
            portfolio=update.portfolio,
        )


def _restarts(event: ev.Event) -> bool:
    return isinstance(event, ev.ConfirmationAsked) or (isinstance(event, ev.StateChanged) and event.state == "running")
