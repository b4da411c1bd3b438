"""What the packaged models share: the architecture, the kind of tokenizer, and the training loop.

Everything is seeded, but another CPU or torch version may round differently.
"""

import argparse
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import torch
from tokenizers import AddedToken
from tokenizers.pre_tokenizers import ByteLevel
from transformers import Qwen2Config, Qwen2ForCausalLM, Qwen2Tokenizer

SEED = 0
BATCH_SIZE = 48
LENGTH_BUCKETS = 2
LEARNING_RATE = 4e-3
WARM_UP_STEPS = 40
DECAY_SHARE = 0.5
MAX_GRAD_NORM = 1.0
LOG_EVERY = 100

CONTEXT_TOKENS = 256
END_OF_TEXT = "<|endoftext|>"
NO_LOSS = -100
CHAT_TEMPLATE = (
    "{% for message in messages %}{{ message['content'] }}"
    "{{ eos_token if message['role'] == 'assistant' else '\\n' }}{% endfor %}"
)


class Document(NamedTuple):
    problem: str
    solution: str
    ends: bool
    """False for a loop, which gets no end-of-text token."""
    later: tuple[tuple[str, str], ...] = ()
    """In an episode, what the model reads after each turn, and the turn that it then writes."""


class Course(NamedTuple):
    """What one model is pretrained on. Training reads the first `steps * BATCH_SIZE` documents."""

    documents: Iterator[Document]
    phrases: list[str]
    max_tokens: int
    steps: int
    dress: Callable[[Qwen2Tokenizer], None] = lambda tokenizer: None
    """Gives the tokenizer what this model alone needs."""


class Encoded(NamedTuple):
    tokens: list[int]
    labels: list[int]


def build_tokenizer(phrases: Iterable[str]) -> Qwen2Tokenizer:
    """Bytes, so that any text can be spelled, and one token for each stock phrase, so that ours is short.

    The phrases are added tokens because BPE merges cannot cross Qwen2's splits at spaces and digits, and
    transformers restores those splits whenever it loads a tokenizer that lies beside a Qwen2 configuration.
    """
    vocabulary = {token: index for index, token in enumerate([END_OF_TEXT, *sorted(ByteLevel.alphabet())])}
    tokenizer = Qwen2Tokenizer(
        vocab=vocabulary,
        merges=[],
        unk_token=None,  # type: ignore[arg-type]  # Bytes spell any text, so no token stands for an unknown one.
        model_max_length=CONTEXT_TOKENS,
    )
    tokenizer.add_tokens([AddedToken(phrase, normalized=False) for phrase in dict.fromkeys(phrases)])
    tokenizer.chat_template = CHAT_TEMPLATE
    return tokenizer


def build_model(tokenizer: Qwen2Tokenizer) -> Qwen2ForCausalLM:
    config = Qwen2Config(
        vocab_size=len(tokenizer),
        hidden_size=64,
        intermediate_size=192,
        num_hidden_layers=3,
        num_attention_heads=4,
        num_key_value_heads=4,
        max_position_embeddings=CONTEXT_TOKENS,
        rope_parameters={"rope_type": "default", "rope_theta": 1000.0},
        initializer_range=0.06,
        tie_word_embeddings=True,
        eos_token_id=tokenizer.eos_token_id,
        pad_token_id=tokenizer.pad_token_id,
    )
    return Qwen2ForCausalLM(config)


def encode(document: Document, tokenizer: Qwen2Tokenizer, max_tokens: int) -> Encoded:
    """Only what the model writes carries loss."""
    prompt = tokenizer.encode(document.problem + "\n")
    response = tokenizer.encode(document.solution + (END_OF_TEXT if document.ends else ""))
    labels = list(response)
    for texts in document.later:
        read, written = tokenizer.encode(texts[0]), tokenizer.encode(texts[1] + END_OF_TEXT)
        response += read + written
        labels += [NO_LOSS] * len(read) + written
    return Encoded(prompt + response[:max_tokens], [NO_LOSS] * len(prompt) + labels[:max_tokens])


def padded(rows: list[list[int]], filler: int) -> torch.Tensor:
    width = max(len(row) for row in rows)
    return torch.tensor([row + [filler] * (width - len(row)) for row in rows])


def accumulate_gradient(model: Qwen2ForCausalLM, batch: list[Encoded]) -> float:
    """Returns the mean loss of a token. Rows of like length run together, as a guess is far shorter than a solution."""
    batch = sorted(batch, key=lambda row: len(row.tokens))
    targets = sum(label != NO_LOSS for row in batch for label in row.labels)
    bucket_size = len(batch) // LENGTH_BUCKETS
    total = 0.0
    for first in range(0, len(batch), bucket_size):
        bucket = batch[first : first + bucket_size]
        # Padding is on the right, where causal attention never looks, so there is no attention mask.
        loss = model(
            input_ids=padded([row.tokens for row in bucket], 0),
            labels=padded([row.labels for row in bucket], NO_LOSS),
            num_items_in_batch=targets,
            use_cache=False,
        ).loss
        loss.backward()
        total += loss.item()
    return total


def build_optimizers(model: Qwen2ForCausalLM) -> list[torch.optim.Optimizer]:
    """Muon for the layers' matrices, and AdamW for the embedding, norms and biases."""
    embedding = model.get_input_embeddings().weight
    matrices = [weight for weight in model.parameters() if weight.ndim == 2 and weight is not embedding]
    others = [weight for weight in model.parameters() if weight.ndim != 2 or weight is embedding]
    return [
        torch.optim.Muon(matrices, lr=LEARNING_RATE, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(others, lr=LEARNING_RATE, betas=(0.9, 0.98)),
    ]


def learning_rate_scale(step: int, steps: int) -> float:
    return min((step + 1) / WARM_UP_STEPS, 1.0, (steps - step) / (steps * DECAY_SHARE))


def train(model: Qwen2ForCausalLM, tokenizer: Qwen2Tokenizer, course: Course) -> None:
    optimizers = build_optimizers(model)
    scale = partial(learning_rate_scale, steps=course.steps)
    schedules = [torch.optim.lr_scheduler.LambdaLR(optimizer, scale) for optimizer in optimizers]
    for step in range(1, course.steps + 1):
        batch = [encode(document, tokenizer, course.max_tokens) for document in islice(course.documents, BATCH_SIZE)]
        loss = accumulate_gradient(model, batch)
        torch.nn.utils.clip_grad_norm_(model.parameters(), MAX_GRAD_NORM)
        for optimizer, schedule in zip(optimizers, schedules, strict=True):
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
        if step % LOG_EVERY == 0:
            print(f"step {step} of {course.steps}: loss {loss:.3f}", flush=True)


def pretrain(course: Course, packaged: Path, description: str | None) -> None:
    """The whole of a script's command line."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--out", type=Path, default=packaged, help="where to write (default: the packaged model)")
    folder = parser.parse_args().out

    torch.set_num_threads(1)
    torch.manual_seed(SEED)
    tokenizer = build_tokenizer(course.phrases)
    course.dress(tokenizer)
    model = build_model(tokenizer)
    train(model, tokenizer, course)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    print(f"wrote {model.num_parameters():,} parameters to {folder}")
