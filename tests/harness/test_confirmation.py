"""Each verdict, from real trainings whose truth is known because the test rigged them."""

import json
from collections import Counter

import pytest

from ade.errors import AdeError, JobFailed, Paused
from ade.memory.history import History
from ade.orchestrator.runs import Run
from ade.records import events as ev
from ade.records import views
from ade.records.jobs import GrpoJob
from tests.support.agents import Scripted, shaped
from tests.support.faults import is_baseline_training, is_trial_training, unlucky_baseline, wrecking
from tests.support.runs import history_of, in_process

WINNER = "L1-P1-T1"


@pytest.fixture(scope="module")
def lucky(quick):
    """A Trial that leads by luck, in a Run that has left the held-out sets shut."""
    return quick.run(around=unlucky_baseline())


@pytest.fixture(scope="module")
def tested(quick, lucky):
    run = Run(quick.copy(lucky))
    with in_process(lambda job, run: run(job)) as jobs:  # An engine of its own has a cache of its own.
        run.confirm()
    return run, [job for job in jobs if isinstance(job, GrpoJob)]


def test_without_confirmation_the_held_out_sets_stay_shut(lucky, ade_command):
    assert (lucky.summary.best, lucky.summary.confirmation, lucky.summary.held_out) == (WINNER, None, ())
    assert history_of(lucky.folder).store.all(ev.HeldOutEvaluated) == []
    assert lucky.summary.verdict.startswith(f"Not yet tested: {WINNER} leads")
    assert "sampling noise only" in lucky.summary.verdict
    assert f"ade confirm {lucky.folder}" in ade_command("status", lucky.folder)[1]


def test_a_lead_that_was_luck_is_not_confirmed_and_the_verdict_says_what_would_settle_it(tested):
    summary = tested[0].summary
    confirmation = summary.confirmation
    assert summary.trials[0].delta.low > 0
    assert (confirmation.verdict, confirmation.trial, confirmation.earlier_looks) == ("not_confirmed", WINNER, 0)
    assert confirmation.delta.covers == "seeds_and_sampling"
    assert summary.verdict.startswith("Not confirmed")
    assert f"a gain of up to {confirmation.delta.high:.1f} points" in summary.verdict
    assert f"{confirmation.settling.seeds} seeds an arm" in summary.verdict
    assert "Not confirmed" in (tested[0].folder / "report.md").read_text().splitlines()[2]


def test_the_winner_is_retrained_on_fresh_seeds_and_judged_on_those_alone(tested):
    run, trainings = tested
    store = history_of(run.folder).store
    assert sorted(Counter(job.seed for job in trainings).values()) == [2, 2]
    assert sorted(map(is_trial_training, trainings)) == [False, False, True, True]
    assert len({each.checkpoint for each in store.all(ev.Trained)}) == 6

    def held_out(*names):
        return sum(store.need(ev.HeldOutEvaluated, f"{name}/test").score.average for name in names) / len(names)

    fresh_gain = held_out(f"{WINNER}/c0", f"{WINNER}/c1") - held_out("baseline/c0", "baseline/c1")
    assert run.summary.confirmation.delta.value == pytest.approx(fresh_gain)
    assert [(row.trial, row.macro) for row in run.summary.held_out] == [
        ("base", held_out("base")),
        ("baseline", held_out("baseline/s0")),
        (WINNER, held_out(f"{WINNER}/s0")),
    ]


def test_held_out_results_change_no_memory_or_ranking(lucky, tested):
    before, after = history_of(lucky.folder), history_of(tested[0].folder)
    assert (after.run_memory(), after.ranking(), after.catalog()) == (
        before.run_memory(),
        before.ranking(),
        before.catalog(),
    )
    assert tested[0].audit() == []


