"""verl's trainer, FSDP workers and checkpoints, fed the responses that the local engine sampled, must do as it did."""

import json
import shutil
import subprocess
import tempfile
from pathlib import Path
from unittest import mock

import pytest
import torch
from safetensors.torch import load_file

from ade.data.testbed import offices
from ade.engine.verl import overrides
from ade.experiment.methods.realization import check_realization, groups_of
from ade.experiment.validity import validity_table
from ade.records.jobs import MODEL_FOLDER, ROLLOUTS_FILE
from ade.records.recipe import Prompting
from ade.scoring.graders.math import MathGrader
from ade.scoring.graders.registry import Grade

pytestmark = pytest.mark.integration

# No setting is at verl's default, and a step takes several micro-batches.
RECIPE = {
    "temperature": 0.7,
    "kl_weight": 0.3,
    "entropy_bonus": 0.02,
    "std_floor": 0.2,
    "weight_decay": 0.5,
    "max_grad_norm": 0.3,
    "micro_batch_tokens": 200,
    "max_tokens": 40,
    "prompting": Prompting(max_tokens=64),
}
PROCESS_REWARD = """
def assign_group_credit(group):
    work = lambda record: record["evidence"]["process"]["dimensions"]["derivation_soundness"]
    return {"rewards": {r["record_id"]: 0.9 * r["outcome_score"] + 0.1 * work(r) for r in group["records"]}}
"""
# Uses every tensor of the batch, and couples its rows.
ALGORITHM = """
COMPONENTS = {"taught": True}
SELF_TEACHER = True
def compute_advantages(batch):
    return batch["advantages"] + COMPONENTS["taught"] * 0.2 * (batch["teacher_logprobs"] - batch["old_logprobs"])
def policy_loss(batch):
    mask, gap = batch["mask"], batch["ref_logprobs"] - batch["logprobs"]
    terms = -batch["advantages"] * (batch["logprobs"] - batch["old_logprobs"]).exp() + gap**2 - 0.1 * batch["entropy"]
    return (terms * mask).sum() / mask.sum() + 0.1 * (batch["logprobs"] * mask).sum(dim=1).logsumexp(dim=0)
"""


class Killed(Exception):
    pass


@pytest.fixture(scope="module", autouse=True)
def lost_grades(verl):
    """As if the grading worker died on every seventh response of a step. An evaluation has 20."""
    grade = MathGrader.grade

    def lossy(self, pairs):
        grades = grade(self, pairs)
        return [Grade(None, None) if at % 7 == 3 and len(pairs) == 16 else each for at, each in enumerate(grades)]

    with mock.patch.object(MathGrader, "grade", lossy):
        yield


@pytest.fixture(scope="module")
def taught(record, jobs):
    settings = {"steps": 3, "dynamic_sampling": True, "max_draws": 2, "algorithm_source": ALGORITHM}
    return record(jobs.grpo(**settings, **RECIPE))


@pytest.fixture
def realization(rollouts_in):
    def check(job, result, folder):
        return check_realization(job, result, groups_of(rollouts_in(folder), job.problems, job.max_tokens))

    return check


@pytest.fixture
def assert_alike(rollouts_in, realization):
    def moved(folder, model):
        start, end = (load_file(Path(each) / "model.safetensors") for each in (model, folder / MODEL_FOLDER))
        assert start.keys() == end.keys()
        return torch.cat([(end[name] - start[name]).flatten() for name in start])

    def check(local, result, folder):
        for ours, due in zip(result.steps, local.result.steps, strict=True):
            fields = {"exclude": {"seconds", "grad_norm"}}
            assert ours.model_dump(**fields) == pytest.approx(due.model_dump(**fields), abs=1e-5)
            assert ours.grad_norm == pytest.approx(due.grad_norm, rel=1e-4)
            assert ours.masked > 0 and ours.grad_norm > local.job.recipe.max_grad_norm
        for ours, due in zip(rollouts_in(folder), rollouts_in(local.folder), strict=True):
            assert ours.model_dump(exclude={"advantage"}) == due.model_dump(exclude={"advantage"})
            assert ours.advantage == pytest.approx(due.advantage, abs=1e-4 if local.job.algorithm_source else 1e-5)
        assert (result.checkpoints, result.selected_step) == (local.result.checkpoints, local.result.selected_step)
        due = moved(local.folder, local.job.model)
        assert (moved(folder, local.job.model) - due).norm() < 1e-2 * due.norm()
        assert realization(local.job, result, folder).verdict == "verified"
        lights = [[row.light for row in validity_table(each.steps, 0)] for each in (result, local.result)]
        assert lights[0] == lights[1]
        assert {path.name for path in folder.iterdir()} == {MODEL_FOLDER, ROLLOUTS_FILE}

    return check


