"""Charts of image runs."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.offsetbox import AnnotationBbox, OffsetImage
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from tracker.analysis.imaging import tables
from tracker.analysis.imaging.results import Change, Trained
from tracker.analysis.pictures import BAR, GUIDE, MARK, wrapped
from tracker.errors import UserError

MAX_PANELS = 12
_THUMBNAILS, _NAMED_CLUSTERS = 200, 30


def colour_error(settings: Sequence[Trained]) -> Figure:
    panels: dict[str, dict[str, tuple[float, float]]] = defaultdict(dict)
    for row in tables.colours(settings).records():
        panels["{model} on {dataset}, {split}".format_map(row)][row["colour"]] = row["train_count"], row["delta_e"]
    return colour_error_figure(panels)


def colour_error_figure(panels: Mapping[str, Mapping[str, tuple[float, float]]]) -> Figure:
    """Each colour's count in training, and its error."""
    figure = _figure(len(panels))
    for (axes,), points in zip(_rows(figure, list(panels), 1), panels.values(), strict=True):
        axes.scatter(*zip(*points.values(), strict=True), color=BAR)
        for colour, point in points.items():
            axes.annotate(colour, point, (5, 3), textcoords="offset points", fontsize=8, parse_math=False)
        axes.set(xlabel="training pictures of the colour", ylabel="CIEDE2000 on the object", xmargin=0.15)
        axes.set_ylim(0, 1.1 * max(error for _, error in points.values()) or 1)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return figure


def degrees_figure(panels: Mapping[str, Mapping[str, Change]]) -> Figure:
    figure = _figure(len(panels))
    for both, changes in zip(_rows(figure, list(panels), 2), panels.values(), strict=True):
        for axes, what in zip(both, Change._fields, strict=True):
            for place, sample in enumerate(getattr(change, what) for change in changes.values()):
                axes.plot(sample, [place] * len(sample), "o", color=BAR, alpha=0.45, markersize=4)
                axes.plot(fmean(sample), place, "|", color=MARK, markersize=16, markeredgewidth=2)
            axes.axvline(0, color=GUIDE, linewidth=1)
            axes.set(xlabel=f"change in {what}: each colour, and the mean", ylim=(len(changes) - 0.5, -0.5))
        both[0].set_yticks(range(len(changes)), [wrapped(word, 20) for word in changes], parse_math=False)
    return figure


def loss_figure(title: str, curves: Mapping[str, Sequence[tuple[int, float]]]) -> Figure:
    figure = _figure(1)
    ((axes,),) = _rows(figure, [title], 1)
    for (split, points), colour in zip(curves.items(), (BAR, MARK), strict=False):
        axes.plot(*zip(*points, strict=True), ".-", markersize=3, color=colour, label=split)
    axes.set(xlabel="step", ylabel="mean squared error", yscale="log")
    axes.legend(frameon=False)
    return figure


def map_figure(
    title: str, captions: Sequence[str], clusters: Sequence[int], points: NDArray[Any], pictures: NDArray[np.uint8]
) -> Figure:
    """The clusters, each named by its most central caption, beside the same points as their pictures."""
    figure = Figure(figsize=(14, 7), layout="constrained")
    ((left, right),) = _rows(figure, [f"{title}: t-SNE of the sentence vectors, with k-means clusters"], 2)
    left.scatter(points[:, 0], points[:, 1], c=np.array(clusters) % 20, cmap="tab20", vmin=0, vmax=19, s=28)
    for cluster in np.argsort(-np.bincount(clusters), kind="stable")[: min(_NAMED_CLUSTERS, len(set(clusters)))]:
        members = np.flatnonzero(np.equal(clusters, cluster))
        central = members[np.square(points[members] - points[members].mean(0)).sum(1).argmin()]
        place: dict[str, Any] = {"xytext": (0, 7), "textcoords": "offset points", "ha": "center"}
        left.annotate(wrapped(captions[central], 24), points[central], fontsize=7, parse_math=False, **place)
    for at in range(0, len(points), -(-len(points) // _THUMBNAILS)):
        clear = np.dstack([pictures[at], np.where(pictures[at].min(-1) == 255, 0, 255).astype(np.uint8)])
        right.add_artist(AnnotationBbox(OffsetImage(clear, zoom=0.17), points[at], frameon=False))
    right.set(xlim=left.get_xlim())
    for axes in (left, right):
        axes.set_axis_off()
    return figure


def _figure(panels: int) -> Figure:
    if panels > MAX_PANELS:
        raise UserError(f"These runs need {panels} panels, and the figure holds {MAX_PANELS}. Name fewer.")
    return Figure(figsize=(8, 3.8 * panels), layout="constrained")


def _rows(figure: Figure, titles: Sequence[str], columns: int) -> Iterator[Sequence[Axes]]:
    for row, title in zip(figure.subplots(len(titles), columns, squeeze=False, sharey="row"), titles, strict=True):
        row[0].set_title(title, parse_math=False, fontsize=10, loc="left")
        for axes in row:
            axes.spines[["top", "right"]].set_visible(False)
        yield row
