"""Further seeds, on real trainings: who gets them, what they revise, and what a resume repeats."""

import pytest

from ade.errors import Paused
from ade.orchestrator.configuration import Layer, configure
from ade.orchestrator.runs import Run, start
from ade.records import events as ev
from ade.records.deliveries import Proposal
from ade.records.jobs import GrpoJob
from ade.records.seeds import SeedsGranted
from ade.records.views import CoordinatorView
from ade.tasks.registry import find_task
from tests.support.agents import Scripted, choices, proposal, shaped
from tests.support.faults import is_trial_training, wrecked
from tests.support.runs import history_of, in_process, problem_sets, result_of, write_problems

pytestmark = pytest.mark.integration
FIRST, SECOND = "L1-P1-T1", "L1-P2-T1"
RACE = {"plans": 2, "baseline": {"seeds": 2}, "search": {"replications": 3}}
MOVES = {"L1-P1": choices(rarity=1.0), "L1-P2": choices(sound_steps=1.0)}


def planned(**more):
    return Scripted({(plan, CoordinatorView): [proposal(moves)] for plan, moves in MOVES.items()} | more)


@pytest.fixture(scope="module")
def raced(quick):
    return quick.run(agents=planned().roles, **RACE)


def test_the_budget_is_kept_and_each_gain_is_the_mean_of_its_pairs(raced):
    history = history_of(raced.folder)

    assert 4 < raced.summary.trainings <= 2 + 2 + 3
    assert max(trial.seeds for trial in raced.summary.trials) > 1
    for trial in raced.summary.trials:
        own = [each for each in history.store.all(ev.Evaluated) if each.key.startswith(trial.id)]
        partners = [history.store.need(ev.Evaluated, each.key.replace(trial.id, "baseline")) for each in own]
        gains = [one.score.average - other.score.average for one, other in zip(own, partners, strict=True)]
        assert (trial.seeds, trial.delta_baseline.value) == (len(gains), pytest.approx(sum(gains) / len(gains)))
    assert raced.audit() == []


def test_a_race_that_is_interrupted_ends_as_an_undisturbed_one(quick, raced):
    seen = []

    def stop_in_the_last_race(job, run):
        seen.extend([job] if isinstance(job, GrpoJob) and job.selection else [])
        if len(seen) == raced.summary.trainings:
            raise Paused("Not now.")
        return run(job)

    folder = quick.new_folder()
    with pytest.raises(Paused):
        quick.run(folder, planned().roles, stop_in_the_last_race, **RACE)
    with in_process():
        Run(folder).resume()

    assert result_of(folder) == result_of(raced.folder)


def test_a_clear_loser_gets_no_further_seed(quick, tmp_path):
    def around(job, run):
        return run(wrecked(job) if is_trial_training(job) else job)

    many = {"val": write_problems(tmp_path / "val.jsonl", problem_sets().in_loop[:200])}
    summary = quick.run(around=around, data=many, baseline={"seeds": 4}, search={"replications": 3}).summary

    assert (summary.trials[0].seeds, summary.trials[0].delta_baseline.high < 0, summary.trainings) == (1, True, 5)


def test_no_gain_worth_having_is_a_result_and_not_an_open_question(quick):
    run = quick.run(agents=planned().roles, baseline={"seeds": 3}, search={"replications": 3, "smallest_gain": 40})
    [trial], lesson = run.summary.trials, history_of(run.folder).run_memory().lessons[-1]

    assert (trial.hypothesis, lesson.kind) == ("bounded", "bounded")
    assert trial.delta.low <= 0 < trial.delta.high < 40


@pytest.mark.parametrize("fault", ["breaks", "collapses"])
def test_a_trial_that_goes_wrong_on_a_further_seed_does_not_win(quick, fault):
    seeds = []

    def around(job, run):
        if is_trial_training(job):
            seeds.append(job.seed)
            if job.seed != seeds[0]:
                job = (
                    wrecked(job)
                    if fault == "collapses"
                    else job.model_copy(update={"reward_source": shaped(0.1, "1 / 0")})
                )
        return run(job)

    run = quick.run(agents=planned().roles, around=around, baseline={"seeds": 2}, search={"replications": 1})

    assert (run.summary.state, run.summary.best) == ("finished", None)
    assert ("further seeds" in run.summary.trials[0].red) == (fault == "breaks")
    assert run.audit() == []


def test_the_coordinator_sees_what_a_replication_would_cost_and_gets_it_before_it_plans(quick):
    def answer(assignment):
        return Proposal(replicate=FIRST) if assignment.view.offers else proposal(MOVES["L1-P2"])

    agent = planned()
    agent.script["L1-P2", CoordinatorView] = [Proposal(replicate="L1-P9-T1"), answer]
    run = quick.run(agents=agent.roles, **RACE)
    before, after = agent.views("L1-P2", CoordinatorView)
    [offer] = before.offers

    assert f"your view offers {FIRST}" in agent.sent_back["L1-P2", CoordinatorView][0]
    assert offer.margin_after < (offer.delta.high - offer.delta.low) / 2
    assert after.replications_left == before.replications_left - offer.trainings
    assert after.catalog[0].trials[0].outcome.seeds == before.catalog[0].trials[0].outcome.seeds + 1
    assert history_of(run.folder).store.need(SeedsGranted, "L1-P2/1").reasons == {FIRST: "the Coordinator asked"}
    assert run.audit() == []
    # The latest memory follows the further seed, and the version that was published does not.
    [then], [now] = (view.memory.lessons[-1].effects for view in (before, after))
    assert (now.seeds, now.delta) == (then.seeds + 1, after.catalog[0].trials[0].outcome.against_baseline.average)
    assert history_of(run.folder).run_memory(1).lessons[-1].effects == (then,)


def test_a_pilot_stops_a_trial_that_is_far_behind_and_lets_another_go_on(quick):
    lengths = []

    def around(job, run):
        if is_trial_training(job):
            lengths.append(len(job.schedule))
        return run(wrecked(job) if is_trial_training(job) and "def rarity" in job.reward_source else job)

    run = quick.run(agents=planned().roles, around=around, plans=2, grpo={"steps": 4}, search={"pilot": True})

    assert [trial.status for trial in run.summary.trials] == ["lost_pilot", "scored"]
    assert lengths == [1, 1, 4]
    assert "stopped after its pilot" in (run.folder / "trials" / FIRST / "report.md").read_text()
    assert run.audit() == []


@pytest.mark.parametrize(("time_s", "pairs", "reason"), [(1e6, 6, "to fit into"), (0.01, 3, "the least that will do")])
def test_seeds_that_are_left_to_ade_are_fitted_into_the_time(quick, time_s, pairs, reason):
    settings = {key: value for key, value in quick.settings.items() if key != "confirm"}
    mine = {
        "automatic": ["confirm.seeds", "baseline.seeds"],
        "search": {"time_s": time_s},
        "confirm": {"enabled": False},
    }
    task = find_task("reward-math")
    with in_process():
        run = start(task, configure(task, [Layer("quick", settings), Layer("mine", mine)]), quick.new_folder())
    [choice] = history_of(run.folder).choices

    assert (run.config.confirm.seeds, run.config.baseline.seeds) == (pairs, 1)
    assert reason in choice.reason
