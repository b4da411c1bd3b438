"""Calls a strategy's function on tensors, which cross the pipe as safetensors. This side needs no torch."""

import base64
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load, save

from ade.errors import StrategyError
from ade.sandbox.process import Callback, Sandbox
from ade.sandbox.wire import MAX_REPLY_BYTES, VALUE

Floats = NDArray[np.float32]


def call_on_tensors(
    sandbox: Sandbox, name: str, batch: Mapping[str, NDArray[np.generic]], variables: Sequence[str] = ()
) -> tuple[Floats, list[Floats]]:
    """The value of `name(batch)`, and its gradient for each of the batch's `variables`. The sandbox has `tensors`."""
    payload = base64.b64encode(save({key: np.ascontiguousarray(array) for key, array in batch.items()})).decode()
    received = bytearray()

    def take(piece: object) -> None:
        received.extend(str(piece).encode(errors="replace"))
        if len(received) > len(payload) + MAX_REPLY_BYTES:
            raise StrategyError(f"`{name}` returned a tensor larger than its batch. Check how it broadcasts.")

    sandbox.call(name, payload, list(variables), Callback(take))
    try:
        arrays = load(base64.b64decode(received))
        value, *gradients = (arrays[key].astype(np.float32) for key in (VALUE, *variables))
        if any(each.shape != batch[key].shape for key, each in zip(variables, gradients, strict=True)):
            raise ValueError
    except (SafetensorError, ValueError, KeyError):
        raise StrategyError(f"`{name}` garbled its reply. Leave its batch's shapes and the pipe alone.") from None
    return value, gradients
