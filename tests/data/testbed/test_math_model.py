from itertools import islice

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from ade.data.testbed import MATH_MAX_TOKENS, MATH_MODEL
from ade.data.testbed.arithmetic import problem_sets
from scripts import pretrain_math, pretraining


@pytest.fixture(scope="module")
def tokenizer():
    return AutoTokenizer.from_pretrained(MATH_MODEL)


@pytest.fixture(scope="module")
def documents():
    return list(islice(pretrain_math.corpus(), 200))


def test_the_packaged_model_is_small():
    assert sum(file.stat().st_size for file in MATH_MODEL.iterdir()) <= 2_000_000


def test_the_tokenizer_splits_as_in_pretraining_after_every_reload(tokenizer, documents, tmp_path):
    tokenizer.save_pretrained(tmp_path)
    AutoConfig.from_pretrained(MATH_MODEL).save_pretrained(tmp_path)
    reloaded = AutoTokenizer.from_pretrained(tmp_path)
    built = pretraining.build_tokenizer(pretrain_math.stock_phrases())
    texts = [f"{document.problem}\n{document.solution}" for document in documents]
    for text in [*texts, "Zoë pays 1,204.50 €  for 3 pears .\n\tIsn't it 110?"]:
        tokens = built.encode(text)
        assert tokenizer.encode(text) == reloaded.encode(text) == tokens
        assert reloaded.decode(tokens) == text
    assert reloaded.chat_template == built.chat_template


def test_the_chat_template_gives_the_prompt_of_pretraining(tokenizer, documents):
    for document in documents:
        turn = {"role": "user", "content": document.problem}
        prompt = tokenizer.encode(tokenizer.apply_chat_template([turn], tokenize=False, add_generation_prompt=True))
        encoded = pretraining.encode(document, tokenizer, MATH_MAX_TOKENS)
        assert prompt == encoded.tokens[: encoded.labels.count(pretraining.NO_LOSS)]


def test_every_reference_solution_and_its_end_fit_the_token_limit(tokenizer):
    sets = problem_sets()
    solutions = [problem.solution for problem in sets.train + sets.held_out["harder"]]
    assert max(map(len, tokenizer(solutions).input_ids)) < MATH_MAX_TOKENS


def test_length_buckets_give_the_loss_of_the_whole_batch(tokenizer, documents):
    model = AutoModelForCausalLM.from_pretrained(MATH_MODEL)
    batch = [pretraining.encode(document, tokenizer, MATH_MAX_TOKENS) for document in documents[:8]]
    whole = model(
        input_ids=pretraining.padded([row.tokens for row in batch], 0),
        labels=pretraining.padded([row.labels for row in batch], pretraining.NO_LOSS),
    )
    assert pretraining.accumulate_gradient(model, batch) == pytest.approx(whole.loss.item(), rel=1e-4)


def test_the_model_knows_the_arithmetic_but_often_fails_to_use_it(tokenizer):
    model = AutoModelForCausalLM.from_pretrained(MATH_MODEL)
    problems = problem_sets().in_loop[:200]

    def accuracy(prompts, **sampling):
        batch = tokenizer(prompts, return_tensors="pt", padding=True, padding_side="left")
        tokens = model.generate(**batch, max_new_tokens=MATH_MAX_TOKENS, **sampling)
        texts = tokenizer.batch_decode(tokens, skip_special_tokens=True)
        right = [text.endswith(f"\\boxed{{{problem.answer}}}") for text, problem in zip(texts, problems, strict=True)]
        return sum(right) / len(right)

    torch.manual_seed(0)
    prompts = [f"{problem.text}\n" for problem in problems]
    started = [f"{problem.text}\n{problem.solution.split()[0]}" for problem in problems]
    assert 0.15 < accuracy(prompts, do_sample=True, temperature=0.6, top_p=0.95) < 0.4
    assert accuracy(started, do_sample=False) > 0.9
