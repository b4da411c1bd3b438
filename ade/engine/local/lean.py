"""The lean path: the Llama and Qwen2 forward pass, written over the model's own weights.

It works on a flat list of tokens and leaves attention to the caller, which is what lets training run on a prefix tree
and lets sampling keep one copy of a shared prefix. A model takes it only if it agrees with the model's own forward.
"""

from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import rms_norm, silu
from transformers import LlamaForCausalLM, PreTrainedModel, Qwen2ForCausalLM

from ade.engine.common.tokens import Exchange, Tokens
from ade.engine.local.network import Decoder
from ade.engine.local.tree import TokenTree, gather

# oneDNN compiles a kernel for each new shape, which a small product does not repay.
FEWEST_WEIGHTS = 2**16


@cache
def prefers_onednn() -> bool:
    described = Path("/proc/cpuinfo")
    return (
        torch.backends.cpu.get_cpu_capability() == "AVX512"
        and hasattr(torch.ops.mkldnn, "_linear_pointwise")
        and described.exists()
        and "AuthenticAMD" in described.read_text()
    )


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """For [row, channel] inputs."""
    if weight.numel() < FEWEST_WEIGHTS or weight.is_cuda or torch.is_autocast_enabled("cpu") or not prefers_onednn():
        return nn.functional.linear(inputs, weight, bias)
    multiply: Callable[[Tensor, Tensor], Tensor] = _Product.apply if torch.is_grad_enabled() else _product
    outputs = multiply(inputs, weight)
    return outputs if bias is None else outputs + bias


