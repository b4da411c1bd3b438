from operator import sub

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats as scipy_stats

from ade import stats
from ade.records.verdicts import Interval
from ade.stats.racing import leader
from ade.stats.stages import stages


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
        return sub(*(stats.Arm([draw(dice, seeds, problems, each, 3, difficulty)]) for each in (gain, 0)))

    advice = stats.settling(arms(12, 500, 1.5))
    verdicts = [stats.verdict(stats.paired(arms(advice.seeds, advice.problems, advice.gain))) for _ in range(100)]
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
    assert stats.settling(ours - theirs).seeds > seeds


def test_arms_that_agree_on_every_problem_still_leave_room_for_a_difference():
    same = stats.Arm([np.array([[0.0, 100.0] * 10])])
    assert (stats.compare(same, same).low, stats.compare(same, same).high) == (-15, 15)


def test_no_interval_allows_more_than_the_whole_scale():
    wild = stats.Arm([np.array([[100.0, 100.0], [0.0, 0.0]])])
    delta = stats.compare(wild, stats.Arm([np.zeros((2, 2))]))
    assert (delta.low, delta.value, delta.high) == (-100, 50, 100)


def test_with_seed_noise_alone_a_paired_interval_is_students_and_what_the_arms_share_cancels():
    shared, gains = np.array([40.0, 55, 47, 60]), np.array([2.0, 3.5, 1, 2.5])
    ours, theirs = (stats.Arm([np.tile(means[:, None], 3000)]) for means in (shared + gains, shared))

    interval = stats.paired(ours - theirs)

    assert (interval.low, interval.high) == pytest.approx(
        tuple(scipy_stats.ttest_1samp(gains, 0).confidence_interval())
    )
    assert interval.low > 0 > stats.compare(ours, theirs).low


def test_one_pair_borrows_the_spread_of_other_pairs():
    difference = stats.Arm([np.random.default_rng(5).normal(0, 20, (1, 400))])

    alone, borrowed = stats.paired(difference), stats.paired(difference, stats.Spread(ratio=4, freedom=8))

    assert (alone.covers, borrowed.covers) == ("sampling_only", "seeds_and_sampling")
    assert 2 < (borrowed.high - borrowed.low) / (alone.high - alone.low) < 2.5


@given(st.integers(2, 40))
def test_all_the_stages_that_could_ever_be_risk_five_percent(planned):
    every = [stage for earlier in range(500) for stage in stages(planned + earlier, earlier)]

    assert sum(stage.tail for stage in every) <= 0.05
    assert stages(planned)[-1] == (planned, pytest.approx(0.025))


def test_asking_again_and_again_does_not_confirm_nothing_where_a_plain_interval_would():
    dice, staged, plain = np.random.default_rng(6), 0, 0
    for _ in range(300):
        rows = np.tile(dice.normal(0, 20, (20, 1)), 1000)
        looks = [stage for earlier, planned in enumerate(range(6, 21)) for stage in stages(planned, earlier)]
        arms = [stats.Arm([rows[: stage.seeds]]) for stage in looks]
        staged += any(stats.paired(arm, tail=stage.tail).low > 0 for arm, stage in zip(arms, looks, strict=True))
        plain += any(stats.paired(arm).low > 0 for arm in arms)

    assert staged / 300 <= 0.05 < plain / 300


def test_a_trial_with_one_kind_seed_does_not_lead_one_that_beat_it_there():
    scores = {"baseline": [50, 50, 50], "old": [54, 51, 51]}

    assert leader(["new", "old", "baseline"], scores | {"new": [53]}) == "old"
    assert leader(["new", "old", "baseline"], scores | {"new": [55]}) == "new"
