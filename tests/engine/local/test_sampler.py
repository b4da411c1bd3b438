from collections import Counter

import numpy as np
import pytest
import torch
from transformers import TopPLogitsWarper

from ade.engine import memory
from ade.engine.common.prompts import Prompt, Prompter
from ade.engine.common.thinking import ThinkingClock
from ade.engine.local import sampler
from ade.engine.local.lean import LeanNetwork
from ade.engine.local.logprobs import score_tokens
from ade.engine.local.network import PlainNetwork, UncachedNetwork
from ade.engine.local.sampler import Sampler, choose
from ade.errors import JobFailed
from ade.records.recipe import Decoding, Prompting

UNRELATED = [Prompt((5, 6, 7, 8, 9, 10, 11)), Prompt((12,)), Prompt((5, 6, 30)), Prompt((12,))]
WITH_PREFIX = [Prompt((*range(40, 70), *ending)) for ending in [(5, 6, 7, 8), (), (5, 9), (3,)]]
YARN = {"rope_type": "yarn", "rope_theta": 100.0, "factor": 2.0, "original_max_position_embeddings": 64}


def draw(model, prompts, samples=1, **decoding):
    groups = Sampler(model, model.policy, Decoding(**decoding)).sample(prompts, samples, seed=0)
    return [sample for group in groups for sample in group]


@torch.no_grad()
def greedy_alone(model, prompt, max_tokens):
    response = []
    while len(response) < max_tokens and not (response and response[-1] in model.stop_ids):
        logits = model.policy.model(input_ids=torch.tensor([[*prompt.tokens, *response]]), use_cache=False).logits
        response.append(int(logits[0, -1].argmax()))
    return tuple(response)


@pytest.mark.parametrize(
    ("architecture", "settings", "path"),
    [
        ("llama", {}, LeanNetwork),
        ("llama", {"attention_bias": True, "mlp_bias": True, "head_dim": 16, "rope_parameters": YARN}, LeanNetwork),
        ("qwen2", {}, LeanNetwork),
        ("llama", {"hidden_act": "relu"}, PlainNetwork),
        ("gpt2", {}, PlainNetwork),
        ("granite", {}, PlainNetwork),
        ("mamba", {}, UncachedNetwork),
        ("bart", {}, UncachedNetwork),
    ],
)
def test_greedy_outputs_are_the_models_own_on_every_path(random_model, architecture, settings, path):
    model = random_model(architecture, **settings)
    assert model.policy.path is path
    for prompts in (UNRELATED, WITH_PREFIX, WITH_PREFIX[:1]):
        responses = [sample.exchange.response for sample in draw(model, prompts, temperature=0, max_tokens=5)]
        assert responses == [greedy_alone(model, prompt, 5) for prompt in prompts]


def test_the_packaged_models_greedy_outputs_are_its_own(math_model, jobs):
    prompts = Prompter(math_model, Prompting()).prompts([problem.text for problem in jobs.problems[:6]])
    responses = [sample.exchange.response for sample in draw(math_model, prompts, temperature=0, max_tokens=48)]
    assert responses == [greedy_alone(math_model, prompt, 48) for prompt in prompts]
    assert len(set(map(len, responses))) > 1


@pytest.mark.parametrize("architecture", ["llama", "gpt2", "mamba"])
@pytest.mark.parametrize("prompts", [UNRELATED, WITH_PREFIX])
def test_sampler_and_trainer_agree_at_temperature_one_half_as_rows_fork_and_end(random_model, architecture, prompts):
    """trl#3029, trl#4159"""
    model = random_model(architecture, generation={"eos_token_id": list(range(100, 130))})
    samples = draw(model, prompts, 8, temperature=0.5, max_tokens=12)
    assert len({len(sample.exchange.response) for sample in samples}) > 2
    trainer = score_tokens(model.policy, [sample.exchange for sample in samples], 0.5, "none").logprobs.detach()
    np.testing.assert_allclose(np.concatenate([sample.logprobs for sample in samples]), trainer, atol=2e-4)


@pytest.mark.parametrize("architecture", ["llama", "gpt2"])
def test_samples_do_not_depend_on_the_batch_size(random_model, monkeypatch, architecture):
    """verl#78, trl#6800"""
    model, prompts = random_model(architecture), [Prompt((5,) * length) for length in (3, 9, 1, 4, 7, 2, 8, 5, 10, 6)]
    together = [sample.exchange for sample in draw(model, prompts, max_tokens=5)]
    monkeypatch.setattr(memory, "MOST_SAMPLING_ROWS", 4)
    assert [sample.exchange for sample in draw(model, prompts, max_tokens=5)] == together
    assert [exchange.prompt for exchange in together] == [prompt.tokens for prompt in prompts]


