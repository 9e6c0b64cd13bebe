"""Fine-tuning a whole transformer: AdamW, warm-up and linear decay, length-grouped batches, mixed precision."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass

import numpy as np
import torch
from transformers import PreTrainedModel

from workers.models.batching import GroupedBatches, Indices
from workers.models.graphs import Replayer
from workers.models.kernels import keep_freed_memory, quick_kernels
from workers.models.training import Learner, Monitor, Schedule, train

_WARM_UP_SHARE = 0.1
_POINTS_OF_THE_LOSS_CURVE = 50


@dataclass(frozen=True)
class Recipe:
    seed: int
    lr: float
    batch_size: int
    epochs: int
    # bfloat16 is mixed: the weights and the optimiser stay in float32.
    precision: torch.dtype


def fine_tune(
    network: PreTrainedModel,
    lengths: Indices,
    families: Indices,
    losses: Callable[[Indices], torch.Tensor],
    validate: Callable[[], Mapping[str, float]],
    recipe: Recipe,
    monitor: Monitor,
) -> int:
    """Train, validating after each epoch, and return the number of steps. The last state is kept, not the best.

    `losses` gives one for each example that it is asked about. Examples of one family are trained on side by side.
    """
    batches = GroupedBatches(lengths, families, recipe.batch_size, recipe.seed)
    steps = recipe.epochs * batches.an_epoch
    optimizer = torch.optim.AdamW(network.parameters(), recipe.lr, weight_decay=0.0, fused=True)
    replayer = Replayer(network)

    def losses_at(step: int, parts: int, _: Sequence[Learner]) -> Iterator[torch.Tensor]:
        batch = batches.at(step)
        if parts > 1:
            replayer.forget()
        for some in np.array_split(batch, min(parts, len(batch))):
            with computing_in(recipe.precision, network.device), replayer.replaying() if parts == 1 else nullcontext():
                share = losses(some).sum(0, keepdim=True) / len(batch)
            yield share

    def validated(_: Sequence[Learner]) -> list[Mapping[str, float]]:
        with computing_in(recipe.precision, network.device):
            return [validate()]

    log_every = max(1, steps // _POINTS_OF_THE_LOSS_CURVE)
    schedule = Schedule(steps, batches.an_epoch, clip=1.0, log_every=log_every, warm_up=int(_WARM_UP_SHARE * steps))
    keep_freed_memory()
    torch.manual_seed(recipe.seed)
    train([Learner(network, optimizer)], losses_at, validated, schedule, monitor)
    network.zero_grad()
    return steps


@contextmanager
def computing_in(precision: torch.dtype, device: torch.device) -> Iterator[None]:
    # A recorded pass must cast the weights itself each time, since they change between replays.
    mixing = torch.autocast(device.type, torch.bfloat16, precision == torch.bfloat16, device.type != "cuda")
    with mixing, quick_kernels(device):
        yield
