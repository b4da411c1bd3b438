import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats as scipy_stats

from ade import stats
from ade.records.verdicts import Interval


def draw(dice, seeds, problems, gain=0.0, seed_sd=1.0, difficulty=None):
    difficulty = dice.uniform(0.2, 0.8, problems) if difficulty is None else difficulty
    chance = difficulty + (gain + dice.normal(0, seed_sd, (seeds, 1))) / 100
    return 100 * dice.binomial(3, np.clip(chance, 0, 1)) / 3


def test_with_one_seed_the_interval_is_the_paired_t_interval_and_says_sampling_only():
    dice = np.random.default_rng(0)
    ours, theirs = draw(dice, 1, 40), draw(dice, 1, 40)
    expected = scipy_stats.ttest_rel(ours[0], theirs[0]).confidence_interval()
    interval = stats.compare(stats.Arm([ours]), stats.Arm([theirs]))
    assert (interval.low, interval.high) == pytest.approx(tuple(expected))
    assert interval.covers == "sampling_only"


def test_with_seed_noise_alone_the_interval_is_welchs():
    ours, theirs = np.array([50.0, 53, 51, 55]), np.array([48.0, 49, 47])
    expected = scipy_stats.ttest_ind(ours, theirs, equal_var=False).confidence_interval()
    interval = stats.compare(*(stats.Arm([np.tile(means[:, None], 3000)]) for means in (ours, theirs)))
    assert (interval.low, interval.high) == pytest.approx(tuple(expected))


def test_a_trial_with_one_seed_borrows_the_baselines_seed_noise():
    dice = np.random.default_rng(1)
    difficulty = dice.uniform(0.2, 0.8, 500)
    trial, baseline = (stats.Arm([draw(dice, n, 500, seed_sd=5, difficulty=difficulty)]) for n in (1, 5))
    alone = stats.compare(trial, stats.Arm([baseline.sets[0][:1]]))
    borrowed = stats.compare(trial, stats.Arm([baseline.sets[0][:1]]), seeded=baseline)
    assert borrowed.covers == "seeds_and_sampling"
    assert borrowed.high - borrowed.low > 2 * (alone.high - alone.low)


def test_the_macro_score_weighs_sets_equally_whatever_their_size():
    ours = stats.Arm([np.full((1, 2), 100.0), np.zeros((1, 98))])
    assert stats.compare(ours, stats.Arm([np.zeros((1, 2)), np.zeros((1, 98))])).value == 50


def test_nearly_equal_trials_get_a_modest_interval_when_two_baseline_seeds_happen_to_agree():
    dice = np.random.default_rng(2)
    seed = draw(dice, 1, 500)
    baseline = np.vstack([seed, dice.permutation(seed[0])])
    baseline[1, :20] = 100
    twin = seed.copy()
    twin[0, 0] = 100 - twin[0, 0]
    interval = stats.compare(stats.Arm([seed]), stats.Arm([twin]), seeded=stats.Arm([baseline]))
    assert interval.high - interval.low < 50


@pytest.mark.parametrize(("gain", "lowest", "highest"), [(0, 0.0, 0.05), (3, 0.8, 1.0)])
def test_the_verdict_rarely_confirms_nothing_and_usually_confirms_three_points(gain, lowest, highest):
    dice, confirmed = np.random.default_rng(3), 0
    for _ in range(400):
        difficulty = dice.uniform(0.2, 0.8, 2000)
        arms = (stats.Arm([draw(dice, 5, 2000, each, difficulty=difficulty)]) for each in (gain, 0))
        confirmed += stats.verdict(stats.compare(*arms)) == "confirmed"
    assert lowest <= confirmed / 400 <= highest


def test_the_seeds_and_problems_said_to_settle_a_gain_do_settle_it():
    dice = np.random.default_rng(4)

    def arms(seeds, problems, gain):
        difficulty = dice.uniform(0.2, 0.8, problems)
        return [stats.Arm([draw(dice, seeds, problems, each, 3, difficulty)]) for each in (gain, 0)]

    advice = stats.settling(*arms(12, 500, 1.5))
    verdicts = [stats.verdict(stats.compare(*arms(advice.seeds, advice.problems, advice.gain))) for _ in range(100)]
    assert advice.seeds > 12
    assert verdicts.count("confirmed") >= 60


@pytest.mark.parametrize(
    ("low", "high", "verdict"), [(0.1, 2, "confirmed"), (0, 2, "not_confirmed"), (-2, -0.1, "worse")]
)
def test_the_verdict_follows_the_interval(low, high, verdict):
    assert stats.verdict(Interval(value=(low + high) / 2, low=low, high=high, covers="sampling_only")) == verdict


@given(st.integers(0, 2**32), st.integers(2, 4), st.integers(2, 12), st.floats(0, 30))
def test_swapping_the_arms_mirrors_the_interval_and_advice_is_always_found(seed, seeds, problems, seed_sd):
    dice = np.random.default_rng(seed)
    ours, theirs = (stats.Arm([draw(dice, seeds, problems, seed_sd=seed_sd)]) for _ in range(2))
    forward, backward = stats.compare(ours, theirs), stats.compare(theirs, ours)
    assert forward.low <= forward.value <= forward.high
    assert (forward.low, forward.high) == pytest.approx((-backward.high, -backward.low))
    assert stats.settling(ours, theirs).seeds > seeds


def test_arms_that_agree_on_every_problem_still_leave_room_for_a_difference():
    same = stats.Arm([np.array([[0.0, 100.0] * 10])])
    assert (stats.compare(same, same).low, stats.compare(same, same).high) == (-15, 15)


def test_no_interval_allows_more_than_the_whole_scale():
    wild = stats.Arm([np.array([[100.0, 100.0], [0.0, 0.0]])])
    delta = stats.compare(wild, stats.Arm([np.zeros((2, 2))]))
    assert (delta.low, delta.value, delta.high) == (-100, 50, 100)
