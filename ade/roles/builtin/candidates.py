"""The Plans that the built-in Coordinator could write next: what it expects of each, and what guidance prefers.

A Gaussian process over playbook moves: each move adds an effect, nearby values of one move have similar effects, and
each combination has a little of its own. The prior knows nothing of which move wins; it only leans towards moves whose
diagnostic is common in the evidence.
"""

import random
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from statistics import fmean

import numpy as np

from ade.records.deliveries import MoveChoice, Relation
from ade.records.verdicts import Interval
from ade.records.views import CoordinatorView
from ade.roles.builtin.builder import neighbours
from ade.tasks.playbook import Playbook

ORDER = re.compile(r"(prefer|avoid) (\w+)")


@dataclass(frozen=True)
class Wishes:
    preferred: frozenset[str]
    avoided: frozenset[str]
    unread: tuple[str, ...]


def read_guidance(guidance: Sequence[str], playbook: Playbook) -> Wishes:
    """Only a clause that is exactly an order counts, or "do not avoid X" would avoid X. The later of two wins."""
    names = {move.name for move in playbook.moves}
    orders: dict[str, str] = {}
    unread = []
    for text in guidance:
        for clause in filter(None, (" ".join(each.split()) for each in re.split(r"[.,;\n]", text))):
            order = ORDER.fullmatch(clause.casefold())
            if order and order[2] in names:
                orders[order[2]] = order[1]
            else:
                unread.append(clause)
    preferred = frozenset(name for name, verb in orders.items() if verb == "prefer")
    return Wishes(preferred, frozenset(orders) - preferred, tuple(unread))


Choices = tuple[MoveChoice, ...]
Places = dict[str, int]
"""For each move, which of its values."""

MOVE_SD = 2.0
"""Points that one move might gain or lose, until the moves tried so far show that they do more on this task."""
COMBINATION_SD = 0.7
NEIGHBOUR_CORRELATION = 0.8
INTERVAL_WIDTH_IN_SD = 4.0
SMALLEST_NOISE = 0.1


@dataclass(frozen=True)
class Belief:
    gain: float
    sd: float


class Beliefs:
    def __init__(
        self, playbook: Playbook, leanings: Mapping[str, float], observed: Sequence[tuple[Choices, Interval]]
    ) -> None:
        """`leanings` are priors, in units of a move's usual effect; `observed` are gains over the baseline."""
        self._playbook = playbook
        self._leanings = leanings
        self._tried = [self._places(choices) for choices, _ in observed]
        effects = [gain.value**2 / len(choices) for choices, gain in observed]
        self._scale = max(fmean(effects or [0]) ** 0.5 / MOVE_SD, 1.0)
        noise = [max((gain.high - gain.low) / INTERVAL_WIDTH_IN_SD, SMALLEST_NOISE) ** 2 for _, gain in observed]
        covariance = self._scale**2 * np.array([[_covariance(a, b) for b in self._tried] for a in self._tried])
        self._precision = np.linalg.inv(covariance.reshape(len(noise), len(noise)) + np.diag(noise))
        self._surprise = np.array([gain.value - self._prior(choices) for choices, gain in observed])

    def about(self, choices: Choices) -> Belief:
        places = self._places(choices)
        shared = self._scale**2 * np.array([_covariance(places, tried) for tried in self._tried])
        weights = self._precision @ shared
        variance = self._scale**2 * _covariance(places, places) - float(weights @ shared)
        return Belief(gain=self._prior(choices) + float(weights @ self._surprise), sd=max(variance, 0.0) ** 0.5)

    def _prior(self, choices: Choices) -> float:
        return self._scale * MOVE_SD * sum(self._leanings[choice.move] for choice in choices)

    def _places(self, choices: Choices) -> Places:
        return {choice.move: self._playbook.move(choice.move).values.index(choice.value) for choice in choices}


def _covariance(ours: Places, theirs: Places) -> float:
    total = COMBINATION_SD**2 if ours == theirs else 0.0
    for move, place in ours.items():
        if move in theirs:
            total += MOVE_SD**2 * NEIGHBOUR_CORRELATION ** abs(place - theirs[move])
    return total


SOURCES_CONSIDERED = 8
OBSERVATIONS_CONSIDERED = 64
CURIOSITY_PER_PLAN_LEFT = 0.6
MOST_CURIOSITY = 3.0
RANDOM_MIXES = 200


@dataclass(frozen=True)
class Tried:
    """A scored Trial that was built from the playbook."""

    plan: str
    trial: str
    choices: Choices
    gain: Interval
    violation: str | None
    """What an audit found against it."""


@dataclass(frozen=True)
class Candidate:
    relation: Relation
    choices: Choices
    sources: tuple[Tried, ...] = ()


