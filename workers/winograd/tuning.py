"""Fine-tuning a head on problems, and measuring it."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import bdtrc
from torch.nn import functional

from workers.models.batching import Indices
from workers.models.finetuning import Recipe, fine_tune
from workers.models.training import Monitor
from workers.models.vocabulary import only_words
from workers.winograd.heads import Encoded, Head, Margins


def tune(
    head: Head, train: Sequence[Encoded], twins: Sequence[str], dev: Sequence[Encoded], recipe: Recipe, monitor: Monitor
) -> int:
    """Returns the number of steps. The loss is the cross-entropy of a softmax over the two options."""

    def losses(batch: Indices) -> torch.Tensor:
        return functional.softplus(-head.margins([train[each] for each in batch]))

    def validate() -> dict[str, float]:
        margins = head.all_margins(dev)
        # Half for a tie, which bfloat16 makes common.
        return {"accuracy": float(np.sign(margins).mean() + 1) / 2, "loss": mean_loss(margins)} if dev else {}

    lengths = np.array([each.length for each in train])
    families = np.unique(twins, return_inverse=True)[1]
    with only_words(head.network, head.tokenizer, (sequence.ids for each in train for sequence in each.sequences)):
        return fine_tune(head.network, lengths, families, losses, validate, recipe, monitor)


def mean_loss(margins: Margins) -> float:
    return float(np.logaddexp(0, -margins.astype(np.float64)).mean())


def p_above_chance(correct: NDArray[np.bool_]) -> float:
    """The one-sided exact binomial test against a half."""
    return float(bdtrc(int(correct.sum()) - 1, len(correct), 0.5))
