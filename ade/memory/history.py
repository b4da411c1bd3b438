"""The catalog, the ranking and the memory versions, derived from the event log."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, count, takewhile
from pathlib import Path
from typing import cast

from ade.errors import AdeError
from ade.memory.store import Entry, Store
from ade.records import events as ev
from ade.records import seeds as sev
from ade.records.config import Choice, RunConfig
from ade.records.deliveries import Analysis, Audit, Strategy
from ade.records.episodes import Harness
from ade.records.evidence import TableRef
from ade.records.ids import Key, PlanId, TrainingId, TrialId
from ade.records.memory import Effect, KeptLesson, PlanMemory, RunMemory
from ade.records.problems import Metric, Score
from ade.records.script import ScriptBinding, patch_of
from ade.records.seeds import Bound
from ade.records.verdicts import BASE, BASELINE, Hypothesis, Outcome, TrainingBudget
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

    def is_tested(self, seeds: int | None) -> bool:
        """Whether asking for `seeds` would add nothing. Going back to fewer would pick the luckiest verdict."""
        done = [each for look in self.current_looks() if (each := look.confirmation)]
        if seeds is None:
            return any(max(each.seeds, each.planned) >= (self.config.confirm.seeds or 1) for each in done)
        return any(each.seeds >= seeds for each in done)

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

    def patch(self, trial: str) -> str:
        """What a Trial of the `script` task changes. Empty for any other."""
        admitted, sources = self.store.get(ev.StrategyAdmitted, trial), self.config.script.sources
        if not admitted or not sources:
            return ""
        return patch_of(sources, ScriptBinding.model_validate_json(self.store.files.get(admitted.binding)).edited)

    def analysis(self, trial: str) -> Analysis | None:
        analyzed = self.store.get(ev.Analyzed, trial)
        return analyzed.analysis if analyzed else None

    def audit(self, key: str) -> Audit | None:
        audited = self.store.get(ev.Audited, key)
        return audited.audit if audited else None

    def tables(self, trial: str) -> tuple[TableRef, ...]:
        packaged, labelled = self.store.get(ev.EvidencePackaged, trial), self.store.get(ev.ReviewLabelled, trial)
        return (packaged.tables if packaged else ()) + (labelled.tables if labelled else ())

    @property
    def budget(self) -> TrainingBudget:
        return self.config.trainings(self.plans)

    @property
    def replications_spent(self) -> int:
        return sum(len(each.trainings) for each in self.store.all(sev.SeedsGranted))

    def on_seed(self, trial: str, place: int) -> TrainingId:
        """Every Trial takes the seeds in one order, so that any two can be paired. The first is `training`."""
        first = self.training(trial).seed_index
        return TrainingId.in_search(trial, first if place == 0 else place - (place <= first))

    def searched(self, trial: str) -> list[TrainingId]:
        """Its trainings that have been scored in the loop, in that order."""
        trainings = (self.on_seed(trial, place) for place in count())
        return list(takewhile(partial(self.store.has, ev.Evaluated), trainings))

    def by_seed(self, trial: str) -> list[float]:
        """Their scores, on the task's first metric."""
        return [self.store.need(ev.Evaluated, each).score.of(self.order[0]) for each in self.searched(trial)]

    def trainings(self, trial: str) -> list[TrainingId]:
        """Those whose weights stand for the Trial: its first, or one for each of `baseline.seeds`."""
        if trial == BASELINE:
            return [TrainingId.in_search(trial, index) for index in range(self.config.baseline.seeds)]
        return [TrainingId(BASE) if trial == BASE else self.training(trial)]

    def training(self, trial: str) -> TrainingId:
        """The training that a Trial's evidence and exported model come from.

        Its seed is the one on which the baseline came nearest to its mean, since a lucky one leaves less to gain.
        """
        return TrainingId.in_search(trial, self.store.settled("typical seed", self._typical_seed) or 0)

    def score(self, trial: str) -> Score | None:
        outcome = self.outcome(trial)
        return (outcome and outcome.score) or self.store.settled(("score", trial), lambda: self._score(trial))

    def revised(self, trial: str) -> sev.Revised | None:
        if not (version := self.outcome_version(trial)):
            return None
        return next(
            each for each in self.store.need(sev.Remeasured, str(version)).revised if each.outcome.trial == trial
        )

    def outcome(self, trial: str) -> Outcome | None:
        """Of an ended Trial, on all the seeds that it has had."""
        known = self.revised(trial) or self.store.get(ev.Adjudicated, trial)
        return known.outcome if known else None

    def hypothesis(self, trial: str) -> Hypothesis | None:
        revised, published = self.revised(trial), self.store.get(ev.PlanMemoryPublished, trial)
        if published and revised and revised.hypothesis and self.config.parts.summaries:
            return revised.hypothesis
        return published.update.hypothesis if published else None

    def outcome_version(self, trial: str) -> int:
        """The number of the latest `Remeasured` that revised it, or 0."""
        versions: dict[str, int] = self.store.fold(_versioned, dict)
        return versions.get(trial, 0)

    def lost_seeds(self) -> dict[str, sev.TrainingLost]:
        """By Trial."""
        return {Key(each.key).subject: each for each in self.store.all(sev.TrainingLost)}

    def evaluations(self) -> list[ev.Evaluation]:
        return [*self.store.all(ev.Evaluated), *self.store.all(ev.HeldOutEvaluated)]

    def leaders(self) -> list[str]:
        leaders: tuple[str, ...] = self.store.fold(_led, tuple)
        return list(leaders)

    def best(self) -> str:
        return [BASELINE, *self.leaders()][-1]

    def ranking(self) -> tuple[Ranked, ...]:
        """The published, comparable Trials and the baseline, best first. Of two that tie, the earlier leads."""
        return self.ranked(self.published())

    def best_of_plan(self, plan: str) -> str | None:
        own = trial_ids(self.store.need(ev.PlanAdmitted, plan))
        ranked = self.ranked([trial for trial in own if self.store.has(ev.RunMemoryPublished, trial)])
        return ranked[0].trial if ranked else None

    def catalog(self) -> tuple[PlanEntry, ...]:
        return tuple(map(self.plan_entry, self.store.keys(ev.PlanAdmitted)))

    def plan_entry(self, plan: str) -> PlanEntry:
        admitted = self.store.need(ev.PlanAdmitted, plan)
        ended = [trial for trial in trial_ids(admitted) if self.store.has(ev.RunMemoryPublished, trial)]

        def entry() -> PlanEntry:
            trials = tuple(map(self._trial_entry, ended))
            return PlanEntry(id=plan, plan=admitted.plan, finished=len(ended) == admitted.plan.trials, trials=trials)

        return self.store.settled(("entry", plan, *map(self.outcome_version, ended)), entry)

    def plan_memory(self, plan: str, version: int | None = None) -> PlanMemory:
        own = trial_ids(self.store.need(ev.PlanAdmitted, plan))
        updates = [event.update for trial in own if (event := self.store.get(ev.PlanMemoryPublished, trial))]
        return PlanMemory(plan=plan, trials=tuple(updates[:version]))

    def run_memory(self, version: int | None = None) -> RunMemory:
        """As that version was published; without one, the latest, with the figures as they stand now."""
        versions = self.store.fold(_remembered, tuple)
        if version is not None:
            return versions[min(version, len(versions) - 1)]
        return versions[-1].model_copy(update={"lessons": tuple(map(self._as_it_stands, versions[-1].lessons))})

    def effects(self, trials: Sequence[str]) -> tuple[Effect, ...]:
        outcomes = filter(None, map(self.outcome, dict.fromkeys(trials)))
        return tuple(each for outcome in outcomes for each in Effect.all_of(outcome, self.order[0]))

    def _as_it_stands(self, lesson: KeptLesson) -> KeptLesson:
        if not any(versions := tuple(map(self.outcome_version, lesson.trials))):
            return lesson

        def revise() -> KeptLesson:
            # A lesson of another kind than the figures first bore out is about something else, and keeps its kind.
            revised = self.revised(lesson.trials[0]) if len(versions) == 1 else None
            kind = revised.lessons[1] if revised and revised.lessons[0] == lesson.kind else lesson.kind
            return lesson.model_copy(update={"effects": self.effects(lesson.trials), "kind": kind})

        return self.store.settled(("lesson", lesson.id, *versions), revise)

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

    def harness_of(self, training: TrainingId) -> Harness | None:
        """The one that it was trained under, and is scored under. The untrained model gets the baseline's."""
        subject = BASELINE if training == BASE else training.subject
        bound = self.store.get(Bound, training) or self.store.get(ev.StrategyAdmitted, subject)
        if not bound or not self.config.scoring.environment.name:
            return None
        harness = json.loads(self.store.files.get(bound.binding)).get("harness")
        return Harness.model_validate(harness) if harness else None

    def _score(self, trial: str) -> Score | None:
        evaluations = [self.store.get(ev.Evaluated, training) for training in self.trainings(trial)]
        scores = [evaluation.score for evaluation in evaluations if evaluation]
        return Score.mean(scores) if len(scores) == len(evaluations) else None

    def ranked(self, ended: Sequence[str]) -> tuple[Ranked, ...]:
        store, order, best = self.store, self.order, self.best()
        broken = {trial for trial, lost in self.lost_seeds().items() if lost.by_strategy}

        def entry(trial: str) -> Ranked | None:
            if trial == BASELINE:
                score = self.score(trial)
                return Ranked(trial=trial, score=score, seeds=self.config.baseline.seeds) if score else None
            outcome = self.outcome(trial)
            return (
                Ranked.of(outcome)
                if outcome and store.need(ev.Adjudicated, trial).portfolio != "not_comparable"
                else None
            )

        sound = (trial for trial in ended if trial not in broken)
        ranked = (store.settled(("ranked", each, self.outcome_version(each)), partial(entry, each)) for each in sound)
        return tuple(
            sorted(filter(None, ranked), key=lambda each: (each.trial == best, each.gain.rank(order)), reverse=True)
        )

    def _trial_entry(self, trial: str) -> TrialEntry:
        update = self.store.need(ev.PlanMemoryPublished, trial).update
        return TrialEntry(
            strategy=self.strategy(trial),
            outcome=self.outcome(trial) or update.outcome,
            hypothesis=self.hypothesis(trial) or update.hypothesis,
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
    if entry.kind == sev.Remeasured.__name__:
        best = cast("sev.Remeasured", entry.event).best
        return () if best == BASELINE else (*(each for each in leaders if each != best), best)
    leads = entry.kind == ev.Adjudicated.__name__ and cast("ev.Adjudicated", entry.event).portfolio == "new_best"
    return (*leaders, entry.key) if leads else leaders


def _versioned(versions: dict[str, int], entry: Entry) -> dict[str, int]:
    if entry.kind == sev.Remeasured.__name__:
        versions.update({each.outcome.trial: int(entry.key) for each in cast("sev.Remeasured", entry.event).revised})
    return versions


def _remembered(versions: tuple[RunMemory, ...], entry: Entry) -> tuple[RunMemory, ...]:
    if entry.kind != ev.RunMemoryPublished.__name__:
        return versions
    change = cast("ev.RunMemoryPublished", entry.event)
    kept = [lesson for lesson in (versions[-1].lessons if versions else ()) if lesson.id not in change.retired]
    return (*versions, RunMemory(version=change.version, overview=change.overview, lessons=(*kept, *change.added)))
