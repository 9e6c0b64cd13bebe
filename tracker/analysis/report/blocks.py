"""The pieces that a page is made of, as plain values. The template escapes every one of them."""

import base64
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

from tracker.analysis.pictures import rendered
from tracker.analysis.table import Table
from tracker.analysis.winograd.effects import ProblemGrid

MOST_NAMES = 80
_LEAST_ROWS_FOLDED = 12
_NUMBER = re.compile(r"[-+\d(][-+\d.,%e±() ]*|")
_SHADES = 20
# From the wrong name's red through white, where the answer flips, to the correct name's blue.
PALETTE = [to_hex(colormaps["RdBu"](0.08 + 0.84 * (shade + 0.5) / _SHADES)) for shade in range(_SHADES)]


def data_uri(content: bytes, media_type: str = "image/png") -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


@dataclass(frozen=True)
class Rows:
    kind: ClassVar = "rows"
    title: str
    caption: str
    header: list[str]
    rows: list[list[str]]

    @classmethod
    def of(cls, title: str, table: Table) -> Self:
        header, *rows = table.as_text()
        filled = [place for place in range(len(header)) if any(row[place] for row in rows)]
        header, *rows = ([row[place] for place in filled] for row in (header, *rows))
        return cls(title, table.caption, header, rows)

    @property
    def numeric(self) -> list[bool]:
        return [all(map(_NUMBER.fullmatch, column)) for column in zip(*self.rows, strict=True)]

    @property
    def is_long(self) -> bool:
        return len(self.rows) >= _LEAST_ROWS_FOLDED


@dataclass(frozen=True)
class Drawing:
    kind: ClassVar = "drawing"
    title: str
    source: str

    @classmethod
    def of(cls, title: str, figure: Figure) -> Self:
        """In an <img>, where nothing in an SVG can run or fetch."""
        # Its comments repeat each label, and a control character in one would make the XML unreadable.
        svg = re.sub(rb"(?s)<!--.*?-->", b"", rendered(figure, "svg"))
        return cls(title, data_uri(svg, "image/svg+xml"))


class Picture(NamedTuple):
    caption: str
    remark: str
    source: str
    # The real picture, if there is one.
    real: str | None


@dataclass(frozen=True)
class Gallery:
    kind: ClassVar = "gallery"
    title: str
    caption: str
    pictures: Sequence[Picture]


class Square(NamedTuple):
    # A place in PALETTE, or None for a pair that was not scored.
    shade: int | None
    told: str
    is_original: bool


@dataclass(frozen=True)
class Heatmap:
    kind: ClassVar = "heatmap"
    title: str
    caption: str
    names: list[str]
    rows: list[list[Square]]
    # The scores at the two ends of PALETTE.
    ends: tuple[float, float]

    @classmethod
    def of(cls, grid: ProblemGrid, origin: str) -> Self:
        step = -(-len(grid.names) // MOST_NAMES)
        names, scores, problem = [row.name for row in grid.order][::step], grid.scores[::step, ::step], grid.problem

        def square(correct: str, wrong: str, score: float) -> Square:
            is_original = (correct, wrong) == (problem.correct_name, problem.wrong_name)
            if np.isnan(score := problem.original_score if is_original else score):
                return Square(None, "" if correct == wrong else f"{correct} correct, {wrong} wrong: not scored", False)
            shade = min(_SHADES - 1, max(0, int(_SHADES * (0.5 + (score - 0.5) / (2 * grid.reach)))))
            return Square(shade, f"{correct} correct, {wrong} wrong: {score:.3f}", is_original)

        rows = [
            [square(correct, wrong, score) for wrong, score in zip(names, row, strict=True)]
            for correct, row in zip(names, scores.tolist(), strict=True)
        ]
        caption = f"{origin}, problem {problem.problem}. {grid.caption}"
        caption += f" One name in {step} is shown." * (step > 1)
        return cls(problem.text, caption, names, rows, (0.5 - grid.reach, 0.5 + grid.reach))


@dataclass(frozen=True)
class Remark:
    kind: ClassVar = "remark"
    text: str


Block = Rows | Drawing | Gallery | Heatmap | Remark
