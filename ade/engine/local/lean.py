"""The lean path: the forward pass of Llama, Mistral, Qwen, Gemma and SmolLM, written over the model's own weights.

It works on a flat list of tokens and leaves attention to the caller, which is what lets training run on a prefix tree
and lets sampling keep one copy of a shared prefix. A model takes it only if it agrees with the model's own forward.

In bfloat16, the residual stream, the norms, the rotation and the attention scores are still float32.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, silu
from torch.utils.checkpoint import checkpoint
from transformers import PreTrainedModel

from ade.engine.common.tokens import Exchange, Tokens
from ade.engine.local.lora import Adapter
from ade.engine.local.network import Decoder, Forward
from ade.engine.local.products import FEWEST_WEIGHTS, linear
from ade.engine.local.tree import Attention, TokenTree, capped, gather

Attend = Callable[[int, Attention, Tensor, Tensor, Tensor], Tensor]
"""From a layer's number and kind, and its queries, keys and values, each [token, head, channel], to its output."""
Rotation = tuple[Tensor, Tensor]

FAMILIES = ("llama", "mistral", "qwen2", "qwen3", "smollm3", "gemma", "gemma2", "gemma3_text")
ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "silu": silu,
    "gelu": gelu,
    "gelu_pytorch_tanh": partial(gelu, approximate="tanh"),
}
# The other kinds change their frequencies with the length of the batch.
STATIC_ROTARY_KINDS = ("default", "linear", "llama3", "yarn")
# A shorter prefix is cheaper to copy into every row than to attend to separately.
MIN_SHARED_PREFIX = 24
COPIED_AT_ONCE = 2**24


def misfit(model: PreTrainedModel) -> str | None:
    """Why the model cannot take this path."""
    config: Any = model.config.get_text_config()
    if config.model_type not in FAMILIES:
        return (
            f"its architecture is {config.model_type}, and the fast path knows Llama, Mistral, Qwen, Gemma and SmolLM"
        )
    if _activation(config) not in ACTIVATIONS:
        return f"its activation is {_activation(config)}"
    rope = config.rope_parameters
    if others := {each["rope_type"] for each in ([rope] if "rope_type" in rope else rope.values())} - {
        *STATIC_ROTARY_KINDS
    }:
        return f"its rotary embedding is {others.pop()}"
    return None


def _activation(config: Any) -> str:
    return str(getattr(config, "hidden_activation", None) or config.hidden_act)


class _Map(NamedTuple):
    """A linear map, with its part of an adapter if there is one."""

    weight: Tensor
    bias: Tensor | None
    down: Tensor | None = None
    up: Tensor | None = None

    def __call__(self, inputs: Tensor) -> Tensor:
        outputs = linear(inputs, self.weight, self.bias)
        return outputs if self.down is None or self.up is None else outputs.addmm_(inputs @ self.down, self.up)


class _Maps:
    """Linear maps of one input. Small ones are made one product, since each call would cost more than its work."""

    def __init__(self, *maps: _Map) -> None:
        self._sizes = [len(each.weight) for each in maps]
        self._maps = maps
        if all(each.weight.numel() < FEWEST_WEIGHTS and each.weight.dtype == torch.float32 for each in maps):
            weights = [
                each.weight if each.up is None or each.down is None else each.weight + (each.down @ each.up).T
                for each in maps
            ]
            biases = [each.bias for each in maps if each.bias is not None]
            self._maps = (_Map(torch.cat(weights), torch.cat(biases) if biases else None),)

    def apart(self, inputs: Tensor) -> Sequence[Tensor]:
        outputs = [each(inputs) for each in self._maps]
        return outputs if len(outputs) == len(self._sizes) else outputs[0].split_with_sizes(self._sizes, dim=1)

    def joined(self, inputs: Tensor) -> Tensor:
        return self._maps[0](inputs) if len(self._maps) == 1 else torch.cat([*self.apart(inputs)], dim=1)


