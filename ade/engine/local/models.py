"""Loading, caching and saving Hugging Face models. Code that comes with a model is never run."""

import hashlib
import json
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedModel

from ade.engine.common.language import Language, fetched, naming_model, read_language
from ade.engine.local.lora import Adapter
from ade.engine.local.policy import Policy, quickest_policy
from ade.engine.memory import shape_of
from ade.errors import JobFailed
from ade.records.compute import Precision, Shape

CACHED_MODELS = 3
CACHED_BYTES = 2**28


@dataclass(frozen=True)
class LoadedModel(Language):
    """Jobs share one of these, so its weights are never changed, unless it came from `ModelCache.take`."""

    policy: Policy
    rounded: bool = False
    """Whether its files hold the weights more exactly than the policy does."""

    @property
    def precision(self) -> Precision:
        return "bfloat16" if self.policy.dtype == torch.bfloat16 else "float32"

    @cached_property
    def shape(self) -> Shape:
        model = self.policy.model
        return shape_of(model.config.to_dict(), model.num_parameters())

    def exact(self) -> PreTrainedModel:
        """With the weights as its files have them."""
        return fetched(self.name, partial(_read, torch.float32)) if self.rounded else self.policy.model

    @cached_property
    def weight_bytes(self) -> int:
        return sum(weight.nbytes for weight in self.policy.model.parameters())

    @cached_property
    def digest(self) -> str:
        """Of what was loaded. It depends neither on where the model lies, nor on files beside it, nor on precision."""
        model = self.exact()
        config = model.config.to_diff_dict() | {"dtype": "float32"}
        for incidental in ("_name_or_path", "transformers_version"):
            config.pop(incidental, None)
        backend = getattr(self.tokenizer, "backend_tokenizer", None)
        splitting = backend.to_str() if backend else self.tokenizer.get_vocab()
        described = [config, splitting, self.tokenizer.chat_template, self.tokenizer.special_tokens_map, self.stop_ids]
        digest = hashlib.sha256(json.dumps(described, sort_keys=True, default=str).encode())
        for name, tensor in model.state_dict().items():
            tensor = tensor.float() if tensor.is_floating_point() else tensor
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

    def adapted(self, folder: str) -> "LoadedModel":
        return replace(self, policy=replace(self.policy, adapter=Adapter.read(folder, self.policy.model)))

    def save(self, policy: Policy, folder: Path) -> None:
        """Saves a trained copy of this model, with its tokenizer."""
        policy.model.save_pretrained(folder)
        self.dress(folder)


class ModelCache:
    """Keeps the model in use, and a few small ones that were used before it."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._models: dict[tuple[str, ...], LoadedModel] = {}

    def get(self, name: str, precision: Precision) -> LoadedModel:
        key = (precision, *_identity(name))
        model = self._models.pop(key, None)
        while len(self._models) >= CACHED_MODELS or self._bytes() > CACHED_BYTES:
            del self._models[next(iter(self._models))]
        self._models[key] = model or load(name, self._device, precision)
        return self._models[key]

    def take(self, name: str, precision: Precision) -> LoadedModel:
        """For a job to change. A large model is loaded again later, rather than held twice."""
        model = self.get(name, precision)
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


def load(name: str, device: torch.device, precision: Precision = "float32") -> LoadedModel:
    dtype = getattr(torch, precision)
    with naming_model(name):
        stored = fetched(name, _config).dtype
        model, language = fetched(name, partial(_read, dtype)), read_language(name)
        for weight in model.parameters():
            # A copy is aligned as a trained model's weights are, and no longer depends on its file.
            weight.data = weight.data.to(device, copy=True)
        torch.nn.Module.to(model, device).eval().requires_grad_(False)
        model.generation_config = language.generation_config()
        if getattr(model.config, "attn_logit_softcapping", None):
            model.set_attn_implementation("eager")  # The default of transformers 5.17 leaves the cap out.
        return LoadedModel(
            **vars(language), policy=quickest_policy(model), rounded=dtype not in (torch.float32, stored)
        )


def merge_adapter(base: str, adapter: Path, folder: Path, digest: str | None = None) -> None:
    """Saves the adapted model whole, in float32, since bfloat16 would round much of the change away.

    `digest` is that of the model on which the adapter was trained.
    """
    model = load(base, torch.device("cpu"))
    if digest and digest != model.digest:
        raise JobFailed("model", f"{base} has changed since the adapter was trained on it. Restore that model.")
    Adapter.read(adapter, model.policy.model).merge_into(model.policy.model)
    model.save(model.policy, folder)


def merge_in_place(base: str, folder: Path) -> None:
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        merge_adapter(base, folder, Path(scratch) / folder.name)
        shutil.rmtree(folder)
        (Path(scratch) / folder.name).rename(folder)


def parameters_of(name: str) -> int:
    """About how many, without reading the weights."""
    with naming_model(name):
        return shape_of(fetched(name, _config).to_dict()).parameters


def _config(name: str, download: bool) -> Any:
    return AutoConfig.from_pretrained(name, trust_remote_code=False, local_files_only=not download)


def _read(dtype: torch.dtype, name: str, download: bool) -> PreTrainedModel:
    loaded: Any = AutoModelForCausalLM.from_pretrained(
        name, dtype=dtype, trust_remote_code=False, local_files_only=not download, output_loading_info=True
    )
    model: PreTrainedModel = loaded[0]
    if missing := sorted(loaded[1]["missing_keys"]):
        raise ValueError(f"its files lack {len(missing)} of its weights, such as {missing[0]}")
    return model
