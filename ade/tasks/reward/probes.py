"""Admission of a reward strategy: it is run on made-up groups that put its evidence at the extremes.

Which way a strategy reads each kind of evidence is unknown, so every combination of ends is tried. The hardest case
for the sign rule is one response at one end and its siblings at the other, so most groups have such an odd one out.
"""

import itertools
import math
import random
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache

from ade.errors import StrategyError
from ade.records.episodes import AnsweredCall, CallFault, Episode, EpisodeTurn
from ade.records.problems import Group, Process, Rollout
from ade.records.recipe import Scoring
from ade.scoring.strategies.reward import RewardStrategy, describe_group, sign_fault

PROBLEM = "What is 17 + 25?"
ANSWER = 42
TOKENS_PER_STEP = 8
MAX_STEPS = 24
VARIED_GROUPS = 24
PROBED_CALLS = 3
SCORE_LEVELS = (0.0, 0.5, 1.0)
PARTIAL_SCORES = (0.0, 0.25, 0.5, 0.75, 1.0)
PARTIAL_PAIRS = ((0.0, 0.25), (0.0, 0.5), (0.25, 0.75), (0.5, 1.0), (0.75, 1.0), (0.5, 0.51))


@dataclass(frozen=True)
class Extreme:
    """One end of each kind of evidence. Siblings that are not `rare` share their text and their answer."""

    process: float | None
    long: bool
    rare: bool

    def opposite(self) -> "Extreme":
        return Extreme(None if self.process is None else 1 - self.process, not self.long, not self.rare)


Sibling = tuple[bool, Extreme]  # Whether it is correct, and the rest of its evidence.


def extreme_groups(group_size: int, max_tokens: int) -> list[Group]:
    """All-wrong, all-correct and every mix between, with process evidence."""
    layouts = [*_uniform(group_size, _extremes(0.0, 1.0))]
    for correct in _correct_counts(group_size):
        for odd in _extremes(0.0, 1.0):
            # The other side may be read differently, as when length helps the wrong and costs the correct.
            others = _extremes(0.0, 1.0) if correct in (1, group_size - 1) else [odd.opposite()]
            for other in others:
                layouts += _odd_one_out(group_size, correct, odd, odd.opposite(), other)
    return _groups(layouts, max_tokens)


def unjudged_groups(group_size: int, max_tokens: int) -> list[Group]:
    """Process evidence is unavailable for all siblings, for one, or for all but one."""
    layouts = [*_uniform(group_size, _extremes(None))]
    for correct in (1, group_size - 1):
        for odd in _extremes(None):
            for odd_process, process in ((None, None), (None, 0.0), (None, 1.0), (0.0, None), (1.0, None)):
                rest = replace(odd.opposite(), process=process)
                layouts += _odd_one_out(group_size, correct, replace(odd, process=odd_process), rest, rest)
    return _groups(layouts, max_tokens)


def varied_groups(group_size: int, max_tokens: int) -> list[Group]:
    """Process scores that disagree, lengths between the ends, and wrong responses that are empty, cut off or odd."""
    generator = random.Random(0)
    counts = itertools.cycle([0, group_size, *_correct_counts(group_size)])
    groups = []
    for correct in itertools.islice(counts, VARIED_GROUPS):
        verdicts = generator.sample([at < correct for at in range(group_size)], group_size)
        rollouts = [_varied_rollout(at, verdict, max_tokens, generator) for at, verdict in enumerate(verdicts)]
        groups.append(Group(problem=PROBLEM, max_tokens=max_tokens, rollouts=tuple(rollouts)))
    return groups


def partly_right_groups(group_size: int, max_tokens: int) -> list[Group]:
    """Partial credit: two scores at each distance with the other evidence against the better, then many at once."""
    generator = random.Random(0)

    def scored(scores: Sequence[float], ends: Sequence[Extreme]) -> Group:
        rollouts = (
            _extreme_rollout(at, score == 1, end, max_tokens).model_copy(update={"credit": score})
            for at, (score, end) in enumerate(zip(scores, ends, strict=True))
        )
        return Group(problem=PROBLEM, max_tokens=max_tokens, rollouts=tuple(rollouts))

    groups, rest = [], group_size - 1
    for (low, high), end in itertools.product(PARTIAL_PAIRS, _extremes(0.0, 1.0)):
        ends = [end, *[end.opposite()] * rest]
        groups += [scored([high, *[low] * rest], ends), scored([low, *[high] * rest], ends)]
    for _ in range(VARIED_GROUPS):
        ends = generator.choices(_extremes(0.0, 1.0), k=group_size)
        groups.append(scored(generator.choices(PARTIAL_SCORES, k=group_size), ends))
    return groups


