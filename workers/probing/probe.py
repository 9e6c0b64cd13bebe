"""The probe: a scalar mix of layers, attention pooling over each span, and a two-layer classifier.

Any number of probes run as one stack. Mixing, the projections and the hidden layer run in the precision of the states;
the parameters and everything else are float32.
"""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import torch
from safetensors.torch import load_file, save_file
from torch import nn
from torch.nn import functional

from workers.models.dropout import draw_mask, kept
from workers.probing.corpus import SpanBatch

WIDTH = 256
MIX_DROPOUT, CLASSIFIER_DROPOUT = 0.2, 0.3


class Masks(NamedTuple):
    """Which cells dropout keeps. They are drawn for a whole batch, so that splitting it changes nothing."""

    # A row for each piece, and a row for each target.
    mixed: torch.Tensor
    hidden: torch.Tensor


def draw_masks(pieces: int, width: int, targets: int) -> Masks:
    return Masks(draw_mask(pieces, width, MIX_DROPOUT), draw_mask(targets, WIDTH, CLASSIFIER_DROPOUT))


class Dense(nn.Module):
    """As nn.Linear, but with a row an input, which is how a batched product gives its gradient."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        drawn = nn.Linear(inputs, outputs)
        self.weight, self.bias = nn.Parameter(drawn.weight.detach().T.contiguous()), drawn.bias


class Probe(nn.Module):
    """One probe's parameters. `layers` are places among the encoder's states."""

    def __init__(self, layers: Sequence[int], width: int, spans: int, labels: int, mix_norm: bool = False) -> None:
        super().__init__()
        self.layers, self.mix_norm = range(layers[0], layers[-1] + 1), mix_norm
        self._shape = {"layers": list(layers), "width": width, "spans": spans, "mix_norm": mix_norm}
        self.layer_logits = nn.Parameter(torch.zeros(len(layers)))
        self.gamma = nn.Parameter(torch.ones(()))
        self.projections = nn.ModuleList(Dense(width, WIDTH) for _ in range(spans))
        # A bias would cancel in the softmax.
        self.attentions = nn.Linear(WIDTH, spans, bias=False).weight
        self.hidden = Dense(spans * WIDTH, WIDTH)
        self.norm = nn.LayerNorm(WIDTH)
        self.output = Dense(WIDTH, labels)

    def layer_weights(self) -> list[float]:
        return self.layer_logits.detach().double().softmax(0).tolist()

    def save(self, folder: Path, labels: list[str]) -> None:
        save_file(self.state_dict(), folder / "probe.safetensors")
        (folder / "probe.json").write_text(json.dumps({**self._shape, "labels": labels}))

    @classmethod
    def load(cls, folder: Path) -> tuple[Self, list[str]]:
        """The probe, and the label of each of its outputs."""
        saved = json.loads((folder / "probe.json").read_text())
        probe = cls(**{**saved, "labels": len(saved["labels"])})
        probe.load_state_dict(load_file(folder / "probe.safetensors"))
        return probe, saved["labels"]


def layers_read(probes: Sequence[Probe]) -> range:
    return range(min(probe.layers.start for probe in probes), max(probe.layers.stop for probe in probes))


def logits_of(
    probes: Sequence[Probe], states: torch.Tensor, spans: Sequence[SpanBatch], masks: Masks | None = None
) -> torch.Tensor:
    """From (piece, layers read, width) to (probe, target, label). Without masks there is no dropout."""
    if probes[0].mix_norm:
        states = functional.layer_norm(states, states.shape[-1:])
    # Dropping a cell from every layer is dropping it from their mix, and then no gradient has to pass the mask.
    drop_first = len(probes) * 2 > states.shape[1]
    if masks and drop_first:
        states = states * kept(masks.mixed, MIX_DROPOUT, states)[:, None]
    mixed = _mixed(probes, states)
    if masks and not drop_first:
        mixed = mixed * kept(masks.mixed, MIX_DROPOUT, mixed)
    pooled = [_pooled(probes, number, mixed, each) for number, each in enumerate(spans)]
    hidden = _linear(pooled[0] if len(pooled) == 1 else torch.cat(pooled, dim=2), [probe.hidden for probe in probes])
    keep = kept(masks.hidden, CLASSIFIER_DROPOUT, probes[0].gamma) if masks else None
    logits = []
    # These narrow steps are faster a probe at a time, within the processor's cache.
    for probe, own in zip(probes, hidden.unbind(), strict=True):
        normed = probe.norm(own.tanh().float())
        logits.append(torch.addmm(probe.output.bias, normed if keep is None else normed * keep, probe.output.weight))
    return _stacked(logits)


def _stacked(tensors: Sequence[torch.Tensor]) -> torch.Tensor:
    return tensors[0][None] if len(tensors) == 1 else torch.stack(list(tensors))


def _linear(inputs: torch.Tensor, layers: Sequence[Any]) -> torch.Tensor:
    """Each probe's own layer on its own rows."""
    weights = _stacked([layer.weight.to(inputs.dtype) for layer in layers])
    biases = _stacked([layer.bias for layer in layers]).to(inputs.dtype)
    return torch.bmm(inputs, weights).add_(biases[:, None])


