"""The catalog, the ranking and the memory versions, derived from the event log."""

from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import cast

from ade.errors import AdeError
from ade.memory.store import Entry, Store
from ade.records import events as ev
from ade.records.config import Choice, RunConfig
from ade.records.deliveries import Analysis, Audit, Strategy
from ade.records.evidence import TableRef
from ade.records.ids import Key, PlanId, TrainingId, TrialId
from ade.records.memory import PlanMemory, RunMemory
from ade.records.problems import Metric, Score
from ade.records.verdicts import BASE, BASELINE
from ade.records.views import PlanEntry, Ranked, TrialEntry

ORDERS = (ev.Guided, ev.FinishAsked, ev.CancelAsked, ev.Extended, ev.ConfirmationAsked, ev.Forked)
LEDGER = (ev.StateChanged, *ORDERS, ev.HeldOutOpened, ev.CheckpointPruned)
_OFF_THE_CLOCK = {kind.__name__ for kind in ORDERS}


def trial_ids(admitted: ev.PlanAdmitted) -> list[TrialId]:
    return [TrialId.of(admitted.key, number) for number in range(1, admitted.plan.trials + 1)]


@dataclass(frozen=True)
class History:
    store: Store

    @property
    def started(self) -> ev.RunStarted:
        return self.store.need(ev.RunStarted, ev.RUN)

    @property
    def config(self) -> RunConfig:
        return self._configured.config

    @property
    def config_digest(self) -> str:
        return self._configured.config_digest

    @property
    def _configured(self) -> ev.RunStarted | ev.Configured | ev.Forked:
        return cast("ev.Configured | ev.Forked | None", self.store.last(ev.Configured, ev.Forked)) or self.started

    @property
    def choices(self) -> list[Choice]:
        """The settings that ADE chose."""
        made = [*self.started.choices, *(each for event in self.store.all(ev.Configured) for each in event.choices)]
        return list({choice.key: choice for choice in made}.values())

    def config_at(self, kind: type[ev.Event], key: str) -> RunConfig:
        """The one in force at that event, since a fork may change it; the present one if it has not happened."""
        until = self.store.entry(kind, key).seq if self.store.has(kind, key) else len(self.store.log)
        forks = [each for each in self.store.all(ev.Forked) if self.store.entry(ev.Forked, each.key).seq <= until]
        return (forks[-1] if forks else self.store.last(ev.Configured) or self.started).config

    @property
    def prompts(self) -> tuple[ev.PromptRef, ...]:
        return (self.store.last(ev.Forked) or self.started).prompts

    @property
    def order(self) -> tuple[Metric, Metric]:
        return self.started.order

    @property
    def state(self) -> ev.RunState:
        changed = self.store.last(ev.StateChanged)
        return changed.state if changed else "running"

    @property
    def wall_seconds(self) -> float:
        """Up to the last event, without the time during which no process was running the Run."""
        return self.store.fold(_clocked, _Clock).seconds

    def seconds_at_each_event(self) -> list[float]:
        return [clock.seconds for clock in accumulate(self.store.log, _clocked, initial=_Clock())][1:]

    def seconds_until(self, now: float) -> float:
        """The same for the Run's owner, which knows that the time since the last event counts too."""
        clock = self.store.fold(_clocked, _Clock)
        return clock.seconds + now - (clock.since or now)

    @property
    def spent_usd(self) -> float:
        return self.store.fold(_billed, float)

    @property
    def looks(self) -> int:
        """How often the held-out sets have been opened."""
        by_parents = sum(forked.earlier_looks for forked in self.store.all(ev.Forked))
        return self.started.earlier_looks + by_parents + self.store.count(ev.HeldOutOpened)

    @property
    def plans(self) -> int:
        """For each lane: the configured number, or that of the latest extension."""
        last = self.store.last(ev.Extended, ev.Forked)
        return last.plans if isinstance(last, ev.Extended) else self.config.plans

    @property
    def closing(self) -> str:
        """The key of the closing audit and of `ResearchClosed`: `run`, then `run-2` after an extension, and so on."""
        extensions = self.store.count(ev.Extended)
        return f"{ev.RUN}-{extensions + 1}" if extensions else ev.RUN

    @property
    def closed(self) -> bool:
        return self.store.has(ev.ResearchClosed, self.closing)

    @property
    def ending(self) -> bool:
        """Whether the operator has asked that no more work begin."""
        return isinstance(self.store.last(ev.FinishAsked, ev.CancelAsked, ev.Extended), ev.FinishAsked | ev.CancelAsked)

    @property
    def has_ended(self) -> bool:
        """Not if more work was asked for afterwards, even where a kill came before that work could begin."""
        last = self.store.last(ev.StateChanged, ev.Extended, ev.ConfirmationAsked, ev.Forked)
        return isinstance(last, ev.StateChanged) and last.state in ("finished", "cancelled")

    @property
    def cancelling(self) -> bool:
        return isinstance(self.store.last(ev.CancelAsked, ev.Extended, ev.ConfirmationAsked), ev.CancelAsked)

    def guidance(self) -> tuple[str, ...]:
        """All that the operator has told the Coordinators, oldest first."""
        return tuple(guided.text for guided in self.store.all(ev.Guided))

    def ledger(self) -> list[Entry]:
        return self.store.entries(*LEDGER)

    def current_looks(self) -> list[ev.HeldOutOpened]:
        """The looks that judged the Trial which leads now. Others judged a search that has since moved on."""
        best = self.best()
        extended = max((entry.seq for entry in self.store.entries(ev.Extended)), default=0)
        looks = [(entry.seq, cast("ev.HeldOutOpened", entry.event)) for entry in self.store.entries(ev.HeldOutOpened)]
        return [look for seq, look in looks if seq > extended or look.scores[-1].trial == best != BASELINE]

    def checkpoint(self, training: str) -> Path:
        """Verified against its hash."""
        digest, files = self.store.need(ev.Trained, training).checkpoint, self.store.files
        if self.store.has(ev.CheckpointPruned, training) and not files.has_checkpoint(digest):
            raise AdeError(
                f"The weights of {training} were pruned, as operator.keep_best={self.config.operator.keep_best} "
                f"allows. `ade try` trains {self.store.folder}/trials/{TrainingId(training).subject}/strategy.py again."
            )
        return files.verified_checkpoint(digest)

    def trials(self) -> list[str]:
        """The searched Trials, running ones too, in the order in which they began."""
        return self.store.keys(ev.TrialFrozen)

    def published(self) -> list[str]:
        """The Trials that planning may know of, the baseline first."""
        return self.store.keys(ev.RunMemoryPublished)

    def begun_plans(self) -> list[PlanId]:
        """Those for which a Coordinator has been shown its view, whatever came of them."""
        shown = map(Key, self.store.keys(ev.ViewShown))
        return [PlanId(key.subject) for key in shown if key.part == "plan"]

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

    def trainings(self, trial: str) -> list[TrainingId]:
        """The trainings whose in-loop scores make up the Trial's."""
        if trial == BASELINE:
            return [TrainingId.in_search(trial, index) for index in range(self.config.baseline.seeds)]
        return [TrainingId(BASE) if trial == BASE else self.training(trial)]

    def training(self, trial: str) -> TrainingId:
        """The training that a Trial's evidence and exported model come from.

        Every Trial trains with one seed, so that Trials differ by strategy alone. It is the seed on which the baseline
        came nearest to its mean: a lucky one would lift every Trial above the baseline, and an unlucky one sink them.
        """
        return TrainingId.in_search(trial, self.store.settled("typical seed", self._typical_seed) or 0)

    def score(self, trial: str) -> Score | None:
        return self.store.settled(("score", trial), lambda: self._score(trial))

    def evaluations(self) -> list[ev.Evaluation]:
        return [*self.store.all(ev.Evaluated), *self.store.all(ev.HeldOutEvaluated)]

    def leaders(self) -> list[str]:
        leaders: tuple[str, ...] = self.store.fold(_led, tuple)
        return list(leaders)

    def best(self) -> str:
        return [BASELINE, *self.leaders()][-1]

    def ranking(self) -> tuple[Ranked, ...]:
        """The published, comparable Trials and the baseline, best first. Of two that tie, the earlier leads."""
        return self._ranked(self.published())

    def best_of_plan(self, plan: str) -> str | None:
        own = trial_ids(self.store.need(ev.PlanAdmitted, plan))
        ranked = self._ranked([trial for trial in own if self.store.has(ev.RunMemoryPublished, trial)])
        return ranked[0].trial if ranked else None

    def catalog(self) -> tuple[PlanEntry, ...]:
        return tuple(map(self.plan_entry, self.store.keys(ev.PlanAdmitted)))

    def plan_entry(self, plan: str) -> PlanEntry:
        admitted = self.store.need(ev.PlanAdmitted, plan)
        ended = [trial for trial in trial_ids(admitted) if self.store.has(ev.RunMemoryPublished, trial)]

        def entry() -> PlanEntry:
            trials = tuple(map(self._trial_entry, ended))
            return PlanEntry(id=plan, plan=admitted.plan, finished=len(ended) == admitted.plan.trials, trials=trials)

        return self.store.settled(("entry", plan, len(ended)), entry)

    def plan_memory(self, plan: str, version: int | None = None) -> PlanMemory:
        own = trial_ids(self.store.need(ev.PlanAdmitted, plan))
        updates = [event.update for trial in own if (event := self.store.get(ev.PlanMemoryPublished, trial))]
        return PlanMemory(plan=plan, trials=tuple(updates[:version]))

    def run_memory(self, version: int | None = None) -> RunMemory:
        versions = self.store.fold(_remembered, tuple)
        return versions[-1 if version is None else min(version, len(versions) - 1)]

    def queue(self) -> list[ev.PlanMemoryPublished]:
        store = self.store
        waiting = [key for key in store.keys(ev.PlanMemoryPublished) if not store.has(ev.RunMemoryPublished, key)]
        return [store.need(ev.PlanMemoryPublished, key) for key in waiting]

    def _typical_seed(self) -> int | None:
        mean, metric = self.score(BASELINE), self.order[0]
        if mean is None:
            return None
        scores = [self.store.need(ev.Evaluated, each).score.of(metric) for each in self.trainings(BASELINE)]
        distances = [round(abs(score - mean.of(metric)), 6) for score in scores]
        return distances.index(min(distances))

    def _score(self, trial: str) -> Score | None:
        evaluations = [self.store.get(ev.Evaluated, training) for training in self.trainings(trial)]
        scores = [evaluation.score for evaluation in evaluations if evaluation]
        return Score.mean(scores) if len(scores) == len(evaluations) else None

    def _ranked(self, published: list[str]) -> tuple[Ranked, ...]:
        store, order = self.store, self.order

        def entry(trial: str) -> Ranked | None:
            comparable = trial == BASELINE or store.need(ev.Adjudicated, trial).portfolio != "not_comparable"
            return Ranked(trial=trial, score=score) if comparable and (score := self.score(trial)) else None

        ranked = filter(None, (store.settled(("ranked", trial), partial(entry, trial)) for trial in published))
        return tuple(sorted(ranked, key=lambda each: each.score.rank(order), reverse=True))

    def _trial_entry(self, trial: str) -> TrialEntry:
        update = self.store.need(ev.PlanMemoryPublished, trial).update
        return TrialEntry(
            strategy=self.strategy(trial),
            outcome=update.outcome,
            hypothesis=update.hypothesis,
            portfolio=update.portfolio,
        )


