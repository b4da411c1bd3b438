"""Why a winner won, from real trainings whose truth is known because the test rigged them."""

import json

import pytest

from ade.orchestrator.configuration import Layer, configure
from ade.orchestrator.runs import start
from ade.records import events as ev
from ade.records.jobs import GrpoJob, SftJob
from ade.records.views import CoordinatorView
from ade.tasks.registry import find_task
from tests.support.agents import Scripted, choices, proposal
from tests.support.faults import unlucky_baseline, wrecking
from tests.support.runs import history_of, in_process, problem_sets

pytestmark = pytest.mark.integration
WINNER, USUAL_RATE = "L1-P1-T1", 1e-4


def only_sound_steps_or_a_higher_rate_helps(job):
    if not isinstance(job, GrpoJob) or job.selection is None:
        return False
    helps = "def sound_steps" in (job.reward_source or "") and not job.placebo
    return not helps and job.recipe.learning_rate <= USUAL_RATE


@pytest.fixture(scope="module")
def explained(quick):
    agent = Scripted({("L1-P1", CoordinatorView): [proposal(choices(sound_steps=0.5, rarity=0.5))]})
    confirm = {"enabled": True, "seeds": 3, "controls": ["placebo", "tuning", "parts"]}
    around = wrecking(only_sound_steps_or_a_higher_rate_helps)
    return quick.run(agents=agent.roles, around=around, confirm=confirm, search={"smallest_gain": 20})


def test_the_controls_find_what_was_rigged(explained):
    placebo, tuning, without_steps, without_rarity = explained.summary.confirmation.controls

    assert explained.summary.confirmation.verdict == "confirmed"
    assert placebo.loss.low > 0 >= placebo.gain.low
    assert tuning.rates[1] > USUAL_RATE
    assert tuning.gain.low < 0
    assert (without_steps.name, without_steps.simpler, without_rarity.name) == ("sound_steps", None, "rarity")
    for words in ("beats its placebo", "may not survive tuning", "needs sound_steps", "does not need rarity"):
        assert words in explained.summary.verdict
    assert explained.audit() == []


def test_the_simpler_strategy_is_offered_and_is_admitted(quick, explained, ade_command):
    simpler = explained.folder / "trials" / WINNER / "without-2.py"

    assert str(simpler) in ade_command("status", explained.folder)[1]
    assert "sound_steps" in simpler.read_text()
    assert "rarity" not in simpler.read_text()
    with in_process():
        assert ade_command("check", *quick.flags, simpler)[0] == 0


def test_a_placebo_gives_each_outcome_the_same_rewards_in_another_order(explained):
    store = history_of(explained.folder).store

    def first_step(training):
        rows = map(json.loads, store.files.get(store.need(ev.Trained, training).rollouts).splitlines())
        return [(row["problem_id"], row["correct"], row["reward"]) for row in rows if row["step"] == 1]

    real, placebo = first_step(f"{WINNER}/c0"), first_step(f"{WINNER}/c0+placebo")

    assert real != placebo
    assert sorted(real) == sorted(placebo)


def test_no_weights_of_a_control_or_a_fresh_seed_are_kept(explained):
    store = history_of(explained.folder).store

    assert set(store.keys(ev.Trained)) - set(store.keys(ev.CheckpointPruned)) == {"baseline/s0", f"{WINNER}/s0"}


BY_LENGTH = """
async def select_trajectories(candidate_inventory, select_size, judge):
    def rank(candidate):
        return candidate["token_count"], str(candidate["training_examples"][0]["conversations"])

    return [each["candidate_id"] for each in sorted(candidate_inventory, key=rank)[:select_size]]
"""
BY_PLACE = """
async def select_trajectories(candidate_inventory, select_size, judge):
    return [each["candidate_id"] for each in candidate_inventory[-select_size:]]
"""


@pytest.mark.parametrize(
    ("strategy", "about", "subsets"),
    [("draw_a.py", "rule", 3), (BY_PLACE, "rule", 3), (BY_LENGTH, "rows", 1)],
    ids=range(3),
)
def test_a_lucky_draw_is_drawn_again_on_each_seed_and_so_is_the_baseline(quick, request, strategy, about, subsets):
    if strategy.endswith(".py"):
        strategy = (request.getfixturevalue("shared_data") / "cases" / strategy).read_text()
    pool = quick.new_folder().with_name("pool.jsonl")
    rows = [{"prompt": each.text, "response": each.solution} for each in problem_sets().train[:48]]
    pool.write_text("".join(json.dumps(row) + "\n" for row in rows))
    settings = {key: value for key, value in quick.settings.items() if key != "grpo"}
    mine = {"strategy": strategy, "data": {"train": str(pool)}, "selection": {"size": 8}, "sft": {"epochs": 1}}
    task, unlucky = find_task("selection-math"), unlucky_baseline()
    with in_process(unlucky) as jobs:
        run = start(task, configure(task, [Layer("quick", settings), Layer("mine", mine)]), quick.new_folder())
        run.confirm()
    drawn = [
        frozenset(each.id for each in job.trajectories) for job in jobs if isinstance(job, SftJob) and job.selection
    ]

    assert (len(drawn), len(set(drawn))) == (6, 3 + subsets)
    assert run.summary.confirmation.about == about
    assert run.audit() == []
