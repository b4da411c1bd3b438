"""The engine's gradient against a reference that scores one sample at a time with the model's own forward pass."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn.functional import cosine_similarity

from ade.engine.common.prompts import Prompt, Prompter
from ade.engine.common.tokens import Exchange, Sample
from ade.engine.local import lean, logprobs
from ade.engine.local.grpo import accumulate_gradient, kl_estimate
from ade.engine.local.logprobs import micro_batches, score_tokens
from ade.engine.local.sampler import Sampler
from ade.records.recipe import Decoding, Grpo, Prompting

PREFIX = tuple(range(10, 40))
RECIPE = Grpo(temperature=0.7, kl_weight=0.1, entropy_bonus=0.05)


def sample_of(prompt, response, inserted=()):
    chosen = np.array([position not in inserted for position in range(len(response))])
    return Sample(Exchange(prompt, response), np.zeros(len(response), np.float32), chosen, text="", truncated=False)


# Twins, a shared opening, one response inside another, one prompt inside another, one token alone, inserted tokens.
CREDITED = [
    (sample_of((*PREFIX, 5, 6), (7, 8, 9, 1)), 1.0),
    (sample_of((*PREFIX, 4), (7, 7, 7, 7, 7, 7, 1), inserted=(2, 3)), -0.7),
    (sample_of((*PREFIX, 5, 6), (7, 8, 9, 1)), 0.5),
    (sample_of((*PREFIX, 5, 6), (7, 8, 50, 51, 52)), -1.5),
    (sample_of((*PREFIX, 5, 6), (7, 8)), 0.2),
    (sample_of((*PREFIX, 5, 6, 7), (8, 60, 1)), 0.9),
    (sample_of((*PREFIX, 4), (1,)), 0.7),
    (sample_of((*PREFIX, 9, 9, 9, 9), (3, 4, 1)), 0.0),
]


def own_logprobs(model, exchange, temperature):
    logits = model(input_ids=torch.tensor([exchange.prompt + exchange.response]), use_cache=False).logits
    return (logits[0, len(exchange.prompt) - 1 : -1] / temperature).log_softmax(dim=-1)


def take_gradient(model):
    gradient = torch.cat([weight.grad.flatten() for weight in model.parameters() if weight.grad is not None]).double()
    model.zero_grad()
    return gradient


def reference_gradient(model, start, credited, recipe):
    terms = []
    for sample, advantage in credited:
        picked = (range(len(sample.exchange.response)), sample.exchange.response)
        table = own_logprobs(model, sample.exchange, recipe.temperature)
        gap = own_logprobs(start, sample.exchange, recipe.temperature)[picked].detach() - table[picked]
        kl, entropy = gap.exp() - gap - 1, -(table.exp() * table).sum(dim=-1)
        loss = -advantage * table[picked] + recipe.kl_weight * kl - recipe.entropy_bonus * entropy
        terms.append(torch.stack([loss, kl, entropy])[:, torch.from_numpy(sample.chosen)])
    loss, kl, entropy = torch.cat(terms, dim=1).mean(dim=1)
    loss.backward()
    return take_gradient(model), kl.item(), entropy.item()


def drifted(policy):
    moved = policy.copy()
    torch.manual_seed(1)
    with torch.no_grad():
        for weight in moved.model.parameters():
            weight += 0.003 * torch.randn_like(weight)
    return moved


def assert_matches_reference(start, credited, recipe):
    policy = drifted(start)
    expected, kl, entropy = reference_gradient(policy.model, start.model, credited, recipe)
    measures = accumulate_gradient(policy, start, credited, recipe)
    gradient = take_gradient(policy.model)
    assert cosine_similarity(gradient, expected, dim=0) >= 0.9999
    assert (gradient - expected).norm() < 1e-4 * expected.norm()
    assert (measures.kl, measures.entropy) == pytest.approx((kl, entropy), rel=1e-3)


@pytest.mark.parametrize("architecture", ["llama", "qwen2", "gpt2"])
@pytest.mark.parametrize("micro_batch_tokens", [1, 45, 80, 4096])
def test_the_gradient_is_the_references_at_any_micro_batch_size(random_model, architecture, micro_batch_tokens):
    """verl#7200"""
    recipe = RECIPE.model_copy(update={"micro_batch_tokens": micro_batch_tokens})
    assert_matches_reference(random_model(architecture).policy, CREDITED, recipe)


