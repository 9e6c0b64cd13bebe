"""Faster R-CNN features in the bottom-up-attention TSV layout: one image a row, its arrays in base64."""

import base64
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tracker.datasets.formats import table
from tracker.datasets.formats.lines import numbered_lines
from tracker.errors import FileError

BLACK_IMAGE_ID = "filled_with_0"
# LXMERT's files have ten columns, height before width; the detector's own have six, width before height.
_WIDTH_AND_HEIGHT_COLUMNS = {10: (2, 1), 6: (1, 2)}


class Regions(NamedTuple):
    """One row a region. Boxes are corners, divided by the image's size."""

    features: NDArray[np.float32]
    boxes: NDArray[np.float32]

    def to_bytes(self) -> bytes:
        from safetensors.numpy import save

        return save({"features": self.features, "boxes": self.boxes})


def black_image(path: Path) -> Regions | None:
    rows = (row for row in _rows(path) if row[1][0].strip() == BLACK_IMAGE_ID)
    return next((_regions(path, number, cells) for number, cells in rows), None)


def mean_image(path: Path) -> Regions:
    """The mean of every image's first region, of every image's second, and so on."""
    count, features, boxes = 0, np.zeros(()), np.zeros(())
    for number, cells in _rows(path):
        regions = _regions(path, number, cells)
        if count and regions.features.shape != features.shape:
            cause = f"the features have shape {regions.features.shape}, but those above have {features.shape}."
            raise FileError(path, number, f"{cause} A mean needs the same number of boxes for every image.")
        count, features, boxes = count + 1, features + regions.features, boxes + regions.boxes
    if not count:
        raise FileError(path, None, "the file holds no images.")
    return Regions((features / count).astype(np.float32), (boxes / count).astype(np.float32))


def _rows(path: Path) -> Iterator[tuple[int, list[str]]]:
    first = True
    for number, line in numbered_lines(path):
        if not line.strip():
            continue
        cells = table.cells(line.strip(), "\t")
        if len(cells) not in _WIDTH_AND_HEIGHT_COLUMNS:
            raise FileError(path, number, f"expected 6 or 10 tab-separated columns, found {len(cells)}.")
        if not (first and cells[-1].lower() == "features"):
            yield number, cells
        first = False


def _regions(path: Path, number: int, cells: list[str]) -> Regions:
    try:
        width, height = (float(cells[column]) for column in _WIDTH_AND_HEIGHT_COLUMNS[len(cells)])
        count = int(cells[-3])
        boxes, features = (np.frombuffer(base64.b64decode(cell, validate=True), "<f4") for cell in cells[-2:])
        if (
            min(width, height, count, features.size) <= 0
            or not np.isfinite(np.r_[width, height, boxes, features]).all()
        ):
            raise ValueError("a size is not above 0, or a number is not finite")
        scale = np.array([width, height, width, height], np.float32)
        return Regions(features.reshape(count, -1), boxes.reshape(count, 4) / scale)
    except ValueError as error:
        cause = f"expected a box count, then boxes and features as base64 of float32 ({error})."
        raise FileError(path, number, cause) from None