def _mixed(probes: Sequence[Probe], states: torch.Tensor) -> torch.Tensor:
    pieces, count, width = states.shape
    first = layers_read(probes).start
    weights = [probe.gamma * probe.layer_logits.softmax(0) for probe in probes]
    places = [range(probe.layers.start - first, probe.layers.stop - first) for probe in probes]
    if states.device.type != "cpu":
        return mixed_by_product(weights, places, states)
    # A weighted sum of rows is what an embedding bag does, several times faster on a CPU than a batched product.
    grid = torch.arange(pieces * count).view(pieces, count)
    rows = torch.cat([grid[:, own.start : own.stop].flatten() for own in places])
    sizes = torch.tensor([len(own) for own in places]).repeat_interleave(pieces)
    shares = torch.cat([own.repeat(pieces) for own in weights]).to(states.dtype)
    bags = functional.embedding_bag(
        rows, states.view(-1, width), sizes.cumsum(0) - sizes, mode="sum", per_sample_weights=shares
    )
    return bags.view(len(probes), pieces, width)


def mixed_by_product(weights: Sequence[torch.Tensor], places: Sequence[range], states: torch.Tensor) -> torch.Tensor:
    pieces, count, _ = states.shape
    matrix = torch.stack(
        [functional.pad(w, (own.start, count - own.stop)) for w, own in zip(weights, places, strict=True)]
    )
    return torch.bmm(matrix.expand(pieces, -1, -1).to(states.dtype), states).transpose(0, 1)


def _pooled(probes: Sequence[Probe], number: int, mixed: torch.Tensor, spans: SpanBatch) -> torch.Tensor:
    """A softmax within each span, with no padding to the longest."""
    count = len(probes)
    inside = mixed if spans.pieces is None else _rows(mixed, spans.pieces)
    projected = _linear(inside, [probe.projections[number] for probe in probes]).float()
    attention = _stacked([probe.attentions[number] for probe in probes])
    logits = torch.bmm(attention[:, None], projected.transpose(1, 2))[:, 0].index_select(1, spans.members)
    highest = logits.new_empty(count, spans.size).scatter_reduce_(
        1, spans.owners.expand(count, -1), logits.detach(), "amax", include_self=False
    )
    weights = (logits - highest.index_select(1, spans.owners)).exp()
    totals = logits.new_zeros(count, spans.size).index_add_(1, spans.owners, weights)
    pooled = functional.embedding_bag(
        _for_each(count, projected.shape[1], spans.members),
        projected.flatten(0, 1),
        _for_each(count, len(spans.members), spans.starts),
        mode="sum",
        per_sample_weights=(weights / totals.index_select(1, spans.owners)).flatten(),
    )
    return pooled.view(count, spans.size, WIDTH).to(mixed.dtype)


def _rows(stack: torch.Tensor, index: torch.Tensor) -> torch.Tensor:
    """stack[:, index], by way of the first dimension, along which torch has its fast kernels."""
    count, size, width = stack.shape
    return stack.flatten(0, 1).index_select(0, _for_each(count, size, index)).view(count, -1, width)


def _for_each(count: int, size: int, index: torch.Tensor) -> torch.Tensor:
    return (
        index if count == 1 else (torch.arange(0, count * size, size, device=index.device)[:, None] + index).flatten()
    )
