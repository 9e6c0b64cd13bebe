"""Running a stock model for only some positions' logits, which spares most of its last layer and of its head."""

from contextlib import ExitStack
from typing import Any

import torch
from torch import nn
from transformers import PreTrainedModel

from workers.models.folding import at_positions, can_fold, folded
from workers.models.graphs import Inputs, current_replayer

# After attention, their last layer and their heads treat each position alone, and a pooler reads only the first.
BERT_LIKE = {"bert", "roberta", "xlm-roberta", "camembert", "electra"}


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
    return logits if was_cut else at_positions(logits, positions)


def attentions(network: Any) -> list[Any]:
    """Each layer's, of a BERT-like model. Of any other, none."""
    if network.config.model_type not in BERT_LIKE or network.config.chunk_size_feed_forward:
        return []
    return [layer.attention for layer in network.base_model.encoder.layer]


def _after_last_attention(network: PreTrainedModel) -> nn.Module | None:
    return found[-1].output if (found := attentions(network)) else None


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
    attention = attentions(network)[-1].self if cut and cut is _after_last_attention(network) else None
    folds = attention is not None and can_fold(attention)

    def keep_positions(_: nn.Module, arguments: tuple[torch.Tensor, ...]) -> tuple[torch.Tensor, ...]:
        nonlocal was_cut
        was_cut = True
        # Folded attention has cut the first, its own output, already.
        return (*arguments[:folds], *(at_positions(states, positions) for states in arguments[folds:]))

    with ExitStack() as changes:
        changes.enter_context((cut or nn.Identity()).register_forward_pre_hook(keep_positions))
        if folds:
            changes.enter_context(folded(attention, positions, inputs["attention_mask"]))
        logits = network(**inputs).logits
    return logits, was_cut
