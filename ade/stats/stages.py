"""A test that adds pairs of seeds until its answer is clear, and stays valid however often it is taken up again.

Each stage may err upwards with a chance that is fixed before any score exists, and those chances add up to 5% over
all the stages that could ever be. So no rule for stopping or for going on can make a false gain likelier than that.
"""

from typing import NamedTuple

from ade.records.verdicts import Interval
from ade.stats.intervals import TAIL

FIRST_STAGE = 3
EARLY = LATER = TAIL / 2
"""Shared by the stages before the planned one, and by all later tests."""


class Stage(NamedTuple):
    seeds: int
    tail: float

    @property
    def level(self) -> float:
        """Of its interval."""
        return 1 - 2 * self.tail


def stages(planned: int, earlier_tests: int = 0, share: float = 1.0) -> list[Stage]:
    """`share` is for one of several comparisons, which divide the chance of an error among them."""
    if earlier_tests:
        # Over k = 1, 2, ..., the terms 1 / (k (k + 1)) add up to 1.
        return [Stage(planned, share * LATER / (earlier_tests * (earlier_tests + 1)))]
    early = sorted(each for each in {FIRST_STAGE, (FIRST_STAGE + planned + 1) // 2} if each < planned)
    return [*(Stage(each, share * EARLY / len(early)) for each in early), Stage(planned, share * TAIL)]


def is_clear(delta: Interval, smallest_gain: float) -> bool:
    """There is a gain, or none that is worth having."""
    return delta.low > 0 or delta.high < smallest_gain


def stages_among(comparisons: int, planned: int, earlier_tests: int = 0) -> list[Stage]:
    """For several arms beside one reference, where a false loss counts too. All their errors together risk 5%."""
    return stages(planned, earlier_tests, share=1 / (2 * comparisons))


def is_settled(delta: Interval, smallest_gain: float) -> bool:
    """The arm is better, or worse, or too near the reference to matter."""
    return delta.low > 0 or delta.high < 0 or max(-delta.low, delta.high) < smallest_gain
