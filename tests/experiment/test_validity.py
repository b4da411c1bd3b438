"""Each row turns red when the real engine trains with that row's fault."""

import math
import shutil
from unittest import mock

import pytest
from safetensors.torch import load_file, save_file

from ade.data.testbed import MATH_MAX_TOKENS, MATH_MODEL
from ade.engine.common import rollouts
from ade.engine.local import grpo
from ade.errors import Paused
from ade.experiment.validity import validity_table
from ade.orchestrator.runs import Run
from ade.records import events as ev
from ade.records.jobs import GrpoJob
from ade.records.recipe import Grpo, Prompting, Scoring
from ade.scoring.graders.math import MathGrader
from tests.support.faults import is_trial_training
from tests.support.runs import engine, history_of, in_process, problem_sets

STEPS, PROMPTS = 3, 8


@pytest.fixture
def lights(tmp_path):
    def train(model=MATH_MODEL, max_tokens=MATH_MAX_TOKENS, answer=None, **recipe):
        problems = problem_sets().train[: STEPS * PROMPTS]
        ids = [problem.id for problem in problems]
        job = GrpoJob(
            model=str(model),
            prompting=Prompting(),
            scoring=Scoring(),
            recipe=Grpo(**{"steps": STEPS, "prompts_per_step": PROMPTS, "learning_rate": 1e-4} | recipe),
            max_tokens=max_tokens,
            problems=[problem.model_copy(update={"answer": answer or problem.answer}) for problem in problems],
            schedule=[ids[step::STEPS] for step in range(STEPS)],
            reward_source=None,
            selection=None,
            seed=0,
        )
        rows = validity_table(engine().run(job, tmp_path / "job", lambda _: None).steps, canary_misses=0)
        assert all(row.likely_cause for row in rows if row.light == "red")
        return {row.name: row.light for row in rows}

    return train


def test_a_healthy_training_is_green_in_all_nine_rows(lights):
    assert list(lights().values()) == ["green"] * 9


def test_a_runaway_learning_rate_turns_kl_red(lights):
    assert lights(learning_rate=0.03)["KL"] == "red"


def test_a_policy_paid_for_noise_turns_entropy_red(lights):
    assert lights(entropy_bonus=10, learning_rate=0.01)["entropy"] == "red"


def test_an_overflowing_loss_turns_the_gradient_red(lights, monkeypatch):
    monkeypatch.setattr(rollouts, "advantages", lambda rewards, _: [math.inf] * len(rewards))
    assert lights()["gradient norm"] == "red"


def test_a_trainer_at_another_temperature_than_the_sampler_turns_the_gap_red(lights, monkeypatch):
    score = grpo.score_tokens
    monkeypatch.setattr(
        grpo, "score_tokens", lambda policy, batch, _, *rest, **more: score(policy, batch, 0.3, *rest, **more)
    )
    assert lights()["log-prob gap"] == "red"


def test_too_little_room_turns_truncation_red(lights):
    assert lights(max_tokens=2)["truncation"] == "red"


def test_unsolvable_problems_turn_the_spread_and_the_gradient_red(lights):
    table = lights(answer="987654")
    assert (table["reward spread"], table["gradient norm"]) == ("red", "red")


def test_a_model_that_echoes_its_last_token_turns_loops_red(lights, tmp_path):
    model = shutil.copytree(MATH_MODEL, tmp_path / "echo")
    weights = load_file(model / "model.safetensors")
    for name, weight in weights.items():
        if ".layers." in name:
            weight.zero_()
    save_file(weights, model / "model.safetensors", metadata={"format": "pt"})
    assert lights(model=model, temperature=0.05)["loops or empty"] == "red"


def test_a_grader_that_dies_on_some_samples_turns_masking_red(lights, monkeypatch):
    grade = MathGrader.grade

    def dying(grader, pairs):
        return [each._replace(correct=None) if at % 5 == 0 else each for at, each in enumerate(grade(grader, pairs))]

    monkeypatch.setattr(MathGrader, "grade", dying)
    assert lights()["masked samples"] == "red"


def test_a_grader_that_starts_failing_every_answer_pauses_the_run_before_its_zeros_are_learned(quick, sound_run):
    updates, compare, accumulate = [], MathGrader._compare, grpo.accumulate_gradient

    def noted(policy, reference, credited, *rest):
        updates.append(credited)
        return accumulate(policy, reference, credited, *rest)

    def breaks_after_one_update(job, run):
        if not is_trial_training(job):
            return run(job)
        with (
            mock.patch.object(grpo, "accumulate_gradient", noted),
            mock.patch.object(MathGrader, "_compare", lambda *given: not updates and compare(*given)),
        ):
            return run(job)

    run = Run(quick.new_folder())
    with pytest.raises(Paused, match=r"(?s)canary.*ade resume"):
        quick.run(run.folder, around=breaks_after_one_update, baseline={"seeds": 2}, plans=2)
    assert len(updates) == 1
    assert (run.summary.state, run.summary.trials[0].status) == ("paused", "running")

    with in_process():
        run.resume()
    resumed, undisturbed = history_of(run.folder), history_of(sound_run.folder)
    ours, theirs = (each.store.need(ev.Trained, "L1-P1-T1/s0") for each in (resumed, undisturbed))
    assert (ours.checkpoint, ours.rollouts) == (theirs.checkpoint, theirs.rollouts)
    assert resumed.score("L1-P1-T1") == undisturbed.score("L1-P1-T1")
    assert run.summary.trials[0].red == ("grader canary",)
    assert "grader canary" in resumed.store.need(ev.Audited, "L1-P1-T1").question
