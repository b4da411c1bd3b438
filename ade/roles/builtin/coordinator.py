"""The built-in Coordinator: it reads the diagnostics of the leading Trial, and writes the most promising Plan."""

import random
from collections.abc import Iterator
from dataclasses import dataclass, replace

from ade.memory.contents import Evidence
from ade.records.deliveries import AuditRequest, Expectations, MoveChoice, Plan, Prediction, Proposal
from ade.records.memory import KeptLesson
from ade.records.verdicts import BASELINE
from ade.records.views import CoordinatorView
from ade.roles.builtin.analyzer import count_record, share_found
from ade.roles.builtin.builder import describe
from ade.roles.builtin.candidates import Candidate, ranked_candidates, read_guidance
from ade.tasks.playbook import Move, Playbook

JITTER = 0.15
"""How far the seed moves each leaning, so that Runs and lanes with the same evidence do not all walk one path."""
HEARSAY = {"works": 0.5, "bounded": -0.5, "dead_end": -1.0}
TITLE_LENGTH = 120


def proposals(view: CoordinatorView, evidence: Evidence, playbook: Playbook) -> Iterator[Proposal]:
    faulted = {item.trial for entry in view.audits for item in entry.audit.violations}
    sound = {BASELINE, *(trial.outcome.trial for entry in view.catalog for trial in entry.trials)} - faulted
    leader = next((entry.trial for entry in view.ranking if entry.trial in sound), BASELINE)
    dice = random.Random(view.seed)
    leanings = {
        move.name: (share_found(evidence, leader, move.diagnostic) or 0.0) / 100
        + _hearsay(view, move)
        + dice.uniform(0, JITTER)
        for move in playbook.moves
    }
    audited = {trial for entry in view.audits for trial in entry.scope}
    wishes = read_guidance(view.guidance, playbook)
    idle = {m.name for m in playbook.moves if m.needs_fault and share_found(evidence, BASELINE, m.diagnostic) == 0}
    wishes = replace(wishes, avoided=wishes.avoided | (idle - wishes.preferred))
    for candidate in ranked_candidates(view, playbook, leanings, wishes):
        unaudited = tuple(source.trial for source in candidate.sources if source.trial not in audited)
        if unaudited and view.may_request_audit:
            yield Proposal(audit=AuditRequest(trials=unaudited, question="Is this result sound enough to build on?"))
        else:
            yield Proposal(plan=_Writer(view, evidence, playbook, candidate, leader).plan())


def _lessons(view: CoordinatorView) -> tuple[KeptLesson, ...]:
    return view.memory.lessons if view.memory else ()


def _hearsay(view: CoordinatorView, move: Move) -> float:
    """What an earlier Run's lessons say of a move. They may come from another model, so they only tilt the prior."""
    actions = [move.action.format(value=value) for value in move.values]
    imported = [lesson for lesson in _lessons(view) if lesson.imported_from]
    return sum(HEARSAY.get(each.kind, 0.0) for each in imported if any(action in each.text for action in actions))


