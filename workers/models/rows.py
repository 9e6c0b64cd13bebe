"""Running a stock model for only some positions' logits, which spares most of its last layer and of its head."""

from typing import Any

import torch
from torch import nn
from transformers import PreTrainedModel

from workers.models.graphs import Inputs, current_replayer

# After attention, their last layer and their heads treat each position alone, and a pooler reads only the first.
_BERT_LIKE = {"bert", "roberta", "xlm-roberta", "camembert", "electra"}


def pooled_logits(network: PreTrainedModel, inputs: Inputs) -> torch.Tensor:
    """Of a model with a classification or choice head."""
    ids = inputs["input_ids"]
    first = ids.new_zeros(ids.shape[:-1].numel(), 1)
    pools_first = getattr(network.config, "summary_type", "first") == "first"
    return _logits(network, inputs, _after_last_attention(network) if pools_first else None, first)[0]


def logits_at(network: PreTrainedModel, inputs: Inputs, positions: torch.Tensor) -> torch.Tensor:
    """Of a language model, as (sequence, position, vocabulary). `positions` has a row a sequence."""
    cut = _after_last_attention(network) or network.get_output_embeddings()
    logits, was_cut = _logits(network, inputs, cut, positions)
    return logits if was_cut else _rows(logits, positions)


def _after_last_attention(network: Any) -> nn.Module | None:
    if network.config.model_type not in _BERT_LIKE or network.config.chunk_size_feed_forward:
        return None
    module: nn.Module = network.base_model.encoder.layer[-1].attention.output
    return module


def _logits(
    network: PreTrainedModel, inputs: Inputs, cut: nn.Module | None, positions: torch.Tensor
) -> tuple[torch.Tensor, bool]:
    replayer = current_replayer()
    # These families never wait for the GPU within a pass, which a recording could not do.
    if replayer and cut and cut is _after_last_attention(network) and len(inputs["input_ids"]) == len(positions):
        logits = replayer.logits(lambda some, places: _cut_logits(network, some, cut, places)[0], inputs, positions)
        if logits is not None:
            return logits, True
    return _cut_logits(network, inputs, cut, positions)


def _cut_logits(
    network: PreTrainedModel, inputs: Inputs, cut: nn.Module | None, positions: torch.Tensor
) -> tuple[torch.Tensor, bool]:
    """From the module `cut` on, only `positions` go through the model. Some models never call that module."""
    was_cut = False

    def keep_positions(_: nn.Module, arguments: tuple[torch.Tensor, ...]) -> tuple[torch.Tensor, ...]:
        nonlocal was_cut
        was_cut = True
        return tuple(_rows(states, positions) for states in arguments)

    with (cut or nn.Identity()).register_forward_pre_hook(keep_positions):
        logits = network(**inputs).logits
    return logits, was_cut


def _rows(states: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
    return states.gather(1, positions[:, :, None].expand(-1, -1, states.shape[-1]))
