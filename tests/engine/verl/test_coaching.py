"""ADE's side of a verl training, against a script in the plug-in's place. It needs no verl."""

import json
import sys
from pathlib import Path

import pytest

from ade.engine.engines import launches, refusals
from ade.engine.external.engine import HeavyEngine
from ade.engine.verl.trainer import VerlTrainer
from ade.errors import JobFailed
from ade.experiment.methods.realization import check_realization, groups_of
from ade.orchestrator.configuration import Layer, configure
from ade.records.compute import Compute
from ade.records.jobs import MODEL_FOLDER
from ade.records.recipe import GraderSettings, JudgeSettings, Scoring
from ade.scoring.graders.math import MathGrader
from ade.scoring.graders.registry import Grade
from ade.tasks.registry import find_task
from tests.servers.judging import scoring
from tests.servers.scripted import USAGE, ScriptedServer

SCRIPTED = Path(__file__).with_name("programs") / "scripted.py"
OUTCOME = """
def assign_group_credit(group):
    return {"rewards": {record["record_id"]: record["outcome_score"] for record in group["records"]}}
"""


@pytest.fixture
def orders(tmp_path):
    """What the plug-in was told to do at each step, over all tries."""
    path = tmp_path / "orders"
    path.touch()
    return lambda: path.read_text().splitlines()


@pytest.fixture
def train(math_model, tmp_path):
    """Of each group's four responses, `right` are right and the last is cut off."""

    def train(job, behaviour="obeys", right=1, gpus=1):
        def responses(problem):
            answers = [problem.answer] * right + [int(problem.answer) + 1] * (4 - right)
            texts = [math_model.tokenizer.encode(f"\\boxed{{{answer}}}") for answer in answers]
            return [[*tokens, math_model.stop_ids[0]] for tokens in texts[:-1]] + texts[-1:]

        script = {"responses": {problem.id: responses(problem) for problem in job.problems}}
        script |= {"schedule": job.schedule, "orders": str(tmp_path / "orders")}
        (tmp_path / "script.json").write_text(json.dumps(script))

        class Scripted(VerlTrainer):
            def program(self):
                return (sys.executable, str(SCRIPTED), behaviour, str(tmp_path / "script.json"))

        compute = Compute(device="cpu", threads=1, gpus=gpus)
        return HeavyEngine(compute, {"grpo": Scripted(compute)}, []).run(job, tmp_path / "job", lambda progress: None)

    return train


@pytest.fixture
def realization(rollouts_in, tmp_path):
    def check(job, result):
        return check_realization(job, result, groups_of(rollouts_in(tmp_path / "job"), job.problems, job.max_tokens))

    return check


def test_a_try_that_dies_while_saving_goes_on_from_the_last_whole_checkpoint(
    train, jobs, orders, rollouts_in, realization, tmp_path
):
    job = jobs.grpo(steps=5)
    with pytest.raises(JobFailed, match="No space left on device") as raised:
        train(job, "dies while saving")
    assert raised.value.retryable
    with pytest.raises(JobFailed, match="shards for 1 GPUs, and cannot go on with 2"):
        train(job, gpus=2)
    result = train(job, "dies while leaving")
    assert [int(order.split()[0]) for order in orders()] == [1, 2, 3, 4, 3, 4, 5]
    assert [(step.step, step.accuracy, step.truncated) for step in result.steps] == [
        (n, 0.25, 0.25) for n in range(1, 6)
    ]
    assert len(rollouts_in(tmp_path / "job")) == 5 * 16
    assert ([each.step for each in result.checkpoints], result.selected_step) == ([2, 4, 5], 5)
    assert (tmp_path / "job" / MODEL_FOLDER / "model.safetensors").exists()
    assert realization(job, result).verdict == "verified"


def test_advantages_that_verl_held_and_ade_did_not_give_fail_the_realization_check(train, jobs, realization):
    job = jobs.grpo(selection=None)
    checked = realization(job, train(job, "inverts advantages"))
    assert (checked.verdict, "was trained with advantage" in checked.reason) == ("deviated", True)


