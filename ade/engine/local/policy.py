"""A model's weights, with the quickest forward pass that gives the model's own logits."""

import copy
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import product

import torch
from torch import Tensor
from transformers import PreTrainedModel

from ade.engine.common.tokens import Exchange
from ade.engine.local import lean
from ade.engine.local.lora import layers_of
from ade.engine.local.network import Forward, Network, PlainNetwork, UncachedNetwork

ForwardPath = Callable[[Forward], Network]
# Relative to the spread of the log-probs. The probe is nonsense to a model, and on it rounding alone can reach 1e-4.
PROBE_TOLERANCE = 3e-3
LOWEST_LOGPROB = -100.0


@dataclass(frozen=True, kw_only=True)
class Policy(Forward):
    """Dropout is off, so that the trainer's log-probs are the sampler's."""

    path: ForwardPath

    @property
    def network(self) -> Network:
        return self.path(self)

    @property
    def shares_prefixes(self) -> bool:
        """Whether sequences that begin alike pay for that beginning once."""
        return self.path is lean.LeanNetwork

    def copy(self) -> "Policy":
        """With weights of its own, which take gradients."""
        return replace(self, model=copy.deepcopy(self.model).requires_grad_())


@torch.no_grad()
def quickest_policy(model: PreTrainedModel) -> Policy:
    """Raises `ValueError` for a model that no path can run."""
    # Two prompts of different lengths, so that padding is probed too.
    probe = [Exchange((1, 2, 3, 4, 2), (3, 1)), Exchange((1, 3), (2, 4))]
    dtype = model.dtype
    with _in_float32(model):
        expected = torch.cat([_logits_alone(model, exchange) for exchange in probe])
        if not expected.softmax(dim=-1).isfinite().all():
            raise ValueError("its outputs are not finite numbers")
        paths: list[ForwardPath] = [PlainNetwork, UncachedNetwork]
        for path, plain_head in product(paths if lean.misfit(model) else [lean.LeanNetwork, *paths], (True, False)):
            policy = Policy(model=model, dtype=torch.float32, path=path, plain_head=plain_head)
            # Its cache or its head may be of a kind of its own.
            with suppress(AttributeError, IndexError, RuntimeError, TypeError, ValueError):
                if _agrees(policy.network, probe, expected):
                    return replace(policy, dtype=dtype)
    raise ValueError("it is not a causal language model: its prediction for a token depends on later tokens")


@contextmanager
def _in_float32(model: PreTrainedModel) -> Iterator[None]:
    """Widens each layer while it runs. In bfloat16, rounding alone would part two right paths."""

    def convert(weights: list[tuple[Tensor, torch.dtype]], wide: bool, *_: object) -> None:
        for weight, dtype in weights:
            weight.data = weight.data.to(torch.float32 if wide else dtype)

    layers = layers_of(model).values()
    inner = {module for layer in layers for module in layer.modules()}
    with ExitStack() as hooks:
        for module in (*layers, *(each for each in model.modules() if each not in inner)):
            own = module.parameters(recurse=module in inner)
            if narrow := [
                (weight.requires_grad_(False), weight.dtype) for weight in own if weight.dtype != torch.float32
            ]:
                hooks.enter_context(module.register_forward_pre_hook(partial(convert, narrow, True)))
                hooks.enter_context(module.register_forward_hook(partial(convert, narrow, False), always_call=True))
        yield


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
