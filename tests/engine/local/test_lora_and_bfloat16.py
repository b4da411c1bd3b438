"""The faults that other trainers shipped, under LoRA, in bfloat16 and with both; and adapters against PEFT."""

import json
from dataclasses import replace
from statistics import fmean
from typing import NamedTuple

import numpy as np
import peft
import pytest
import torch
from safetensors.torch import load_file
from torch.nn.functional import cosine_similarity
from transformers import AutoModelForCausalLM

from ade.data.testbed import MATH_MODEL
from ade.engine.common import adapters
from ade.engine.common.prompts import Prompt
from ade.engine.common.tokens import Exchange
from ade.engine.local import engine as local
from ade.engine.local import products
from ade.engine.local.grpo import accumulate_gradient
from ade.engine.local.logprobs import score_tokens
from ade.engine.local.lora import save_adapter
from ade.engine.local.models import load, merge_adapter
from ade.engine.local.sampler import Sampler
from ade.errors import JobFailed
from ade.records.compute import Compute
from ade.records.jobs import MODEL_FOLDER
from ade.records.recipe import Decoding, Grpo
from ade.scoring.strategies.reward import advantages
from tests.engine.local.learning import CREDITED, PREFIX, RECIPE, learner_of, take_gradient

CPU = torch.device("cpu")


class Way(NamedTuple):
    lora_rank: int | None
    precision: str

    @property
    def rounding(self):
        return 0.03 if self.precision == "bfloat16" else 1e-4


WAYS = {"LoRA": Way(4, "float32"), "bfloat16": Way(None, "bfloat16"), "LoRA in bfloat16": Way(4, "bfloat16")}


def ignore(progress):
    pass


@pytest.fixture(params=WAYS.values(), ids=WAYS)
def way(request):
    return request.param


@pytest.fixture
def moved(way, random_model):
    """A learner that has left its starting model, and that model."""

    def make(architecture, drift=0.003, **settings):
        start = random_model(architecture, precision=way.precision, **settings)
        return learner_of(start, way.lora_rank, drift), start

    return make


@pytest.fixture
def train(way, engine, jobs, rollouts_in, tmp_path):
    def run(**settings):
        result = engine.run(jobs.grpo(**way._asdict(), **settings), tmp_path, ignore)
        return result, rollouts_in(tmp_path)

    return run


def test_every_ratio_is_one_the_starting_model_is_the_reference_and_siblings_share_a_problem(train, way, jobs):
    """trl#3029, trl#4159, trl#6668, verl#1129"""
    result, rollouts = train(temperature=0.5, max_tokens=20, prompts_per_step=8, selection=None, learning_rate=1e-3)
    first, metrics = [each for each in rollouts if each.step == 1], result.steps[0]
    assert max(step.logprob_gap for step in result.steps) < way.rounding / 3
    assert metrics.loss == pytest.approx(-sum(r.advantage * r.tokens for r in first) / sum(r.tokens for r in first))
    assert metrics.kl == 0 < result.steps[1].kl
    assert 0 < metrics.truncated == fmean(each.truncated for each in first)
    answers = {problem.id: problem.answer for problem in jobs.problems}
    assert all(each.correct == (each.answer == answers[each.problem_id]) for each in rollouts)
    for group in (first[at : at + 4] for at in range(0, len(first), 4)):
        assert [each.advantage for each in group] == advantages([float(each.correct) for each in group], 0.05)


def test_a_step_with_nothing_to_learn_says_so_and_leaves_the_model_as_it_was(train, way, tmp_path):
    """trl#3248. In bfloat16 too, what is saved is the model's own float32."""
    assert {each.skipped for each in train(max_tokens=1)[0].steps} == {"nothing_to_learn"}
    if way.lora_rank:
        merge_adapter(str(MATH_MODEL), tmp_path / MODEL_FOLDER, tmp_path / "merged")
    saved = load_file(tmp_path / ("merged" if way.lora_rank else MODEL_FOLDER) / "model.safetensors")
    torch.testing.assert_close(saved, load_file(MATH_MODEL / "model.safetensors"), atol=0, rtol=0)


