"""`--dry-run` with no GPU, data or Judge, and the settings that the `paper` profiles rest on."""

import json
import subprocess
from pathlib import Path

import pytest
import yaml

from ade.memory.store import Store
from ade.records import events as ev
from ade.records.jobs import EvalJob, GrpoJob

TASKS = ["reward-math", "curriculum-math", "selection-math", "selection-code"]
EVALUATOR = ["--set", "research.evaluator.command=[echo, '{checkpoint}', '{output}']"]


@pytest.fixture
def dry(ade_command, tmp_path, monkeypatch):
    monkeypatch.setenv("ADE_ENGINES", str(tmp_path / "no-engines"))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")

    def dry(task, profile, *words, as_json=True):
        flags = ["--task", task, "--profile", profile, "--out", tmp_path / "run", *words, *["--json"] * as_json]
        code, printed, error = ade_command("run", "--dry-run", *flags)
        assert code == 0, error
        assert not (tmp_path / "run").exists()
        return json.loads(printed) if as_json else printed

    return dry


def samples(document):
    return {each["name"]: each["samples"] for each in document["inputs"] if each["samples"]}


@pytest.mark.parametrize("profile", ["gpu", "paper"])
@pytest.mark.parametrize("task", TASKS)
def test_every_command_is_written_and_every_lack_has_its_cure(dry, task, profile):
    document = dry(task, profile)
    lacks = " ".join(document["lacks"])
    for cure in (f"ade prepare --task {task}", "--judge openai:MODEL", "ade engine install vllm"):
        assert cure in lacks
    assert ("Too few GPUs" in lacks) == (profile == "gpu")
    assert {each["job"] for each in document["commands"]} == {"pre-flight", "training", "evaluation"}
    for command in document["commands"]:
        # With the program replaced by one that prints its arguments, the script must give them back whole.
        program, *arguments = command["launch"]["command"]
        script = Path(command["script"]).read_text().replace(f"\n{program} ", "\nprintf '%s\\n' ")
        said = subprocess.run(["sh", "-c", script], capture_output=True, text=True).stdout
        assert said.splitlines() == arguments
        assert all(Path(path).read_text() == text for path, text in command["launch"]["files"].items())


def test_the_paper_s_grpo_reaches_verl(dry):
    document = dry("reward-math", "paper", "--lanes", 3, "--set", "compute.workers=3", "--judge", "openai:m")
    verl, scoring = (each["launch"]["command"] for each in document["commands"] if each["job"] == "training")
    given = {word.split("=")[0].removeprefix("actor_rollout_ref."): word.partition("=")[2] for word in verl}
    assert (
        given.items()
        >= {
            "trainer.total_training_steps": "100",
            "trainer.save_freq": "4",
            "data.train_batch_size": "256",
            "data.max_prompt_length": "1024",
            "data.max_response_length": "8192",
            "rollout.n": "8",
            "actor.optim.lr": "5e-07",
            "actor.entropy_coeff": "0.001",
            "actor.kl_loss_coef": "0.0001",
        }.items()
    )
    assert scoring[scoring.index("--max-model-len") + 1] == str(1024 + 16384)
    assert (document["estimate"]["judged_a_trial"], document["estimate"]["judged"]) == (204_800, 15 * 204_800)
    assert (document["gpus"]["a_job"], document["gpus"]["total"]) == (16, 48)
    assert samples(document) == {"math-s": 3, "math-500": 3, "aime-2024": 32, "aime-2025": 32, "hmmt": 32}
    assert [line["role"] for line in document["estimate"]["lines"]] == ["judge"]
    assert not any("model Judge" in lack for lack in document["lacks"])


def test_the_paper_s_sft_reaches_llamafactory(dry):
    document = dry("selection-math", "paper")
    workdir = Path(document["folder"]) / "training" / "engine.partial"
    config = yaml.safe_load((workdir / "train.yaml").read_text())
    wanted = {
        "learning_rate": 1e-5,
        "cutoff_len": 16384,
        "bf16": True,
        "add_tokens": "<think>,</think>",
        "save_steps": 12,
    }
    assert config.items() >= wanted.items()
    assert json.loads((workdir / "deepspeed.json").read_text())["zero_optimization"]["stage"] == 3
    assert (document["gpus"]["total"], document["estimate"]["judged_a_trial"]) == (24, 3840)
    assert samples(document) == {"aime-2024": 32, "aime-2025": 32, "hmmt": 32, "math-500": 3, "math-s": 3}


def test_only_what_a_contract_judges_is_counted(dry):
    assert dry("curriculum-math", "paper")["estimate"]["judged_a_trial"] == 3072
    assert dry("algorithm-math", "tiny")["estimate"]["judged"] == 0


