"""The pool as a selector sees it. These fields are public API."""

from ade.records.evidence import Fields
from ade.records.trajectories import Trajectory
from ade.tasks.contract import Pool

UNLABELED = "unlabeled"
LENGTH_BINS = {4096: "le_4096", 8192: "4097_8192", 16384: "8193_16384"}
LONGEST_BIN = "gt_16384"


def inventory(pool: Pool) -> list[Fields]:
    measured = {name: row.model_dump(mode="json") for name, row in pool.features.items()}
    return [_candidate(each, pool.tokens[each.id]) | measured.get(each.id, {}) for each in pool.trajectories]


def _candidate(trajectory: Trajectory, tokens: int) -> Fields:
    example: Fields = {
        "trajectory_id": trajectory.id,
        "conversations": [{"from": turn.role, "value": turn.text} for turn in trajectory.turns],
    }
    return {
        "candidate_id": trajectory.id,
        "problem_id": trajectory.problem_id,
        "trajectory_ids": [trajectory.id],
        "token_count": tokens,
        "domain": trajectory.domain or UNLABELED,
        "difficulty": trajectory.difficulty or UNLABELED,
        "length_bin": next((name for most, name in LENGTH_BINS.items() if tokens <= most), LONGEST_BIN),
        "training_examples": [example],
    }
