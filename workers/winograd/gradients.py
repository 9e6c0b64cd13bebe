"""Each example's gradient of its margin, over a model's linear layers, without ever holding a whole one.

A linear layer's gradient is the product of the gradients at its outputs and its inputs, summed over positions. The loss
is softplus(-margin), so its gradient is the margin's, times minus the probability of the wrong option.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import dropwhile
from typing import NamedTuple

import torch
from torch import nn

# Of the examples' gradients, as many numbers as stay in a processor's cache, or as keep a GPU busy.
_TILE_NUMBERS = {"cpu": 1 << 16, "cuda": 1 << 18}
_LAYER_NUMBER = re.compile(r"\.(\d+)\.")

Layers = dict[str, nn.Linear]


class Factors(NamedTuple):
    """One layer's share of a batch's gradients. Both are (example, position, width)."""

    # With a last column of ones for the bias. Layers that read the same states share this tensor.
    inputs: torch.Tensor
    outputs: torch.Tensor

    def gradients(self) -> torch.Tensor:
        """Whole, as (example, output, input)."""
        return self.outputs.mT @ self.inputs

    @property
    def tile_size(self) -> int:
        """How many inputs a tile has."""
        return max(1, _TILE_NUMBERS[self.outputs.device.type] // self.outputs.shape[-1])

    def tiles(self) -> Iterator[torch.Tensor]:
        """The gradients, some inputs at a time, as (example, input, output): without the bias, rows stay aligned."""
        for inputs in self.inputs.mT.split(self.tile_size, 1):
            yield inputs @ self.outputs


class Traced(NamedTuple):
    margins: torch.Tensor
    layers: dict[str, Factors]

    @property
    def nbytes(self) -> int:
        return sum({id(part): part.nbytes for factors in self.layers.values() for part in factors}.values())


def linear_layers(network: nn.Module, top: int | None = None) -> Layers:
    """All, or the head and the `top` layers. A language head's matrix is left out, with the embeddings that it is."""
    vocabulary = getattr(network, "get_output_embeddings", lambda: None)()
    layers = {
        name: each for name, each in network.named_modules() if type(each) is nn.Linear and each is not vocabulary
    }
    if top is None:
        return layers
    depths = {name: int(found[1]) for name in layers if (found := _LAYER_NUMBER.search(name))}
    lowest = max(depths.values(), default=0) + 1 - top
    # What comes before the first layer is no part of the head, but projects the embeddings, as in ELECTRA and ALBERT.
    above_embeddings = dropwhile(lambda name: name not in depths, layers) if depths else layers
    return {name: layers[name] for name in above_embeddings if depths.get(name, lowest) >= lowest}


def trace(layers: Layers, margins_of_batch: Callable[[], torch.Tensor]) -> Traced:
    """Each example's rows must stand together at every layer, and be as many as any other's."""
    calls: list[tuple[str, torch.Tensor, torch.Tensor]] = []

    def record(name: str, _: nn.Module, arguments: tuple[torch.Tensor], output: torch.Tensor) -> None:
        calls.append((name, arguments[0], output.requires_grad_()))

    with ExitStack() as hooks, torch.enable_grad():
        for name, layer in layers.items():
            hooks.enter_context(layer.register_forward_hook(partial(record, name)))
        margins = margins_of_batch()
        gradients = torch.autograd.grad(margins.sum(), [output for *_, output in calls], materialize_grads=True)

    shaped: dict[tuple[int, bool], torch.Tensor] = {}
    uses: dict[str, list[Factors]] = defaultdict(list)
    for (name, states, _), gradient in zip(calls, gradients, strict=True):
        key = id(states), layers[name].bias is not None
        if key not in shaped:
            rows = states.detach().reshape(len(margins), -1, states.shape[-1])
            shaped[key] = nn.functional.pad(rows, (0, int(key[1])), value=1.0)
        uses[name].append(Factors(shaped[key], gradient.reshape(len(margins), -1, gradient.shape[-1])))
    return Traced(margins.detach(), {name: _joined(each) for name, each in uses.items()})


def _joined(uses: Sequence[Factors]) -> Factors:
    """A layer that is called several times, as ALBERT's are, has that many more positions."""
    return uses[0] if len(uses) == 1 else Factors(*(torch.cat(parts, 1) for parts in zip(*uses, strict=True)))


class Directions:
    """For each query, its loss's gradient under the inverse curvature. Gives training examples' influences on them."""

    def __init__(self, weights: torch.Tensor) -> None:
        """`weights` is each query's probability of its wrong option; what `add` takes is of the margins."""
        self._weights = weights
        # By layer, as (input, query, output).
        self._matrices: dict[str, torch.Tensor] = {}

    def add(self, name: str, matrices: torch.Tensor) -> None:
        """One layer's, as (query, output, input)."""
        self._matrices[name] = matrices.permute(2, 0, 1).contiguous()

    def influences(self, train: Traced, train_size: int) -> torch.Tensor:
        """As (example, query). Positive where the example helps: without it, the query's loss would be higher."""
        totals = self._weights.new_zeros(len(train.margins), len(self._weights))
        for name, factors in train.layers.items():
            for tile, directions in zip(factors.tiles(), self._matrices[name].split(factors.tile_size), strict=True):
                # A small product for each input is twice as fast as one thin product over the whole tile.
                totals += (directions @ tile.permute(1, 2, 0)).sum(0).T
        return totals * wrong_probability(train.margins)[:, None] * self._weights / train_size


def wrong_probability(margins: torch.Tensor) -> torch.Tensor:
    return torch.sigmoid(-margins.double())
