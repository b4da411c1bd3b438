"""A Run that starts from the user's own baseline and from an earlier Run's memory."""

import pytest

import ade
from ade.records import events as ev
from ade.records import views
from ade.records.jobs import GrpoJob
from ade.tasks.reward.contract import OUTCOME_ONLY
from tests.support.agents import Scripted, shaped, strategy
from tests.support.runs import HELD_OUT_MARKER, TASK, history_of, in_process

OWN_BASELINE = shaped(0.1)


@pytest.fixture(scope="module")
def agent():
    return Scripted({("L1-P1-T1", views.BuilderView): [strategy(OWN_BASELINE), strategy(OUTCOME_ONLY)]})


@pytest.fixture(scope="module")
def run(quick, sound_run, agent):
    return quick.run(agents=agent.roles, memory_from=str(sound_run.folder), baseline={"source": OWN_BASELINE})


def test_the_users_baseline_is_what_trials_are_compared_with(run, agent, sound_run):
    assert (run.folder / "trials" / "baseline" / "strategy.py").read_text() == OWN_BASELINE
    assert "exactly as baseline" in agent.sent_back["L1-P1-T1", views.BuilderView][0]
    ours, generic = history_of(run.folder).store, history_of(sound_run.folder).store.need(ev.Trained, "baseline/s0")
    assert ours.need(ev.Trained, "baseline/s0").checkpoint != generic.checkpoint
    assert ours.need(ev.Trained, "L1-P1-T1/s0").checkpoint == generic.checkpoint


def test_an_earlier_runs_lessons_reach_the_coordinator_marked_as_imported(run, agent, sound_run):
    (view,) = agent.views("L1-P1", views.CoordinatorView)
    imported = [lesson for lesson in view.memory.lessons if lesson.imported_from]
    earlier = history_of(sound_run.folder).run_memory().lessons
    assert [lesson.text for lesson in imported] == [lesson.text for lesson in earlier]
    assert not any(lesson.trials for lesson in imported)
    assert (view.catalog, len(view.ranking)) == ((), 1)
    assert "imported from" in (run.folder / "memory" / "run-v0.md").read_text()


def test_nothing_held_out_comes_with_an_earlier_runs_memory(run, agent, sound_run):
    assert sound_run.summary.confirmation
    memory = agent.views("L1-P1", views.CoordinatorView)[0].memory.model_dump_json()
    for secret in (HELD_OUT_MARKER, "held-out", "confirm", sound_run.summary.verdict):
        assert secret not in memory


def test_the_python_api_takes_settings_as_keywords_over_a_file(quick, tmp_path):
    with in_process() as jobs:
        run = ade.run(TASK, tmp_path / "run", config=quick.config_file, seed=3, grpo={"dynamic_sampling": True})
    assert (run.config.seed, run.config.grpo.steps) == (3, 2)
    assert all(job.recipe.dynamic_sampling for job in jobs if isinstance(job, GrpoJob))
    assert [trial.realization for trial in ade.open_run(str(run.folder)).summary.trials] == ["verified"]