def test_updates_below_the_grain_of_bfloat16_add_up(engine, jobs, tmp_path):
    engine.run(jobs.sft(precision="bfloat16", epochs=1, learning_rate=1e-6), tmp_path, ignore)
    saved, base = (load_file(each / "model.safetensors") for each in (tmp_path / MODEL_FOLDER, MATH_MODEL))
    assert all(0 < (saved[name] - base[name]).abs().max() < 1e-5 for name in base)


@pytest.mark.parametrize("architecture", ["llama", "gpt2"])
def test_each_response_keeps_one_stop_token_and_ten_prompts_give_ten_groups(moved, architecture):
    """trl#7039, trl#4970, verl#78"""
    learner, start = moved(architecture, generation={"eos_token_id": [2], "pad_token_id": 1})
    prompts = [Prompt((5,) * length) for length in (3, 9, 1, 4, 7, 2, 8, 5, 10, 6)]
    groups = Sampler(start, learner.policy, Decoding(temperature=50, max_tokens=20)).sample(prompts, 8, seed=0)
    assert [group[0].exchange.prompt for group in groups] == [prompt.tokens for prompt in prompts]
    samples = [sample for group in groups for sample in group]
    assert {sample.exchange.response[-1] for sample in samples if not sample.truncated} == {1, 2}
    for sample in samples:
        *body, last = sample.exchange.response
        assert not {1, 2} & set(body)
        assert sample.truncated == (last not in (1, 2))


@pytest.mark.parametrize("architecture", ["llama", "gpt2"])
def test_a_short_prompt_scores_the_same_alone_and_beside_a_long_one(moved, way, architecture):
    """trl#6800"""
    policy, short = moved(architecture)[0].policy, Exchange((5, 6), (7, 8, 1))
    alone = score_tokens(policy, [short], 1.0, "none").logprobs
    beside = score_tokens(policy, [Exchange(PREFIX, (3, 4)), short], 1.0, "none").logprobs
    torch.testing.assert_close(beside[2:], alone, atol=way.rounding, rtol=0)


@pytest.mark.parametrize("architecture", ["llama", "gpt2"])
def test_the_gradient_is_float32_and_depends_neither_on_the_micro_batch_nor_on_checkpointing(moved, way, architecture):
    """verl#7200"""
    learner, start = moved(architecture)
    gradients = []
    for tokens, checkpointing in ((4096, False), (1, False), (80, True)):
        accumulate_gradient(
            replace(learner.policy, checkpointing=checkpointing), start.policy, CREDITED, RECIPE, tokens
        )
        assert {weight.grad.dtype for weight in learner.weights.values()} == {torch.float32}
        gradients.append(take_gradient(learner.weights.values()))
    assert all((each - gradients[0]).norm() < way.rounding * gradients[0].norm() for each in gradients[1:])
    assert all(weight.grad is None for weight in start.policy.model.parameters())


def test_log_probs_100_apart_leave_the_gradient_finite(moved):
    """verl#751"""
    learner, start = moved("gpt2")
    learner.policy.model.transformer.ln_f.weight.data *= 100
    try:
        assert score_tokens(learner.policy, [each.exchange for each, _ in CREDITED], 1.0, "none").logprobs.min() < -100
        other = load(start.name, CPU, start.precision).policy
        assert np.isfinite(accumulate_gradient(learner.policy, other, CREDITED, RECIPE, 4096).kl)
        assert take_gradient(learner.weights.values()).isfinite().all()
    finally:
        learner.policy.model.load_state_dict(load(start.name, CPU, start.precision).policy.model.state_dict())