@dataclass(frozen=True)
class _Writer:
    view: CoordinatorView
    evidence: Evidence
    playbook: Playbook
    candidate: Candidate
    leader: str

    @property
    def comparator(self) -> str:
        return self.candidate.sources[0].trial if self.candidate.sources else BASELINE

    @property
    def before(self) -> tuple[MoveChoice, ...]:
        return self.candidate.sources[0].choices if self.candidate.sources else ()

    @property
    def changed(self) -> list[Move]:
        names = [choice.move for choice in (*self.candidate.choices, *self.before)]
        differing = {choice.move for choice in set(self.candidate.choices) ^ set(self.before)}
        return [self.playbook.move(name) for name in dict.fromkeys(names) if name in differing]

    @property
    def doubts_a_gain(self) -> bool:
        return self.candidate.relation == "contradict" and self.candidate.sources[0].gain.value > 0

    def plan(self) -> Plan:
        first, second = self.view.task.order
        expectations = {first: "no_regression" if self.doubts_a_gain else "improve", second: "no_regression"}
        return Plan(
            title=self._title(),
            hypothesis=self._hypothesis(),
            mechanism=" ".join([*(move.mechanism for move in self.changed), *self._on_guidance()]),
            intervention=describe(self.candidate.choices, self.playbook),
            expected_observations=tuple(map(self._observation, self.changed))[:8],
            rejection_conditions=(
                f"The interval on either metric against {self.comparator} lies below zero.",
                "Training does not consume what the strategy prescribes.",
            ),
            controls=(f"The model, data, recipe, training seed and evaluation of {self.comparator}.",),
            motivation=self._motivation(),
            rivals=(
                "Any difference is seed and sampling noise, which the interval tests.",
                "The score moves for another reason, in which case the diagnostic will not move with it.",
            ),
            expectations=Expectations.model_validate(expectations),
            predictions=tuple(dict.fromkeys(map(self._prediction, self.changed)))[:8],
            relation=self.candidate.relation,
            sources=tuple(source.plan for source in self.candidate.sources),
            trials=self.view.trials_per_plan,
            moves=self.candidate.choices,
        )

    def _on_guidance(self) -> Iterator[str]:
        if read_guidance(self.view.guidance, self.playbook).unread:
            yield "(Some guidance played no part: the built-in researcher reads only `prefer MOVE` and `avoid MOVE`.)"

    def _title(self) -> str:
        choices = self.candidate.choices
        if len(choices) == 1:
            return f"{self.playbook.move(choices[0].move).title} ({choices[0].value:g})"
        return " + ".join(f"{choice.move.replace('_', ' ')} ({choice.value:g})" for choice in choices)[:TITLE_LENGTH]

    def _hypothesis(self) -> str:
        metric = self.view.task.order[0].capitalize()
        names = " and ".join(move.name for move in self.changed)
        if not self.candidate.sources:
            return f"Adding {names} raises {metric} above the baseline's."
        source = self.candidate.sources[0]
        known = f"{source.trial} scored {source.gain} against the baseline."
        if source.violation:
            return f"{known} An audit faulted it, so another value of {names} tests whether the result stands."
        if self.doubts_a_gain:
            return f"{known} It does not need {names}: without it, {metric} is no lower."
        if self.candidate.relation == "contradict":
            return f"{known} The value of {names} was at fault, not the idea: another one raises {metric}."
        if len(self.candidate.choices) > len(self.before):
            return f"{known} {names} mends a different fault, so adding it raises {metric} further."
        return f"{known} Another value of {names} raises {metric} further."

    def _prediction(self, move: Move) -> Prediction:
        """More of a move makes its fault rarer, and less of it commoner, unless the Plan doubts the move."""
        now, before = (
            next((move.values.index(each.value) for each in choices if each.move == move.name), -1)
            for choices in (self.candidate.choices, self.before)
        )
        return Prediction(
            measure=move.diagnostic.name, change="stays" if self.doubts_a_gain else "falls" if now > before else "rises"
        )

    def _observation(self, move: Move) -> str:
        diagnostic = move.diagnostic
        share = share_found(self.evidence, self.comparator, diagnostic)
        level = f"{self.comparator}'s" + ("" if share is None else f" {share:.1f}%")
        direction = {"stays": "stays near", "falls": "falls below", "rises": "rises above"}[
            self._prediction(move).change
        ]
        return f"The share of {diagnostic.table} that {diagnostic.fault} {direction} {level}."

    def _motivation(self) -> tuple[str, ...]:
        sources = {source.trial for source in self.candidate.sources}
        lessons = [lesson.id for lesson in _lessons(self.view) if sources & set(lesson.trials)]
        counts = [count_record(self.leader, move.diagnostic) for move in self.changed]
        return (*(record for record in counts if self.evidence.record(record)), *lessons)
