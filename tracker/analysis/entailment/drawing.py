"""Precision-recall curves."""

import textwrap
from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean

from matplotlib.figure import Figure

from tracker.analysis.entailment.measures import PAPERS_PRECISION, Scored, all_of
from tracker.analysis.entailment.results import Contenders
from tracker.analysis.pictures import GUIDE
from tracker.errors import UserError
from tracker.runs.marks import marked

MAX_CURVES = 30
_COLOURS, _STYLES = 10, ("-", "--", "-.")


def precision_recall(contenders: Contenders) -> Figure:
    panels: dict[str, dict[str, list[Scored]]] = defaultdict(dict)
    for row in contenders.best:
        if row.sample("average_precision"):
            panel = panels[f"{row.runs[0].dataset}@{row.runs[0].dataset_version}, {row.split}"]
            title = marked(row.title, row.marks)
            title += f" (run {row.runs[0].id})" if title in panel else ""
            panel[title] = [contenders.scores(run, row.split)[1] for run in row.runs]
    if not 0 < (count := sum(map(len, panels.values()))) <= MAX_CURVES:
        raise UserError(f"These runs have {count} curves, and the figure holds 1 to {MAX_CURVES}.")
    return curves_figure(panels)


def curves_figure(panels: Mapping[str, Mapping[str, Sequence[Scored]]]) -> Figure:
    """Each panel has named settings, each with a curve a seed. The first seed's is drawn in full."""
    figure = Figure(figsize=(8.5, 4.6 * len(panels)), layout="constrained")
    for axes, (title, settings) in zip(figure.subplots(len(panels), squeeze=False)[:, 0], panels.items(), strict=True):
        lines, labels = [], []
        for number, (name, seeds) in enumerate(settings.items()):
            style = {"color": f"C{number % _COLOURS}", "linestyle": _STYLES[number // _COLOURS]}
            drawn = [axes.plot(*each.curve[1::-1], linewidth=0.6, alpha=0.35, **style)[0] for each in seeds]
            drawn[0].set(linewidth=1.4, alpha=1)
            lines.append(drawn[0])
            label = f"{name}: {fmean(all_of(each)['average_precision'] for each in seeds):.1%}"
            labels.append(textwrap.fill(label, 34))
        axes.axhline(PAPERS_PRECISION, color=GUIDE, linestyle=":", linewidth=1)
        axes.set(xlabel="recall", ylabel="precision", xlim=(0, 1), ylim=(0, 1.02))
        axes.set_title(title, parse_math=False, fontsize=10)
        axes.spines[["top", "right"]].set_visible(False)
        place = {"loc": "upper left", "bbox_to_anchor": (1, 1)}
        legend = axes.legend(lines, labels, title="average precision", frameon=False, fontsize=8, **place)
        for text in legend.get_texts():
            text.set_parse_math(False)
    return figure
