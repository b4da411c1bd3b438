"""Loading, caching and saving Hugging Face models. Code that comes with a model is never run."""

import hashlib
import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import huggingface_hub
import torch
from huggingface_hub.errors import HfHubHTTPError
from transformers import (
    AutoModelForCausalLM,
    AutoTokenizer,
    GenerationConfig,
    PreTrainedModel,
    PreTrainedTokenizerBase,
)

from ade.engine.local.policy import Policy, quickest_path
from ade.errors import JobFailed

CONFIG_FILE = "config.json"
HUB_TIMEOUT_S = 10
CACHED_MODELS = 3
CACHED_BYTES = 2**30
CURE = "Give a folder that transformers saved a causal language model and its tokenizer to, or a Hugging Face id."


@dataclass(frozen=True)
class LoadedModel:
    """Jobs share one of these, so its weights are never changed: training works on a copy of the policy."""

    name: str
    policy: Policy
    tokenizer: PreTrainedTokenizerBase
    stop_ids: tuple[int, ...]

    @property
    def context_tokens(self) -> int | None:
        limit = getattr(self.policy.model.config.get_text_config(), "max_position_embeddings", None)
        return limit if isinstance(limit, int) and limit > 0 else None

    @property
    def vocabulary(self) -> int:
        return int(self.policy.model.config.get_text_config().vocab_size)

    @cached_property
    def weight_bytes(self) -> int:
        return sum(weight.nbytes for weight in self.policy.model.parameters())

    @cached_property
    def digest(self) -> str:
        """Of what was loaded, so it depends neither on where the model lies nor on other files beside it."""
        config = self.policy.model.config.to_diff_dict()
        for incidental in ("_name_or_path", "transformers_version"):
            config.pop(incidental, None)
        backend = getattr(self.tokenizer, "backend_tokenizer", None)
        splitting = backend.to_str() if backend else self.tokenizer.get_vocab()
        described = [config, splitting, self.tokenizer.chat_template, self.tokenizer.special_tokens_map, self.stop_ids]
        digest = hashlib.sha256(json.dumps(described, sort_keys=True, default=str).encode())
        for name, tensor in self.policy.model.state_dict().items():
            digest.update(name.encode())
            digest.update(tensor.cpu().flatten().view(torch.uint8).numpy().data)
        return digest.hexdigest()

    def save(self, policy: Policy, folder: Path) -> None:
        """Saves a trained copy of this model, with its tokenizer."""
        policy.model.save_pretrained(folder)
        self.tokenizer.save_pretrained(folder)


class ModelCache:
    """Keeps the model in use, and a few small ones that were used before it."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._models: dict[tuple[str, ...], LoadedModel] = {}

    def get(self, name: str) -> LoadedModel:
        key = _identity(name)
        model = self._models.pop(key, None)
        while len(self._models) >= CACHED_MODELS or self._bytes() > CACHED_BYTES:
            del self._models[next(iter(self._models))]
        self._models[key] = model or load(name, self._device)
        return self._models[key]

    def clear(self) -> None:
        self._models.clear()

    def _bytes(self) -> int:
        return sum(model.weight_bytes for model in self._models.values())


def _identity(name: str) -> tuple[str, ...]:
    """Changes when a file in the model's folder does."""
    folder = Path(name)
    if not folder.is_dir():
        return (name,)
    files = [(file.name, file.stat()) for file in sorted(folder.iterdir()) if file.is_file()]
    return (str(folder.resolve()), *(f"{file} {stat.st_size} {stat.st_ctime_ns}" for file, stat in files))


def is_out_of_memory(error: BaseException) -> bool:
    # On the CPU, torch reports it as a plain RuntimeError.
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or "can't allocate memory" in str(error)


def load(name: str, device: torch.device) -> LoadedModel:
    try:
        model, tokenizer = _fetch(name)
        for weight in model.parameters():
            # A copy is aligned as a trained model's weights are, and no longer depends on its file.
            weight.data = weight.data.to(device, copy=True)
        torch.nn.Module.to(model, device).eval()
        stop_ids = _stop_ids(model, tokenizer)
        # The model's own sampling settings play no part here, and transformers refuses to save inconsistent ones.
        model.generation_config = GenerationConfig(
            bos_token_id=tokenizer.bos_token_id,
            eos_token_id=list(stop_ids) or None,
            pad_token_id=tokenizer.pad_token_id,
        )
        bfloat16 = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
        return LoadedModel(name, Policy(model, quickest_path(model), bfloat16), tokenizer, stop_ids)
    except Exception as error:  # A broken model can raise nearly anything from inside transformers.
        if is_out_of_memory(error):
            raise
        cause = str(error).strip().split("\n")[0].rstrip(".") or type(error).__name__
        if "trust_remote_code" in str(error):
            cause = "it needs code of its own, which ADE never runs"
        raise JobFailed("model", f"Cannot load the model {name!r}: {cause}. {CURE}") from error


def _fetch(name: str) -> tuple[PreTrainedModel, PreTrainedTokenizerBase]:
    folder = Path(name)
    if folder.is_dir():
        if not (folder / CONFIG_FILE).is_file():
            raise ValueError(f"the folder has no {CONFIG_FILE}")
        return _read(name, download=False)
    if folder.exists() or name.startswith((".", "/", "~")) or name.count("/") > 1:
        raise ValueError("there is no such folder")
    try:
        # What is already here comes first: it needs no network, and cannot change in the middle of a Run.
        return _read(name, download=False)
    except (OSError, ValueError):
        _check_hub(name)
        return _read(name, download=True)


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


def _read(name: str, download: bool) -> tuple[PreTrainedModel, PreTrainedTokenizerBase]:
    loaded: Any = AutoModelForCausalLM.from_pretrained(
        name, dtype=torch.float32, trust_remote_code=False, local_files_only=not download, output_loading_info=True
    )
    model, loading = loaded
    if missing := sorted(loading["missing_keys"]):
        raise ValueError(f"its files lack {len(missing)} of its weights, such as {missing[0]}")
    tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False, local_files_only=not download)
    if len(tokenizer) <= len(set(tokenizer.all_special_ids)):  # Without files, transformers makes an empty one.
        raise ValueError("it has no tokenizer files")
    return model, tokenizer


def _stop_ids(model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase) -> tuple[int, ...]:
    configured = getattr(model.generation_config, "eos_token_id", None)
    ids = [tokenizer.eos_token_id, *(configured if isinstance(configured, list) else [configured])]
    return tuple(sorted({token for token in ids if token is not None}))
