"""Dropout masks that are cheap to draw."""

import numpy as np
import torch


def draw_mask(rows: int, columns: int, rate: float) -> torch.Tensor:
    """From 16 random bits a cell: on a CPU, torch's own dropout takes a tenth of a step or more."""
    generator = np.random.SFC64(int(torch.randint(2**62, ())))
    draws = generator.random_raw(-(-rows * columns // 4)).view(np.uint16)[: rows * columns]
    return torch.from_numpy((draws >= round(rate * 2**16)).view(np.uint8)).view(rows, columns)


def kept(mask: torch.Tensor, rate: float, like: torch.Tensor) -> torch.Tensor:
    """What dropout multiplies by."""
    return mask.to(like.device).to(like.dtype).mul_(1 / (1 - rate))
