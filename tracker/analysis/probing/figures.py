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
        weights = {layer: fmean(each) for layer, each in samples.items()}
        centres = probes.sample(group, "center_of_gravity")
        centre = fmean(centres) if centres else None
        cells[place.task, place.model] = drawing.Bars(weights, centre, probes.marks(group), spread)
    # A probe of one layer has no mix to show.
    cells = {place: bars for place, bars in cells.items() if len(bars.weights) > 1} or cells
    tasks = [task for task in probes.tasks if any(task == own for own, _ in cells)]
    models = list(dict.fromkeys(model for _, model in cells))
    if len(tasks) * len(models) > MAX_PANELS:
        raise UserError(
            f"That would be {len(tasks) * len(models):,} panels, and a figure holds {MAX_PANELS}. Name fewer runs."
        )
    return drawing.layer_weights_grid(tasks, models, cells, tables.decoder_caveat(probes))


def layers(probes: Probes) -> Figure:
    panels: dict[str, dict[str, drawing.Curve]] = defaultdict(dict)
    for place, group in probes.places.items():
        if samples := probes.layer_f1(group):
            scores = [fmean(sample) for sample in samples.values()]
            panels[place.task][place.model] = drawing.Curve(scores, probes.layer_marks(group))
    if not panels:
        raise UserError("This needs runs with --layers each or cumulative, and there are none among these.")
    ordered = {task: panels[task] for task in probes.tasks if task in panels}
    return drawing.layer_scores_figure(ordered, tables.decoder_caveat(probes))


def confusion(probes: Probes) -> Figure:
    grid = tables.confusion(probes)
    header, *rows = grid.as_numbers()
    (group,) = probes.places.values()
    gold, counts = [row[0] for row in rows], [row[1:] for row in rows]
    return drawing.confusion_figure(grid.caption, probes.marks(group), gold, header[1:], counts)
