"""Faster frozen inference on a CPU: the stock model, with its linear layers swapped for ones that give the same."""

import copy
from collections.abc import Collection

import torch
from torch import nn
from torch.nn import functional
from transformers import PreTrainedModel

from workers.models.folding import products_dominate
from workers.models.kernels import has_onednn, onednn_linear, packed
from workers.models.rows import attentions


class PackedLinear(nn.Module):
    """With AVX-512: the weights are laid out once for oneDNN."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.weight = packed(linear.weight)
        self.bias = linear.bias

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return onednn_linear(inputs, self.weight, self.bias)


class OncePerRow(nn.Module):
    """For the first layer, where a piece has the same state in every sequence that holds it at the same position."""

    def __init__(self, linear: nn.Module) -> None:
        super().__init__()
        self.linear = linear

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        rows = inputs.flatten(0, -2)
        # Rows are sorted out by their first 64 bits, and then compared in full.
        kinds, places = rows[:, : 8 // rows.itemsize].contiguous().view(torch.int64)[:, 0].unique(return_inverse=True)
        distinct = rows[places.new_empty(len(kinds)).scatter_(0, places, torch.arange(len(rows)))]
        places = places.view(inputs.shape[:-1])
        if torch.equal(functional.embedding(places, distinct), inputs):
            return functional.embedding(places, self.linear(distinct))
        outputs: torch.Tensor = self.linear(inputs)
        return outputs


# Families known to do nothing with a linear layer but call it. Any other model or machine takes the plain path.
_FAMILIES = {"bert", "visual_bert", "lxmert", "roberta", "xlm-roberta", "distilbert", "mpnet", "electra"}


def pack_linear_layers(network: nn.Module, family: str, but: Collection[nn.Module] = ()) -> None:
    if family not in _FAMILIES or not has_onednn(next(network.parameters())):
        return
    for parent in list(network.modules()):
        for name, child in list(parent.named_children()):
            if type(child) is nn.Linear and child not in but:
                setattr(parent, name, PackedLinear(child))


def quick_copy(network: PreTrainedModel) -> PreTrainedModel:
    """For scoring. It shares the weights, and `network` stays the stock model, which can be trained and saved."""
    quick = copy.deepcopy(network, {id(each): each for each in network.parameters()})
    layers = [each.self for each in attentions(quick) if products_dominate(each.self)]
    # The last attention is folded, which takes its plain weights.
    pack_linear_layers(quick, quick.config.model_type, but=(layers[-1].key, layers[-1].value) if layers else ())
    if len(layers) > 1:
        for name in ("query", "key", "value"):
            setattr(layers[0], name, OncePerRow(getattr(layers[0], name)))
    return quick
