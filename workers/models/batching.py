"""The one batcher: by length for inference, shuffled for training."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import TypeVar

import numpy as np
import torch
from numpy.typing import NDArray

Indices = NDArray[np.int64]
T = TypeVar("T")
_BATCHES_SORTED_TOGETHER = 50


def by_length(lengths: Indices, budget: int) -> Iterator[Indices]:
    """Indices, longest first, in batches of at most `budget` positions once padded. A longer item goes alone."""
    order = np.argsort(-lengths, kind="stable")
    start = 0
    while start < len(order):
        size = max(1, budget // max(1, int(lengths[order[start]])))
        yield order[start : start + size]
        start += size


def positions_a_batch(device: torch.device) -> int:
    """For inference. On a CPU, a batch whose states fit the processor's cache is fastest."""
    return 2048 if device.type == "cpu" else 32768


def shuffled(count: int, size: int, seed: int, step: int) -> Indices:
    """The batch of a training step, counted from 0. It depends on nothing else, so a resumed run sees the same."""
    epoch, position = divmod(step, -(-count // size))
    return _permutation(count, seed, epoch)[position * size : (position + 1) * size]


def even_batches(count: int, size: int) -> int:
    """How many `evenly_shuffled` makes of an epoch."""
    return min(-(-count // size), count // 2)


def evenly_shuffled(count: int, size: int, seed: int, step: int) -> Indices:
    """Like `shuffled`, for batch normalisation: batches differ in size by one at most, and none has a single item."""
    batches = even_batches(count, size)
    epoch, position = divmod(step, batches)
    return _permutation(count, seed, epoch)[position::batches].copy()


@lru_cache(maxsize=1)
def _permutation(count: int, seed: int, epoch: int) -> Indices:
    return np.random.default_rng([seed, epoch]).permutation(count)


class GroupedBatches:
    """Training batches whose items are of like length, so that little is padding. A step's batch is always the same."""

    def __init__(self, lengths: Indices, families: Indices, size: int, seed: int) -> None:
        """Items of one family, such as a pair of twins, come one after the other."""
        self._families = np.unique(families, return_inverse=True)[1]
        longest = np.zeros(self._families.max() + 1, np.int64)
        np.maximum.at(longest, self._families, lengths)
        self._lengths = longest[self._families]
        self._size, self._seed = size, seed
        self._epoch: tuple[int, list[Indices]] = -1, []
        self.an_epoch = -(-len(lengths) // size)

    def at(self, step: int) -> Indices:
        epoch, position = divmod(step, self.an_epoch)
        if self._epoch[0] != epoch:
            self._epoch = epoch, self._batches(np.random.default_rng([self._seed, epoch]))
        return self._epoch[1][position]

    def _batches(self, chance: np.random.Generator) -> list[Indices]:
        order = np.argsort(chance.permutation(self._families.max() + 1)[self._families], kind="stable")
        pools = np.arange(len(order)) // (self._size * _BATCHES_SORTED_TOGETHER)
        order = order[np.lexsort((-self._lengths[order], pools))]
        return [order[n * self._size : (n + 1) * self._size] for n in chance.permutation(self.an_epoch)]


def padded(sequences: Sequence[Sequence[int]], pad_id: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Ids padded on the right, and their attention mask."""
    lengths = torch.tensor([len(sequence) for sequence in sequences])
    mask = torch.arange(int(lengths.max())) < lengths[:, None]
    ids = torch.full(mask.shape, pad_id)
    ids[mask] = torch.from_numpy(np.concatenate(sequences).astype(np.int64))
    return ids, mask.long()


def model_inputs(
    ids: Sequence[Sequence[int]], segments: Sequence[Sequence[int]] | None, pad_id: int, device: torch.device
) -> dict[str, torch.Tensor]:
    inputs = dict(zip(("input_ids", "attention_mask"), padded(ids, pad_id), strict=True))
    if segments:
        inputs["token_type_ids"] = padded(segments, 0)[0]
    return {name: values.to(device, non_blocking=True) for name, values in inputs.items()}


def within_memory(compute: Callable[[Indices], T], batch: Indices) -> list[T]:
    """Compute a batch whose items do not affect each other, in halves for as long as GPU memory runs out."""
    try:
        return [compute(batch)]
    except torch.OutOfMemoryError:
        if len(batch) == 1:
            raise
    # Outside the handler, whose traceback would keep the failed batch's tensors alive.
    torch.cuda.empty_cache()
    return [part for half in np.array_split(batch, 2) for part in within_memory(compute, half)]


def ranges(starts: Indices, lengths: Indices) -> Indices:
    """Each range(start, start + length), one after the other."""
    ends = lengths.cumsum()
    joined: Indices = (starts - ends + lengths).repeat(lengths) + np.arange(ends[-1] if len(ends) else 0)
    return joined
