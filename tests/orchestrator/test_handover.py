"""`ade export --for`, against the real TRL and verl's own loaders."""

import json
import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from ade.data.testbed import MATH_MODEL
from ade.engine.engines import ENVIRONMENTS
from ade.orchestrator.configuration import Layer, configure
from ade.orchestrator.runs import start
from ade.records import events as ev
from ade.tasks.registry import find_task
from ade.tasks.reward.playbook import write
from tests.engine.verl.conftest import LOOPBACK_ONLY
from tests.support.agents import choices
from tests.support.runs import history_of, in_process, problem_sets

TRIAL = "L1-P1-T1"


@pytest.fixture(scope="module")
def by_siblings(quick):
    return quick.run(strategy=write(choices(sound_steps=0.5, rarity=0.5, clean_finish=0.5)))


@pytest.fixture(scope="module")
def by_itself(quick):
    return quick.run(strategy=write(choices(sound_steps=0.5)))


@pytest.fixture(scope="module")
def selected(quick):
    pool = quick.new_folder().with_name("pool.jsonl")
    pool.write_text(
        "".join(
            json.dumps({"prompt": each.text, "response": each.solution}) + "\n" for each in problem_sets().train[:48]
        )
    )
    settings = {key: value for key, value in quick.settings.items() if key != "grpo"}
    mine = {"data": {"train": str(pool)}, "selection": {"size": 8}, "sft": {"epochs": 1, "batch_size": 4}}
    task = find_task("selection-math")
    with in_process():
        return start(task, configure(task, [Layer("quick", settings), Layer("mine", mine)]), quick.new_folder())


def recorded(run):
    history = history_of(run.folder)
    return list(
        map(
            json.loads,
            history.store.files.get(history.store.need(ev.Trained, history.training(TRIAL)).rollouts).splitlines(),
        )
    )


def rows_in(folder):
    return list(map(json.loads, (folder / "train.jsonl").read_text().splitlines()))


def test_the_reward_for_trl_gives_the_recorded_groups_their_recorded_rewards_and_advantages(
    by_siblings, tmp_path, ade_command
):
    assert ade_command("export", by_siblings.folder, tmp_path, "--for", "trl", "--trial", TRIAL)[0] == 0
    rollouts, exported = recorded(by_siblings), runpy.run_path(str(tmp_path / "reward.py"))
    problems = {each.id: each.model_dump_json() for each in problem_sets().train}
    batch = {
        "completions": [[{"role": "assistant", "content": each["text"]}] for each in rollouts],
        "completion_ids": [[0] * each["tokens"] for each in rollouts],
        "problem": [problems[each["problem_id"]] for each in rollouts],
    }

    assert exported["reward"](**batch) == [each["reward"] for each in rollouts]
    assert exported["advantage"](**batch) == [each["advantage"] for each in rollouts]
    with pytest.raises(ValueError, match="whole groups of 4"):
        exported["reward"](**{name: values[2:] for name, values in batch.items()})
    exported["REWARD"].close()


def test_the_rows_for_trl_are_those_that_were_chosen(selected, tmp_path):
    selected.export_for("trl", tmp_path, TRIAL)
    examples = selected.table(f"{TRIAL}/examples")

    assert [(row["prompt"][0]["content"], row["completion"][0]["content"]) for row in rows_in(tmp_path)] == list(
        zip(examples["problem"], examples["response"], strict=True)
    )


def test_an_export_for_verl_says_when_it_is_not_the_reward_that_was_tested(by_siblings, by_itself, tmp_path):
    for name, run in (("siblings", by_siblings), ("itself", by_itself)):
        run.export_for("verl", tmp_path / name, TRIAL)
        assert ("not the reward that was tested" in (tmp_path / name / "README.md").read_text()) == (name == "siblings")


@pytest.mark.integration
@pytest.mark.parametrize("name", ["by_siblings", "selected"])
def test_an_export_trains_in_the_real_trl(request, trl_environment, tmp_path, name):
    request.getfixturevalue(name).export_for("trl", tmp_path, TRIAL)

    done = subprocess.run(
        [sys.executable, "train.py"], cwd=tmp_path, env=trl_environment, capture_output=True, text=True
    )

    assert done.returncode == 0, done.stderr
    assert (tmp_path / "model" / "model.safetensors").read_bytes() != (MATH_MODEL / "model.safetensors").read_bytes()