def ranked_candidates(
    view: CoordinatorView, playbook: Playbook, leanings: Mapping[str, float], wishes: Wishes
) -> list[Candidate]:
    taken = {frozenset(plan.moves) for plan in view.set_aside}
    if not view.sees_peers:
        drawn = _draws(view, playbook, leanings)
        return _as_wished([each for each in drawn if frozenset(each.choices) not in taken], wishes)
    tried = _tried(view)
    trusted = [each for each in tried if not each.violation]
    beliefs = Beliefs(playbook, leanings, [(each.choices, each.gain) for each in trusted[:OBSERVATIONS_CONSIDERED]])
    curiosity = min(CURIOSITY_PER_PLAN_LEFT * view.plans_left, MOST_CURIOSITY)

    def promise(candidate: Candidate) -> float:
        belief = beliefs.about(candidate.choices)
        return belief.gain + curiosity * belief.sd

    taken |= {*map(frozenset, _planned(view)), *(frozenset(each.choices) for each in tried)}

    def best_first(candidates: Iterator[Candidate]) -> list[Candidate]:
        untried = (each for each in candidates if frozenset(each.choices) not in taken)
        return _as_wished(sorted(untried, key=promise, reverse=True), wishes)

    sources = _best_of_each_plan(view, tried)
    sound = [each for each in sources if not each.violation][:SOURCES_CONSIDERED]
    challenges = best_first(_challenges(view, sources, playbook))[:1]
    return challenges + (best_first(_steps(view, sound, playbook)) or best_first(_mixes(view, playbook)))


def _as_wished(candidates: list[Candidate], wishes: Wishes) -> list[Candidate]:
    """None with an avoided move, and those with the most preferred moves first."""

    def moves(candidate: Candidate) -> set[str]:
        return {choice.move for choice in candidate.choices}

    allowed = [each for each in candidates if not moves(each) & wishes.avoided]
    return sorted(allowed, key=lambda each: -len(moves(each) & wishes.preferred))


def _draws(view: CoordinatorView, playbook: Playbook, leanings: Mapping[str, float]) -> Iterator[Candidate]:
    """For Plans that know nothing of each other, which would all be the same if each took the most promising step.

    Each draws every move's effect from the prior, and makes the moves that would then help.
    """
    dice = random.Random(view.seed)
    for _ in range(RANDOM_MIXES):
        if helpful := [move for move in playbook.moves if dice.gauss(leanings[move.name], 1) > 0]:
            choices = tuple(MoveChoice(move=move.name, value=dice.choice(move.values)) for move in helpful)
            yield Candidate("new", choices)


def _planned(view: CoordinatorView) -> list[Choices]:
    return [*view.archived.values(), *(entry.plan.moves for entry in view.catalog)]


def _tried(view: CoordinatorView) -> list[Tried]:
    """Best first."""
    violations = {item.trial: item.text for entry in view.audits for item in entry.audit.violations}
    place = {entry.trial: index for index, entry in enumerate(view.ranking)}
    tried = [
        Tried(entry.id, outcome.trial, choices, gain.of(view.task.order[0]), violations.get(outcome.trial))
        for entry in view.catalog
        for trial in entry.trials
        if (outcome := trial.outcome).trial in place
        and (gain := outcome.against_baseline)
        # A model that builds a Plan of moves writes its own code for them.
        and (choices := (trial.strategy and trial.strategy.moves) or entry.plan.moves)
    ]
    return sorted(tried, key=lambda each: place[each.trial])


def _best_of_each_plan(view: CoordinatorView, tried: list[Tried]) -> list[Tried]:
    finished = {entry.id for entry in view.catalog if entry.finished}
    best: dict[str, Tried] = {}
    for each in tried:
        if each.plan in finished:
            best.setdefault(each.plan, each)
    return list(best.values())


def _challenges(view: CoordinatorView, sources: list[Tried], playbook: Playbook) -> Iterator[Candidate]:
    """A gain that an audit faulted is tested once before anything else, and nothing is built on it."""
    challenges = [entry for entry in view.catalog if entry.plan.relation == "contradict"]
    settled = {entry.id for entry in challenges} | {entry.plan.sources[0] for entry in challenges}
    for source in sources:
        if source.violation and source.gain.value > 0 and source.plan not in settled:
            for choices in neighbours(source.choices, playbook):
                yield Candidate("contradict", choices, (source,))


def _steps(view: CoordinatorView, sources: list[Tried], playbook: Playbook) -> Iterator[Candidate]:
    """One step from what is known: an untried move, another value, one move fewer, or two gains together."""
    used = {choice.move for choices in _planned(view) for choice in choices}
    for move in playbook.moves:
        if move.name not in used:
            untried = MoveChoice(move=move.name, value=move.values[len(move.values) // 2])
            yield Candidate("new", (untried,))
            # Alone, it could never promise as much as tuning a leader that is far ahead.
            yield from (
                Candidate("revisit", (*each.choices, untried), (each,)) for each in sources[:1] if each.gain.value > 0
            )
    for source in sources:
        for choices in neighbours(source.choices, playbook):
            yield Candidate("revisit" if source.gain.value > 0 else "contradict", choices, (source,))
        for fewer in combinations(source.choices, len(source.choices) - 1):
            if fewer:
                yield Candidate("contradict", fewer, (source,))
    for first, second in combinations([source for source in sources if source.gain.value > 0], 2):
        own = {choice.move for choice in first.choices}
        if added := tuple(choice for choice in second.choices if choice.move not in own):
            yield Candidate("combine", first.choices + added, (first, second))


def _mixes(view: CoordinatorView, playbook: Playbook) -> Iterator[Candidate]:
    """Jumps, for when every single step has been taken."""
    dice = random.Random(view.seed)
    for _ in range(RANDOM_MIXES):
        moves = dice.sample(playbook.moves, dice.randint(1, len(playbook.moves)))
        yield Candidate("new", tuple(MoveChoice(move=move.name, value=dice.choice(move.values)) for move in moves))