def test_an_open_run_shows_its_budget_and_no_trials(dry, tmp_path):
    rows = [json.dumps({"problem": f"What is {number} + 1?", "answer": number + 1}) for number in range(4)]
    (tmp_path / "val.jsonl").write_text("\n".join(rows))
    printed = dry("posttrain", "paper", "--val", tmp_path / "val.jsonl", as_json=False)
    assert "5,000,000 samples, 100 experiments, 40 Workers, 20 reviews and 12 hours" in printed
    assert "ade engine install vllm" in printed
    assert "Trials" not in printed


def test_a_dry_run_replaces_an_earlier_one_and_nothing_else(dry, ade_command, tmp_path):
    folder = Path(dry("reward-math", "gpu")["folder"])
    dry("reward-math", "tiny")
    assert not (folder / "training").exists()
    (tmp_path / "mine.dry-run").mkdir()
    code, _, error = ade_command("run", "--task", "reward-math", "--dry-run", "--out", tmp_path / "mine")
    assert (code, "is no dry run's" in error) == (2, True)


@pytest.mark.parametrize(
    ("words", "cure"),
    [
        (["--dry-run", "--engine", "llamafactory"], "--engine verl or local"),
        ([], "needs a model Judge"),
        (
            ["--set", "require_model_judge=false", "--engine", "local", "--set", "compute.engine.sampler=local"],
            "ade prepare",
        ),
    ],
)
def test_what_cannot_start_says_why(ade_command, tmp_path, words, cure):
    code, _, error = ade_command("run", "--task", "reward-math", "--profile", "gpu", "--out", tmp_path / "run", *words)
    assert (code, cure in error) == (2, True), error
    assert list(tmp_path.iterdir()) == []


@pytest.mark.integration
def test_an_evaluation_has_its_own_length_and_each_held_out_set_its_own_k(quick):
    jobs = []

    def noting(job, run):
        jobs.append(job)
        return run(job)

    run = quick.run(
        around=noting,
        evaluation={"set_samples": {"test": 5}, "max_tokens": 50},
        confirm={"enabled": True, "seeds": None},
    )
    assert {each.samples for each in Store.open(run.folder).all(ev.HeldOutEvaluated)} == {5}
    assert {job.evaluation.decoding.max_tokens for job in jobs if isinstance(job, EvalJob)} == {50}
    assert {job.max_tokens for job in jobs if isinstance(job, GrpoJob)} == {quick.config().max_tokens} != {50}


def test_a_missing_key_is_among_what_it_lacks(quick, ade_command, tmp_path, monkeypatch):
    for name in ("ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL"):
        monkeypatch.delenv(name, raising=False)
    flags = ["--agent", "anthropic:any", "--out", tmp_path / "run", "--dry-run"]
    assert "Set ANTHROPIC_API_KEY" in ade_command("run", *quick.flags, *flags)[1]


def test_it_names_a_missing_model_and_a_small_pool(dry, tmp_path):
    rows = [json.dumps({"question": f"Say {number}.", "response": "No."}) for number in range(3)]
    (tmp_path / "pool.jsonl").write_text("\n".join(rows))
    flags = ["--train", tmp_path / "pool.jsonl", "--model", "./nope"]
    document = dry("selection-math", "tiny", *flags)
    model, pool = document["lacks"]
    assert ("./nope is no folder" in model, "The pool has 3 trajectories" in pool) == (True, True)
    assert next(each["name"] for each in document["inputs"] if each["use"] == "in-loop") == "the profile's"


def test_a_local_training_that_would_not_fit_its_gpu_is_told_the_setting_that_would(dry):
    lacks = " ".join(dry("posttrain", "paper", *EVALUATOR, "--model", "Qwen/Qwen3-8B")["lacks"])
    assert "and the GPU has 80.0 GB. With sft.lora_rank=16 it would need" in lacks


def test_open_research_can_give_each_method_its_own_engine(dry):
    engines = ["--set", "compute.engine.grpo=verl", "--set", "compute.engine.sft=llamafactory"]
    printed = dry("posttrain", "paper", *EVALUATOR, *engines, as_json=False)
    assert "ade engine install verl" in printed and "ade engine install llamafactory" in printed
    assert "A training needs" not in printed


def test_a_coding_agents_roles_are_in_the_estimate(dry):
    assert dry("reward-math", "tiny", "--agent", "claude-code:claude-sonnet-4-5")["estimate"]["usd"] > 0
    assert "Name its model" in dry("reward-math", "tiny", "--agent", "codex", as_json=False)