IN_VERL = """
import json, sys
import numpy as np, torch, verl
from hydra import compose, initialize_config_module
from transformers import AutoTokenizer

given = json.load(sys.stdin)
with initialize_config_module("verl.trainer.config", version_base=None):
    config = compose(given["config"], given["overrides"])
if given["config"] == "ppo_trainer":
    from verl.trainer.ppo.core_algos import get_adv_estimator_fn
    from verl.trainer.ppo.reward import get_custom_reward_fn
    from verl.utils.config import validate_config
    from verl.utils.dataset.rl_dataset import RLHFDataset

    validate_config(config, use_reference_policy=False, use_critic=False)
    tokenizer = AutoTokenizer.from_pretrained(config.actor_rollout_ref.model.path)
    data = RLHFDataset(config.data.train_files, tokenizer, config.data)
    score = get_custom_reward_fn(config)
    rewards = [score(data_source="ade", solution_str=text, ground_truth=truth) for text, truth in given["responses"]]
    groups = np.arange(len(rewards)) // 4
    own, _ = get_adv_estimator_fn(config.algorithm.adv_estimator)(
        token_level_rewards=torch.tensor(rewards)[:, None], response_mask=torch.ones(len(rewards), 1), index=groups
    )
    print(json.dumps({"rows": len(data), "rewards": rewards, "advantages": own[:, 0].tolist()}))
else:
    from verl.utils.dataset.multiturn_sft_dataset import MultiTurnSFTDataset

    data = MultiTurnSFTDataset(config.data.train_files, AutoTokenizer.from_pretrained(config.model.path), config.data)
    print(json.dumps({"rows": len(data), "learned": int(data[0]["loss_mask"].sum())}))
"""


def in_verl(folder, config, **more):
    """Runs `train.sh` with a launcher that only prints its words, and gives those to verl's own loaders."""
    (launchers := folder.with_name("bin")).mkdir()
    for name in ("python", "torchrun"):
        (launchers / name).write_text('#!/bin/sh\nprintf "%s\\n" "$VERL_USE_EXTERNAL_MODULES" "$@"\n')
        (launchers / name).chmod(0o755)
    words = subprocess.check_output(
        ["bash", folder / "train.sh"], env={"PATH": f"{launchers}:{os.defpath}"}, text=True
    ).splitlines()
    overrides = [word for word in words if "=" in word and not word.startswith("-")]
    variables = {"HOME": str(folder.parent), "PATH": os.defpath + ":/usr/sbin", "VERL_USE_EXTERNAL_MODULES": words[0]}
    variables["PYTHONPATH"] = os.pathsep.join([str(folder), str(Path(__file__).parents[2])])
    done = subprocess.run(
        [*LOOPBACK_ONLY, ENVIRONMENTS["verl"].python, "-c", IN_VERL],
        input=json.dumps({"config": config, "overrides": overrides, **more}),
        env=variables,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


@pytest.mark.integration
def test_verls_own_loaders_take_a_reward_and_give_the_recorded_rewards(installed, by_itself, tmp_path):
    installed("verl")
    by_itself.export_for("verl", tmp_path / "my export", TRIAL)
    rollouts, problems = recorded(by_itself), {each.id: each.model_dump_json() for each in problem_sets().train}

    found = in_verl(
        tmp_path / "my export",
        "ppo_trainer",
        responses=[(each["text"], problems[each["problem_id"]]) for each in rollouts],
    )

    assert (found["rows"], found["rewards"]) == (16, [each["reward"] for each in rollouts])
    assert found["advantages"] == pytest.approx([each["advantage"] for each in rollouts], abs=1e-5)


@pytest.mark.integration
def test_verls_own_loaders_take_a_selection(installed, selected, tmp_path):
    installed("verl")
    selected.export_for("verl", tmp_path / "my export", TRIAL)

    found = in_verl(tmp_path / "my export", "sft_trainer_engine")

    assert (found["rows"], found["learned"] > 0) == (8, True)
