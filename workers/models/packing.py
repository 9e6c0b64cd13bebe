"""Faster frozen inference with AVX-512: the stock model, with its linear layers' weights laid out once for oneDNN."""

import copy

import torch
from torch import nn
from transformers import PreTrainedModel

from workers.models.kernels import has_onednn, onednn_linear

_TYPICAL_ROWS = 2048


class PackedLinear(nn.Module):
    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.weight = torch.ops.mkldnn._reorder_linear_weight(linear.weight.detach(), _TYPICAL_ROWS)
        self.bias = linear.bias

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return onednn_linear(inputs, self.weight, self.bias)


# Families known to do nothing with a linear layer but call it. Any other model or machine takes the plain path.
_FAMILIES = {"bert", "visual_bert", "lxmert", "roberta", "xlm-roberta", "distilbert", "mpnet", "electra"}


def pack_linear_layers(network: nn.Module, family: str) -> None:
    if family not in _FAMILIES or not has_onednn(next(network.parameters())):
        return
    for parent in list(network.modules()):
        for name, child in list(parent.named_children()):
            if type(child) is nn.Linear:
                setattr(parent, name, PackedLinear(child))


def quick_copy(network: PreTrainedModel) -> PreTrainedModel:
    """For scoring. It shares the weights, and `network` stays the stock model, which can be trained and saved."""
    quick = copy.deepcopy(network, {id(each): each for each in network.parameters()})
    pack_linear_layers(quick, quick.config.model_type)
    return quick