def test_a_reward_strategy_trains_as_on_the_local_engine(record, replay, jobs, assert_alike, tmp_path):
    local = record(jobs.grpo(steps=3, reward_source=PROCESS_REWARD, **RECIPE))
    folder = tmp_path / 'a "job", it\'s=odd'
    assert_alike(local, replay(local, folder), folder)


def test_episodes_go_through_verls_agent_loop_and_train_as_on_the_local_engine(
    office, record, replay, assert_alike, tmp_path
):
    dying = offices.ENVIRONMENT.read_text().replace('self._holders("rumour", person)[0]', "__import__('os')._exit(1)")
    recipe = {key: RECIPE[key] for key in RECIPE.keys() - {"max_tokens", "prompting"}} | {"max_grad_norm": 0.05}
    local = record(office.training(grpo=recipe, scoring={"environment": {"source": dying}}))
    assert_alike(local, replay(local, tmp_path), tmp_path)
    played = [
        [json.loads(line)["episode"] for line in (each / ROLLOUTS_FILE).read_text().splitlines()]
        for each in (local.folder, tmp_path)
    ]
    assert played[0] == played[1]
    assert max(len(each["turns"]) for each in played[0]) > 2


def test_an_algorithm_that_is_killed_and_resumed_trains_as_on_the_local_engine(taught, replay, assert_alike, tmp_path):
    def kill(progress):
        if progress.done == 2:
            raise Killed

    with pytest.raises(Killed):
        replay(taught, tmp_path, kill)
    progress = []
    result = replay(taught, tmp_path, progress.append)
    assert progress[0].done == 2
    assert max(step.groups_drawn for step in result.steps) > taught.job.recipe.prompts_per_step
    assert_alike(taught, result, tmp_path)


def test_two_ranks_on_ray_and_the_real_queue_train_as_on_the_local_engine(taught, replay, assert_alike, tmp_path):
    if not shutil.which("unshare") or subprocess.run(["unshare", "-Urn", "ip", "link"], capture_output=True).returncode:
        pytest.skip("Ray is started only in a network namespace, and `unshare -Urn ip link` does not work here")
    with tempfile.TemporaryDirectory() as home:  # pytest's folders have too long a path for Ray's sockets.
        assert_alike(taught, replay(taught, tmp_path, gpus=2, home=Path(home)), tmp_path)


def test_lora_has_the_base_for_its_reference_and_leaves_an_adapter(record, replay, jobs, math_model, tmp_path):
    local = record(jobs.grpo(steps=2, lora_rank=4, learning_rate=1e-3, **RECIPE))
    result = replay(local, tmp_path)
    assert result.steps[0].loss == pytest.approx(local.result.steps[0].loss, abs=1e-5)
    assert result.steps[0].kl == pytest.approx(0, abs=1e-7)
    assert result.steps[1].kl > 1e-6
    ours, due = (math_model.adapted(str(each / MODEL_FOLDER)).policy.adapter for each in (tmp_path, local.folder))
    assert (ours.scale, ours.weights.keys()) == (due.scale, due.weights.keys())
    assert all(weight.any() for weight in ours.weights.values())


def test_a_loader_that_leaves_the_schedule_fails_the_realization_check(record, replay, jobs, realization, tmp_path):
    local, data = record(jobs.grpo(selection=None, **RECIPE)), overrides._data
    with mock.patch.object(overrides, "_data", lambda *given: data(*given) | {"shuffle": True, "seed": 0}):
        result = replay(local, tmp_path)
    checked = realization(local.job, result, tmp_path)
    assert checked.verdict == "deviated"
    assert "did not draw the scheduled problem" in checked.reason
    assert (result.selected_step, (tmp_path / MODEL_FOLDER).exists()) == (None, False)
