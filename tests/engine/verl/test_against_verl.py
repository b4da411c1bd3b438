"""ADE's overrides, data and arithmetic, put to verl's own config loader, data loader and functions."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch

from ade.engine.common.language import read_language
from ade.engine.common.prompts import Prompter
from ade.engine.external.environment import expose_ade
from ade.engine.local.grpo import kl_estimate
from ade.engine.verl.nodes import ray_commands
from ade.engine.verl.overrides import overrides
from ade.engine.verl.trainer import VerlTrainer
from ade.engine.verl.training import write_rows
from ade.engine.verl.workdir import Files
from ade.records.compute import Compute
from ade.records.recipe import Grpo
from ade.scoring.strategies.algorithm import grpo_gradient
from ade.scoring.strategies.algorithm_admission import ordinary_batch
from ade.scoring.strategies.reward import advantages

pytestmark = pytest.mark.integration

ACTOR, ROLLOUT = "actor_rollout_ref.actor", "actor_rollout_ref.rollout"
FOLDER = 'a "job\\", it\'s=odd é'
SETTINGS = {"gpu_memory": 0.3, "tensor_parallel": 2, "offload": True, "attention": "flash_attention_2"}
CLUSTER = Compute(device="cuda", gpus=18, nodes=2, engine={"name": "verl", "scoring_gpus": 1, "verl": SETTINGS})
PAPER = {"prompts_per_step": 256, "group_size": 8, "learning_rate": 5e-7, "kl_weight": 1e-4, "entropy_bonus": 1e-3}
COMPOSED = {
    "trainer.nnodes": 2,
    "trainer.n_gpus_per_node": 8,
    "data.train_batch_size": 256,
    f"{ACTOR}.optim.lr": 5e-7,
    f"{ACTOR}.kl_loss_coef": 1e-4,
    f"{ACTOR}.entropy_coeff": 1e-3,
    f"{ACTOR}.fsdp_config.optimizer_offload": True,
    f"{ROLLOUT}.tensor_model_parallel_size": 2,
    f"{ROLLOUT}.gpu_memory_utilization": 0.3,
    "actor_rollout_ref.ref.log_prob_max_token_len_per_gpu": 1024 + 8192,
    "actor_rollout_ref.model.override_config.attn_implementation": "flash_attention_2",
    # What is fitted to the model, whose context is 128 tokens.
    f"{ROLLOUT}.max_model_len": 128,
    "actor_rollout_ref.model.override_config.attention_dropout": 0.0,
}
MISTAKES = {
    "data.shufle=false": "data.shufle",
    "+data.shufle=false": "adds a key that nothing reads",
    "++trainer.save_frequency=2": "adds a key that nothing reads",
    "data.shuffle=no": "where verl has the bool",
    f"{ACTOR}.optim.lr=fast": "where verl has the float",
    f"{ROLLOUT}.n=2.5": "where verl has the int",
    "algorithm.adv_estimator=gpro": "gpro",
    f"{ACTOR}.policy_loss.loss_mode=plain": "plain",
    f"{ACTOR}.loss_agg_mode=mean": "loss_agg_mode",
    f"{ACTOR}.kl_loss_type=k4": "Unknown KL estimator",
}
RECIPE = Grpo(kl_weight=0.3, entropy_bonus=0.2)
BATCH = ordinary_batch(RECIPE)
DICE = np.random.default_rng(0)
REWARDS = {"outcomes": DICE.integers(2, size=(12, 8)).astype(float), "shaped": DICE.random((12, 8))}
REWARDS["outcomes"][:2] = [[0], [1]]
LOGPROBS = -DICE.random((2, 200), dtype=np.float32) * 2.5


@pytest.fixture(scope="module")
def job(jobs):
    """Its schedule repeats problems, and is in no order of the pool's."""
    ids = [problem.id for problem in jobs.problems]
    schedule = [[ids[at] for at in batch] for batch in ([9, 3, 60, 1], [3, 2, 1, 0], [9, 3, 60, 1])]
    return jobs.grpo(steps=3, schedule=schedule, kl_weight=RECIPE.kl_weight, entropy_bonus=RECIPE.entropy_bonus)


@pytest.fixture(scope="module")
def prompts(job):
    made = Prompter(read_language(job.model), job.prompting).prompts([problem.text for problem in job.problems])
    return {problem.id: prompt for problem, prompt in zip(job.problems, made, strict=True)}


@pytest.fixture(scope="module")
def odd_files(tmp_path_factory):
    return Files(tmp_path_factory.mktemp("verl") / FOLDER)


