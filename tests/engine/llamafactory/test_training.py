"""The real `llamafactory-cli` on the CPU, held against the local engine."""

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoTokenizer

from ade.data.testbed import MATH_MODEL
from ade.engine.llamafactory.trainer import LlamaFactory
from ade.engine.local.models import merge_adapter
from ade.orchestrator.configuration import Layer, configure
from ade.orchestrator.runs import start
from ade.records.jobs import MODEL_FOLDER, SftJob
from ade.tasks.registry import find_task
from tests.support import runs

pytestmark = pytest.mark.integration

TOLERANCE = 1e-3


def ignore(progress):
    pass


@pytest.fixture
def agrees_with_local(engine, consumed_in, tmp_path_factory):
    def check(job, result, consumed):
        folder = tmp_path_factory.mktemp("local")
        local = engine.run(job, folder, ignore)
        for measure in ("step", "epoch", "tokens", "learning_rate", "loss", "grad_norm"):
            ours, theirs = ([getattr(step, measure) for step in each.sft_steps] for each in (result, local))
            assert ours == pytest.approx(theirs, rel=TOLERANCE), measure
        assert not any(step.skipped for step in result.sft_steps)
        gap = max(abs(a.loss / b.loss - 1) for a, b in zip(result.sft_steps, local.sft_steps, strict=True))
        print(f"{len(local.sft_steps)} updates, largest relative gap in the loss {gap:.1e}")
        expected = consumed_in(folder)
        assert [each.model_dump(exclude={"loss"}) for each in consumed] == [
            each.model_dump(exclude={"loss"}) for each in expected
        ]
        assert [each.loss for each in consumed] == pytest.approx([each.loss for each in expected], rel=1e-2, abs=1e-4)
        return local, folder

    return check


def test_a_selection_run_trains_through_it_with_the_local_engines_losses(
    llamafactory, agrees_with_local, consumed_in, monkeypatch, tmp_path
):
    trainings = []

    class Watched:
        def run(self, job, folder, report):
            result = llamafactory.run(job, folder, report)
            if isinstance(job, SftJob):
                trainings.append((job, result, consumed_in(folder)))
            return result

    task = find_task("selection-math")
    settings = {
        "plans": 1,
        "selection": {"size": 48},
        "sft": {"epochs": 2, "batch_size": 16},
        "baseline": {"seeds": 1},
        "confirm": {"enabled": False},
        "compute": {"workers": 1, "engine": {"name": "llamafactory"}},
    }
    monkeypatch.setattr(runs, "engine", Watched)
    with runs.in_process():
        run = start(task, configure(task, [Layer("the test", settings)]), tmp_path / "run")
    assert run.audit() == []
    history = runs.history_of(run.folder)
    assert history.state == "finished"
    assert {each.trial for each in history.ranking()} == {"baseline", "L1-P1-T1"}  # So both were verified.
    assert len(trainings) == 3
    for training in trainings:
        agrees_with_local(*training)


def test_two_processes_train_an_odd_batch_of_conversations_with_added_tokens_and_stop_early(
    llamafactory, agrees_with_local, consumed_in, save_model, jobs, monkeypatch, tmp_path
):
    forgetful = (
        "{% for m in messages %}{{ m.role[0] }}:{{ m.content.split('</think>')[-1] }}<end>{% endfor %}a:"  # As Qwen3's.
    )
    model = save_model("llama", chat_template=forgetful, vocab_size=300, generation={"eos_token_id": [1, 2]})
    talks = [
        jobs.talk("one row", "q", "r", "again", "<think>so</think>more"),
        jobs.talk("two rows", "q", "<think>hm</think>r", "again", "more"),
        jobs.talk("twin", "2 + 2", "4"),
        jobs.talk("its twin", "2 + 2", "4"),
        jobs.talk("cut", "count", "1 2 3 4 5 6 7 8 9 " * 4),
    ]
    selection = jobs.sft().selection.model_copy(update={"evaluation": jobs.evaluation(problems=1, max_tokens=2)})
    recipe = {"epochs": 40, "patience": 2, "batch_size": 3, "max_tokens": 48, "micro_batch_tokens": 48}
    job = jobs.sft(model, trajectories=talks, selection=selection, added_tokens=("<think>", "</think>"), **recipe)
    monkeypatch.setattr(LlamaFactory, "processes", lambda _: (2,))
    result = llamafactory.run(job, tmp_path, ignore)
    local, folder = agrees_with_local(job, result, consumed_in(tmp_path))
    assert (len(result.sft_steps), result.selected_step) == (6, 6)
    assert result.checkpoints == local.checkpoints
    ours, theirs = (load_file(each / MODEL_FOLDER / "model.safetensors") for each in (tmp_path, folder))
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)
    assert AutoTokenizer.from_pretrained(tmp_path / MODEL_FOLDER).encode("<think></think>") == [259, 260]


def test_lora_leaves_an_adapter_that_reproduces_its_score_and_has_the_rank(llamafactory, jobs, tmp_path):
    result = llamafactory.run(jobs.sft(epochs=1, lora_rank=2), tmp_path, ignore)
    responses = llamafactory.run(jobs.eval(tmp_path / MODEL_FOLDER), tmp_path, ignore).responses
    assert [each.score.average for each in result.checkpoints] == [100 * sum(each.correct for each in responses) / 20]
    merge_adapter(str(MATH_MODEL), tmp_path / MODEL_FOLDER, tmp_path / "merged")
    tuned, base = (load_file(each / "model.safetensors") for each in (tmp_path / "merged", MATH_MODEL))
    ranks = {
        name: int(torch.linalg.matrix_rank(tuned[name] - weight, atol=1e-5))
        for name, weight in base.items()
        if weight.dim() == 2
    }
    assert ranks.pop("model.embed_tokens.weight") == 0
    assert set(ranks.values()) == {2}
