"""Training only the word embeddings that the training set uses.

The others never get a gradient, so Adam without weight decay leaves them exactly as they are. It would still go through
them at every step, and they are a third of RoBERTa's weights and half of MiniLM's.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Self

import torch
from torch import nn
from torch.nn import functional
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from workers.models.rows import BERT_LIKE


@contextmanager
def only_words(
    network: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, sequences: Iterable[Iterable[int]]
) -> Iterator[None]:
    """Within it the network can be trained on these sequences' pieces alone, and evaluated on any."""
    table = network.get_input_embeddings()
    # A language head shares the table, and gives every row a gradient.
    applies = network.config.model_type in BERT_LIKE and network.get_output_embeddings() is None
    if not (applies and type(table) is nn.Embedding):
        yield
        return
    some = _SomeWords(table, {tokenizer.pad_token_id or 0}.union(*sequences))
    network.set_input_embeddings(some)
    try:
        yield
    finally:
        network.set_input_embeddings(some.whole())


class _SomeWords(nn.Module):
    def __init__(self, table: nn.Embedding, ids: Iterable[int]) -> None:
        super().__init__()
        # In a list, so that it is no part of the model: neither optimised nor checkpointed.
        self._table = [table]
        ordered = sorted({*ids, table.padding_idx or 0})
        self._padding = None if table.padding_idx is None else ordered.index(table.padding_idx)
        self._ids = torch.tensor(ordered, device=table.weight.device)
        # Any other piece is an index error.
        self._places = self._ids.new_full((table.num_embeddings,), -1)
        self._places[self._ids] = torch.arange(len(ordered), device=self._ids.device)
        self.weight = nn.Parameter(table.weight.detach()[self._ids])

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        if self.training:
            return functional.embedding(self._places[ids], self.weight, self._padding)
        return functional.embedding(ids, self._table[0].weight)

    def train(self, mode: bool = True) -> Self:
        if not mode:
            self.whole()
        return super().train(mode)

    def whole(self) -> nn.Embedding:
        """The stock table, brought up to date."""
        self._table[0].weight.detach()[self._ids] = self.weight.detach()
        return self._table[0]
