"""A data set's real pictures, and measures of drawn ones against them."""

from collections.abc import Sequence
from io import BytesIO
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from skimage.color import deltaE_ciede2000, rgb2lab
from skimage.metrics import structural_similarity

from tracker.datasets.pictures import SIDE
from tracker.datasets.records import Example
from tracker.methods.captions import Cell
from workers.imaging.decoder import Pixels

_COMPARED_AT_ONCE = 256
# Of 255: how far a pixel of a picture without transparency must be from the background to be part of the object.
_LEAST_CONTRAST = 24


class Measures(NamedTuple):
    """The first three need a real picture, and the last two a known colour and object."""

    mse: float | None
    ssim: float | None
    delta_e: float | None
    lightness: float
    chroma: float
    nearest_colour: str | None
    nearest_object: str | None
    colour_correct: int | None
    object_correct: int | None


class Gallery:
    def __init__(self, examples: Sequence[Example], splits: Sequence[str]) -> None:
        self.ids, self.captions = [each.id for each in examples], [each.text for each in examples]
        self.cells, self.splits = [Cell(*each.parts[:2]) for each in examples], list(splits)
        self.pictures: Pixels = np.empty((len(examples), SIDE, SIDE, 3), np.uint8)
        self.masks = np.empty(self.pictures.shape[:3], bool)
        for place, example in enumerate(examples):
            picture = Image.open(BytesIO(example.parts[-1]))
            on_white = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture)
            self.pictures[place] = np.asarray(on_white)[..., :3]
            self.masks[place] = object_mask(np.asarray(picture))

    def places(self, split: str) -> list[int]:
        return [place for place, own in enumerate(self.splits) if own == split]

    def nearest(self, pictures: Pixels) -> list[int]:
        """By squared error, among all splits. In float64, whose sums of these whole numbers are exact."""

        def stretches(pixels: Pixels) -> Sequence[torch.Tensor]:
            return torch.split(torch.from_numpy(pixels).flatten(1), _COMPARED_AT_ONCE)

        nearest: list[int] = []
        for drawn in map(torch.Tensor.double, stretches(pictures)):
            reals = map(torch.Tensor.double, stretches(self.pictures))
            nearest += torch.cat([real.square().sum(1) - 2 * drawn @ real.T for real in reals], 1).argmin(1).tolist()
        return nearest

    def measure(
        self, pictures: Pixels, cells: Sequence[Cell], reals: Sequence[int | None], outline: int | None = None
    ) -> list[Measures]:
        """The object's pixels are those of the real picture, or else of `outline`, or else of the nearest."""
        found = []
        for picture, cell, real, nearest in zip(pictures, cells, reals, self.nearest(pictures), strict=True):
            mask = self.masks[next(place for place in (outline, real, nearest) if place is not None)]
            lab, near = rgb2lab(picture[mask]), self.cells[nearest]
            mse, ssim, delta_e = (None,) * 3 if real is None else _errors(picture, lab, self.pictures[real], mask)
            shade = float(lab[:, 0].mean()), float(np.hypot(lab[:, 1], lab[:, 2]).mean())
            colour, object_ = (int(own == other) if own else None for own, other in zip(cell, near, strict=True))
            names = near.colour or None, near.object or None
            found.append(Measures(mse, ssim, delta_e, *shade, *names, colour, object_))
        return found

    def baselines(self, places: Sequence[int], vectors: torch.Tensor) -> dict[str, Pixels]:
        """What can be drawn for these with no decoder. `vectors` has a row for every picture."""
        train = self.places("train")
        unit = torch.nn.functional.normalize(vectors.double())
        closest = [train[at] for some in unit[list(places)].split(1024) for at in (some @ unit[train].T).argmax(1)]
        found = {"mean_picture": self._mean(train)[None].repeat(len(places), 0)}
        if all(objects := [self.cells[place].object for place in places]):
            means = {
                name: self._mean([place for place in train if self.cells[place].object == name] or train)
                for name in set(objects)
            }
            found["same_object"] = np.stack([means[name] for name in objects])
        return found | {"nearest_caption": self.pictures[closest]}

    def _mean(self, places: Sequence[int]) -> Pixels:
        return np.asarray(self.pictures[places].mean(0).round(), np.uint8)


def object_mask(rgba: Pixels) -> NDArray[np.bool_]:
    """What is opaque. Where that is a whole rectangle, what differs from the median colour of its rim."""
    opaque: NDArray[np.bool_] = rgba[..., 3] > 127
    rows, columns = opaque.any(1), opaque.any(0)
    if not opaque.any():
        return ~opaque
    if opaque[rows][:, columns].all() and (rows.all() or columns.all()):
        frame = rgba[rows][:, columns, :3]
        background = np.median(np.concatenate([frame[0], frame[-1], frame[:, 0], frame[:, -1]]), 0)
        apart: NDArray[np.bool_] = opaque & (abs(rgba[..., :3] - background).max(-1) >= _LEAST_CONTRAST)
        return apart if apart.any() else opaque
    return opaque


def mean_squared_error(drawn: Pixels, real: Pixels) -> float:
    return float(np.square(drawn.astype(np.int32) - real).mean() / 255**2)


def _errors(
    drawn: Pixels, object_lab: NDArray[np.float64], real: Pixels, mask: NDArray[np.bool_]
) -> tuple[float, float, float]:
    ssim = structural_similarity(drawn, real, channel_axis=-1, data_range=255)
    delta_e = deltaE_ciede2000(rgb2lab(real[mask]), object_lab).mean()
    return mean_squared_error(drawn, real), float(ssim), float(delta_e)