def _product(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right.T`"""
    product: Tensor = torch.ops.mkldnn._linear_pointwise(left, right, None, "none", [], "")
    return product


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor) -> Tensor:
        context.save_for_backward(inputs, weight)
        return _product(inputs, weight)

    @staticmethod
    def backward(context: Any, slope: Tensor) -> tuple[Tensor, Tensor]:
        inputs, weight = context.saved_tensors
        return _product(slope, weight.T), _product(slope.T, inputs.T)


Attend = Callable[[int, Tensor, Tensor, Tensor], Tensor]
"""From a layer's number, queries, keys and values, each [token, head, channel], to its attention's output."""

# The other kinds change their frequencies with the length of the batch.
STATIC_ROTARY_KINDS = ("default", "linear", "llama3", "yarn")
# A shorter prefix is cheaper to copy into every row than to attend to separately.
MIN_SHARED_PREFIX = 24


def fits(model: PreTrainedModel) -> bool:
    config = model.config
    return (
        type(model) in (LlamaForCausalLM, Qwen2ForCausalLM)
        and config.hidden_act == "silu"
        and config.rope_parameters["rope_type"] in STATIC_ROTARY_KINDS
        and "sliding_attention" not in (getattr(config, "layer_types", None) or ())
    )


Affine = tuple[Tensor, Tensor | None]


class _Layer:
    """A layer's weights as plain attributes: on a tiny model, finding them in a module costs as much as using them."""

    def __init__(self, layer: Any) -> None:
        attention, mlp = layer.self_attn, layer.mlp
        self.attention_norm: Tensor = layer.input_layernorm.weight
        self.query, self.key, self.value = map(_affine, (attention.q_proj, attention.k_proj, attention.v_proj))
        self.output = _affine(attention.o_proj)
        self.mlp_norm: Tensor = layer.post_attention_layernorm.weight
        self.gate, self.up, self.down = map(_affine, (mlp.gate_proj, mlp.up_proj, mlp.down_proj))


def _affine(module: nn.Linear) -> Affine:
    return module.weight, module.bias


class LeanNetwork:
    shares_prefixes = True

    def __init__(self, model: PreTrainedModel) -> None:
        self._body: Any = model.model
        self._layers = [_Layer(layer) for layer in self._body.layers]
        self._head = _affine(model.get_output_embeddings())
        self._epsilon: float = model.config.rms_norm_eps
        self.device = model.device
        self.depth = len(self._layers)
        self.key_heads: int = model.config.num_key_value_heads
        self.channels: int = self._body.layers[0].self_attn.head_dim

    def decoder(self, prompts: Sequence[Tokens], max_rows: int, max_tokens: int) -> Decoder:
        return _LeanDecoder(self, prompts, max_rows, max_tokens)

    def states(self, exchanges: Sequence[Exchange]) -> tuple[Tensor, Tensor]:
        inputs = [exchange.inputs for exchange in exchanges]
        starts = [len(exchange.prompt) for exchange in exchanges]
        tree = TokenTree(inputs, starts, self.device)
        spans = zip(tree.paths, starts, inputs, strict=True)
        predictors = np.concatenate([path[start - 1 : len(tokens)] for path, start, tokens in spans])
        wanted, index = torch.from_numpy(predictors).to(self.device).unique(return_inverse=True)
        return self.forward(tree.tokens, tree.positions, lambda _, *heads: tree.attend(*heads), wanted), index

    def logits(self, states: Tensor) -> Tensor:
        return linear(states, *self._head)

    def forward(self, tokens: Tensor, positions: Tensor, attend: Attend, wanted: Tensor | None = None) -> Tensor:
        """The final states of all the tokens, or of those whose indices are `wanted`."""
        hidden = self._body.embed_tokens(tokens)
        rotate = self._rotation(positions)
        heads = (len(tokens), -1, self.channels)
        for number, layer in enumerate(self._layers):
            normed = self._norm(hidden, layer.attention_norm)
            queries = rotate(linear(normed, *layer.query).view(heads))
            keys = rotate(linear(normed, *layer.key).view(heads))
            attended = attend(number, queries, keys, linear(normed, *layer.value).view(heads))
            if wanted is not None and number == self.depth - 1:
                hidden, attended = hidden.index_select(0, wanted), attended.index_select(0, wanted)
            hidden = hidden + linear(attended, *layer.output)
            normed = self._norm(hidden, layer.mlp_norm)
            gated = silu(linear(normed, *layer.gate)) * linear(normed, *layer.up)
            hidden = hidden + linear(gated, *layer.down)
        return self._norm(hidden, self._body.norm.weight)

    def _norm(self, hidden: Tensor, weight: Tensor) -> Tensor:
        return rms_norm(hidden, weight.shape, weight, self._epsilon)

    def _rotation(self, positions: Tensor) -> Callable[[Tensor], Tensor]:
        rotary = self._body.rotary_emb
        angles = positions[:, None, None] * rotary.inv_freq
        cos, sin = angles.cos() * rotary.attention_scaling, angles.sin() * rotary.attention_scaling
        cos, sin = torch.cat((cos, cos), dim=-1), torch.cat((-sin, sin), dim=-1)

        def rotate(heads: Tensor) -> Tensor:
            return torch.addcmul(heads * cos, heads.roll(self.channels // 2, dims=-1), sin).to(heads.dtype)

        return rotate


class _LeanDecoder:
    """Keys and values lie in a buffer made once, with prompts ending in one column. Only rows that move are copied."""

    def __init__(self, network: LeanNetwork, prompts: Sequence[Tokens], max_rows: int, max_tokens: int) -> None:
        self._network = network
        device = network.device
        lengths = [len(prompt) for prompt in prompts]
        tree = TokenTree(prompts, lengths, device)
        paths = torch.from_numpy(tree.paths).to(device)
        shared = tree.shared if tree.shared >= MIN_SHARED_PREFIX else 0
        self._positions = torch.tensor(lengths, device=device)
        self._filled = max(lengths) - shared

        columns = self._positions[:, None] + torch.arange(-self._filled, max_tokens, device=device)
        dtype = torch.get_autocast_dtype(device.type) if torch.is_autocast_enabled(device.type) else torch.float32
        self._padding = torch.zeros(columns.shape, dtype=dtype, device=device).masked_fill(columns < shared, -torch.inf)
        shape = (network.depth, 2, max_rows, network.key_heads, columns.shape[1], network.channels)
        self._cache = torch.empty(shape, dtype=dtype, device=device)
        self._prefix: list[tuple[Tensor, Tensor]] = []
        own_nodes = paths.gather(1, columns[:, : self._filled].clamp(min=0))

        def attend(layer: int, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
            self._cache[layer, 0, : len(prompts), :, : self._filled] = gather(keys, own_nodes)
            self._cache[layer, 1, : len(prompts), :, : self._filled] = gather(values, own_nodes)
            if shared:
                self._prefix.append((gather(keys, paths[:1, :shared])[0], gather(values, paths[:1, :shared])[0]))
            return tree.attend(queries, keys, values)

        last_nodes = paths.gather(1, self._positions[:, None] - 1)[:, 0]
        self.logits = network.logits(network.forward(tree.tokens, tree.positions, attend, last_nodes))

    def advance(self, parents: Tensor, tokens: Tensor) -> None:
        moved = (parents != torch.arange(len(parents), device=parents.device)).nonzero()[:, 0]
        if len(moved):
            filled = self._cache[:, :, :, :, : self._filled]
            filled.index_copy_(2, moved, filled.index_select(2, parents[moved]))
        self._padding = self._padding.index_select(0, parents)
        positions = self._positions.index_select(0, parents)
        self._filled += 1
        self.logits = self._network.logits(self._network.forward(tokens, positions, self._attend))
        self._positions = positions + 1

    def _attend(self, layer: int, queries: Tensor, new_keys: Tensor, new_values: Tensor) -> Tensor:
        rows, key_heads, channels = new_keys.shape
        keys, values = self._cache[layer, :, :rows, :, : self._filled].unbind()
        keys[:, :, -1] = new_keys
        values[:, :, -1] = new_values
        # The query heads that share a key head stand where positions usually do, so no key is repeated.
        queries = queries.view(rows, key_heads, -1, channels) * channels**-0.5
        # For one new token a row, plain products are about twice as quick as the CPU's fused attention.
        scores: Tensor = queries @ keys.mT + self._padding[:, None, None, : self._filled]
        if not self._prefix:
            return (scores.softmax(dim=-1) @ values).view(rows, -1)
        prefix_keys, prefix_values = self._prefix[layer]
        scores = torch.cat((torch.einsum("rhqc,hpc->rhqp", queries, prefix_keys), scores), dim=-1)
        on_prefix, on_own = torch.tensor_split(scores.softmax(dim=-1), [prefix_keys.shape[1]], dim=-1)
        return (on_own @ values + torch.einsum("rhqp,hpc->rhqc", on_prefix, prefix_values)).reshape(rows, -1)
