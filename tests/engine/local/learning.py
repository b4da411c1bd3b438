"""A batch with every kind of overlap, and a reference that scores one sample at a time by the model's own forward."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn.functional import cosine_similarity

from ade.engine.common.tokens import Exchange, Sample
from ade.engine.local.grpo import accumulate_gradient
from ade.engine.local.learner import Learner
from ade.records.compute import Device, MemoryPlan
from ade.records.recipe import Grpo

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
    logits = model(input_ids=torch.tensor([exchange.prompt + exchange.response]), use_cache=False).logits.float()
    return (logits[0, len(exchange.prompt) - 1 : -1] / temperature).log_softmax(dim=-1)


def take_gradient(weights):
    weights = [weight for weight in weights if weight.grad is not None]
    gradient = torch.cat([weight.grad.flatten() for weight in weights]).double()
    for weight in weights:
        weight.grad = None
    return gradient


def learner_of(model, lora_rank, drift=0.0, micro_batch_tokens=4096):
    device = Device(is_gpu=False, memory_bytes=0)
    plan = MemoryPlan(peak_bytes=0, device=device, micro_batch_tokens=micro_batch_tokens, checkpointing=False)
    own = model if lora_rank else replace(model, policy=model.policy.copy())
    learner = Learner(own, Grpo(lora_rank=lora_rank), 0, plan)
    torch.manual_seed(1)
    learner.restore({name: each + drift * torch.randn_like(each) for name, each in learner.weights.items()})
    return learner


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
    return take_gradient(model.parameters()), kl.item(), entropy.item()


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
    measures = accumulate_gradient(policy, start, credited, recipe, recipe.micro_batch_tokens)
    gradient = take_gradient(policy.model.parameters())
    assert cosine_similarity(gradient, expected, dim=0) >= 0.9999
    assert (gradient - expected).norm() < 1e-4 * expected.norm()
    assert (measures.kl, measures.entropy) == pytest.approx((kl, entropy), rel=1e-3)
