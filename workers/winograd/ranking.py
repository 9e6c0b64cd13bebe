"""Streaming training problems past some queries, and keeping those that help each most, and those that harm it most."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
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
    """The two ends of each query's ranking. The tensors are (place, query), with the most helpful first."""

    # Of each place, counted from 1 over all the examples that were ranked.
    ranks: list[int]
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

    def batches(self, encoded: Sequence[Encoded]) -> Iterator[tuple[Indices, Traced]]:
        """Each batch with its examples' places in `encoded`."""
        for places in batches_of(encoded, self._positions):
            yield places, self.batch([encoded[place] for place in places])

    def stream(self, problems: Iterable[Problem], advance: Callable[[int], None]) -> Iterator[tuple[Indices, Traced]]:
        """Batches with their examples' ids. No more than a few thousand problems are held at a time."""
        problems = iter(problems)
        while some := list(islice(problems, _SORTED_TOGETHER)):
            ids, encoded = np.array([each.id for each in some]), self.head.encode([each.question for each in some])
            for batch in batches_of(encoded, self._positions):
                yield ids[batch], self.batch([encoded[each] for each in batch])
                advance(len(batch))


class Passes:
    """Passes over the same problems. If all their traces fit in `room` bytes, only the first pass runs the model."""

    def __init__(self, tracer: Tracer, problems: Callable[[], Iterable[Problem]], count: int, room: int) -> None:
        self._tracer, self._problems, self._count, self._room = tracer, problems, count, room
        self._kept: list[tuple[Indices, Traced]] = []

    def stream(self, advance: Callable[[int], None]) -> Iterator[tuple[Indices, Traced]]:
        for ids, traced in self._kept:
            yield ids, traced
            advance(len(ids))
        if not self._kept:
            kept = []
            for batch in self._tracer.stream(self._problems(), advance):
                if self.are_kept:
                    kept.append(batch)
                yield batch
            self._kept = kept

    @cached_property
    def are_kept(self) -> bool:
        if not self._room:
            return False
        sample = self._tracer.head.encode([each.question for each in islice(self._problems(), _SORTED_TOGETHER)])
        positions = np.array([len(each.sequences) * each.length for each in sample])
        a_position = self._tracer.batch(sample[:1]).nbytes / positions[0]
        return bool(a_position * positions.mean() * self._count <= self._room)


def rank(train: Iterable[tuple[Indices, Traced]], directions: Directions, train_size: int, top: int) -> Ranking:
    """Keep `top` examples at each end: behind a wrong answer stand those that harm it."""
    ids, influences, held, seen = [], [], 0, 0
    for batch_ids, traced in train:
        found = directions.influences(traced, train_size).cpu()
        del traced
        if not found.isfinite().all():
            raise TrackerError("Some influences are not finite, so there is no ranking. Raise --damping.")
        ids.append(torch.from_numpy(batch_ids)[:, None].expand_as(found))
        influences.append(found)
        seen += len(found)
        if (held := held + len(found)) > 4 * top:
            kept_ids, kept = _ends(ids, influences, top)
            ids, influences, held = [kept_ids], [kept], 2 * top
    return Ranking([place + 1 for place in _end_places(seen, top)], *_ends(ids, influences, top))


def _ends(ids: list[torch.Tensor], influences: list[torch.Tensor], top: int) -> tuple[torch.Tensor, torch.Tensor]:
    values, order = torch.cat(influences).sort(dim=0, descending=True, stable=True)
    places = _end_places(len(values), top)
    return torch.cat(ids).gather(0, order[places]), values[places]


def _end_places(count: int, top: int) -> list[int]:
    return [*range(min(top, count)), *range(max(top, count - top), count)]