@pytest.fixture(scope="module")
def answers(verl, job, jobs, prompts, odd_files, save_model, tmp_path_factory):
    """All in one process, because verl takes many seconds to import."""
    files, one = Files(tmp_path_factory.mktemp("verl")), Compute(device="cuda")
    files.schedule.parent.mkdir()
    for path, ids in ((files.schedule, [each for batch in job.schedule for each in batch]), (files.pool, prompts)):
        write_rows(path, list(ids), prompts, stop_ids=[0])
    plain = overrides(job, one, files, 0)
    large = jobs.grpo(model=save_model("qwen2", attention_dropout=0.1), max_tokens=8192, selection=None, **PAPER)
    commands = ray_commands(CLUSTER, verl, ["10.0.0.1", "10.0.0.2"], 7000, "/tmp/sessions")
    tables = ("mask", "advantages", "logprobs", "ref_logprobs", "entropy")
    questions = {
        "cluster": (
            "composed",
            {"overrides": overrides(large, CLUSTER, odd_files, 8), "keys": [*COMPOSED, "trainer.resume_from_path"]},
        ),
        "gpt2": ("composed", {"overrides": overrides(jobs.grpo(model=save_model()), one, files, 0), "keys": []}),
        **{each: ("composed", {"overrides": [*plain, each], "keys": []}) for each in MISTAKES},
        "nodes": ("parsed", {"commands": commands, "options": ["head", "address", "node_ip_address", "num_gpus"]}),
        "loader": ("loaded", {"overrides": plain, "steps": len(job.schedule)}),
        "loss": ("loss", {"overrides": plain, "tables": {name: getattr(BATCH, name).tolist() for name in tables}}),
        "kl": ("kl", {"logprobs": LOGPROBS[0].tolist(), "reference": LOGPROBS[1].tolist()}),
    }
    for kind, rewards in REWARDS.items():
        groups = np.repeat(range(len(rewards)), rewards.shape[1])
        # verl adds 1e-6 to the std, which alone would part the two by 1e-5 where the std is small.
        options = {"epsilon": 1e-12} if kind == "shaped" else {}
        questions[kind] = ("advantages", {"rewards": rewards.ravel().tolist(), "groups": groups.tolist(), **options})
    asked, answered = files / "questions.json", files / "answers.json"
    asked.write_text(json.dumps(questions))
    expose_ade()
    command = [verl.python, Path(__file__).with_name("programs") / "oracle.py", asked, answered]
    variables = os.environ | VerlTrainer(one).launch(job, files.folder).variables
    ran = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr[-3000:]
    return json.loads(answered.read_text())


def test_the_overrides_of_a_resumed_cluster_job_compose_and_validate(answers, odd_files):
    assert answers["cluster"] == COMPOSED | {"trainer.resume_from_path": str(odd_files.checkpoint(8))}


def test_each_nodes_command_is_one_that_ray_takes(answers):
    assert answers["nodes"] == [[True, None, "10.0.0.1", 8], [False, "10.0.0.1:7000", "10.0.0.2", 8]]


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_wrong_override_is_refused_before_anything_loads(answers, mistake):
    assert answers[mistake].startswith("verl refuses its configuration")
    assert MISTAKES[mistake] in answers[mistake]


def test_a_model_that_verl_could_not_save_is_refused_before_it_trains(answers):
    assert "GPT2LMHeadModel" in answers["gpt2"]


def test_verls_loader_yields_the_schedule_exactly(answers, job, prompts):
    due = [[[each, list(prompts[each].tokens)] for each in batch] for batch in job.schedule]
    assert answers["loader"] == [len(due), due]


@pytest.mark.parametrize("kind", REWARDS)
def test_advantages_without_a_floor_are_verls(answers, kind):
    ours = [each for group in REWARDS[kind].tolist() for each in advantages(group, std_floor=0)]
    assert ours == pytest.approx(answers[kind], abs=1e-5)


def test_the_kl_estimate_is_verls(answers):
    assert kl_estimate(*torch.from_numpy(LOGPROBS)).tolist() == pytest.approx(answers["kl"], abs=1e-5)


def test_the_loss_and_its_gradient_are_verls(answers):
    ours, (loss, *slopes) = grpo_gradient(BATCH, RECIPE), answers["loss"]
    assert ours.loss == pytest.approx(loss, abs=1e-5)
    np.testing.assert_allclose([ours.logprobs, ours.entropy], slopes, rtol=1e-5, atol=1e-8)