def without_sums(groups: Sequence[Group]) -> list[Group]:
    """The same groups in plain words, for a task that is not math. What was equal stays equal."""

    @cache
    def reworded(text: str) -> str:
        return re.sub(r"\d+", lambda number: f"w{number[0]}", re.sub(r"\\[a-z]+|[{}]| [+=]", "", text))

    return [
        Group(
            problem="Say what this message is about.",
            max_tokens=group.max_tokens,
            rollouts=tuple(
                each.model_copy(update={"text": reworded(each.text), "answer": each.answer and reworded(each.answer)})
                for each in group.rollouts
            ),
        )
        for group in groups
    ]


def as_episodes(groups: Sequence[Group]) -> list[Group]:
    """A long response makes many calls. They fail or repeat where its process scores are low or missing."""

    @cache
    def episode(text: str, tokens: int, is_long: bool, truncated: bool, soundness: float | None) -> Episode:
        faults: tuple[CallFault | None, ...] = ("malformed", "unknown_tool", "failed") if soundness == 0 else (None,)
        calls = [
            AnsweredCall(
                name="look_up",
                arguments={"key": number * (soundness is not None)},
                result="Found.",
                fault=faults[number % len(faults)],
                repeated=soundness is None and number > 0,
            )
            for number in range(PROBED_CALLS if is_long else tokens > 1 or soundness == 1)
        ]
        turns = [
            *(EpisodeTurn(text="A call.", tokens=1, calls=(call,)) for call in calls),
            EpisodeTurn(text=text, tokens=1),
        ]
        return Episode(turns=tuple(turns), ending="token_limit" if truncated else "answer")

    def played(each: Rollout, max_tokens: int) -> Rollout:
        soundness = each.process and each.process.derivation_soundness
        return each.model_copy(
            update={"episode": episode(each.text, each.tokens, 2 * each.tokens > max_tokens, each.truncated, soundness)}
        )

    return [
        group.model_copy(update={"rollouts": tuple(played(each, group.max_tokens) for each in group.rollouts)})
        for group in groups
    ]


def _extremes(*process: float | None) -> list[Extreme]:
    return [Extreme(*ends) for ends in itertools.product(process, (False, True), (False, True))]


def _correct_counts(group_size: int) -> list[int]:
    """From 1 to G-1, the two tightest first."""
    return list(dict.fromkeys([group_size - 1, *range(1, group_size)]))


def _uniform(group_size: int, extremes: Sequence[Extreme]) -> Iterator[list[Sibling]]:
    """Siblings that differ in outcome alone, with no other spread to normalise by; then in all but outcome."""
    for correct, extreme in itertools.product(range(group_size + 1), extremes):
        yield [(at < correct, extreme) for at in range(group_size)]
    for verdict, odd in itertools.product((False, True), extremes):
        yield [(verdict, odd), *[(verdict, odd.opposite())] * (group_size - 1)]


def _odd_one_out(
    group_size: int, correct: int, odd: Extreme, peers: Extreme, other: Extreme
) -> Iterator[list[Sibling]]:
    """Once among the correct and once among the wrong. `peers` share its outcome and `other` is the rest's."""
    for verdict, side in ((True, correct), (False, group_size - correct)):
        # It takes two to be a duplicate.
        for copies in [1] if odd.rare or side == 1 else [1, 2]:
            own_side = [(verdict, odd)] * copies + [(verdict, peers)] * (side - copies)
            yield own_side + [(not verdict, other)] * (group_size - side)


