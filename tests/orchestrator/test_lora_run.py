"""A Run with LoRA, from its settings to the models that it exports, and what is said of a training's memory."""

import json
from types import SimpleNamespace

import psutil
import pytest
import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM

from ade.data.testbed import MATH_MODEL
from ade.experiment.training import evaluation_job
from ade.memory.contents import load_problems
from ade.records.jobs import GrpoJob
from tests.support.research import finished, one_worker, research_of
from tests.support.runs import engine, history_of, in_process


@pytest.fixture(scope="module")
def lora_run(quick):
    return quick.run(grpo={"lora_rank": 8})


def test_lora_takes_its_own_rate_unless_one_is_given(quick):
    full = quick.config().grpo.learning_rate
    assert quick.config(grpo={"lora_rank": 8}).grpo.learning_rate == pytest.approx(10 * full)
    assert quick.config(grpo={"lora_rank": 8, "learning_rate": 1e-6}).grpo.learning_rate == 1e-6


def test_the_adapter_and_the_merged_model_both_reproduce_the_score(lora_run, ade_command, tmp_path):
    trial, history = lora_run.summary.trials[0], history_of(lora_run.folder)
    merged, adapter = tmp_path / "merged", tmp_path / "adapter"
    assert ade_command("export", lora_run.folder, merged, "--trial", trial.id)[0] == 0
    assert ade_command("export", lora_run.folder, adapter, "--trial", trial.id, "--adapter")[0] == 0
    assert not (adapter / "model.safetensors").exists()
    assert json.loads((adapter / "adapter_config.json").read_text())["r"] == 8

    by_peft = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(MATH_MODEL), adapter).merge_and_unload()
    ours, base = (AutoModelForCausalLM.from_pretrained(each).state_dict() for each in (merged, MATH_MODEL))
    torch.testing.assert_close(ours, by_peft.state_dict())
    assert any(not ours[name].equal(base[name]) for name in base)

    problems = load_problems(history.store.files, history.started.in_loop)
    whole = evaluation_job(history.config, str(merged), problems, 2, "score", "s0")
    for job in (whole, whole.model_copy(update={"model": str(MATH_MODEL), "adapter": str(adapter)})):
        responses = engine().run(job, tmp_path, lambda _: None).responses
        assert 100 * sum(each.correct for each in responses) / len(responses) == pytest.approx(trial.average)
    assert lora_run.audit() == []


def test_a_whole_model_has_no_adapter_to_export(sound_run, ade_command, tmp_path):
    code, _, error = ade_command("export", sound_run.folder, tmp_path / "out", "--adapter")
    assert (code, "Leave out --adapter" in error, (tmp_path / "out").exists()) == (2, True, False)


def test_every_job_takes_the_precision_of_the_first(quick):
    given = []

    def around(job, run):
        given.append(job.precision)
        result = run(job)
        return result.model_copy(update={"precision": "bfloat16"}) if job.kind == "measure" else result

    quick.run(around=around)
    assert set(given[-3:]) == {"bfloat16"}


def test_open_research_continues_from_a_checkpoint_that_lora_trained(lab):
    def worker(seat):
        rows = seat.few_rows()
        seat.train(rows, start=seat.train(rows)["id"])
        return finished()

    run = lab.run(seats={"coordinator": one_worker(), "worker": worker}, sft={"lora_rank": 4})
    assert [each.status for each in run.summary.research.experiments] == ["accepted", "accepted"]
    assert research_of(run).experiment_graph().has_edge("E1", "E2")


def test_preflight_refuses_a_training_that_cannot_fit(quick, ade_command, tmp_path, monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=4 * 10**8, available=4 * 10**8))
    with in_process() as jobs:
        code, _, error = ade_command("run", *quick.flags, "--out", tmp_path / "run")
    assert (code, "would run out of memory" in error, "has 0.4 GB" in error) == (1, True, True)
    assert not [job for job in jobs if isinstance(job, GrpoJob)]


@pytest.mark.integration
def test_the_doctor_trains_in_each_way_and_names_a_device_that_cannot_be_used(ade_command):
    code, printed, _ = ade_command("doctor", "--train", "--json")
    checks = json.loads(printed)
    assert (code, [each["ok"] for each in checks]) == (0, [True] * 5)
    assert all("tokens a second, peak memory" in each["detail"] for each in checks[1:])
    if not torch.cuda.is_available():
        code, printed, error = ade_command("doctor", "--train", "--set", "compute.device=cuda")
        assert code != 0
        assert "GPU" in printed + error