class _Layer:
    """A layer's weights as plain attributes: on a tiny model, finding them in a module costs as much as using them."""

    def __init__(self, layer: Any, config: Any, map_of: Callable[[nn.Linear], _Map]) -> None:
        attention, mlp = layer.self_attn, layer.mlp
        norm = partial(_norm_weight, config)
        self.to_heads = _Maps(*map(map_of, (attention.q_proj, attention.k_proj, attention.v_proj)))
        self.from_heads = _Maps(map_of(attention.o_proj))
        self.into_mlp, self.from_mlp = _Maps(map_of(mlp.gate_proj), map_of(mlp.up_proj)), _Maps(map_of(mlp.down_proj))
        self.query_norm, self.key_norm = (norm(getattr(attention, name, None)) for name in ("q_norm", "k_norm"))
        self.before_attention = norm(layer.input_layernorm)
        self.after_attention, self.before_mlp, self.after_mlp = None, norm(layer.post_attention_layernorm), None
        if hasattr(layer, "pre_feedforward_layernorm"):  # From Gemma 2 on, what each half adds is normed too.
            self.after_attention, self.before_mlp = self.before_mlp, norm(layer.pre_feedforward_layernorm)
            self.after_mlp = norm(layer.post_feedforward_layernorm)
        window = config.sliding_window if config.model_type == "mistral" else getattr(attention, "sliding_window", None)
        cap = config.attn_logit_softcapping if config.model_type == "gemma2" else None
        self.attention = Attention(attention.scaling, window, cap)
        # Gemma 3 has a rotary embedding for each kind of layer, and some of SmolLM3's layers have none.
        rotary = f"{attention.layer_type}_" if config.model_type == "gemma3_text" else ""
        self.rotary = rotary if getattr(attention, "use_rope", True) else None


def _norm_weight(config: Any, norm: Any) -> Tensor | None:
    if norm is None:
        return None
    weight: Tensor = norm.weight.float()
    return math.sqrt(len(weight)) * (1 + weight if config.model_type.startswith("gemma") else weight)


