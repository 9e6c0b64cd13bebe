"""Drawing layer weights, layer scores and confusions."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from tracker.analysis.pictures import BAR, GUIDE, MARK, wrapped
from tracker.runs.marks import marks_by_place

_NUMBERS_FIT = 30


class Bars(NamedTuple):
    weights: Mapping[int, float]
    # None where the runs have no centre of gravity.
    centre: float | None
    marks: str
    # Over seeds; empty for one.
    spread: Sequence[float] = ()


class Curve(NamedTuple):
    # Both are by layer, from 0.
    f1: Sequence[float]
    marks: Mapping[int, str]


def layer_weights_figure(title: str, bars: Bars) -> Figure:
    figure = Figure(figsize=(6.4, 3.4))
    figure.subplots_adjust(left=0.11, right=0.98, bottom=0.14, top=0.9)
    axes = figure.subplots()
    _draw_bars(axes, bars)
    axes.text(0.99, 0.98, bars.marks, color=MARK, transform=axes.transAxes, ha="right", va="top")
    axes.set(xlabel="layer", ylabel="mixing weight", ylim=(0, 1.25 * max(bars.weights.values())))
    axes.set_title(title, parse_math=False, fontsize=11)
    axes.legend(frameon=False, loc="upper left", fontsize=8)
    return figure


def layer_weights_grid(
    tasks: Sequence[str], models: Sequence[str], cells: Mapping[tuple[str, str], Bars], caveat: str
) -> Figure:
    """A row a task and a column a model. Panels share a scale along a row."""
    figure = Figure(figsize=(1 + 3.1 * len(models), 0.9 + 1.15 * len(tasks)), layout="constrained")
    grid = figure.subplots(len(tasks), len(models), squeeze=False, sharex="col", sharey="row")
    for row, task in zip(grid, tasks, strict=True):
        row[0].set_ylabel(wrapped(task, 14), parse_math=False, fontsize=9)
        highest = max(max(cells[task, model].weights.values()) for model in models if (task, model) in cells)
        row[0].set_ylim(0, 1.35 * highest)
        for axes, model in zip(row, models, strict=True):
            axes.tick_params(labelsize=7)
            axes.spines[["top", "right"]].set_visible(False)
            if bars := cells.get((task, model)):
                _draw_bars(axes, bars)
                style: dict[str, Any] = {"color": MARK, "transform": axes.transAxes, "va": "top"}
                axes.text(0.01, 0.98, bars.marks.replace(", ", "\n"), fontsize=7, **style)
                axes.text(0.99, 0.98, "" if bars.centre is None else f"{bars.centre:.1f}", ha="right", **style)
    for top, bottom, model in zip(grid[0], grid[-1], models, strict=True):
        top.set_title(wrapped(model, 32), parse_math=False, fontsize=10)
        bottom.set_xlabel("layer", fontsize=9)
    _add_footnote(figure, f"Mixing weights. Dashed: centre of gravity. Dotted: uniform. {caveat}")
    return figure


def layer_scores_figure(panels: Mapping[str, Mapping[str, Curve]], caveat: str = "") -> Figure:
    """Each panel has named curves."""
    columns = min(len(panels), 3)
    rows = -(-len(panels) // columns)
    figure = Figure(figsize=(max(6.4, 4.2 * columns), 3.2 * rows), layout="constrained")
    for number, (title, curves) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(rows, columns, number)
        lines = [axes.plot([100 * f1 for f1 in curve.f1], marker="o", markersize=4)[0] for curve in curves.values()]
        labels = [_labelled(name, curve) for name, curve in curves.items()]
        axes.set(xlabel="layer", ylabel="F1")
        axes.xaxis.set_major_locator(MaxNLocator(15, integer=True))
        axes.set_title(title, parse_math=False, fontsize=10)
        axes.spines[["top", "right"]].set_visible(False)
        for text in axes.legend(lines, labels, frameon=False, fontsize=8).get_texts():
            text.set_parse_math(False)
    if caveat:
        _add_footnote(figure, caveat)
    return figure


def confusion_figure(
    title: str, marks: str, gold: Sequence[str], predicted: Sequence[str], counts: Sequence[Sequence[int]]
) -> Figure:
    """A row a gold label, shaded by its share of that row."""
    cells = np.array(counts)
    shares = cells / cells.sum(1, keepdims=True)
    step = 0.36 if len(predicted) <= _NUMBERS_FIT else 0.2
    margin = 0.075 * min(40, max(map(len, (*gold, *predicted))))
    figure = Figure(
        figsize=(max(5, 2 + margin + step * len(predicted)), 1.5 + margin + step * len(gold)), layout="constrained"
    )
    axes = figure.subplots()
    figure.colorbar(axes.imshow(shares, cmap="Blues", vmin=0, vmax=1), shrink=0.6, label="share of the gold label")
    axes.set_yticks(range(len(gold)), [label[:40] for label in gold], fontsize=8, parse_math=False)
    axes.set_xticks(
        range(len(predicted)), [label[:40] for label in predicted], fontsize=8, parse_math=False, rotation=90
    )
    axes.set(xlabel="predicted", ylabel="gold")
    axes.set_title(f"{wrapped(title, 60)}\n{marks}".rstrip(), parse_math=False, fontsize=10)
    if len(predicted) <= _NUMBERS_FIT:
        for row, column in zip(*cells.nonzero(), strict=True):
            colour = "white" if shares[row, column] > 0.5 else "black"
            axes.text(column, row, str(cells[row, column]), ha="center", va="center", fontsize=7, color=colour)
    return figure


def _labelled(name: str, curve: Curve) -> str:
    marks = marks_by_place({str(layer): text for layer, text in curve.marks.items()}, "layer")
    return f"{name}\n{wrapped(marks, 50)}".rstrip()


def _add_footnote(figure: Figure, text: str) -> None:
    figure.supxlabel(wrapped(text, int(16 * figure.get_figwidth())), parse_math=False, fontsize=8, color=GUIDE)


def _draw_bars(axes: Axes, bars: Bars) -> None:
    weights, centre = bars.weights, bars.centre
    axes.bar(list(weights), list(weights.values()), yerr=bars.spread or None, color=BAR, error_kw={"linewidth": 0.8})
    axes.axhline(1 / len(weights), color=GUIDE, linestyle=":", linewidth=1, label="uniform")
    if centre is not None:
        axes.axvline(centre, color=MARK, linestyle="--", linewidth=1.2, label=f"centre of gravity {centre:.2f}")
    axes.margins(x=0.01)
    axes.xaxis.set_major_locator(MaxNLocator(17, integer=True, min_n_ticks=1))
    axes.spines[["top", "right"]].set_visible(False)