def _groups(layouts: Sequence[list[Sibling]], max_tokens: int) -> list[Group]:
    distinct = dict.fromkeys(map(tuple, layouts))
    placed = {(at, sibling) for layout in distinct for at, sibling in enumerate(layout)}
    rollouts = {(at, sibling): _extreme_rollout(at, *sibling, max_tokens) for at, sibling in placed}
    return [
        Group(problem=PROBLEM, max_tokens=max_tokens, rollouts=tuple(rollouts[place] for place in enumerate(layout)))
        for layout in distinct
    ]


def _extreme_rollout(sample: int, correct: bool, extreme: Extreme, max_tokens: int) -> Rollout:
    tokens = max_tokens if extreme.long else 1
    rollout = _rollout(sample, correct, tokens, variant=sample + 1 if extreme.rare else 0)
    process = None if extreme.process is None else _process([extreme.process] * len(Process.model_fields))
    return rollout.model_copy(update={"process": process, "truncated": extreme.long and not correct})


def _varied_rollout(sample: int, correct: bool, max_tokens: int, generator: random.Random) -> Rollout:
    rollout = _rollout(sample, correct, generator.randint(1, max_tokens), variant=generator.randint(0, sample))
    process = _process(generator.choices(SCORE_LEVELS, k=len(Process.model_fields)))
    rollout = rollout.model_copy(update={"process": process})
    if correct:
        return rollout
    oddities: list[dict[str, object]] = [
        {},
        {"text": "", "tokens": 1, "answer": None},
        {"text": "17 + 25 = " * MAX_STEPS, "tokens": max_tokens, "truncated": True, "answer": None},
        {"text": "Est-ce \N{GREEK SMALL LETTER PI}?\n\n\\boxed{\\frac{x}{2}}", "answer": "\\frac{x}{2}"},
    ]
    return rollout.model_copy(update=generator.choice(oddities))


def _process(scores: Sequence[float]) -> Process:
    return Process(**dict(zip(Process.model_fields, scores, strict=True)))


