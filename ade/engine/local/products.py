"""Matrix products, by the quickest kernel that this processor has for their type."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

# oneDNN compiles a kernel for each new shape, which a small product does not repay.
FEWEST_WEIGHTS = 2**16
WIDENED_AT_ONCE = 2**22

Multiply = Callable[[Tensor, Tensor], Tensor]
"""`left @ right.T`"""


@cache
def prefers_onednn() -> bool:
    described = Path("/proc/cpuinfo")
    return (
        torch.backends.cpu.get_cpu_capability() == "AVX512"
        and hasattr(torch.ops.mkldnn, "_linear_pointwise")
        and described.exists()
        and "AuthenticAMD" in described.read_text()
    )


@cache
def multiplies_bfloat16(device: torch.device) -> bool:
    """Whether it has instructions for that. Without them, bfloat16 saves memory and no time."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu._is_avx512_bf16_supported())


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """For [row, channel] inputs, in their type."""
    if inputs.dtype != weight.dtype:
        weight, bias = weight.to(inputs.dtype), None if bias is None else bias.to(inputs.dtype)
    if weight.is_cuda or weight.numel() < FEWEST_WEIGHTS or not (multiply := _own_kernel(weight.dtype)):
        return nn.functional.linear(inputs, weight, bias)
    with_gradient: Callable[[Tensor, Tensor, Multiply], Tensor] = _Product.apply
    outputs = with_gradient(inputs, weight, multiply) if torch.is_grad_enabled() else multiply(inputs, weight)
    return outputs if bias is None else outputs + bias


def _own_kernel(dtype: torch.dtype) -> Multiply | None:
    if dtype == torch.bfloat16:
        return None if multiplies_bfloat16(torch.device("cpu")) else _widened
    return _by_onednn if prefers_onednn() else None


def _by_onednn(left: Tensor, right: Tensor) -> Tensor:
    """PyTorch gives float32 products to MKL, which leaves an AMD processor's AVX-512 unused."""
    product: Tensor = torch.ops.mkldnn._linear_pointwise(left, right, None, "none", [], "")
    return product


def _widened(left: Tensor, right: Tensor) -> Tensor:
    """What bfloat16 hardware gives, which also sums in float32. PyTorch's own stand-in is many times slower."""
    wide, rows = left.float(), max(1, WIDENED_AT_ONCE // right.shape[1])
    return torch.cat([(wide @ part.float().T).to(left.dtype) for part in right.split(rows)], dim=1)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, multiply: Multiply) -> Tensor:
        context.save_for_backward(inputs if weight.requires_grad else None, weight)
        context.multiply = multiply
        return multiply(inputs, weight)

    @staticmethod
    def backward(context: Any, slope: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        inputs, weight = context.saved_tensors
        to_inputs = context.multiply(slope, weight.T) if context.needs_input_grad[0] else None
        return to_inputs, None if inputs is None else context.multiply(slope.T, inputs.T), None
