import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ade.scoring.strategies.reward import advantages

rewards = st.floats(0, 1)


def test_the_std_is_the_unbiased_one():
    assert advantages([1, 0, 0, 0], 0.05) == [1.5, -0.5, -0.5, -0.5]


def test_the_floor_keeps_near_ties_small():
    assert advantages([0.501, 0.499], 0.05) == pytest.approx([0.02, -0.02])


@given(rewards, st.integers(0, 16), st.sampled_from([0, 0.05]))
def test_equal_rewards_give_exactly_zero(reward, size, floor):
    assert advantages([reward] * size, floor) == [0.0] * size


@given(st.lists(rewards, min_size=2, max_size=16))
def test_it_agrees_with_numpy(values):
    expected = (np.array(values) - np.mean(values)) / max(np.std(values, ddof=1), 0.05)
    assert advantages(values, 0.05) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("tiny", [1e-200, 5e-324])
def test_the_smallest_spread_stays_finite_without_a_floor(tiny):
    result = advantages([tiny, *[0] * 7], 0)
    assert result[0] > 0
    assert all(map(math.isfinite, result))