def test_each_response_keeps_its_one_stop_token_with_pad_equal_to_eos_and_two_stop_ids(random_model):
    """trl#7039, trl#4970"""
    model = random_model("gpt2", generation={"eos_token_id": [2], "pad_token_id": 1})
    assert (model.stop_ids, model.tokenizer.pad_token_id) == ((1, 2), 1)
    samples = draw(model, UNRELATED, 30, temperature=50, max_tokens=30)
    assert {sample.exchange.response[-1] for sample in samples if not sample.truncated} == {1, 2}
    for sample in samples:
        *body, last = sample.exchange.response
        assert not {1, 2} & set(body)
        assert sample.truncated == (last not in (1, 2))
        assert len(body) == 29 or not sample.truncated
        assert "</s>" not in sample.text and "<end>" not in sample.text


def test_a_stop_token_in_the_last_place_is_not_a_truncation(math_model, jobs):
    prompts = Prompter(math_model, Prompting()).prompts([jobs.problems[0].text])
    length = len(draw(math_model, prompts, temperature=0, max_tokens=48)[0].exchange.response)
    assert not draw(math_model, prompts, temperature=0, max_tokens=length)[0].truncated
    assert draw(math_model, prompts, temperature=0, max_tokens=length - 1)[0].truncated


def test_the_end_of_the_context_truncates_a_response_and_refuses_a_prompt(random_model):
    """trl#6668"""
    model = random_model("gpt2")
    cut, whole = draw(model, [Prompt((5,) * 125), Prompt((5,))], temperature=0, max_tokens=8)
    assert (len(cut.exchange.response), cut.truncated, len(whole.exchange.response)) == (3, True, 8)
    with pytest.raises(JobFailed, match="128 tokens leaves no room"):
        draw(model, [Prompt((5,) * 128)])


def test_the_models_generation_config_does_not_change_decoding(random_model):
    opinionated = {"do_sample": False, "temperature": 0.1, "top_k": 2, "repetition_penalty": 3.0, "max_new_tokens": 2}
    plain, other = (draw(random_model(**s), UNRELATED, 2, max_tokens=6) for s in ({}, {"generation": opinionated}))
    assert [sample.exchange for sample in plain] == [sample.exchange for sample in other]


@pytest.mark.parametrize("top_p", [1e-9, 0.5, 0.95, 1.0])
@pytest.mark.parametrize("as_on_a_gpu", [False, True])
def test_tokens_are_drawn_from_the_nucleus_in_proportion(monkeypatch, top_p, as_on_a_gpu):
    if as_on_a_gpu:
        monkeypatch.setattr(sampler, "_running_total", sampler.exact_running_total)
    logits = 2 * torch.randn(1, 40, generator=torch.Generator().manual_seed(0))
    draws = torch.arange(10_000) / 10_000
    tokens, _ = choose(logits, torch.zeros(len(draws), dtype=torch.long), draws, Decoding(temperature=0.6, top_p=top_p))
    expected = TopPLogitsWarper(top_p)(None, logits / 0.6).softmax(dim=-1)[0]
    counts = Counter(tokens.tolist())
    assert all(expected[token] > 0 for token in counts)
    assert [counts[token] / len(draws) for token in range(40)] == pytest.approx(expected.tolist(), abs=2e-4)


@pytest.mark.parametrize("architecture", ["llama", "gpt2"])
def test_a_span_that_the_prompt_opens_is_closed_by_inserted_tokens(random_model, architecture):
    model = random_model(architecture)
    prompts = Prompter(model, Prompting(template="{problem}<think>\n")).prompts(["1 + 1"])
    prompts += Prompter(model, Prompting(template="Use <think> tags. {problem}")).prompts(["1 + 1"])
    opened, unopened = draw(model, prompts, max_tokens=14, thinking_budget=3)
    assert opened.chosen.tolist() == [True] * 3 + [False] * 8 + [True] * 3
    assert model.tokenizer.decode(opened.exchange.response[3:11]) == "</think>"
    assert opened.text.startswith("<think>")
    trainer = score_tokens(model.policy, [opened.exchange], 1.0, "none").logprobs.detach()
    np.testing.assert_allclose(opened.logprobs[11:], trainer[11:], atol=2e-4)  # The model read what was inserted.
    assert unopened.chosen.all()


@pytest.mark.parametrize(
    ("pieces", "expected"),
    [
        ("a|b|c|d|e", "abcde"),
        ("a|<th|ink>|b|c|d|e", "a<think>bc!de"),
        ("<think>|a|</think>|b|c|d", "<think>a</think>bcd"),
        ("<think>|a|b|c|<think>|d", "<think>ab!c<think>!d"),
    ],
)
def test_the_thinking_budget_follows_tags_however_they_are_split(pieces, expected):
    clock, text = ThinkingClock(budget=2, closing=(ord("!"),), is_open=False), ""
    for piece in pieces.split("|"):
        while (token := clock.inserted()) is not None:
            text += chr(token)
        clock.see(piece)
        text += piece
    assert text == expected
