"""Figures of edge-probe runs."""

from collections import defaultdict
from statistics import fmean, stdev

from matplotlib.figure import Figure

from tracker.analysis.probing import drawing, tables
from tracker.analysis.probing.results import Probes
from tracker.errors import UserError

MAX_PANELS = 400


def layer_weights(probes: Probes) -> Figure:
    cells = {}
    for place, group in probes.places.items():
        samples = probes.layer_weights(group)
        spread = [stdev(sample) for sample in samples.values() if len(sample) > 1]
        cells[place.task, place.model] = drawing.Bars({layer: fmean(each) for layer, each in samples.items()}, spread)
    # A probe of one layer has no mix to show.
    cells = {place: bars for place, bars in cells.items() if len(bars.weights) > 1} or cells
    tasks = [task for task in probes.tasks if any(task == own for own, _ in cells)]
    models = list(dict.fromkeys(model for _, model in cells))
    if len(tasks) * len(models) > MAX_PANELS:
        raise UserError(
            f"That would be {len(tasks) * len(models):,} panels, and a figure holds {MAX_PANELS}. Name fewer runs."
        )
    return drawing.layer_weights_grid(tasks, models, cells)


def layers(probes: Probes) -> Figure:
    panels: dict[str, dict[str, list[float]]] = defaultdict(dict)
    for place, group in probes.places.items():
        if samples := probes.layer_f1(group):
            panels[place.task][place.model] = [fmean(sample) for sample in samples.values()]
    if not panels:
        raise UserError("This needs runs with --layers each or cumulative, and there are none among these.")
    return drawing.layer_scores_figure({task: panels[task] for task in probes.tasks if task in panels})


def confusion(probes: Probes) -> Figure:
    grid = tables.confusion(probes)
    header, *rows = grid.as_numbers()
    return drawing.confusion_figure(grid.caption, [row[0] for row in rows], header[1:], [row[1:] for row in rows])
