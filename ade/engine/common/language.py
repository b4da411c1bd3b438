"""A model without its weights: reading its files, and all that is needed to write prompts and read responses."""

import copy
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self, TypeVar

import huggingface_hub
import torch
import transformers
from huggingface_hub.errors import HfHubHTTPError
from transformers import AutoConfig, AutoTokenizer, GenerationConfig, PreTrainedTokenizerBase

from ade.errors import JobFailed
from ade.hub import complete_cached

T = TypeVar("T")

CONFIG_FILE = "config.json"
HUB_TIMEOUT_S = 10
CURE = "Give a folder that transformers saved a causal language model and its tokenizer to, or a Hugging Face id."


def quieten() -> None:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)


def is_out_of_memory(error: BaseException) -> bool:
    # On the CPU, torch reports it as a plain RuntimeError.
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or "can't allocate memory" in str(error)


@contextmanager
def naming_model(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # A broken model can raise nearly anything from inside transformers.
        if is_out_of_memory(error) or isinstance(error, JobFailed):
            raise
        cause = str(error).strip().split("\n")[0].rstrip(".") or type(error).__name__
        if "trust_remote_code" in str(error):
            cause = "it needs code of its own, which ADE never runs"
        raise JobFailed("model", f"Cannot load the model {name!r}: {cause}. {CURE}") from error


def fetched(name: str, read: Callable[[str, bool], T]) -> T:
    """`read` takes the name, and whether it may download."""
    folder = Path(name)
    if folder.is_dir():
        if not (folder / CONFIG_FILE).is_file():
            raise ValueError(f"the folder has no {CONFIG_FILE}")
        return read(name, False)
    if folder.exists() or name.startswith((".", "/", "~")) or name.count("/") > 1:
        raise ValueError("there is no such folder")
    complete_cached(name)
    try:
        # What is already here comes first: it needs no network, and cannot change in the middle of a Run.
        return read(name, False)
    except (OSError, ValueError):
        _check_hub(name)
        return read(name, True)


def _check_hub(name: str) -> None:
    """One request with no retry, because a download takes minutes to give up."""
    url = huggingface_hub.hf_hub_url(name, CONFIG_FILE)
    try:
        huggingface_hub.get_hf_file_metadata(url, timeout=HUB_TIMEOUT_S)
    except HfHubHTTPError as error:
        raise ValueError(
            f"there is no such folder, and the Hugging Face Hub answered {error.response.status_code} "
            "(check the spelling; a private or gated model needs HF_TOKEN)"
        ) from error
    except Exception as error:
        raise ValueError(f"there is no such folder, and the Hugging Face Hub cannot be reached ({error})") from error


@dataclass(frozen=True)
class Language:
    name: str
    tokenizer: PreTrainedTokenizerBase
    stop_ids: tuple[int, ...]
    context_tokens: int | None
    vocabulary: int

    def with_tokens(self, added: Sequence[str]) -> Self:
        """They take the next free ids. A model often has spare rows in its embedding for them."""
        if not added:
            return self
        tokenizer = copy.deepcopy(self.tokenizer)
        tokenizer.add_tokens(list(added))
        return replace(self, tokenizer=tokenizer, vocabulary=max(self.vocabulary, len(tokenizer)))

    def generation_config(self) -> GenerationConfig:
        """The model's own sampling settings play no part here, and transformers refuses to save inconsistent ones."""
        return GenerationConfig(
            bos_token_id=self.tokenizer.bos_token_id,
            eos_token_id=list(self.stop_ids) or None,
            pad_token_id=self.tokenizer.pad_token_id,
        )

    def dress(self, folder: Path) -> None:
        """Gives saved weights this tokenizer, chat template and stop tokens, in place of what a trainer left."""
        for stale in ("special_tokens_map.json", "added_tokens.json", "chat_template.jinja"):
            (folder / stale).unlink(missing_ok=True)
        self.tokenizer.save_pretrained(folder)
        self.generation_config().save_pretrained(folder)

    def decode(self, responses: Sequence[Sequence[int]]) -> list[str]:
        """Special tokens are kept, as `<think>` may be one."""
        if backend := getattr(self.tokenizer, "backend_tokenizer", None):
            return list(backend.decode_batch(responses, skip_special_tokens=False))
        return [str(self.tokenizer.decode(list(tokens), clean_up_tokenization_spaces=False)) for tokens in responses]


def read_language(name: str) -> Language:
    with naming_model(name):
        return fetched(name, _read)


def _read(name: str, download: bool) -> Language:
    config = AutoConfig.from_pretrained(name, trust_remote_code=False, local_files_only=not download)
    tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False, local_files_only=not download)
    if len(tokenizer) <= len(set(tokenizer.all_special_ids)):  # Without files, transformers makes an empty one.
        raise ValueError("it has no tokenizer files")
    text = config.get_text_config()
    configured = getattr(text, "eos_token_id", None)
    with suppress(OSError):
        configured = GenerationConfig.from_pretrained(name, local_files_only=not download).eos_token_id
    ids = [tokenizer.eos_token_id, *(configured if isinstance(configured, list) else [configured])]
    limit = getattr(text, "max_position_embeddings", None)
    return Language(
        name=name,
        tokenizer=tokenizer,
        stop_ids=tuple(sorted({token for token in ids if token is not None})),
        context_tokens=limit if isinstance(limit, int) and limit > 0 else None,
        vocabulary=int(text.vocab_size),
    )