@pytest.mark.parametrize(
    ("behaviour", "fault", "message"),
    [
        ("dies at once", "crash", "libcudart"),
        ("runs out of memory", "out_of_memory", "gpu_memory"),
        ("loses a response", "crash", "only 12 of 16 responses at step 1"),
    ],
)
def test_a_plug_in_that_goes_wrong_fails_the_job_by_name(train, jobs, behaviour, fault, message):
    with pytest.raises(JobFailed, match=message) as raised:
        train(jobs.grpo(), behaviour)
    assert raised.value.fault == fault


@pytest.mark.parametrize(
    ("settings", "fault"),
    [
        ({"reward_source": OUTCOME.replace('record["outcome_score"]', '1 - record["outcome_score"]')}, "strategy"),
        ({"scoring": Scoring(grader=GraderSettings(kind="custom", source="grade = lambda *_: False"))}, "canary"),
    ],
)
def test_verl_learns_nothing_from_a_broken_sign_rule_or_a_broken_grader(train, jobs, orders, settings, fault):
    with pytest.raises(JobFailed) as raised:
        train(jobs.grpo(**settings))
    assert (raised.value.fault, orders()) == (fault, [])


def test_a_step_with_no_spread_or_no_grade_is_skipped_and_says_so(train, jobs, orders, monkeypatch):
    job = jobs.grpo(steps=1, selection=None)
    [flat] = train(job, right=0).steps
    [overflowed] = train(job, "overflows").steps
    monkeypatch.setattr(MathGrader, "grade", lambda self, pairs: [Grade(None, None)] * len(pairs))
    [masked] = train(job).steps
    assert orders() == ["1 Skip", "1 Learn", "1 Skip"]
    assert (flat.skipped, flat.grad_norm, overflowed.skipped) == ("nothing_to_learn", 0, "non_finite")
    assert (masked.skipped, masked.masked, masked.loss) == ("nothing_to_learn", 1, None)


def test_the_judge_is_billed_and_held_to_its_allowance(train, jobs, monkeypatch, tmp_path):
    monkeypatch.setenv("ADE_CACHE", str(tmp_path / "cache"))
    with ScriptedServer(scoring(lambda response: 0.5)) as server:
        judge = JudgeSettings(model="openai:scripted", batch_size=16, llm=server.settings(retries=0))
        job = jobs.grpo(scoring=Scoring(judge=judge), reward_source=OUTCOME, selection=None)
        with pytest.raises(JobFailed) as raised:
            train(job.model_copy(update={"judge_allowance": 0}))
        assert (raised.value.fault, server.requests) == ("allowance", [])
        assert (train(job).judge_usage, len(server.requests)) == (USAGE + USAGE, 2)


def test_a_schedule_whose_steps_differ_in_size_is_refused(train, jobs):
    job = jobs.grpo()
    with pytest.raises(JobFailed, match="has 3 at step 2") as raised:
        train(job.model_copy(update={"schedule": (job.schedule[0], job.schedule[1][:3])}))
    assert not raised.value.retryable


@pytest.mark.parametrize(
    ("assignments", "message"),
    [
        (["compute.gpus=8"], None),
        (["compute.device=cpu"], "only on GPUs"),
        (["compute.gpus=6"], "cannot be shared among the 6 GPUs that train"),
        (["compute.gpus=4", "compute.engine.verl.tensor_parallel=3"], "whole copies"),
        (["compute.gpus=4", "compute.nodes=2"], "--executor ray"),
    ],
)
def test_a_layout_that_verl_cannot_train_on_is_refused_up_front(assignments, message):
    common = ["compute.engine.name=verl", "compute.device=cuda", "grpo.prompts_per_step=16", "grpo.group_size=8"]
    config = configure(find_task("reward-math"), [Layer.of_assignment(each) for each in [*common, *assignments]])
    assert [message in reason for reason in refusals(config, "grpo")] == ([True] if message else [])


def test_a_dry_run_needs_no_model_and_shows_no_strategy_to_verl(jobs, tmp_path):
    job = jobs.grpo(model="nobody/nothing", reward_source=OUTCOME)
    [launch] = launches(Compute(device="cuda", gpus=4, engine={"name": "verl"}), job, tmp_path)
    assert {"trainer.n_gpus_per_node=4", 'actor_rollout_ref.model.path="nobody/nothing"'} <= set(launch.command)
    assert "assign_group_credit" not in launch.model_dump_json()
    assert not any(tmp_path.iterdir())
