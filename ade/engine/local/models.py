"""Loading, caching and saving Hugging Face models, each with the quickest forward pass that gives its own logits."""

import copy
import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import AutoModelForCausalLM, PreTrainedModel

from ade.engine.common.language import Language, fetched, naming_model, read_language
from ade.engine.common.tokens import Exchange
from ade.engine.local import lean
from ade.engine.local.network import Network, PlainNetwork, UncachedNetwork

ForwardPath = Callable[[PreTrainedModel], Network]

# Relative to the spread of the log-probs. The probe is nonsense to a model, and on it rounding alone can reach 1e-4.
PROBE_TOLERANCE = 3e-3
LOWEST_LOGPROB = -100.0


@dataclass(frozen=True)
class Policy:
    """Weights are float32 and dropout is off, so that the trainer's log-probs are the sampler's."""

    model: PreTrainedModel
    path: ForwardPath
    bfloat16: bool

    @property
    def network(self) -> Network:
        return self.path(self.model)

    def precision(self) -> torch.autocast:
        """Never nest one with gradients in one without: autocast would reuse weights cast without a gradient."""
        return torch.autocast(self.model.device.type, torch.bfloat16, enabled=self.bfloat16)

    def inference(self) -> torch.no_grad | torch.inference_mode:
        """Inference mode has less overhead, but in it autocast would cast every weight anew for every token."""
        return torch.no_grad() if self.bfloat16 else torch.inference_mode()

    def copy(self) -> "Policy":
        return replace(self, model=copy.deepcopy(self.model))


@torch.no_grad()
def quickest_path(model: PreTrainedModel) -> ForwardPath:
    """Raises `ValueError` for a model that no path can run."""
    # Two prompts of different lengths, so that padding is probed too.
    probe = [Exchange((1, 2, 3, 4, 2), (3, 1)), Exchange((1, 3), (2, 4))]
    expected = torch.cat([_logits_alone(model, exchange) for exchange in probe])
    if not expected.softmax(dim=-1).isfinite().all():
        raise ValueError("its outputs are not finite numbers")
    if lean.fits(model) and _agrees(lean.LeanNetwork(model), probe, expected):
        return lean.LeanNetwork
    try:
        if _agrees(PlainNetwork(model), probe, expected):
            return PlainNetwork
    except (AttributeError, IndexError, RuntimeError, TypeError, ValueError):
        pass  # Its cache is of a kind of its own.
    if _agrees(UncachedNetwork(model), probe, expected):
        return UncachedNetwork
    raise ValueError("it is not a causal language model: its prediction for a token depends on later tokens")


def _logits_alone(model: PreTrainedModel, exchange: Exchange) -> Tensor:
    ids = torch.tensor([exchange.inputs], device=model.device)
    logits: Tensor = model(input_ids=ids, attention_mask=torch.ones_like(ids), use_cache=False).logits
    return logits[0, len(exchange.prompt) - 1 :]


def _agrees(network: Network, probe: list[Exchange], expected: Tensor) -> bool:
    states, index = network.states(probe)
    decoder = network.decoder([exchange.prompt for exchange in probe], max_rows=2, max_tokens=2)
    first = decoder.logits
    swapped = torch.tensor([1, 0], device=expected.device)
    decoder.advance(swapped, torch.tensor([exchange.response[0] for exchange in probe]).to(swapped)[swapped])
    decoded = torch.stack((first, decoder.logits[swapped]), dim=1).flatten(0, 1)
    return _close(network.logits(states)[index], expected) and _close(decoded, expected)


def _close(logits: Tensor, expected: Tensor) -> bool:
    got, wanted = (each.log_softmax(dim=-1).clamp(min=LOWEST_LOGPROB) for each in (logits, expected))
    return bool(((got - wanted).std(dim=-1) <= PROBE_TOLERANCE * wanted.std(dim=-1)).all())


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