def test_the_sft_loss_on_a_one_token_reply_is_the_value_worked_out_on_paper(way, engine, jobs, math_model, tmp_path):
    """verl#3287"""
    job = jobs.sft(trajectories=[jobs.talk("t", "Start with 3.", "7")], epochs=1, selection=None, **way._asdict())
    ids = math_model.tokenizer.encode("Start with 3.\n7<|endoftext|>")
    logprobs = math_model.policy.model(torch.tensor([ids])).logits[0].log_softmax(dim=-1)
    [step] = engine.run(job, tmp_path, ignore).sft_steps
    assert step.loss == pytest.approx(-float(logprobs[-3, ids[-2]] + logprobs[-2, ids[-1]]) / 2, rel=way.rounding)


@pytest.mark.parametrize("method", ["grpo", "sft"])
def test_a_killed_job_resumes_to_the_same_weights_which_reproduce_their_score(
    way, engine, jobs, outcome, tmp_path, method
):
    """verl#7401, verl#7285"""
    job = jobs.grpo(steps=4, kl_weight=0.1, **way._asdict()) if method == "grpo" else jobs.sft(**way._asdict())

    def kill(progress):
        if progress.done == 4 - (method == "grpo"):
            raise KeyboardInterrupt

    whole, resumed, heard = tmp_path / "whole", tmp_path / "resumed", []
    with pytest.raises(KeyboardInterrupt):
        engine.run(job, resumed, kill)
    result = engine.run(job, resumed, heard.append)
    assert heard[0].done >= 2
    assert outcome(result, resumed) == outcome(engine.run(job, whole, ignore), whole)
    again = jobs.eval(whole / MODEL_FOLDER).model_copy(update={"precision": way.precision})
    [selected] = [each.score for each in result.checkpoints if each.step == result.selected_step]
    assert selected.average == pytest.approx(
        100 * fmean(each.correct for each in engine.run(again, tmp_path, ignore).responses)
    )
    if way.lora_rank:
        assert {file.name for file in (whole / MODEL_FOLDER).iterdir()} == {adapters.CONFIG_FILE, adapters.WEIGHTS_FILE}


@pytest.mark.parametrize("architecture", ["llama", "qwen3", "gemma3_text", "gpt2"])
@pytest.mark.filterwarnings("ignore:fan_in_fan_out")
def test_an_adapter_gives_pefts_log_probs_and_gradient_and_merges_to_them(random_model, architecture, tmp_path):
    start = random_model(architecture)
    learner, exchange = learner_of(start, 4, drift=0.05), Exchange(PREFIX, (7, 8, 9, 1))
    save_adapter(learner.weights, tmp_path / "adapter")
    theirs = peft.PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(start.name), tmp_path / "adapter")
    theirs.requires_grad_()
    due = theirs(torch.tensor([exchange.inputs])).logits[0, -4:].log_softmax(dim=-1)[range(4), exchange.response]
    due.sum().backward()
    ours = score_tokens(learner.policy, [exchange], 1, "none", lambda _, scores: scores.logprobs.sum()).logprobs
    assert (ours - score_tokens(start.policy, [exchange], 1, "none").logprobs).abs().max() > 0.05
    torch.testing.assert_close(ours, due.detach(), atol=1e-4, rtol=0)
    slopes = {
        name.removeprefix(adapters.PREFIX).replace(".default", ""): each for name, each in theirs.named_parameters()
    }
    assert {name for name in slopes if "lora_" in name} == set(learner.weights)
    expected = take_gradient(slopes[name] for name in learner.weights)
    assert (take_gradient(learner.weights.values()) - expected).norm() < 1e-3 * expected.norm()

    merge_adapter(start.name, tmp_path / "adapter", tmp_path / "merged")
    merged = score_tokens(load(str(tmp_path / "merged"), CPU).policy, [exchange], 1, "none").logprobs
    torch.testing.assert_close(merged, ours, atol=1e-4, rtol=0)


