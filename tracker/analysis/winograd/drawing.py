"""Figures of perturb and influence runs."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from tracker.analysis.pictures import BAR, GUIDE, MARK, wrapped
from tracker.analysis.winograd.effects import NameResults, ProblemGrid
from tracker.analysis.winograd.rankings import TopNames
from tracker.errors import UserError
from tracker.jobs.perturb import SENSITIVE

MAX_STUDIES = 12
# Past this many names or queries, only some are labelled.
_LABELS_FIT = 100
_INCHES_A_LABEL = 0.125
_ESTIMATED = "#a9c4e0"


def sensitivity_figure(studies: Mapping[str, NameResults]) -> Figure:
    figure = Figure(figsize=(7, 0.6 + 2.3 * len(_checked(studies))), layout="constrained")
    reach = max(2 * SENSITIVE, *(abs(row.score_diff) for results in studies.values() for row in results.problems))
    step = SENSITIVE / 5
    edges = step * np.arange(-int(reach / step) - 1, int(reach / step) + 2)
    panels = figure.subplots(len(studies), 1, squeeze=False, sharex=True)[:, 0]
    for axes, (title, results) in zip(panels, studies.items(), strict=True):
        parts = [[row.score_diff for row in results.problems if row.exact == exact] for exact in (1, 0)]
        axes.hist(parts, edges, stacked=True, color=[BAR, _ESTIMATED], label=["whole grid", "estimated from a sample"])
        for edge in (-SENSITIVE, SENSITIVE):
            axes.axvline(edge, color=GUIDE, linestyle=":", linewidth=1)
        within = f"{results.summary()['insensitive_share']:.0%} of {len(results.problems):,} within ±{SENSITIVE}"
        axes.set_title(f"{title}: {within}", parse_math=False, fontsize=10)
        axes.set_ylabel("problems")
        axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
        axes.spines[["top", "right"]].set_visible(False)
        if not results.exact:
            axes.legend(frameon=False, fontsize=8)
    panels[-1].set_xlabel("score_diff: the mean change in the correct option's probability")
    return figure


def name_effects_figure(studies: Mapping[str, NameResults]) -> Figure:
    """A panel a study, each with its names ranked by their effect as the correct one."""
    most = min(_LABELS_FIT, max(len(results.names) for results in _checked(studies).values()))
    figure = Figure(figsize=(max(7, 1.2 + 1.2 * _INCHES_A_LABEL * most), 3.2 * len(studies)), layout="constrained")
    panels = figure.subplots(len(studies), 1, squeeze=False)[:, 0]
    for axes, (title, results) in zip(panels, studies.items(), strict=True):
        order = np.argsort(-results.pooled("as_correct")[0], kind="stable")
        for role, colour, shift in (("as_correct", BAR, -0.15), ("as_wrong", MARK, 0.15)):
            means, low, _ = (values[order] for values in results.pooled(role))
            places, label = np.arange(len(order)) + shift, f"as the {role.removeprefix('as_')} name"
            axes.errorbar(places, means, means - low, fmt="o", color=colour, markersize=3, linewidth=0.7, label=label)
        axes.axhline(0, color=GUIDE, linewidth=0.8)
        _label(axes.xaxis, [results.names[place].name for place in order], rotation=90)
        axes.set(ylabel="effect on the score", xlim=(-1, len(order)))
        about = results.caveat or f"{len(results.problems):,} whole grid(s)."
        axes.set_title(f"{title}, with 95% intervals\n{about}", parse_math=False, fontsize=10)
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(frameon=False, fontsize=8, ncols=2, loc="lower center")
    return figure


def grid_figure(grid: ProblemGrid) -> Figure:
    side = max(4.5, _INCHES_A_LABEL * min(_LABELS_FIT, len(grid.names)))
    figure = Figure(figsize=(side + 2, side + 1.8), layout="constrained")
    axes, names, row = figure.subplots(), [row.name for row in grid.order], grid.problem
    # White is where the answer flips.
    colours = colormaps["RdBu"].with_extremes(bad="#bbbbbb")
    image = axes.imshow(grid.scores, colours, vmin=0.5 - grid.reach, vmax=0.5 + grid.reach, interpolation="nearest")
    figure.colorbar(image, shrink=0.6, label="probability of the correct name (grey: not scored)")
    if row.correct_name in names and row.wrong_name in names:
        _ring(axes, names.index(row.wrong_name), names.index(row.correct_name), "black")
    _label(axes.xaxis, names, rotation=90)
    _label(axes.yaxis, names)
    axes.set(xlabel="wrong name", ylabel="correct name")
    width = int(12 * side)
    axes.set_title(f"{wrapped(row.text, width)}\n{wrapped(grid.caption, width)}", parse_math=False, fontsize=9)
    return figure


def influence_figure(found: TopNames) -> Figure:
    names, queries = found.names, found.queries
    wide, tall = (_INCHES_A_LABEL * min(_LABELS_FIT, len(each)) for each in (names, queries))
    figure = Figure(figsize=(max(7.5, 3 + 1.2 * wide), 2 * (1.5 + 1.3 * tall)), layout="constrained")
    counts = np.array([[found.counts[query.query, name] for name in names] for query in queries])
    net = counts[:, :, 0] - counts[:, :, 1]
    reach = max(1, abs(net).max())
    panels = {
        "as the answer": (counts[:, :, 0], "Blues", 0, max(1, counts[:, :, 0].max())),
        "less as the distractor": (net, "RdBu", -reach, reach),
    }
    for axes, (label, (values, colours, low, high)) in zip(figure.subplots(2), panels.items(), strict=True):
        image = axes.imshow(values, colours, vmin=low, vmax=high, aspect="auto", interpolation="nearest")
        figure.colorbar(image, label=label, pad=0.01, ticks=MaxNLocator(5, integer=True))
        for place, query in enumerate(queries[:_LABELS_FIT]):
            _ring(axes, names.index(query.correct_name), place, "black")
            axes.plot(names.index(query.wrong_name), place, "x", color="black", markersize=4, markeredgewidth=0.8)
        _label(axes.xaxis, names, rotation=90)
        _label(axes.yaxis, [f"{query.correct_name} / {query.wrong_name}" for query in queries])
    about = f"{found.title}: names among each query's top {found.metrics['top']:,.0f} training examples"
    figure.suptitle(f"{about}\n{found.verdict}", parse_math=False, fontsize=9)
    figure.supxlabel("Ring: the query's correct name. Cross: its wrong name.", fontsize=8, color=GUIDE)
    return figure


def _checked(studies: Mapping[str, NameResults]) -> Mapping[str, NameResults]:
    if len(studies) > MAX_STUDIES:
        raise UserError(f"That would be {len(studies)} panels, and this figure holds {MAX_STUDIES}. Name fewer runs.")
    return studies


def _label(axis: Axis, labels: Sequence[str], rotation: int = 0) -> None:
    places = range(0, len(labels), -(-len(labels) // _LABELS_FIT))
    axis.set_ticks(places, [labels[place][:30] for place in places], fontsize=7, rotation=rotation, parse_math=False)


def _ring(axes: Axes, column: int, row: int, colour: str) -> None:
    axes.plot(column, row, "o", markerfacecolor="none", markeredgecolor=colour, markersize=6)