@pytest.mark.parametrize("architecture", ["mistral", "mamba", "bart"])
def test_other_architectures_give_the_references_gradient(random_model, architecture):
    assert_matches_reference(random_model(architecture).policy, CREDITED, RECIPE)


@pytest.mark.parametrize("architecture", ["llama", "gpt2"])
def test_logits_in_chunks_give_the_references_gradient(random_model, monkeypatch, architecture):
    model = random_model(architecture)
    monkeypatch.setattr(logprobs, "LOGITS_PER_CHUNK", 3 * model.vocabulary)
    assert_matches_reference(model.policy, CREDITED, RECIPE)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this PyTorch has no oneDNN")
def test_products_by_onednn_give_the_references_gradient_and_the_same_greedy_outputs(math_model, jobs, monkeypatch):
    prompts = Prompter(math_model, Prompting()).prompts([each.text for each in jobs.eval().evaluation.problems])
    sampler = Sampler(math_model, math_model.policy, Decoding(temperature=0, max_tokens=40))
    expected = [group[0].text for group in sampler.sample(prompts, 1, seed=0)]
    monkeypatch.setattr(lean, "FEWEST_WEIGHTS", 0)
    monkeypatch.setattr(lean, "prefers_onednn", lambda: True)
    assert [group[0].text for group in sampler.sample(prompts, 1, seed=0)] == expected
    assert_matches_reference(math_model.policy, CREDITED, RECIPE)


def test_a_replayed_batch_with_idle_groups_gives_the_references_gradient(math_model, jobs):
    prompts = Prompter(math_model, Prompting()).prompts([problem.text for problem in jobs.problems[:8]])
    groups = Sampler(math_model, math_model.policy, Decoding(max_tokens=32)).sample(prompts, 6, seed=0)
    credited = [(each, (at - 2.5) * (n % 4 > 0)) for n, group in enumerate(groups) for at, each in enumerate(group)]
    assert_matches_reference(math_model.policy, credited, Grpo())


@pytest.mark.parametrize("architecture", ["llama", "gpt2"])
def test_bfloat16_samples_and_trains_float32_weights_close_to_the_reference(random_model, architecture):
    """The GPU's precision, run on the CPU."""
    model = random_model(architecture)
    policy = replace(model.policy.copy(), bfloat16=True)
    [group, _] = Sampler(model, policy, Decoding(max_tokens=6)).sample([Prompt((*PREFIX, 5)), Prompt(PREFIX)], 4, 0)
    credited = list(zip(group, [1.0, -1.0, 0.5, -0.5], strict=True))
    expected, _, _ = reference_gradient(policy.model, model.policy.model, credited, Grpo())
    measures = accumulate_gradient(policy, replace(model.policy, bfloat16=True), credited, Grpo())
    assert {weight.grad.dtype for weight in policy.model.parameters()} == {torch.float32}
    assert cosine_similarity(take_gradient(policy.model), expected, dim=0) > 0.99
    assert measures.logprob_gap < 0.05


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
    assert np.isfinite(accumulate_gradient(policy, start, CREDITED, RECIPE).kl)
    assert take_gradient(policy.model).isfinite().all()


def test_micro_batches_hold_every_sample_once_within_the_bound(random_model):
    exchanges = [sample.exchange for sample, _ in CREDITED]
    padded = list(micro_batches(random_model("gpt2").policy, exchanges, 80))
    assert sorted(index for batch in padded for index in batch) == list(range(len(exchanges)))
    assert all(len(batch) * max(len(exchanges[index].inputs) for index in batch) <= 80 for batch in padded)
    assert len(list(micro_batches(random_model("llama").policy, exchanges, 80))) == 1
