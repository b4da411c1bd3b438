import pytest
import torch

from ade.engine import memory
from ade.engine.common.tokens import Exchange
from ade.engine.local import grpo, lean, logprobs, sft
from ade.engine.local.engine import LocalEngine
from ade.errors import JobFailed
from ade.records.compute import Compute, Device
from ade.records.jobs import MODEL_FOLDER

QWEN3_4B = {
    **{"hidden_size": 2560, "num_hidden_layers": 36, "intermediate_size": 9728, "vocab_size": 151936},
    **{"num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 128, "tie_word_embeddings": True},
}
SHAPE = memory.shape_of(QWEN3_4B)


def gpu(gigabytes):
    return Device(is_gpu=True, memory_bytes=gigabytes * memory.GIGABYTE)


def ignore(progress):
    pass


def run_out_of_memory():
    torch.empty(2**60, dtype=torch.uint8)


def test_a_shape_counts_the_weights_and_reads_head_dim(random_model):
    assert SHAPE.parameters == pytest.approx(4.02e9, rel=0.01)
    assert SHAPE.key_width == 8 * 128
    model = random_model("qwen3")
    cache = model.policy.network.decoder([(5,)], max_rows=1, max_tokens=99)._cache
    assert cache.numel() == 100 * 2 * model.shape.layers * model.shape.key_width


def test_a_job_that_cannot_fit_is_told_the_setting_that_would(jobs):
    work = memory.work_of(jobs.grpo(max_tokens=1024), [500])
    reason, settings = memory.shortfall(SHAPE, work, "bfloat16", gpu(80))
    assert settings == ["grpo.lora_rank=16"]
    assert "the GPU has 80.0 GB" in reason
    assert memory.shortfall(SHAPE, memory.work_of(jobs.grpo(lora_rank=16), [500]), "bfloat16", gpu(24)) is None
    assert memory.shortfall(SHAPE, work, "float32", gpu(20))[1] == ["grpo.lora_rank=16", "compute.precision=bfloat16"]
    assert "compute.engine.grpo=verl" in memory.shortfall(SHAPE, work, "bfloat16", gpu(8))[0]


def test_passes_shrink_to_fit_and_only_a_long_sequence_is_checkpointed(jobs):
    short, long = (memory.work_of(jobs.sft(lora_rank=16), [length] * 8) for length in (600, 16_000))
    roomy, tight = (memory.plan(SHAPE, short, "bfloat16", gpu(size)) for size in (80, 24))
    assert (roomy.micro_batch_tokens, roomy.checkpointing, tight.checkpointing) == (4096, False, False)
    assert 600 < tight.micro_batch_tokens < 4096
    stretched = memory.plan(SHAPE, long, "bfloat16", gpu(24))
    assert stretched.checkpointing
    assert stretched.peak_bytes < gpu(24).memory_bytes


def test_the_engine_starts_no_training_that_cannot_fit(jobs, tmp_path):
    with pytest.raises(JobFailed, match="A training needs about") as failure:
        LocalEngine(Compute(device="cpu", workers=10**5)).run(jobs.sft(), tmp_path, ignore)
    assert failure.value.fault == "out_of_memory"


@pytest.mark.parametrize("module", [grpo, sft])
def test_running_out_of_memory_halves_the_pass_and_goes_on_to_the_same_weights(
    engine, jobs, monkeypatch, tmp_path, module
):
    job = jobs.grpo(kl_weight=0.1, steps=1) if module is grpo else jobs.sft(epochs=1, batch_size=10)
    whole, score, passes = engine.run(job, tmp_path / "whole", ignore), module.score_tokens, []

    def fails_late(policy, exchanges, *arguments, **options):
        """After it has added to the gradient, which must then be thrown away."""
        scored = score(policy, exchanges, *arguments, **options)
        passes.append(len(exchanges))
        if len(exchanges) > 3 and any(map(callable, arguments)):
            run_out_of_memory()
        return scored

    monkeypatch.setattr(module, "score_tokens", fails_late)
    halved = engine.run(job, tmp_path / "halved", ignore)
    assert passes[0] > 3 >= passes[-1]
    [ours], [due] = (each.steps or each.sft_steps for each in (halved, whole))
    assert (ours.grad_norm, ours.loss) == pytest.approx((due.grad_norm, due.loss), rel=1e-4)
    assert (tmp_path / "halved" / MODEL_FOLDER).exists()


def test_a_sampler_that_runs_out_of_memory_takes_fewer_rows_and_gives_the_same_responses(
    engine, jobs, monkeypatch, tmp_path
):
    whole, decoder = engine.run(jobs.eval(), tmp_path, ignore).responses, lean.LeanNetwork.decoder

    def cramped(network, prompts, max_rows, max_tokens):
        return run_out_of_memory() if max_rows > 6 else decoder(network, prompts, max_rows, max_tokens)

    monkeypatch.setattr(lean.LeanNetwork, "decoder", cramped)
    assert engine.run(jobs.eval(), tmp_path, ignore).responses == whole


@pytest.mark.parametrize("architecture", ["llama", "gpt2"])
def test_no_pass_holds_the_logits_of_every_token(random_model, jobs, monkeypatch, architecture):
    policy, largest = random_model(architecture).policy.copy(), []
    vocabulary = policy.model.config.vocab_size
    monkeypatch.setattr(logprobs, "logits_at_once", lambda on_gpu: 8 * vocabulary)

    class Watching(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, arguments=(), options=None):
            made = function(*arguments, **(options or {}))
            if isinstance(made, torch.Tensor) and made.dim() > 1 and made.shape[-1] == vocabulary:
                largest.append(made.numel() // vocabulary)
            return made

    with Watching():
        logprobs.score_tokens(
            policy, [Exchange((5,), tuple(range(3, 103)))], 1, "measured", lambda _, s: s.logprobs.sum()
        )
    assert max(largest) == 8
