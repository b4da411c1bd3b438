"""The sandboxed side of a call on tensors. It is imported before the process is confined, and only on request."""

import base64
from collections.abc import Awaitable, Callable

import torch
from safetensors.numpy import load, save

from ade.sandbox.wire import MAX_REPLY_BYTES, VALUE, Unsendable

PIECE_CHARACTERS = MAX_REPLY_BYTES // 2


async def apply(
    function: Callable[[dict[str, torch.Tensor]], object],
    payload: str,
    variables: list[str],
    deliver: Callable[[str], Awaitable[object]],
) -> None:
    """Delivers the function's value and, under each variable's name, the value's gradient."""
    batch = {name: torch.from_numpy(array.copy()) for name, array in sorted(load(base64.b64decode(payload)).items())}
    leaves = [batch[name].requires_grad_() for name in variables]
    value = function(batch)
    if not isinstance(value, torch.Tensor):
        raise Unsendable(f"a value of type {type(value).__name__}. Return a tensor.")
    results = {VALUE: value}
    if variables:
        if value.numel() != 1:
            raise Unsendable(f"a tensor of shape {list(value.shape)}. Reduce it to one number.")
        gradients = torch.autograd.grad(value, leaves, allow_unused=True) if value.requires_grad else ()
        results |= {name: torch.zeros_like(leaf) for name, leaf in zip(variables, leaves, strict=True)}
        results |= {name: each for name, each in zip(variables, gradients, strict=False) if each is not None}
    arrays = {name: tensor.detach().float().contiguous().numpy() for name, tensor in results.items()}
    text = base64.b64encode(save(arrays)).decode()
    for start in range(0, len(text), PIECE_CHARACTERS):
        await deliver(text[start : start + PIECE_CHARACTERS])