@dataclass(frozen=True)
class _Clock:
    seconds: float = 0.0
    since: float | None = None


def _clocked(clock: _Clock, entry: Entry) -> _Clock:
    """The operator's events may be written while nothing runs, so they never move the clock."""
    if entry.kind == ev.StateChanged.__name__:
        changed = cast("ev.StateChanged", entry.event)
        if changed.state == "running":
            return _Clock(clock.seconds, entry.time)
        return _Clock(clock.seconds + entry.time - (clock.since or entry.time))
    if entry.kind == ev.Forked.__name__:  # What it inherits ends in mid-work, perhaps long ago.
        return _Clock(clock.seconds)
    if clock.since is None or entry.kind in _OFF_THE_CLOCK:
        return clock
    return _Clock(clock.seconds + entry.time - clock.since, entry.time)


def _billed(usd: float, entry: Entry) -> float:
    return usd + (cast("ev.ModelCalled", entry.event).usd or 0.0) if entry.kind == ev.ModelCalled.__name__ else usd


def _led(leaders: tuple[str, ...], entry: Entry) -> tuple[str, ...]:
    leads = entry.kind == ev.Adjudicated.__name__ and cast("ev.Adjudicated", entry.event).portfolio == "new_best"
    return (*leaders, entry.key) if leads else leaders


def _remembered(versions: tuple[RunMemory, ...], entry: Entry) -> tuple[RunMemory, ...]:
    if entry.kind != ev.RunMemoryPublished.__name__:
        return versions
    change = cast("ev.RunMemoryPublished", entry.event)
    kept = [lesson for lesson in (versions[-1].lessons if versions else ()) if lesson.id not in change.retired]
    return (*versions, RunMemory(version=change.version, overview=change.overview, lessons=(*kept, *change.added)))
