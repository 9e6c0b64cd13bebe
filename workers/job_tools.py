"""What the jobs that fine-tune a model, or build on one, all do with their run."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

from tracker.models.pinning import Checkpoint
from tracker.runs.context import RunContext
from workers.models.device import choose_device, choose_precision, describe


class Tally:
    """Progress through a phase, told as work is done."""

    def __init__(self, context: RunContext, phase: str, total: int, done: int = 0) -> None:
        self._context, self._phase, self._total, self._done = context, phase, total, done
        self(0)

    def __call__(self, count: int) -> None:
        self._done += count
        self._context.progress(self._phase, self._done, self._total)

    def allowing(self, expected: int) -> Callable[[int], None]:
        """For a piece of the work that the total counts as `expected`. What it takes beyond that is added."""

        def advance(count: int) -> None:
            nonlocal expected
            self._total += max(0, count - expected)
            expected = max(0, expected - count)
            self(count)

        return advance


def device_of(context: RunContext) -> torch.device:
    return choose_device(context.device)


def training_precision(context: RunContext, asked: str) -> torch.dtype:
    """It is recorded, and said where it was chosen for the user."""
    precision = choose_precision(asked, device_of(context))
    context.record(describe(device_of(context), precision))
    if asked == "auto" and precision != torch.float32:
        context.note("Training is in mixed bfloat16, which this hardware has; --precision float32 turns that off.")
    return precision


@contextmanager
def trained_checkpoint(context: RunContext) -> Iterator[Checkpoint]:
    """The model that an ancestor fine-tuned, or else the run's own."""
    if context.trainer:
        with context.parent_model() as folder:
            yield Checkpoint(str(folder), context.trainer.uuid)
    else:
        yield context.loadable_model().weights
