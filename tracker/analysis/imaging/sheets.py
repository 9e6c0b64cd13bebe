"""Pictures in rows and columns, pixel for pixel, with their names."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from numpy.typing import NDArray

from tracker.analysis.pictures import DPI, MARK
from tracker.datasets.pictures import SIDE

_ROWS_A_PAGE, _COLUMNS_A_PAGE = 20, 16
# In pixels, and then in narrow letters.
_GAP, _LINE, _TITLE, _LEAST_WIDTH = 10, 18, 40, 900
_LETTERS_A_LINE, _MOST_LINES = 16, 3


class Tile(NamedTuple):
    picture: NDArray[np.uint8]
    label: str = ""
    marked: bool = False


def pages(
    title: str, tiles: Mapping[tuple[int, int], Tile], rows: Sequence[str] = (), columns: Sequence[str] = ()
) -> Iterator[Figure]:
    """`tiles` is by row and column."""
    by_page: dict[tuple[int, int], dict[tuple[int, int], Tile]] = defaultdict(dict)
    for (row, column), tile in tiles.items():
        top, left = row - row % _ROWS_A_PAGE, column - column % _COLUMNS_A_PAGE
        by_page[top, left][row - top, column - left] = tile
    for (top, left), some in sorted(by_page.items()):
        yield _page(title, some, rows[top : top + _ROWS_A_PAGE], columns[left : left + _COLUMNS_A_PAGE])


def lines_of(text: str) -> list[str]:
    """As many as fit under a picture. Japanese is twice as wide, and has no spaces to break at."""
    lines: list[str] = []
    while text:
        widths = accumulate(1 + (unicodedata.east_asian_width(letter) in "WF") for letter in text)
        fits = sum(width <= _LETTERS_A_LINE for width in widths)
        if len(lines) == _MOST_LINES - 1 and fits < len(text):
            return [*lines, text[: fits - 1] + "…"]
        end = fits if fits == len(text) else text.rfind(" ", 0, fits + 1) + 1 or fits
        lines.append(text[:end].rstrip())
        text = text[end:]
    return lines


def _page(title: str, tiles: Mapping[tuple[int, int], Tile], rows: Sequence[str], columns: Sequence[str]) -> Figure:
    label_lines = [0] * (1 + max(row for row, _ in tiles))
    for (row, _), tile in tiles.items():
        label_lines[row] = max(label_lines[row], len(lines_of(tile.label)))
    header = _TITLE + _LINE * max((len(lines_of(name)) for name in columns), default=0) + _GAP
    tops = list(accumulate((SIDE + _GAP + _LINE * lines for lines in label_lines), initial=header))
    lefts = [_GAP + (SIDE + _GAP) * (column + bool(rows)) for column in range(2 + max(at for _, at in tiles))]
    canvas = np.full((tops[-1], max(lefts[-1], _LEAST_WIDTH), 3), 255, np.uint8)
    figure = Figure(figsize=(canvas.shape[1] / DPI, canvas.shape[0] / DPI), dpi=DPI)
    axes = figure.add_axes((0, 0, 1, 1))

    def write(x: float, y: float, text: str, **place: Any) -> None:
        axes.text(x, y, "\n".join(lines_of(text)), fontsize=7.5, parse_math=False, **place)

    for (row, column), tile in tiles.items():
        top, left = tops[row], lefts[column]
        canvas[top : top + SIDE, left : left + SIDE] = tile.picture
        if tile.label:
            write(left + SIDE / 2, top + SIDE + 2, tile.label, ha="center", va="top")
        if tile.marked:
            axes.add_patch(Rectangle((left - 2, top - 2), SIDE + 3, SIDE + 3, fill=False, color=MARK, linewidth=1))
    for top, name in zip(tops[:-1], rows, strict=False):
        write(SIDE, top + SIDE / 2, name, ha="right", va="center")
    for left, name in zip(lefts[:-1], columns, strict=False):
        write(left + SIDE / 2, header - _GAP, name, ha="center", va="bottom")
    axes.text(_GAP, _GAP, title, fontsize=9, va="top", parse_math=False)
    axes.imshow(canvas, interpolation="none", interpolation_stage="rgba", aspect="auto")
    axes.set_axis_off()
    return figure
