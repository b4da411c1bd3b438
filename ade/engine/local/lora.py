"""LoRA: a frozen model, with a trained change of low rank beside each linear map of its layers."""

import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self

import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.modeling_layers import GradientCheckpointingLayer
from transformers.pytorch_utils import Conv1D

from ade.engine.common import adapters
from ade.errors import JobFailed
from ade.records.recipe import LORA_SCALE

DOWN, UP = ".lora_A.weight", ".lora_B.weight"


@dataclass(frozen=True)
class Adapter:
    """A module's output gains `scale * up @ down @ input`. The matrices are float32, whatever the model's are."""

    pairs: Mapping[str, tuple[Tensor, Tensor]]
    """`down` and `up`, by the module's name."""
    scale: float

    @classmethod
    def new(cls, model: PreTrainedModel, rank: int, seed: int) -> Self:
        """As PEFT begins one: `up` is zero, so it changes nothing yet."""
        generator, pairs = torch.Generator().manual_seed(seed), {}
        for name, module in _linear_maps(model).items():
            outputs, inputs = _matrix(module).shape
            down = (2 * torch.rand(rank, inputs, generator=generator) - 1) / math.sqrt(inputs)
            pairs[name] = nn.Parameter(down.to(model.device)), nn.Parameter(torch.zeros(outputs, rank).to(model.device))
        if not pairs:
            raise JobFailed("model", "ADE finds no linear map in this model's layers to adapt. Unset lora_rank.")
        return cls(pairs, LORA_SCALE)

    @classmethod
    def read(cls, folder: str | Path, model: PreTrainedModel) -> Self:
        tensors = {
            name.removeprefix(adapters.PREFIX): each
            for name, each in load_file(Path(folder) / adapters.WEIGHTS_FILE).items()
        }
        maps, pairs = _linear_maps(model), {}
        for name in (name.removesuffix(DOWN) for name in tensors if not name.endswith(UP)):
            if name not in maps or _matrix(maps[name]).shape != (
                len(tensors[name + UP]),
                tensors[name + DOWN].shape[1],
            ):
                raise JobFailed("model", f"The adapter in {folder} is for another model: it changes {name}.")
            pairs[name] = tuple(tensors[name + part].to(model.device, torch.float32, copy=True) for part in (DOWN, UP))
        return cls({name: (down, up) for name, (down, up) in pairs.items()}, adapters.rank_and_scale(folder)[1])

    @property
    def weights(self) -> dict[str, Tensor]:
        return {
            name + part: each for name, pair in self.pairs.items() for part, each in zip((DOWN, UP), pair, strict=True)
        }

    @contextmanager
    def attached(self, model: PreTrainedModel) -> Iterator[None]:
        """Within it, the model's own forward pass is the adapted one."""
        with ExitStack() as hooks:
            for name, pair in self.pairs.items():
                hooks.enter_context(model.get_submodule(name).register_forward_hook(partial(self._add, *pair)))
            yield

    @torch.no_grad()
    def merge_into(self, model: PreTrainedModel) -> None:
        for name, (down, up) in self.pairs.items():
            _matrix(model.get_submodule(name)).add_(up @ down, alpha=self.scale)

    def _add(self, down: Tensor, up: Tensor, module: nn.Module, inputs: tuple[Tensor], output: Tensor) -> Tensor:
        return output + self.scale * (inputs[0] @ down.to(output.dtype).T @ up.to(output.dtype).T)


def save_adapter(weights: Mapping[str, Tensor], folder: Path) -> None:
    """`weights` are named as in `Adapter.weights`."""
    folder.mkdir(parents=True, exist_ok=True)
    tensors = {adapters.PREFIX + name: each.detach().cpu().contiguous() for name, each in weights.items()}
    save_file(tensors, folder / adapters.WEIGHTS_FILE, metadata={"format": "pt"})
    downs = {name.removesuffix(DOWN): each for name, each in weights.items() if name.endswith(DOWN)}
    adapters.write_config(folder, len(next(iter(downs.values()))), downs)


def layers_of(model: nn.Module) -> dict[str, nn.Module]:
    return {name: module for name, module in model.named_modules() if isinstance(module, GradientCheckpointingLayer)}


def _linear_maps(model: PreTrainedModel) -> dict[str, nn.Module]:
    """Of the language model's layers, so neither the output head nor a vision tower."""
    own = set(layers_of(model.get_decoder()).values())
    return {
        f"{prefix}.{name}": module
        for prefix, layer in layers_of(model).items()
        for name, module in layer.named_modules()
        if layer in own and isinstance(module, nn.Linear | Conv1D)
    }


def _matrix(module: nn.Module) -> Tensor:
    """As [output, input]. GPT-2 keeps it the other way round."""
    weight = module.get_parameter("weight")
    return weight.T if isinstance(module, Conv1D) else weight


def extract_adapter(files: Iterable[Path], folder: Path) -> None:
    """From safetensors files in which PEFT has saved an adapter, alone or among its model's weights."""
    weights = {}
    for file in files:
        with safe_open(file, "pt") as tensors:
            for name in tensors.keys():  # noqa: SIM118 (It is no dict.)
                plain = name.removeprefix(adapters.PREFIX).replace(".default.", ".")
                if plain.endswith((DOWN, UP)):
                    weights[plain] = tensors.get_tensor(name).float()
    save_adapter(weights, folder)
