"""Admission of a reward strategy: it is run on made-up groups, and each broken promise is worded for its author."""

import math
from collections.abc import Iterator, Sequence

from ade.errors import StrategyError
from ade.records.problems import Group, Process, Rollout
from ade.records.recipe import Scoring
from ade.scoring.reward import RewardStrategy, describe_group, sign_fault
from ade.tasks.reward.probe_groups import (
    extreme_groups,
    partly_right_groups,
    unjudged_groups,
    varied_groups,
    without_sums,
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
    return families if scoring.judge.arithmetic else [without_sums(family) for family in families]


def reads_process(source: str, scoring: Scoring, group_size: int, max_tokens: int) -> bool:
    """Whether the strategy's rewards depend on the Judge's scores."""

    def reversed_(rollout: Rollout) -> Rollout:
        assert rollout.process
        return rollout.model_copy(update={"process": Process(**{name: 1 - score for name, score in rollout.process})})

    groups = varied_groups(group_size, max_tokens)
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
