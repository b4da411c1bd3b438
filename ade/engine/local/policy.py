"""A model's weights, with the quickest forward pass that gives the model's own logits."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from transformers import PreTrainedModel

from ade.engine.local import lean
from ade.engine.local.network import Exchange, Network
from ade.engine.local.plain import PlainNetwork, UncachedNetwork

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
