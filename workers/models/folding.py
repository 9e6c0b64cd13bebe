"""Self-attention for a few positions of each sequence, without working out any position's key or value.

A query's score for a state x is q·(Kx) = (Kᵀq)·x, and the mix of the values Vx is V times the mix of the states. So the
three matrices are applied once a query, where the stock layer applies them once a position.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn

# In a narrower model, the extra calls cost more than the products that they save.
_LEAST_WIDTH = 128


def products_dominate(attention: Any) -> bool:
    """Whether it pays to spend calls on sparing some. A GPU takes the stock path."""
    return bool(attention.all_head_size >= _LEAST_WIDTH and next(attention.parameters()).device.type == "cpu")


def can_fold(attention: Any) -> bool:
    """Not while something listens to the layers that would go uncalled, as influence does."""
    skipped = (attention.key, attention.value)
    plain = all(type(layer) is nn.Linear and not layer._forward_hooks for layer in skipped)
    return plain and not attention.is_decoder and products_dominate(attention)


@contextmanager
def folded(attention: Any, positions: torch.Tensor, mask: torch.Tensor) -> Iterator[None]:
    """Within it, a BERT-like self-attention gives its output at `positions` only. `mask` is 0 at padding."""
    attention.forward = lambda states, *_, **__: (_attend(attention, states, positions, mask), None)
    try:
        yield
    finally:
        del attention.forward


def at_positions(states: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
    return states.gather(1, positions[:, :, None].expand(-1, -1, states.shape[-1]))


def _attend(attention: Any, states: torch.Tensor, positions: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    # b: sequence, q: query, h: head, e: a head's width, d: the model's width, l: position.
    by_head = (attention.num_attention_heads, attention.attention_head_size)
    (keys, key_bias), (values, value_bias) = (
        (layer.weight.unflatten(0, by_head), layer.bias.view(by_head)) for layer in (attention.key, attention.value)
    )
    queries = attention.query(at_positions(states, positions)).unflatten(-1, by_head) * attention.scaling
    scores = torch.einsum("bqhd,bld->bqhl", torch.einsum("bqhe,hed->bqhd", queries, keys), states)
    scores = scores + (queries * key_bias).sum(-1, keepdim=True)
    padding = mask.view(len(states), 1, 1, -1) == 0
    shares = attention.dropout(scores.masked_fill(padding, -torch.inf).softmax(-1))
    mixed = torch.einsum("bqhd,hed->bqhe", torch.einsum("bqhl,bld->bqhd", shares, states), values)
    # After dropout the shares no longer sum to 1.
    output: torch.Tensor = mixed + shares.sum(-1, keepdim=True) * value_bias
    return output.flatten(2)