def test_a_second_look_says_so_and_cannot_be_taken_back(quick, tested, ade_command):
    folder = quick.copy(tested[0])
    with in_process() as jobs:
        code, out, _ = ade_command("confirm", folder, "--seeds", 3, "--json")
        assert sum(isinstance(job, GrpoJob) for job in jobs) == 2
        jobs.clear()
        assert ade_command("confirm", folder, "--seeds", 2, "--json")[1] == out
        assert jobs == []
    summary = json.loads(out)
    assert (code, summary["confirmation"]["seeds"], summary["confirmation"]["earlier_looks"]) == (0, 3, 1)
    assert "had been looked at once before" in summary["verdict"]
    assert (tested[0].summary.confirmation.level, summary["confirmation"]["level"]) == (0.95, 0.9875)
    assert "98.75% interval" in summary["verdict"]


def test_a_real_gain_is_confirmed_as_soon_as_it_is_clear(quick):
    summary = quick.run(around=wrecking(is_baseline_training), confirm={"enabled": True, "seeds": 9}).summary

    assert (summary.confirmation.planned, summary.trainings) == (9, 2 + 2 * summary.confirmation.seeds)
    assert summary.confirmation.seeds < 9
    assert summary.confirmation.verdict == "confirmed"
    assert summary.verdict.startswith(
        f"Confirmed: {WINNER}, retrained on {summary.confirmation.seeds} fresh seeds, beats the baseline by"
    )
    assert (summary.trials[0].hypothesis, summary.trials[0].portfolio) == ("supported", "new_best")


def test_a_winner_that_trains_badly_on_fresh_seeds_is_worse(quick, lucky):
    run = Run(quick.copy(lucky))
    with in_process(wrecking(is_trial_training)):
        run.confirm(seeds=3)
    assert run.summary.confirmation.verdict == "worse"
    assert f"trails the baseline by {-run.summary.confirmation.delta.value:.1f} points" in run.summary.verdict


def test_a_winner_that_breaks_on_a_fresh_seed_is_not_confirmed_and_the_run_still_ends(quick, lucky):
    def breaking(job, run):
        return run(job.model_copy(update={"reward_source": shaped(0.1, "1 / 0")}) if is_trial_training(job) else job)

    run = Run(quick.copy(lucky))
    with in_process(breaking):
        run.confirm()
    assert (run.summary.state, run.summary.confirmation.verdict) == ("finished", "not_confirmed")


def test_there_is_no_candidate_when_nothing_beats_the_baseline(quick):
    run = quick.run(around=wrecking(is_trial_training), confirm={"enabled": True})
    summary = run.summary
    assert (summary.best, summary.confirmation.verdict) == (None, "no_candidate")
    assert summary.trials[0].hypothesis != "supported"
    assert summary.verdict.startswith("No candidate: nothing beat the baseline")
    assert [row.trial for row in summary.held_out] == ["base", "baseline"]
    assert len(history_of(run.folder).store.all(ev.Trained)) == 2


def test_the_held_out_sets_cannot_be_opened_while_research_is_open(quick):
    def pause(_):
        raise Paused("Not now.")

    run = Run(quick.new_folder())
    with pytest.raises(Paused):
        quick.run(run.folder, Scripted({("baseline", views.DesignView): [pause]}).roles)
    with pytest.raises(AdeError, match="Research has not closed"):
        run.confirm()


def test_a_verdict_outlasts_a_later_confirmation_that_is_given_up_or_fails(quick, tested):
    def stopped_by(error):
        def around(job, run):
            raise error

        return in_process(around)

    run, verdict = Run(quick.copy(tested[0])), tested[0].summary.verdict
    with stopped_by(JobFailed("model", "The model is gone.")), pytest.raises(AdeError, match="The model is gone"):
        run.confirm(3)
    assert (run.summary.state, run.summary.verdict) == ("finished", verdict)
    with stopped_by(Paused("Enough.")), pytest.raises(Paused):
        run.confirm(3)
    run.cancel()
    assert run.summary.verdict == f"The Run was cancelled. {verdict}"


def test_a_run_with_no_time_for_another_trial_is_not_extended(quick, monkeypatch):
    run = quick.run(limits={"max_time_s": 3600})
    monkeypatch.setattr(History, "wall_seconds", 3500)
    with pytest.raises(AdeError, match=r"cannot be extended.*too little for another Trial"):
        run.resume(plans=2)
    assert history_of(run.folder).closed
