"""The fast path on each current family, against transformers' own forward pass."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from ade.engine.common.prompts import Prompt, Prompter
from ade.engine.common.sft_examples import sft_examples
from ade.engine.common.tokens import Exchange
from ade.engine.local import tree
from ade.engine.local.lean import LeanNetwork
from ade.engine.local.logprobs import score_tokens
from ade.engine.local.models import load
from ade.engine.local.sampler import Sampler
from ade.records.recipe import Decoding, Prompting
from tests.engine.local.learning import CREDITED, PREFIX, RECIPE, assert_matches_reference, own_logprobs

LLAMA_3 = {"rope_type": "llama3", "rope_theta": 5e5, "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
FAMILIES = {
    "Llama 3": ("llama", {"rope_parameters": LLAMA_3 | {"original_max_position_embeddings": 16}, "head_dim": 16}),
    "Mistral": ("mistral", {}),
    "Qwen2 with a window": ("qwen2", {"use_sliding_window": True, "sliding_window": 9, "max_window_layers": 1}),
    "Qwen3": ("qwen3", {}),
    "Gemma": ("gemma", {}),
    "Gemma 2": ("gemma2", {}),
    "Gemma 3": ("gemma3_text", {}),
    "SmolLM3": ("smollm3", {}),
}
# As Qwen3's: the last reply always has a span, an empty one if need be, and earlier replies lose theirs.
THINKING = (
    "{% for m in messages %}{{ m.role[0] }}:{% if m.role != 'assistant' %}{{ m.content }}"
    "{% elif not loop.last %}{{ m.content.split('</think>')[-1] }}"
    "{% elif '</think>' in m.content %}{{ m.content }}{% else %}<think></think>{{ m.content }}{% endif %}</s>"
    "{% endfor %}{% if add_generation_prompt %}a:{% endif %}"
)


@pytest.fixture(params=FAMILIES.values(), ids=FAMILIES)
def family(request):
    return request.param


def sampled(model, prompts):
    groups = Sampler(model, model.policy, Decoding(max_tokens=12)).sample(prompts, 2, seed=0)
    return [sample for group in groups for sample in group]


@pytest.mark.parametrize("prefix", [(), PREFIX], ids=["apart", "with a prefix"])
def test_it_samples_with_the_models_own_log_probs(random_model, family, prefix):
    model = random_model(family[0], **family[1])
    assert model.policy.path is LeanNetwork
    for sample in sampled(model, [Prompt((*prefix, *ending)) for ending in [range(50, 62), (5,), (5, 6, 7)]]):
        due = own_logprobs(model.policy.model, sample.exchange, 1)[
            range(len(sample.logprobs)), sample.exchange.response
        ]
        np.testing.assert_allclose(sample.logprobs, due, atol=5e-4)


@pytest.mark.parametrize("checkpointing", [False, True])
def test_it_trains_with_the_models_own_gradient(random_model, family, checkpointing, monkeypatch):
    if checkpointing:  # As for long sequences, which also do without masks.
        monkeypatch.setattr(tree, "LARGEST_MASK", 0)
    policy = replace(random_model(family[0], **family[1]).policy, checkpointing=checkpointing)
    assert_matches_reference(policy, CREDITED, RECIPE)


def test_in_bfloat16_it_is_as_near_to_float32_as_transformers_is(random_model, family):
    wide, narrow = (random_model(family[0], precision=each, **family[1]) for each in ("float32", "bfloat16"))
    assert narrow.policy.path is LeanNetwork
    exchange = Exchange(PREFIX, tuple(range(60, 120)))
    due, theirs = (
        own_logprobs(each.policy.model, exchange, 1)[range(60), exchange.response] for each in (wide, narrow)
    )
    ours = score_tokens(narrow.policy, [exchange], 1, "none").logprobs
    assert (ours - due).abs().mean() < 1.5 * (theirs - due).abs().mean()


def test_the_language_model_within_a_multimodal_gemma_takes_it_too(save_model):
    model = load(str(save_model("gemma3")), torch.device("cpu"))
    assert (type(model.policy.model).__name__, model.policy.path) == ("Gemma3ForConditionalGeneration", LeanNetwork)


@pytest.mark.parametrize(
    ("architecture", "settings", "why"),
    [("gpt2", {}, "its architecture is gpt2"), ("llama", {"hidden_act": "relu"}, "its activation is relu")],
)
def test_a_model_on_the_slow_path_is_told_so_and_why(engine, jobs, save_model, tmp_path, architecture, settings, why):
    [note] = engine.run(jobs.measure(save_model(architecture, **settings)), tmp_path, print).notes
    assert "takes the slow path" in note
    assert why in note
    assert engine.run(jobs.measure(), tmp_path, print).notes == ()


def test_a_thinking_template_is_taught_as_it_writes_itself(random_model, jobs):
    model = random_model("qwen3", chat_template=THINKING)
    [example] = sft_examples(model, Prompting(), [jobs.talk("t", "q", "<think>hm</think>r", "again", "s")])
    taught = [tuple(model.decode([each.prompt, each.response])) for each in example.exchanges]
    assert taught == [("u:q</s>a:", "<think>hm</think>r</s>"), ("u:q</s>a:r</s>u:again</s>a:", "<think></think>s</s>")]
    assert not Prompter(model, Prompting()).prompts(["q"])[0].opens_thinking


def test_the_samples_of_a_lone_prompt_may_part_at_their_first_token(random_model):
    model = random_model("llama")
    [group] = Sampler(model, model.policy, Decoding(max_tokens=4)).sample([Prompt(tuple(PREFIX))], 8, seed=0)
    assert len({sample.exchange.response[0] for sample in group}) > 1
