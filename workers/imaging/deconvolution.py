"""Transposed convolutions with Keras's "same" padding, as matrix products. States are channels last."""

from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch import nn
from torch.nn import functional

# Where Winograd's method evaluates its polynomials, besides infinity. Small ones round least.
_POINTS = (1.0, -1.0, 0.0, 0.5, -2.0)


def cropped(full: torch.Tensor, layer: nn.ConvTranspose2d) -> torch.Tensor:
    """From the unpadded output, which is channels first. An odd excess loses more at the end."""
    excess = layer.kernel_size[0] - layer.stride[0]
    kept = slice(excess // 2, full.shape[-1] - (excess - excess // 2))
    return full[:, :, kept, kept]


def overlap_added(patches: torch.Tensor, layer: nn.ConvTranspose2d) -> torch.Tensor:
    """Given each position's input times `layer.weight.flatten(1)`."""
    kernel, stride = layer.kernel_size[0], layer.stride[0]
    side = (patches.shape[1] - 1) * stride + kernel
    full = functional.fold(patches.flatten(1, 2).mT.float(), side, kernel, stride=stride)
    return cropped(full, layer).permute(0, 2, 3, 1) + layer.get_parameter("bias")


def in_tiles(inputs: torch.Tensor, layer: nn.ConvTranspose2d, tile: int) -> torch.Tensor:
    """The output as (row in tile, column in tile, batch, tile row, tile column, channel), which `untiled` undoes.

    By Winograd's minimal filtering (Lavin and Gray 2016), `tile` inputs a side at a time. For a kernel of 9 and a
    stride of 4, tiles of 4 take a third of the multiplications, and tiles of 2 half.
    """
    plan = _plan(layer.kernel_size[0], layer.stride[0], tile)
    padded = functional.pad(inputs, (0, 0, *plan.padding, *plan.padding))
    side, span = plan.of_inputs.shape
    windows = padded.unfold(1, span, tile).unfold(2, span, tile).permute(4, 5, 0, 1, 2, 3)
    rows = _on_both_axes(plan.of_inputs, windows).view(side**2, -1, layer.in_channels)
    weights = _on_both_axes(plan.of_kernel, layer.weight.permute(2, 3, 0, 1)).flatten(0, 1)
    products = torch.bmm(rows, weights)
    # What is added to a product at the point 1 reaches each of its outputs, so the bias needs no pass over them all.
    bias = layer.get_parameter("bias").to(products.dtype)
    products.index_add_(0, plan.at_one, bias.expand(len(plan.at_one), *products.shape[1:]))
    return _on_both_axes(plan.of_products, products.view(side, side, *windows.shape[2:5], -1))


def untiled(tiles: torch.Tensor) -> torch.Tensor:
    return tiles.permute(2, 3, 0, 4, 1, 5).flatten(3, 4).flatten(1, 2)


class _Plan(NamedTuple):
    """Along one axis, a tile's outputs are `of_products @ ((of_inputs @ window) * (of_kernel @ kernel))`."""

    of_inputs: torch.Tensor
    of_kernel: torch.Tensor
    of_products: torch.Tensor
    padding: tuple[int, int]
    # Of the products of both axes, those at the point 1 on each.
    at_one: torch.Tensor


@cache
def _plan(kernel: int, stride: int, tile: int) -> _Plan:
    """Every `stride`th output is an ordinary convolution, with every `stride`th of the kernel's taps."""
    crop = (kernel - stride) // 2
    before, after = (kernel - 1 - crop) // stride, (stride - 1 + crop) // stride
    window, outputs = np.eye(before + tile + after), np.eye(tile * stride)
    of_inputs, of_kernel, of_products = [], [], []
    for phase in range(stride):
        taps = np.arange((phase + crop) % stride, kernel, stride)[::-1]
        first, points = before + (phase + crop - taps[0]) // stride, tile + len(taps) - 1
        of_inputs.append(np.linalg.inv(_powers(points, points)).T @ window[first : first + points])
        of_kernel.append(_powers(points, len(taps)) @ np.eye(kernel)[taps])
        of_products.append(_powers(points, tile) @ outputs[phase::stride])
    inputs, kernels, products = (torch.tensor(np.concatenate(each)) for each in (of_inputs, of_kernel, of_products))
    firsts = torch.tensor([0, *map(len, of_inputs[:-1])]).cumsum(0)
    at_one = (firsts[:, None] * len(inputs) + firsts).flatten()
    return _Plan(inputs, kernels, products.T.contiguous(), (before, after), at_one)


def _powers(points: int, terms: int) -> np.ndarray:
    """From a polynomial's coefficients to its values. At infinity, the value is the last coefficient."""
    return np.vstack([np.vander(_POINTS[: points - 1], terms, increasing=True), np.eye(terms)[-1]])


def _on_both_axes(matrix: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    """On the first two."""
    matrix, (size, _, *rest) = matrix.to(values.dtype), values.shape
    columns = torch.bmm(matrix.expand(size, -1, -1), values.reshape(size, size, -1))
    return (matrix @ columns.flatten(1)).view(len(matrix), len(matrix), *rest)