class LeanNetwork:
    def __init__(self, forward: Forward) -> None:
        model, self.dtype, self._checkpointing = forward.model, forward.dtype, forward.checkpointing
        config: Any = model.config.get_text_config()
        self._body: Any = model.get_decoder()
        map_of = partial(self._map, _by_module(forward.adapter, model, self.dtype))
        self._layers = [_Layer(layer, config, map_of) for layer in self._body.layers]
        self._last_norm = _norm_weight(config, self._body.norm)
        self._head = map_of(model.get_output_embeddings())
        self._logit_cap: float | None = getattr(model.config, "final_logit_softcapping", None)
        self._activation = ACTIVATIONS[_activation(config)]
        self.device = model.device
        self.depth = len(self._layers)
        self.key_heads: int = config.num_key_value_heads
        self.query_heads: int = config.num_attention_heads
        self.channels: int = self._body.layers[0].self_attn.head_dim
        self._least_lengths = {
            width: torch.tensor(math.sqrt(width * config.rms_norm_eps), device=self.device)
            for width in (config.hidden_size, self.channels)
        }
        self.shortest_window = min(filter(None, (layer.attention.window for layer in self._layers)), default=None)

    @staticmethod
    def _map(adapted: dict[nn.Module, tuple[Tensor, Tensor]], module: nn.Linear) -> _Map:
        return _Map(module.weight, module.bias, *adapted.get(module, ()))

    def decoder(self, prompts: Sequence[Tokens], max_rows: int, max_tokens: int) -> Decoder:
        return _LeanDecoder(self, prompts, max_rows, max_tokens)

    def states(self, exchanges: Sequence[Exchange]) -> tuple[Tensor, Tensor]:
        inputs = [exchange.inputs for exchange in exchanges]
        starts = [len(exchange.prompt) for exchange in exchanges]
        tree = TokenTree(inputs, starts, self.device)
        spans = zip(tree.paths, starts, inputs, strict=True)
        predictors = np.concatenate([path[start - 1 : len(tokens)] for path, start, tokens in spans])
        wanted, index = torch.from_numpy(predictors).to(self.device).unique(return_inverse=True)
        return self.forward(tree.tokens, tree.positions, lambda _, *given: tree.attend(*given), wanted), index

    def logits(self, states: Tensor) -> Tensor:
        return capped(self._head(states).float(), self._logit_cap)

    def forward(self, tokens: Tensor, positions: Tensor, attend: Attend, wanted: Tensor | None = None) -> Tensor:
        """The final states of all the tokens, or of those whose indices are `wanted`."""
        hidden = self._body.embed_tokens(tokens).float()
        kinds = {layer.rotary for layer in self._layers}
        rotations = {kind: None if kind is None else self._rotation(kind, positions) for kind in kinds}
        recomputed = self._checkpointing and torch.is_grad_enabled()
        for number, layer in enumerate(self._layers):
            given = (hidden, number, rotations[layer.rotary], attend, wanted if number == self.depth - 1 else None)
            hidden = checkpoint(self._layer, *given, use_reentrant=False) if recomputed else self._layer(*given)
        return self._input(hidden, self._last_norm)

    def _layer(
        self, hidden: Tensor, number: int, rotation: Rotation | None, attend: Attend, wanted: Tensor | None
    ) -> Tensor:
        layer, counts = self._layers[number], [self.query_heads, self.key_heads]
        heads = layer.to_heads.joined(self._input(hidden, layer.before_attention)).view(len(hidden), -1, self.channels)
        placed, values = heads.split_with_sizes([sum(counts), self.key_heads], dim=1)
        if layer.query_norm is not None and layer.key_norm is not None:
            weights = (layer.query_norm.expand(counts[0], -1), layer.key_norm.expand(counts[1], -1))
            placed = self._norm(placed, torch.cat(weights))
        if rotation:
            placed = torch.addcmul(placed * rotation[0], placed.roll(self.channels // 2, dims=-1), rotation[1])
        queries, keys = placed.to(self.dtype).split_with_sizes(counts, dim=1)
        attended = attend(number, layer.attention, queries, keys, values)
        if wanted is not None:
            hidden, attended = hidden.index_select(0, wanted), attended.index_select(0, wanted)
        hidden = hidden + self._norm(layer.from_heads.joined(attended), layer.after_attention)
        gate, up = layer.into_mlp.apart(self._input(hidden, layer.before_mlp))
        return hidden + self._norm(layer.from_mlp.joined(self._activation(gate) * up), layer.after_mlp)

    def _input(self, hidden: Tensor, weight: Tensor | None) -> Tensor:
        return self._norm(hidden, weight).to(self.dtype)

    def _norm(self, hidden: Tensor, weight: Tensor | None) -> Tensor:
        """RMS norm, in fewer passes than PyTorch's takes on a CPU. `weight` holds the root of the width as well."""
        if weight is None:
            return hidden
        length = torch.linalg.vector_norm(hidden, dim=-1, keepdim=True, dtype=torch.float32)
        return hidden / torch.hypot(length, self._least_lengths[hidden.shape[-1]]) * weight

    def _rotation(self, kind: str, positions: Tensor) -> Rotation:
        rotary = self._body.rotary_emb
        angles = positions[:, None, None] * getattr(rotary, f"{kind}inv_freq")
        cos, sin = (each * getattr(rotary, f"{kind}attention_scaling") for each in (angles.cos(), angles.sin()))
        return torch.cat((cos, cos), dim=-1), torch.cat((-sin, sin), dim=-1)


def _by_module(
    adapter: Adapter | None, model: PreTrainedModel, dtype: torch.dtype
) -> dict[nn.Module, tuple[Tensor, Tensor]]:
    """Each pair as the products take it: transposed, scaled and in their type."""
    return {
        model.get_submodule(name): ((adapter.scale * down).to(dtype).T, up.to(dtype).T)
        for name, (down, up) in (adapter.pairs.items() if adapter else ())
        if adapter
    }


class _LeanDecoder:
    """Keys and values lie in a buffer made once, with prompts ending in one column. Only rows that move are copied."""

    def __init__(self, network: LeanNetwork, prompts: Sequence[Tokens], max_rows: int, max_tokens: int) -> None:
        self._network = network
        device = network.device
        lengths = [len(prompt) for prompt in prompts]
        tree = TokenTree(prompts, lengths, device)
        paths = torch.from_numpy(tree.paths).to(device)
        # A window is the last columns of the buffer, so it cannot reach into a prefix that lies apart.
        slides = network.shortest_window and network.shortest_window < max(lengths) + max_tokens
        shared = tree.shared if tree.shared >= MIN_SHARED_PREFIX and not slides else 0
        self._positions = torch.tensor(lengths, device=device)
        self._filled = max(lengths) - shared

        columns = self._positions[:, None] + torch.arange(-self._filled, max_tokens, device=device)
        self._padding = torch.zeros(columns.shape, device=device).masked_fill(columns < shared, -torch.inf)
        shape = (network.depth, 2, max_rows, network.key_heads, columns.shape[1], network.channels)
        self._cache = torch.empty(shape, dtype=network.dtype, device=device)
        self._prefix: list[tuple[Tensor, Tensor]] = []
        own_nodes = paths.gather(1, columns[:, : self._filled].clamp(min=0))

        def attend(layer: int, attention: Attention, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
            self._cache[layer, 0, : len(prompts), :, : self._filled] = gather(keys, own_nodes)
            self._cache[layer, 1, : len(prompts), :, : self._filled] = gather(values, own_nodes)
            if shared:
                self._prefix.append(
                    (gather(keys, paths[:1, :shared])[0].float(), gather(values, paths[:1, :shared])[0])
                )
            return tree.attend(attention, queries, keys, values)

        last_nodes = paths.gather(1, self._positions[:, None] - 1)[:, 0]
        self.logits = network.logits(network.forward(tree.tokens, tree.positions, attend, last_nodes))

    def advance(self, parents: Tensor, tokens: Tensor) -> None:
        moved = (parents != torch.arange(len(parents), device=parents.device)).nonzero()[:, 0]
        if len(moved) and self._filled:  # A lone prompt lies wholly in the shared prefix.
            sources, filled = parents[moved], self._cache[:, :, :, :, : self._filled]
            for layers in filled.split(max(1, COPIED_AT_ONCE // (len(moved) * filled[0, :, 0].numel()))):
                layers.index_copy_(2, moved, layers.index_select(2, sources))
        self._padding = self._padding.index_select(0, parents)
        positions = self._positions.index_select(0, parents)
        self._filled += 1
        self.logits = self._network.logits(self._network.forward(tokens, positions, self._attend))
        self._positions = positions + 1

    def _attend(
        self, layer: int, attention: Attention, queries: Tensor, new_keys: Tensor, new_values: Tensor
    ) -> Tensor:
        rows, key_heads, channels = new_keys.shape
        seen = slice(max(self._filled - attention.window, 0) if attention.window else 0, self._filled)
        keys, values = self._cache[layer, :, :rows, :, seen].unbind()
        keys[:, :, -1] = new_keys
        values[:, :, -1] = new_values
        # The query heads that share a key head stand where positions usually do, so no key is repeated.
        queries = queries.reshape(rows, key_heads, -1, channels).float() * attention.scale
        # For one new token a row, plain products are about twice as quick as the CPU's fused attention.
        scores = capped(queries @ keys.float().mT, attention.cap) + self._padding[:, None, None, seen]
        if not self._prefix:
            return (scores.softmax(dim=-1).to(values.dtype) @ values).view(rows, -1)
        prefix_keys, prefix_values = self._prefix[layer]
        scores = torch.cat(
            (capped(torch.einsum("rhqc,hpc->rhqp", queries, prefix_keys), attention.cap), scores), dim=-1
        )
        on_prefix, on_own = torch.tensor_split(scores.softmax(dim=-1).to(values.dtype), [prefix_keys.shape[1]], dim=-1)
        return (on_own @ values + torch.einsum("rhqp,hpc->rhqc", on_prefix, prefix_values)).reshape(rows, -1)
