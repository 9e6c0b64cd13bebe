"""The paper's decoder, from a vector to a picture of (128, 128, 3)."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from tracker.errors import TrackerError
from workers.imaging.deconvolution import cropped, in_tiles, overlap_added, untiled

Pixels = NDArray[np.uint8]
_HIDDEN, _SEED_SIDE, _CHANNELS = 768, 2, 256
_DRAWN_AT_ONCE = 32


class Decoder(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        seed_channels = _HIDDEN // _SEED_SIDE**2
        self.dense = nn.Sequential(nn.BatchNorm1d(width), nn.Linear(width, _HIDDEN), nn.BatchNorm1d(_HIDDEN), nn.ReLU())
        self.norms = nn.ModuleList(nn.BatchNorm1d(count) for count in (seed_channels, _CHANNELS, _CHANNELS))
        self.first = nn.ConvTranspose2d(seed_channels, _CHANNELS, 9, 8)
        self.second = nn.ConvTranspose2d(_CHANNELS, _CHANNELS, 9, 4)
        self.third = nn.ConvTranspose2d(_CHANNELS, 3, 3, 2)
        _start_smooth(self.second, 0.1)
        _start_smooth(self.third, 0.015)
        nn.init.ones_(self.third.get_parameter("bias"))

    def forward(self, vectors: torch.Tensor) -> torch.Tensor:
        """Not yet clamped to the range from 0 to 1."""
        return self.rearranged(vectors) if vectors.device.type == "cpu" else self.plain(vectors)

    def plain(self, vectors: torch.Tensor) -> torch.Tensor:
        states = self._seed(vectors)
        for number, layer in enumerate((self.first, self.second, self.third), 1):
            states = cropped(layer(states.permute(0, 3, 1, 2)), layer).permute(0, 2, 3, 1)
            states = states if layer is self.third else self._normed(number, states)
        return states.float()

    def rearranged(self, vectors: torch.Tensor) -> torch.Tensor:
        """The widest states are never put in a picture's order, since nothing that reads them needs it."""
        states = overlap_added(self._seed(vectors) @ self.first.weight.flatten(1), self.first)
        # Larger tiles magnify rounding, which bfloat16 cannot afford.
        tiles = in_tiles(self._normed(1, states), self.second, 2 if torch.is_autocast_enabled("cpu") else 4)
        return overlap_added(untiled(self._normed(2, tiles) @ self.third.weight.flatten(1)), self.third)

    @torch.no_grad()
    def draw(self, vectors: torch.Tensor) -> Pixels:
        pictures, device = [], self.third.weight.device
        for some in vectors.split(_DRAWN_AT_ONCE):
            drawn = self(some.to(device))
            if not drawn.isfinite().all():
                raise TrackerError("The decoder's pictures are not finite. Its weights are damaged, or it diverged.")
            pictures.append(drawn.clamp_(0, 1).mul_(255).round_().to("cpu", torch.uint8))
        return torch.cat(pictures).numpy()

    def _seed(self, vectors: torch.Tensor) -> torch.Tensor:
        return self._normed(0, self.dense(vectors).view(len(vectors), _SEED_SIDE, _SEED_SIDE, -1))

    def _normed(self, number: int, states: torch.Tensor) -> torch.Tensor:
        """With a ReLU after a convolution."""
        rows: torch.Tensor = self.norms[number](states.reshape(-1, states.shape[-1]))
        return (rows.relu_() if number else rows).view(states.shape)


@torch.no_grad()
def _start_smooth(layer: nn.ConvTranspose2d, spread: float) -> None:
    """As a random mix of channels that is then interpolated. Random taps add up unevenly, and leave a grid."""
    taps = torch.arange(size := layer.kernel_size[0])
    tent, phases = (size + 1) / 2 - (taps - size // 2).abs(), taps % layer.stride[0]
    shares = tent / phases.bincount(tent)[phases]
    mix = spread * torch.randn(layer.in_channels, layer.out_channels, 1, 1)
    layer.weight.copy_((mix - mix.mean(0)) * shares[:, None] * shares)
