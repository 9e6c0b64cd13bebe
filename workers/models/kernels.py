"""Quicker routes on a CPU for calls that any stock model makes. A GPU takes torch's own."""

import ctypes
import os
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
_TYPICAL_ROWS = 2048
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


@cache
def _onednn_is_faster() -> bool:
    """On AMD's processors only oneDNN uses AVX-512, and is twice as fast as torch's MKL. Without it, MKL is faster."""
    forced = {"0": False, "1": True}.get(os.environ.get("TRACKER_ONEDNN", ""))
    return torch.backends.cpu.get_cpu_capability() == "AVX512" if forced is None else forced


@cache
def _onednn_works(dtype: torch.dtype) -> bool:
    """Its operators are private to torch, so another release may lack them, or give them other arguments."""
    weight = torch.arange(6, dtype=dtype).view(2, 3)
    try:
        if dtype != torch.float32 and not (dtype == torch.bfloat16 and torch.ops.mkldnn._is_mkldnn_bf16_supported()):
            return False
        return all(torch.equal(onednn_linear(weight, each), weight @ weight.T) for each in (weight, packed(weight)))
    except (AttributeError, RuntimeError, TypeError):
        return False


def has_onednn(weight: torch.Tensor) -> bool:
    return weight.device.type == "cpu" and _onednn_is_faster() and _onednn_works(weight.dtype)


def packed(weight: torch.Tensor) -> torch.Tensor:
    """A copy of a linear layer's weight, laid out for `onednn_linear`."""
    reordered: torch.Tensor = torch.ops.mkldnn._reorder_linear_weight(weight.detach().contiguous(), _TYPICAL_ROWS)
    return reordered


def onednn_linear(inputs: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
    """`functional.linear`, whatever the strides.

    Given a weight with gaps in it, oneDNN takes a reference kernel that is a thousand times slower, and it reads such
    a bias wrongly.
    """
    if not (weight.is_mkldnn or weight.is_contiguous() or weight.T.is_contiguous()):
        weight = weight.T.contiguous().T if weight.stride(0) == 1 else weight.contiguous()
    bias = None if bias is None else bias.contiguous()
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