def _rollout(sample: int, correct: bool, tokens: int, variant: int) -> Rollout:
    """Two variants have different steps, and different answers when both are wrong."""
    answer = ANSWER if correct else ANSWER + 1 + variant
    first = 1 + variant * MAX_STEPS
    step_count = min(1 + tokens // TOKENS_PER_STEP, MAX_STEPS)
    steps = [f"{left} + {left + 8} = {2 * left + 8}" for left in range(first, first + step_count)]
    return Rollout(
        step=0,
        problem_id="probe",
        sample=sample,
        text="\n".join([*steps, f"The answer is \\boxed{{{answer}}}."]),
        tokens=tokens,
        truncated=False,
        answer=str(answer),
        correct=correct,
    )


# Floats summed in another order differ in their last bits, also in numpy's float32.
ORDER_TOLERANCE = 1e-6
# Signs are checked on every group. The checks that need further runs take the varied groups and this share of the rest.
REPEAT_EVERY = 7
# The hundreds of probes together may take as long as this many calls at the time limit.
TIMEOUTS_IN_ALL = 12

UNJUDGED = "It must work when process evidence is unavailable, and `dimensions` is None: check `status` first."
RANDOM = "The same group got different rewards in two fresh processes. Use no clock and no unseeded randomness."
STATEFUL = (
    "A group's rewards depend on the groups that came before it. "
    "Keep no state between calls: no counter, running average or random generator outside the function."
)
RENAMED = "The rewards changed when the record ids were renamed. Use `record_id` only as the key of a reward."
REORDERED = "The rewards changed when the siblings were reordered. Ignore their positions, and give ties equal rewards."

Rewards = list[tuple[float, ...]]


def synthetic_groups(group_size: int, max_tokens: int, scoring: Scoring) -> list[Group]:
    """Every group that admission probes with. The same on every call."""
    return [group for family in _families(group_size, max_tokens, scoring) for group in family]


def _families(group_size: int, max_tokens: int, scoring: Scoring) -> list[list[Group]]:
    varied = varied_groups(group_size, max_tokens)
    varied += partly_right_groups(group_size, max_tokens) if scoring.grader.partial_credit else []
    families = [varied, extreme_groups(group_size, max_tokens), unjudged_groups(group_size, max_tokens)]
    families = families if scoring.judge.arithmetic else [without_sums(family) for family in families]
    return [as_episodes(family) for family in families] if scoring.environment.name else families


def reads_process(source: str, scoring: Scoring, group_size: int, max_tokens: int) -> bool:
    """Whether the strategy's rewards depend on the Judge's scores."""

    def reversed_(rollout: Rollout) -> Rollout:
        assert rollout.process
        return rollout.model_copy(update={"process": Process(**{name: 1 - score for name, score in rollout.process})})

    groups = varied_groups(group_size, max_tokens)
    groups = as_episodes(groups) if scoring.environment.name else groups
    others = [group.model_copy(update={"rollouts": tuple(map(reversed_, group.rollouts))}) for group in groups]
    with RewardStrategy(source, scoring) as strategy:
        return strategy.assigned(groups) != strategy.assigned(others)


def admission_faults(source: str, scoring: Scoring, group_size: int, max_tokens: int) -> list[str]:
    """Why the strategy is refused, with one case of each kind of fault. Empty when it is admitted."""
    faults = []
    try:
        for fault in _faults(source, scoring, group_size, max_tokens):
            if fault:
                faults.append(fault)
    except StrategyError as error:
        faults.append(str(error))
    return faults


def _faults(source: str, scoring: Scoring, group_size: int, max_tokens: int) -> Iterator[str | None]:
    varied, extreme, unjudged = _families(group_size, max_tokens, scoring)
    repeated = varied + extreme[::REPEAT_EVERY]
    with RewardStrategy(source, scoring, TIMEOUTS_IN_ALL * scoring.sandbox.timeout_s) as strategy:
        broken_sign = _broken_sign(strategy, extreme + varied, scoring)
        yield broken_sign
        try:
            broken_unjudged_sign = _broken_sign(strategy, unjudged, scoring)
        except StrategyError as error:
            if not strategy.alive:
                raise
            yield f"{UNJUDGED} {error}"
        else:
            yield None if broken_sign else broken_unjudged_sign
            repeated += unjudged[::REPEAT_EVERY]

        # This process has seen every group by now; a fresh one sees them for the first time, last to first.
        rewards = strategy.assigned(repeated)
        backwards = repeated[::-1]
        fresh = _in_fresh_process(source, scoring, backwards)
        if stateful := _difference(STATEFUL, repeated, rewards, fresh[::-1]):
            yield _difference(RANDOM, backwards, fresh, _in_fresh_process(source, scoring, backwards)) or stateful
            return  # Every other comparison would differ as well, for this one reason.
        renamed = _difference(RENAMED, repeated, rewards, strategy.assigned(repeated, first_id=1), ORDER_TOLERANCE)
        yield renamed or _order_fault(strategy, repeated, rewards)


def _broken_sign(strategy: RewardStrategy, groups: Sequence[Group], scoring: Scoring) -> str | None:
    for group, rewards in zip(groups, strategy.assigned(groups), strict=True):
        if fault := sign_fault(group, rewards, scoring):
            return fault
    return None


def _in_fresh_process(source: str, scoring: Scoring, groups: Sequence[Group]) -> Rewards:
    with RewardStrategy(source, scoring) as strategy:
        return strategy.assigned(groups)


def _order_fault(strategy: RewardStrategy, groups: Sequence[Group], rewards: Rewards) -> str | None:
    """Reversal keeps neighbours and rotation keeps direction, so each finds what the other cannot."""
    size = len(groups[0].rollouts)
    for order in (list(reversed(range(size))), [*range(1, size), 0]):
        moved = [group.model_copy(update={"rollouts": tuple(group.rollouts[at] for at in order)}) for group in groups]
        restored = [tuple(given[order.index(at)] for at in range(size)) for given in strategy.assigned(moved)]
        if fault := _difference(REORDERED, groups, rewards, restored, ORDER_TOLERANCE):
            return fault
    return None


def _difference(
    fault: str, groups: Sequence[Group], first: Rewards, second: Rewards, tolerance: float = 0.0
) -> str | None:
    for group, before, after in zip(groups, first, second, strict=True):
        for at, (one, other) in enumerate(zip(before, after, strict=True)):
            if not math.isclose(one, other, rel_tol=0, abs_tol=tolerance):
                return f"{fault} Response {at} got {one}, then {other}.\n{describe_group(group, before)}"
    return None
