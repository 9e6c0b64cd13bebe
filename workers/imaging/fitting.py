"""Training the decoder: Adam on the squared error, with warm-up and linear decay."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
import torch

from workers.imaging.decoder import Decoder, Pixels
from workers.models.batching import even_batches, evenly_shuffled
from workers.models.finetuning import Recipe
from workers.models.kernels import keep_freed_memory
from workers.models.training import Learner, Monitor, Schedule, train

BETAS = 0.9, 0.99
WARM_UP_SHARE = 0.1


def new_decoder(width: int, seed: int) -> Decoder:
    torch.manual_seed(seed)
    return Decoder(width)


def squared_error(drawn: torch.Tensor, real: torch.Tensor) -> torch.Tensor:
    """That of the clamped picture, but that a pixel clamped to the wrong end still has a gradient."""
    return torch.nn.functional.mse_loss(torch.where(drawn.clamp(0, 1) == real, real, drawn), real)


def fit(
    decoder: Decoder,
    vectors: torch.Tensor,
    pictures: Pixels,
    after_epoch: Callable[[int], Mapping[str, float]],
    validation_split: str,
    recipe: Recipe,
    monitor: Monitor,
) -> int:
    """Returns the number of steps. `after_epoch` is told which has ended, and gives the validation's metrics."""
    device, an_epoch = decoder.third.weight.device, even_batches(len(vectors), recipe.batch_size)
    vectors, targets, steps = vectors.to(device), torch.from_numpy(pictures).to(device), recipe.epochs * an_epoch
    learner = Learner(decoder, torch.optim.Adam(decoder.parameters(), recipe.lr, BETAS, fused=True))

    def losses_at(step: int, parts: int, _: Sequence[Learner]) -> Iterator[torch.Tensor]:
        batch = evenly_shuffled(len(vectors), recipe.batch_size, recipe.seed, step)
        for some in np.array_split(batch, min(parts, len(batch) // 2)):
            with torch.autocast(device.type, torch.bfloat16, recipe.precision == torch.bfloat16):
                drawn = decoder(vectors[some])
            yield squared_error(drawn, targets[some] / 255)[None] * (len(some) / len(batch))

    def validate(_: Sequence[Learner]) -> list[Mapping[str, float]]:
        return [after_epoch(learner.standing.step // an_epoch)]

    keep_freed_memory()
    schedule = Schedule(steps, an_epoch, None, warm_up=int(WARM_UP_SHARE * steps), validation_split=validation_split)
    train([learner], losses_at, validate, schedule, monitor)
    decoder.zero_grad()
    return steps
