"""What is said before anything starts: refusals, what a machine lacks, installing, and the commands of a dry run."""

import json
import subprocess
from dataclasses import replace

import pytest
import yaml

from ade.engine.engines import ENVIRONMENTS, launches, open_engine, refusals, require_ready
from ade.engine.external.environment import expose_ade, install
from ade.errors import AdeError, InputError, JobFailed
from ade.orchestrator.configuration import Layer, configure
from ade.records.compute import Compute
from ade.tasks.registry import find_task
from tests.engine.stand_ins import stand_in

FACTORY = ENVIRONMENTS["llamafactory"]


def config_of(task="selection-math", sft=None, device="cpu", gpus=1, **engine):
    compute = {"device": device, "gpus": gpus, "engine": {"name": "llamafactory"} | engine}
    return configure(find_task(task), [Layer("the test", {"sft": sft or {}, "compute": compute})])


@pytest.fixture(autouse=True)
def nothing_installed(monkeypatch, tmp_path):
    monkeypatch.setenv("ADE_ENGINES", str(tmp_path / "engines"))
    for environment in ENVIRONMENTS.values():
        monkeypatch.delenv(environment.variable, raising=False)


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"task": "reward-math"}, "trains by GRPO, and in ADE llamafactory trains by SFT only"),
        ({"sft": {"lora_rank": 8, "added_tokens": ["<think>"]}}, "cannot learn sft.added_tokens"),
        ({"sft": {"added_tokens": ["a,b"]}}, "cannot add 'a,b'"),
        ({"sampler": "vllm"}, "vLLM needs a GPU"),
        ({"device": "cuda", "gpus": 2, "scoring_gpus": 2}, "none of a machine's 2 GPUs"),
        ({"device": "cuda", "gpus": 4, "scoring_gpus": 1, "sampler": "vllm", "vllm": {"tensor_parallel": 2}}, "only 1"),
    ],
)
def test_what_no_machine_could_run_is_refused(settings, reason):
    config = config_of(**settings)
    [refusal] = refusals(config, find_task(config.task).contract.method)
    assert reason in refusal


def test_a_missing_engine_is_named_before_a_run_and_by_its_first_job(jobs, engine, tmp_path):
    config = config_of()
    with pytest.raises(InputError, match=r"not installed\. Run `ade engine install llamafactory --cpu`"):
        require_ready(config, "sft")
    with pytest.raises(JobFailed, match="not installed"):
        open_engine(config.compute).run(jobs.measure(), tmp_path, print)


@pytest.mark.parametrize(
    ("versions", "on_gpu", "lack"),
    [
        ({"llamafactory": "0.9.5", "torch": "2.13.0+cpu"}, False, None),
        ({"llamafactory": "0.9.3", "torch": "2.11.0"}, False, "has llamafactory 0.9.3, and ADE needs 0.9.5"),
        ({"llamafactory": "0.9.5", "torch": "2.11.0"}, True, "lacks deepspeed"),
        ({"llamafactory": "0.9.5", "torch": "2.13.0+cpu", "deepspeed": "1"}, True, "cannot use a GPU"),
    ],
)
def test_an_environment_of_the_users_is_checked(monkeypatch, tmp_path, versions, on_gpu, lack):
    stand_in(monkeypatch, tmp_path / "own", "llamafactory", "llamafactory-cli", "", versions)
    assert [lack in each for each in FACTORY.lacks(on_gpu)] == ([True] if lack else [])


@pytest.mark.parametrize("python", ["/nowhere/python", "/bin/true", "/tmp"])
def test_a_python_that_does_not_run_is_named(monkeypatch, python):
    monkeypatch.setenv(FACTORY.variable, python)
    assert FACTORY.lacks(on_gpu=False)[0].startswith(f"{python} cannot run llamafactory")


def test_an_engines_python_finds_ade_and_none_of_its_libraries(monkeypatch, tmp_path):
    stand_in(monkeypatch, tmp_path / "own", "llamafactory", "llamafactory-cli", "")
    expose_ade()
    source = "import ade.errors, importlib.util; assert not importlib.util.find_spec('torch')"
    subprocess.run([FACTORY.python, "-c", source], env=FACTORY.variables(), cwd=tmp_path, check=True)


def test_a_trainer_that_ends_well_without_training_is_no_success(jobs, engine, monkeypatch, tmp_path):
    stand_in(monkeypatch, tmp_path / "own", "llamafactory", "llamafactory-cli", "print('done')")
    with pytest.raises(JobFailed, match=r"(?s)ended after 0 of 9 updates.*done"):
        open_engine(config_of().compute).run(jobs.sft(), tmp_path / "job", print)


def test_installing_never_removes_a_folder_that_it_did_not_make():
    FACTORY.folder.mkdir(parents=True)
    (FACTORY.folder / "mine").touch()
    with pytest.raises(InputError, match="not made by ADE"):
        install(FACTORY, cpu=True, say=print)
    assert (FACTORY.folder / "mine").exists()


@pytest.mark.integration
def test_a_failed_install_shows_pips_error_and_is_never_used(tmp_path):
    (tmp_path / "cpu.txt").write_text("--no-index\nllamafactory==0.9.5\n")
    broken = replace(FACTORY, requirements=tmp_path)
    with pytest.raises(AdeError, match="No matching distribution"):
        install(broken, cpu=True, say=print)
    assert "did not finish" in broken.lacks(on_gpu=False)[0]


def test_every_shipped_requirement_is_pinned_and_the_engine_is_the_version_that_is_checked():
    for environment in ENVIRONMENTS.values():
        files = [file for name in ("cpu.txt", "gpu.txt") if (file := environment.requirements / name).exists()]
        assert files
        for file in files:
            lines = [line for line in file.read_text().splitlines() if line and not line.startswith("#")]
            assert all("==" in line for line in lines)
            assert any(line.startswith(environment.name) and line.endswith(environment.version) for line in lines)


def test_a_dry_run_gives_the_commands_of_a_three_node_job_with_no_gpu_and_writes_nothing(jobs, tmp_path):
    engine = {"name": "llamafactory", "sampler": "vllm", "scoring_gpus": 4}
    compute = Compute(device="cuda", gpus=24, nodes=3, executor="ray", engine=engine)
    job = jobs.sft("Qwen/Qwen2.5-7B-Instruct", batch_size=32, added_tokens=("<think>", "</think>"))
    first, second, third, server = launches(compute, job, tmp_path)
    assert not any(tmp_path.iterdir())
    places = [(each.variables["NODE_RANK"], each.variables["NPROC_PER_NODE"]) for each in (first, second, third)]
    assert places == [("0", "4"), ("1", "8"), ("2", "8")]
    assert [each.variables["CUDA_VISIBLE_DEVICES"] for each in (first, server)] == ["0,1,2,3", "4,5,6,7"]
    files = {path.name: text for path, text in first.files.items()}
    config = yaml.safe_load(files["train.yaml"])
    assert (config["per_device_train_batch_size"], config["gradient_accumulation_steps"]) == (1, 2)
    assert (config["bf16"], config["add_tokens"]) == (True, "<think>,</think>")
    assert json.loads(files["deepspeed.json"])["zero_optimization"]["stage"] == 3
    assert "--data-parallel-size 4" in " ".join(server.command)
