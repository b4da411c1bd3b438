"""Loading, caching and saving Hugging Face models. Code that comes with a model is never run."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, PreTrainedModel

from ade.engine.local.language import Language, read_language
from ade.engine.local.policy import Policy, quickest_path
from ade.engine.local.reading import fetched, naming_model

CACHED_MODELS = 3
CACHED_BYTES = 2**28


@dataclass(frozen=True)
class LoadedModel(Language):
    """Jobs share one of these, so its weights are never changed, unless it came from `ModelCache.take`."""

    policy: Policy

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

    def grown(self, added: Sequence[str]) -> "LoadedModel":
        """With these tokens, and a row for each that needs one: the mean of the other rows."""
        model, rows = self.with_tokens(added), self.vocabulary
        if model.vocabulary == rows:
            return model
        policy = self.policy.copy()
        with torch.no_grad():
            policy.model.resize_token_embeddings(model.vocabulary, mean_resizing=False)
            for layer in (policy.model.get_input_embeddings(), policy.model.get_output_embeddings()):
                for weight in layer.parameters():
                    weight[rows:] = weight[:rows].mean(dim=0)
        return replace(model, policy=policy)

    def save(self, policy: Policy, folder: Path) -> None:
        """Saves a trained copy of this model, with its tokenizer."""
        policy.model.save_pretrained(folder)
        self.dress(folder)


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

    def take(self, name: str) -> LoadedModel:
        """For a job to change. A large model is loaded again later, rather than held twice."""
        model = self.get(name)
        if model.weight_bytes <= CACHED_BYTES:
            return replace(model, policy=model.policy.copy())
        self.clear()
        return model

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


def load(name: str, device: torch.device) -> LoadedModel:
    with naming_model(name):
        model = fetched(name, _read)
        language = read_language(name)
        for weight in model.parameters():
            # A copy is aligned as a trained model's weights are, and no longer depends on its file.
            weight.data = weight.data.to(device, copy=True)
        torch.nn.Module.to(model, device).eval()
        model.generation_config = language.generation_config()
        bfloat16 = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
        return LoadedModel(**vars(language), policy=Policy(model, quickest_path(model), bfloat16))


def _read(name: str, download: bool) -> PreTrainedModel:
    loaded: Any = AutoModelForCausalLM.from_pretrained(
        name, dtype=torch.float32, trust_remote_code=False, local_files_only=not download, output_loading_info=True
    )
    model: PreTrainedModel = loaded[0]
    if missing := sorted(loaded[1]["missing_keys"]):
        raise ValueError(f"its files lack {len(missing)} of its weights, such as {missing[0]}")
    return model
