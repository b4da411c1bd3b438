"""From a group's rewards to what the optimizer is told."""

import math
from collections.abc import Sequence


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