def test_an_adapter_is_refused_by_another_model(random_model, tmp_path):
    save_adapter(learner_of(random_model("llama"), 4).weights, tmp_path)
    with pytest.raises(JobFailed, match="is for another model"):
        random_model("llama", intermediate_size=40).adapted(str(tmp_path))
    with pytest.raises(JobFailed, match="has changed since"):
        merge_adapter(random_model("llama").name, tmp_path, tmp_path / "merged", digest="another")


@pytest.mark.parametrize("architecture", ["llama", "gpt2"])
def test_the_gradient_in_bfloat16_points_where_that_in_float32_does(random_model, architecture):
    gradients = []
    for precision in ("float32", "bfloat16"):
        learner = learner_of(start := random_model(architecture, precision=precision), None)
        accumulate_gradient(learner.policy, start.policy, CREDITED, Grpo(), 4096)
        gradients.append(take_gradient(learner.weights.values()))
    assert cosine_similarity(*gradients, dim=0) > 0.99


@pytest.mark.parametrize("prefix", [(), PREFIX])
def test_with_the_large_biases_of_a_real_qwen2_the_sampler_agrees_with_the_trainer(save_model, prefix):
    model = load(str(save_model("qwen2", initializer_range=0.05)), CPU, "bfloat16")
    for layer in model.policy.model.model.layers:  # On the slowest channel of each head, as in the real ones.
        layer.self_attn.q_proj.bias.data[3::8], layer.self_attn.k_proj.bias.data[3::8] = 66, 175
    prompts = [Prompt((*prefix, *range(start, start + 20))) for start in (50, 80)]
    samples = [
        each for group in Sampler(model, model.policy, Decoding(max_tokens=16)).sample(prompts, 4, 0) for each in group
    ]
    trainer = score_tokens(model.policy, [each.exchange for each in samples], 1, "none").logprobs.numpy()
    assert np.abs(trainer - np.concatenate([each.logprobs for each in samples])).mean() < 0.002


def test_a_model_has_one_digest_in_either_precision(save_model):
    folder = save_model("llama")
    assert load(str(folder), CPU, "bfloat16").digest == load(str(folder), CPU).digest
    narrow = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.bfloat16)
    narrow.save_pretrained(folder)
    assert json.loads((folder / "config.json").read_text())["dtype"] == "bfloat16"
    assert load(str(folder), CPU, "bfloat16").digest == load(str(folder), CPU).digest


def test_widened_products_give_what_pytorchs_own_bfloat16_does(random_model, monkeypatch):
    gradients = []
    for fewest in (2**30, 0):
        monkeypatch.setattr(products, "FEWEST_WEIGHTS", fewest)
        monkeypatch.setattr(products, "multiplies_bfloat16", lambda device: False)
        learner = learner_of(start := random_model("llama", precision="bfloat16"), None)
        accumulate_gradient(learner.policy, start.policy, CREDITED, Grpo(), 4096)
        gradients.append(take_gradient(learner.weights.values()))
    assert cosine_similarity(*gradients, dim=0) > 0.999


def test_auto_takes_bfloat16_for_a_large_model_where_it_is_quick_and_the_sampler_agrees(jobs, monkeypatch, tmp_path):
    def measured(precision="auto"):
        return local.LocalEngine(Compute(device="cpu", precision=precision)).run(jobs.measure(), tmp_path, ignore)

    monkeypatch.setattr(local, "multiplies_bfloat16", lambda device: True)
    assert measured().precision == "float32"
    monkeypatch.setattr(local, "FEWEST_FOR_BFLOAT16", 1000)
    assert (measured().precision, measured().notes) == ("bfloat16", ())
    monkeypatch.setattr(local, "LARGEST_GAP", -1)
    assert measured().precision == "float32"
    assert "so it runs in float32" in measured().notes[0]
    with pytest.raises(JobFailed, match=r"Set compute\.precision to float32"):
        measured("bfloat16")
