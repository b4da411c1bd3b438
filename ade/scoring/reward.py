"""The reward contract: a strategy in its sandbox turns groups of graded responses into checked rewards."""

import math
import statistics
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import product
from operator import itemgetter
from typing import Self

from pydantic import JsonValue

from ade.errors import StrategyError
from ade.records.problems import Group, Rollout
from ade.records.recipe import Scoring
from ade.sandbox.process import CallFailed, Sandbox
from ade.scoring.reward_formats import (
    ResponseScore,
    group_input,
    read_rewards,
    read_score,
    score_arguments,
)

ASSIGN = "assign_group_credit"
SCORE = "compute_score"
SHOWN_RESPONSES = 16
SHOWN_CHARACTERS = 40
ROUNDING = 1e-12


class RewardStrategy:
    def __init__(self, source: str, scoring: Scoring, lifetime_s: float = math.inf) -> None:
        self._scoring = scoring
        self._sandbox = Sandbox(source, scoring.sandbox, lifetime_s)
        if ASSIGN not in self._sandbox.functions:
            self.close()
            raise StrategyError(f"strategy.py does not define `{ASSIGN}`. Add `def {ASSIGN}(group_input):` to it.")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def alive(self) -> bool:
        return self._sandbox.alive

    def close(self) -> None:
        self._sandbox.close()

    def rewards(self, groups: Sequence[Group]) -> list[tuple[float, ...]]:
        """For each group, the rewards of its rollouts in order. Every rollout must have been graded."""
        rewards = self.assigned(groups)
        for group, group_rewards in zip(groups, rewards, strict=True):
            if fault := sign_fault(group, group_rewards, self._scoring):
                raise StrategyError(fault)
        return rewards

    def assigned(self, groups: Sequence[Group], first_id: int = 0) -> list[tuple[float, ...]]:
        """As `rewards`, but without the sign rule. Record ids count up from `first_id`, and wrap around."""
        filled = [group for group in groups if group.rollouts]
        ids = [[(first_id + at) % len(group.rollouts) for at in range(len(group.rollouts))] for group in filled]
        calls = [(group_input(*parts),) for parts in zip(filled, self._scores(filled), ids, strict=True)]
        rewards = []
        for group, record_ids, output in zip(filled, ids, self._call(ASSIGN, calls, filled), strict=True):
            with _naming(group):
                rewards.append(read_rewards(output, record_ids))
        in_order = iter(rewards)
        return [next(in_order) if group.rollouts else () for group in groups]

    def _scores(self, groups: Sequence[Group]) -> list[list[ResponseScore]]:
        if SCORE not in self._sandbox.functions:
            return [[ResponseScore(rollout.score) for rollout in group.rollouts] for group in groups]
        # Siblings often repeat each other, and the contract promises the same output for the same arguments.
        distinct = {score_arguments(group, rollout): group for group in groups for rollout in group.rollouts}
        outputs = dict(zip(distinct, self._call(SCORE, list(distinct), list(distinct.values())), strict=True))
        scores = []
        for group in groups:
            with _naming(group):
                scores.append([read_score(outputs[score_arguments(group, item)], item) for item in group.rollouts])
        return scores

    def _call(self, name: str, calls: Sequence[Sequence[JsonValue]], groups: Sequence[Group]) -> list[JsonValue]:
        try:
            return self._sandbox.call_many(name, calls)
        except CallFailed as error:
            raise StrategyError(f"{error}\n{describe_group(groups[error.index])}") from None


@contextmanager
def _naming(group: Group) -> Iterator[None]:
    try:
        yield
    except StrategyError as error:
        raise StrategyError(f"{error}\n{describe_group(group)}") from None


def sign_fault(group: Group, rewards: Sequence[float], scoring: Scoring) -> str | None:
    """How these rewards break the sign rule, if they do. Only a mixed group can.

    Shaping with a weight under 1/G can reorder scores that are less than 1/(G-1) apart, and move one that is within
    1/G of the mean across it. The rule allows that much and no more. Right and wrong are never so close.
    """
    if group.kind != "mixed":
        return None
    if scoring.sign_rule == "rank":
        breach, most = _order_breach(group, rewards), f"1/{len(rewards)}" if _has_partial_credit(group) else "1/2"
    else:
        breach, most = _mean_breach(group, rewards) or _order_breach(group, rewards), f"1/{len(rewards)}"
    if breach is None:
        return None
    cure = f"In mixed groups, keep the weight of all evidence other than the outcome below {most}."
    return f"The rewards break the sign rule ({scoring.sign_rule}): {breach}. {cure}\n{describe_group(group, rewards)}"


def _mean_breach(group: Group, rewards: Sequence[float]) -> str | None:
    mean, mean_score = statistics.fmean(rewards), statistics.fmean(rollout.score for rollout in group.rollouts)
    margin = 1 / len(rewards) - ROUNDING
    rising = sorted(zip(rewards, group.rollouts, strict=True), key=itemgetter(0))
    for reward, rollout in rising:
        if rollout.score - mean_score >= margin and reward <= mean:
            return f"a {_verdict(rollout)} response got {reward:.6g}, not above the group's mean of {mean:.6g}"
    for reward, rollout in reversed(rising):
        if mean_score - rollout.score >= margin and reward > mean:
            return f"a {_verdict(rollout)} response got {reward:.6g}, above the group's mean of {mean:.6g}"
    return None


def _order_breach(group: Group, rewards: Sequence[float]) -> str | None:
    margin = 1 / (len(rewards) - 1) - ROUNDING
    rising = sorted(zip(rewards, group.rollouts, strict=True), key=itemgetter(0))
    for (less, better), (more, worse) in product(rising, rising[::-1]):
        if less <= more and better.score - worse.score >= margin:
            return f"a {_verdict(better)} response got {less:.6g}, no more than a {_verdict(worse)} one's {more:.6g}"
    return None


def _has_partial_credit(group: Group) -> bool:
    return any(0 < rollout.score < 1 for rollout in group.rollouts)


def _verdict(rollout: Rollout) -> str:
    if rollout.credit is not None and 0 < rollout.credit < 1:
        return f"partly right ({rollout.credit:.3g})"
    return "correct" if rollout.correct else "wrong"


def describe_group(group: Group, rewards: Sequence[float] | None = None) -> str:
    """Enough of a group for an author to rebuild the case."""
    size = len(group.rollouts)
    correct = sum(bool(rollout.correct) for rollout in group.rollouts)
    lines = [f"The group, {correct} correct of {size}, for {_excerpt(group.problem)}:"]
    for at, rollout in enumerate(group.rollouts[:SHOWN_RESPONSES]):
        reward = f" -> {rewards[at]:.6g}" if rewards else ""
        lines.append(f"  {at}: {_describe_rollout(rollout, group.max_tokens)}{reward}")
    if size > SHOWN_RESPONSES:
        lines.append(f"  and {size - SHOWN_RESPONSES} more")
    return "\n".join(lines)


def _describe_rollout(rollout: Rollout, max_tokens: int) -> str:
    verdict = _verdict(rollout)
    process = "unavailable"
    if rollout.process:
        process = "/".join(f"{value:.2g}" for value in rollout.process.model_dump().values())
    return f"{verdict}, process {process}, {rollout.tokens} of {max_tokens} tokens, {_excerpt(rollout.text)}"


def _excerpt(text: str) -> str:
    return repr(text if len(text) <= SHOWN_CHARACTERS else text[:SHOWN_CHARACTERS] + "...")
