"""LiSSA (Agarwal et al. 2017): a stochastic series for the inverse curvature.

The curvature is the Gauss-Newton matrix, as in Bae et al. (2022) and as EK-FAC approximates it. A fine-tuned network's
Hessian has negative eigenvalues, so its series converges only under a damping that drowns the curvature.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch

from tracker.errors import TrackerError
from workers.models.batching import Indices
from workers.winograd.gradients import Directions, Traced, wrong_probability

BATCH = 8
# With a scale that is large enough, n steps of the series sum to at most n times the first.
_GROWTH_ALLOWED = 100

Matrices = dict[str, torch.Tensor]


class Recursion(NamedTuple):
    """It tends to the inverse of the curvature plus `damping * scale`."""

    depth: int
    damping: float
    scale: float


def traces(batch: Traced) -> torch.Tensor:
    """Return the trace of each example's own curvature. Their mean is the smallest scale that is always safe."""
    weights = wrong_probability(batch.margins) * wrong_probability(-batch.margins)
    return weights * _squared_norms(batch)


def directions(
    queries: Sequence[Traced],
    example_traces: torch.Tensor,
    traced: Callable[[Indices], Iterable[Traced]],
    recursion: Recursion,
    seed: int,
    advance: Callable[[int], None] = lambda steps: None,
) -> Directions:
    """`traced` gives the training examples at some places of `example_traces`. All queries share the batches.

    An example is drawn in proportion to its trace, and then weighs as much as any other. So no batch has an eigenvalue
    above the mean trace, however few of the examples a confident model's curvature comes from.
    """
    first = {name: torch.cat([batch.layers[name].gradients() for batch in queries]) for name in queries[0].layers}
    estimate = {name: gradients.clone() for name, gradients in first.items()}
    # The mean of the second half's estimates, since any one of them has the noise of its last few batches.
    mean = {name: torch.zeros_like(gradients) for name, gradients in first.items()}
    averaged, first_norms = -(-recursion.depth // 2), _norms(first)
    shares = (example_traces / example_traces.sum()).cpu().numpy()
    weight = float(example_traces.mean()) / BATCH / recursion.scale
    for step, drawn in enumerate(np.random.default_rng(seed).choice(len(shares), (recursion.depth, BATCH), p=shares)):
        batches = list(traced(drawn))
        gradients = {
            name: torch.cat([batch.layers[name].gradients() for batch in batches]).flatten(1) for name in first
        }
        along = sum(estimate[name].flatten(1) @ each.T for name, each in gradients.items()) / _norms(gradients) ** 2
        for name, matrices in estimate.items():
            matrices.flatten(1).addmm_(along, gradients[name], beta=1 - recursion.damping, alpha=-weight)
            matrices.add_(first[name])
            if step >= recursion.depth - averaged:
                mean[name].add_(matrices, alpha=1 / averaged / recursion.scale)
        if not (_norms(estimate) <= _GROWTH_ALLOWED * min(step + 2, 1 / recursion.damping) * first_norms).all():
            raise TrackerError(f"LiSSA diverged at step {step + 1:,}, so there is no ranking. Leave out --scale.")
        advance(1)
    del first, estimate
    found = Directions(wrong_probability(torch.cat([batch.margins for batch in queries])))
    for name in list(mean):
        found.add(name, mean.pop(name))
    return found


def _squared_norms(batch: Traced) -> torch.Tensor:
    """Of the margins' gradients, from products between positions, which are far fewer than a gradient's numbers."""
    by_layer = [
        ((inputs @ inputs.mT) * (outputs @ outputs.mT)).sum((1, 2)) for inputs, outputs in batch.layers.values()
    ]
    return torch.stack(by_layer).sum(0).clamp(min=0)


def _norms(matrices: Matrices) -> torch.Tensor:
    norms: torch.Tensor = torch.stack([each.flatten(1).norm(dim=1) for each in matrices.values()]).norm(dim=0)
    return norms
