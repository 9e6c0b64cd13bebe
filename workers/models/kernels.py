"""Quicker routes on a CPU for calls that any stock model makes. A GPU takes torch's own."""

import ctypes
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cache
from typing import Any

import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from workers.models.dropout import draw_mask

# Below this many weights, a call to oneDNN costs more than it saves.
_LEAST_WEIGHTS = 1 << 14
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


@cache
def _has_avx512() -> bool:
    """On AMD's processors only oneDNN uses it, and is twice as fast as torch's MKL. Without it, MKL is the faster."""
    return torch.backends.cpu.get_cpu_capability() == "AVX512" and bool(torch.backends.mkldnn.is_available())


def has_onednn(weight: torch.Tensor) -> bool:
    if weight.device.type != "cpu" or not _has_avx512():
        return False
    return weight.dtype == torch.float32 or (
        weight.dtype == torch.bfloat16 and bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())
    )


def onednn_linear(inputs: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
    output: torch.Tensor = torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")
    return output


def product(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    """`left @ right` for a matrix `right`, without gradients."""
    return onednn_linear(left, right.T) if _gains(right) else left @ right


def quick_kernels(device: torch.device) -> AbstractContextManager[object]:
    """For a forward pass whose gradients are wanted."""
    return _QuickKernels() if device.type == "cpu" else nullcontext()


def keep_freed_memory() -> None:
    """glibc returns large tensors to the system when they are freed, and faulting them in takes a fifth of a step."""
    if sys.platform == "linux":
        with suppress(AttributeError):
            mallopt = ctypes.CDLL(None).mallopt
            mallopt(_M_MMAP_MAX, 0)
            mallopt(_M_TRIM_THRESHOLD, -1)


def _gains(weight: torch.Tensor) -> bool:
    return weight.dtype == torch.float32 and weight.numel() >= _LEAST_WEIGHTS and has_onednn(weight)


class _QuickKernels(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func is functional.dropout:
            func = _dropout
        elif func is functional.linear and len(args) == 3 and _gains(args[1]) and not torch.is_autocast_enabled("cpu"):
            func = _Linear.apply
        return func(*args, **(kwargs or {}))


def _dropout(states: torch.Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> torch.Tensor:
    if not (training and 0 < p < 1):
        return functional.dropout(states, p, training, inplace)
    # Scaled apart from the mask, since bfloat16 would round 1 / (1 - p) the same way for every cell.
    return (states * draw_mask(1, states.numel(), p).view(states.shape).to(states.dtype)).mul_(1 / (1 - p))


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
        ctx.save_for_backward(inputs if weight.requires_grad else None, weight)
        return onednn_linear(inputs, weight, bias)

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        (inputs, weight), (gradient,) = ctx.saved_tensors, gradients
        of_inputs, of_weight, of_bias = ctx.needs_input_grad
        rows = gradient.reshape(-1, len(weight))
        return (
            product(gradient, weight) if of_inputs else None,
            product(rows.T, inputs.reshape(len(rows), -1)) if of_weight else None,
            rows.sum(0) if of_bias else None,
        )
