from itertools import islice

import pytest
from transformers import AutoModelForCausalLM, AutoTokenizer

from ade.data.testbed import CODE_MAX_TOKENS, CODE_MODEL
from ade.data.testbed.coding import TINY_CODE
from scripts import pretrain_code, pretraining


@pytest.fixture(scope="module")
def tokenizer():
    return AutoTokenizer.from_pretrained(CODE_MODEL)


@pytest.fixture(scope="module")
def sets():
    return TINY_CODE.problem_sets()


def test_the_packaged_model_is_small():
    assert sum(file.stat().st_size for file in CODE_MODEL.iterdir()) <= 2_000_000


def test_the_packaged_tokenizer_splits_as_in_pretraining_and_keeps_indentation(tokenizer):
    built = pretraining.build_tokenizer(pretrain_code.stock_phrases())
    for document in islice(pretrain_code.corpus(), 200):
        text = f"{document.problem}\n{document.solution}"
        assert tokenizer.encode(text) == built.encode(text)
        assert tokenizer.decode(built.encode(text)) == text


def test_every_reference_solution_and_its_end_fit_the_token_limit(tokenizer, sets):
    solutions = [problem.solution for problem in sets.held_out["harder"]]
    assert max(map(len, tokenizer(solutions).input_ids)) < CODE_MAX_TOKENS


def test_the_model_can_write_the_steps_of_unseen_problems(tokenizer, sets):
    model = AutoModelForCausalLM.from_pretrained(CODE_MODEL)
    problems = sets.in_loop[:60]
    # The first line of the body is given, which rules out a stub.
    begun = ["\n".join(problem.solution.split("\n")[:3]) for problem in problems]
    prompts = tokenizer([f"{problem.text}\n" for problem in problems]).input_ids
    rows = [prompt + tokenizer.encode(start) for prompt, start in zip(prompts, begun, strict=True)]
    batch = tokenizer.pad({"input_ids": rows}, return_tensors="pt", padding_side="left")
    tokens = model.generate(**batch, max_new_tokens=CODE_MAX_TOKENS, do_sample=False)
    texts = tokenizer.batch_decode(tokens, skip_special_tokens=True)
    steps = [problem.solution.split("return")[0] for problem in problems]
    assert sum(expected in text for expected, text in zip(steps, texts, strict=True)) > 0.8 * len(problems)
