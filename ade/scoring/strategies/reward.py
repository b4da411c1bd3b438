"""A reward strategy in its sandbox: what it is given, the checks on what it returns, and the advantages that follow."""

import math
import reprlib
import statistics
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import product
from operator import itemgetter
from typing import Self

from pydantic import JsonValue

from ade.errors import StrategyError
from ade.records.problems import Group, Rollout
from ade.records.recipe import Scoring
from ade.sandbox.process import CallFailed, Sandbox

INPUT_SCHEMA = "ade.group_credit_input.v3"
SCORE_FIELDS = {"schema_version", "score", "outcome_score", "artifact_projection", "rule_evidence"}
RULE_STATUSES = ("available", "unavailable", "not_configured")
DECISION_MODES = ("shaped", "identity", "abstained")
SHORT_FORM = 'Return {"rewards": {record["record_id"]: reward, ...}}, with one entry for each record.'


@dataclass(frozen=True)
class ResponseScore:
    """What `compute_score` said about one response."""

    score: float
    rule_status: str = "not_configured"
    rule_value: float | None = None


def score_arguments(group: Group, rollout: Rollout) -> tuple[JsonValue, ...]:
    return group.problem, rollout.text, rollout.answer or "", rollout.score, rollout.tokens, group.max_tokens


def group_input(group: Group, scores: Sequence[ResponseScore], record_ids: Sequence[int]) -> JsonValue:
    records = [
        _record(record_id, rollout, score, group.max_tokens)
        for record_id, rollout, score in zip(record_ids, group.rollouts, scores, strict=True)
    ]
    return {
        "schema_version": INPUT_SCHEMA,
        "group_type": group.kind,
        "problem": group.problem,
        "records": records,
    }


def _record(record_id: int, rollout: Rollout, score: ResponseScore, max_tokens: int) -> JsonValue:
    process = rollout.process
    return {
        "record_id": record_id,
        "response": rollout.text,
        "extracted_answer": rollout.answer,
        "is_correct": rollout.correct,
        "outcome_score": rollout.score,
        "pre_group_reward": score.score,
        **({"episode": rollout.episode.for_strategies} if rollout.episode else {}),
        "evidence": {
            "outcome": {"status": "authoritative", "value": rollout.score},
            "process": {
                "status": "available" if process else "unavailable",
                "dimensions": process.model_dump() if process else None,
            },
            "rule_based": {"status": score.rule_status, "value": score.rule_value},
            "response_length": {"status": "authoritative", "value": rollout.tokens, "maximum": max_tokens},
        },
    }


def read_score(output: JsonValue, rollout: Rollout) -> ResponseScore:
    # Without a score, an unknown field is more likely a misspelt one than a wish for the default.
    if not isinstance(output, dict) or ("score" not in output and not output.keys() <= SCORE_FIELDS):
        raise StrategyError(f'`compute_score` returned {reprlib.repr(output)}. Return a dict such as {{"score": 1.0}}.')
    score = _finite(output.get("score", rollout.score), "`compute_score` returned the score")
    match output.get("rule_evidence"):
        case None:
            return ResponseScore(score)
        case {"status": "available", "value": value}:
            return ResponseScore(score, "available", _finite(value, "`compute_score` returned the rule evidence"))
        case {"status": "unavailable" | "not_configured" as status}:
            return ResponseScore(score, str(status))
        case evidence:
            raise StrategyError(
                f"`compute_score` returned the `rule_evidence` {reprlib.repr(evidence)}. "
                f'Use {{"status": "available", "value": 0.5}}; the statuses are {", ".join(RULE_STATUSES)}.'
            )


def read_rewards(output: JsonValue, record_ids: Sequence[int]) -> tuple[float, ...]:
    """The rewards in the order of `record_ids`, from either form of output."""
    pairs = _assigned_pairs(output)
    given = Counter(record_id for record_id, _ in pairs)
    wanted = Counter(map(str, record_ids))
    if given != wanted:
        wrong_ids = {"no reward for": wanted - given, "a reward for unknown or repeated": given - wanted}
        faults = [f"{fault} record ids {reprlib.repr(list(ids))}" for fault, ids in wrong_ids.items() if ids]
        raise StrategyError(f"`assign_group_credit` returned {' and '.join(faults)}. {SHORT_FORM}")
    rewards = dict(pairs)
    return tuple(_reward(rewards[str(record_id)], record_id) for record_id in record_ids)


def _assigned_pairs(output: JsonValue) -> list[tuple[str, JsonValue]]:
    """Ids are compared as strings, which is what JSON makes of a dict's integer keys."""
    match output:
        case {"rewards": _, "assignments": _}:
            raise StrategyError("`assign_group_credit` returned both `rewards` and `assignments`. Return only one.")
        case {"rewards": dict(rewards)}:
            return list(rewards.items())
        case {"assignments": list(assignments)} if isinstance(output, dict):
            _check_decision(output.get("decision"))
            return [_assigned_pair(assignment) for assignment in assignments]
    raise StrategyError(f"`assign_group_credit` returned {reprlib.repr(output)}. {SHORT_FORM}")


def _assigned_pair(assignment: JsonValue) -> tuple[str, JsonValue]:
    match assignment:
        case {"record_id": record_id, "training_reward": reward}:
            return str(record_id), reward
    raise StrategyError(
        f"`assign_group_credit` returned the assignment {reprlib.repr(assignment)}. "
        "Give each one a `record_id` and a `training_reward`."
    )


def _check_decision(decision: JsonValue) -> None:
    match decision:
        case {"mode": mode, "reason_code": str(), "evidence_sources": list(), "process_dimensions": list()}:
            if mode in DECISION_MODES:
                return
    raise StrategyError(
        f"`assign_group_credit` returned `assignments` with the `decision` {reprlib.repr(decision)}. A decision has a "
        f"`mode` ({', '.join(DECISION_MODES)}), a `reason_code`, and the lists `evidence_sources` and "
        "`process_dimensions`."
    )


def _reward(value: JsonValue, record_id: int) -> float:
    subject = f"`assign_group_credit` gave record {record_id} the reward"
    reward = _finite(value, subject)
    if not 0 <= reward <= 1:
        raise StrategyError(f"{subject} {reward}, outside [0, 1]. Scale or clip rewards into that range.")
    return reward


def _finite(value: JsonValue, subject: str) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise StrategyError(f"{subject} {reprlib.repr(value)}, which is not a number. Return a float.")
    if not abs(value) <= sys.float_info.max:  # Unlike isfinite, this also takes an integer too large for a float.
        shown = reprlib.repr(value).replace("nan", "NaN")
        raise StrategyError(
            f"{subject} {shown}, which is not finite. Look for a division by zero, as by the spread of equal values."
        )
    return float(value)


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


def advantages(rewards: Sequence[float], std_floor: float) -> list[float]:
    """`(r - mean) / max(std, floor)` with the unbiased std, and exactly zero when all rewards are equal."""
    if len(set(rewards)) <= 1:
        return [0.0] * len(rewards)
    mean = math.fsum(rewards) / len(rewards)
    deviations = [reward - mean for reward in rewards]
    # hypot does not square, so tiny deviations keep their size; the last term only rules out a division by zero.
    std = math.hypot(*deviations) / math.sqrt(len(rewards) - 1)
    scale = max(std, std_floor, math.ulp(0.0))
    return [deviation / scale for deviation in deviations]
