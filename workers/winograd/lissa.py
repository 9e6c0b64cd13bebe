"""LiSSA (Agarwal et al. 2017), as Han et al. (2020) use it: a stochastic series for the inverse Hessian."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import nn

from tracker.errors import TrackerError
from workers.winograd.gradients import Directions, Layers, Traced, wrong_probability

# With a Hessian of no negative curvature, n steps of a series that converges sum to at most n times the first.
_GROWTH_ALLOWED = 100


class Recursion(NamedTuple):
    """It tends to the inverse of the Hessian plus `damping * scale`."""

    depth: int
    damping: float
    scale: float


def directions(
    layers: Layers, queries: Sequence[Traced], loss_at: Callable[[int], torch.Tensor], recursion: Recursion
) -> Directions:
    """`loss_at` gives the mean loss of a step's training batch. All queries share the batches."""
    layers = {name: layers[name] for name in queries[0].layers}
    first = {
        name: torch.cat([batch.layers[name].outputs.mT @ batch.layers[name].inputs for batch in queries])
        for name in layers
    }
    estimate = {name: gradients.clone() for name, gradients in first.items()}
    first_norms = _norms(first)
    parameters = [parameter.requires_grad_() for layer in layers.values() for parameter in layer.parameters()]
    try:
        for step in range(recursion.depth):
            with torch.enable_grad():
                slopes = _by_layer(layers, torch.autograd.grad(loss_at(step), parameters, create_graph=True))
            for query in range(len(first_norms)):
                along = [matrices[query] for matrices in estimate.values()]
                curved = torch.autograd.grad(slopes, parameters, along, retain_graph=True, materialize_grads=True)
                for name, matrix, change in zip(layers, along, _by_layer(layers, curved), strict=True):
                    matrix.mul_(1 - recursion.damping).add_(first[name][query]).sub_(change, alpha=1 / recursion.scale)
            if not (_norms(estimate) <= _GROWTH_ALLOWED * min(step + 2, 1 / recursion.damping) * first_norms).all():
                raise TrackerError(
                    f"LiSSA diverged at step {step + 1:,}, so there is no ranking. "
                    "Raise --scale or --damping, or use --method ekfac."
                )
    finally:
        for parameter in parameters:
            parameter.requires_grad_(False)
    found = Directions(wrong_probability(torch.cat([batch.margins for batch in queries])))
    for name in layers:
        found.add(name, estimate.pop(name).div_(recursion.scale))
    return found


def _by_layer(layers: Layers, gradients: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """From one a parameter to a matrix a layer, with the bias as its last column."""
    remaining = iter(gradients)

    def joined(layer: nn.Linear) -> torch.Tensor:
        return torch.column_stack([next(remaining) for _ in layer.parameters()])

    return list(map(joined, layers.values()))


def _norms(matrices: dict[str, torch.Tensor]) -> torch.Tensor:
    norms: torch.Tensor = torch.stack([each.flatten(1).norm(dim=1) for each in matrices.values()]).norm(dim=0)
    return norms
