"""The engine's gradient against the model's own."""

import numpy as np
import pytest
import torch

from ade.engine.common.prompts import Prompter
from ade.engine.common.tokens import Exchange
from ade.engine.local import logprobs, products
from ade.engine.local.grpo import accumulate_gradient, kl_estimate
from ade.engine.local.logprobs import micro_batches, score_tokens
from ade.engine.local.sampler import Sampler
from ade.records.recipe import Decoding, Grpo, Prompting
from tests.engine.local.learning import (
    CREDITED,
    PREFIX,
    RECIPE,
    assert_matches_reference,
    take_gradient,
)


@pytest.mark.parametrize("architecture", ["llama", "qwen2", "gpt2"])
@pytest.mark.parametrize("micro_batch_tokens", [1, 45, 80, 4096])
def test_the_gradient_is_the_references_at_any_micro_batch_size(random_model, architecture, micro_batch_tokens):
    """verl#7200"""
    recipe = RECIPE.model_copy(update={"micro_batch_tokens": micro_batch_tokens})
    assert_matches_reference(random_model(architecture).policy, CREDITED, recipe)


@pytest.mark.parametrize("architecture", ["granite", "mamba", "bart"])
def test_other_architectures_give_the_references_gradient(random_model, architecture):
    assert_matches_reference(random_model(architecture).policy, CREDITED, RECIPE)


@pytest.mark.parametrize("architecture", ["llama", "gpt2"])
def test_logits_in_chunks_give_the_references_gradient(random_model, monkeypatch, architecture):
    model = random_model(architecture)
    monkeypatch.setattr(logprobs, "logits_at_once", lambda on_gpu: 3 * model.vocabulary)
    assert_matches_reference(model.policy, CREDITED, RECIPE)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this PyTorch has no oneDNN")
def test_products_by_onednn_give_the_references_gradient_and_the_same_greedy_outputs(math_model, jobs, monkeypatch):
    prompts = Prompter(math_model, Prompting()).prompts([each.text for each in jobs.eval().evaluation.problems])
    sampler = Sampler(math_model, math_model.policy, Decoding(temperature=0, max_tokens=40))
    expected = [group[0].text for group in sampler.sample(prompts, 1, seed=0)]
    monkeypatch.setattr(products, "FEWEST_WEIGHTS", 0)
    monkeypatch.setattr(products, "prefers_onednn", lambda: True)
    assert [group[0].text for group in sampler.sample(prompts, 1, seed=0)] == expected
    assert_matches_reference(math_model.policy, CREDITED, RECIPE)


def test_a_replayed_batch_with_idle_groups_gives_the_references_gradient(math_model, jobs, monkeypatch):
    monkeypatch.setattr("ade.engine.local.grpo.WATCHED_ONE_IN", 1)  # The reference's KL is over every group.
    prompts = Prompter(math_model, Prompting()).prompts([problem.text for problem in jobs.problems[:8]])
    groups = Sampler(math_model, math_model.policy, Decoding(max_tokens=32)).sample(prompts, 6, seed=0)
    credited = [(each, (at - 2.5) * (n % 4 > 0)) for n, group in enumerate(groups) for at, each in enumerate(group)]
    assert_matches_reference(math_model.policy, credited, Grpo())


@pytest.mark.parametrize("architecture", ["gpt2", "llama"])
def test_a_short_prompt_scores_the_same_alone_and_beside_a_long_one(random_model, architecture):
    """trl#6800"""
    policy, short = random_model(architecture).policy, Exchange((5, 6), (7, 8, 1))
    alone = score_tokens(policy, [short], 1.0, "none").logprobs
    beside = score_tokens(policy, [Exchange(PREFIX, (3, 4)), short], 1.0, "none").logprobs
    torch.testing.assert_close(beside[2:], alone)


def test_log_probs_100_apart_leave_the_kl_gradient_finite(random_model):
    """verl#751"""
    current = torch.tensor([-100.0, 0.0, -1.0], requires_grad=True)
    kl_estimate(current, torch.tensor([0.0, -100.0, -2.0])).sum().backward()
    assert current.grad.tolist() == pytest.approx([0, 0, 1 - np.exp(-1)])

    start = random_model("gpt2").policy
    policy = start.copy()
    with torch.no_grad():
        policy.model.transformer.ln_f.weight *= 100
    assert score_tokens(policy, [sample.exchange for sample, _ in CREDITED], 1.0, "none").logprobs.min() < -100
    assert np.isfinite(accumulate_gradient(policy, start, CREDITED, RECIPE, 4096).kl)
    assert take_gradient(policy.model.parameters()).isfinite().all()


def test_micro_batches_hold_every_sample_once_within_the_bound(random_model):
    exchanges = [sample.exchange for sample, _ in CREDITED]
    padded = list(micro_batches(random_model("gpt2").policy, exchanges, 80))
    assert sorted(index for batch in padded for index in batch) == list(range(len(exchanges)))
    assert all(len(batch) * max(len(exchanges[index].inputs) for index in batch) <= 80 for batch in padded)
    assert len(list(micro_batches(random_model("llama").policy, exchanges, 80))) == 1
