"""The plain values that a reward strategy is given, and the reading of what it returns."""

import reprlib
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from pydantic import JsonValue

from ade.errors import StrategyError
from ade.records.problems import Group, Rollout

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
