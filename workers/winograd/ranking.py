"""Streaming training problems past some queries, and keeping those that help each most."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch

from tracker.errors import TrackerError
from workers.models.batching import Indices, positions_a_batch
from workers.models.kernels import quick_kernels
from workers.winograd.gradients import Directions, Layers, Traced, trace
from workers.winograd.heads import Encoded, Head, batches_of
from workers.winograd.problems import Problem

_SORTED_TOGETHER = 2000
# Of the positions that inference takes at once, since every layer's inputs and gradients are held.
_SHARE_OF_POSITIONS = {"cpu": 2, "cuda": 8}


class Ranking(NamedTuple):
    """Both are (rank, query), with the most helpful first."""

    example_ids: torch.Tensor
    influences: torch.Tensor


class Tracer:
    def __init__(self, head: Head, layers: Layers) -> None:
        self.head, self.layers = head, layers
        device = head.network.device
        self._positions = positions_a_batch(device) // _SHARE_OF_POSITIONS[device.type]

    def batch(self, encoded: Sequence[Encoded]) -> Traced:
        """They must all take as many sequences."""

        def margins() -> torch.Tensor:
            with quick_kernels(self.head.network.device):
                return self.head.margins(encoded)

        return trace(self.layers, margins)

    def stream(self, problems: Iterable[Problem], advance: Callable[[int], None]) -> Iterator[tuple[Indices, Traced]]:
        """Batches with their examples' ids. No more than a few thousand problems are held at a time."""
        problems = iter(problems)
        while some := list(islice(problems, _SORTED_TOGETHER)):
            ids, encoded = np.array([each.id for each in some]), self.head.encode([each.question for each in some])
            for batch in batches_of(encoded, self._positions):
                yield ids[batch], self.batch([encoded[each] for each in batch])
                advance(len(batch))


def rank(train: Iterable[tuple[Indices, Traced]], directions: Directions, train_size: int, top: int) -> Ranking:
    ids, influences, held = [], [], 0
    for batch_ids, traced in train:
        found = directions.influences(traced, train_size).cpu()
        del traced
        if not found.isfinite().all():
            raise TrackerError("Some influences are not finite, so there is no ranking. Raise --damping.")
        ids.append(torch.from_numpy(batch_ids)[:, None].expand_as(found))
        influences.append(found)
        if (held := held + len(found)) > 2 * top:
            best = _best(ids, influences, top)
            ids, influences, held = [best.example_ids], [best.influences], top
    return _best(ids, influences, top)


def _best(ids: list[torch.Tensor], influences: list[torch.Tensor], top: int) -> Ranking:
    values, order = torch.cat(influences).sort(dim=0, descending=True, stable=True)
    return Ranking(torch.cat(ids).gather(0, order[:top]), values[:top].clone())
