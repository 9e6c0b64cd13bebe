"""Tables of edge-probe runs."""

from collections import Counter
from collections.abc import Mapping
from statistics import fmean
from typing import Any

from tracker.analysis.groups import Group
from tracker.analysis.probing.results import Outcomes, Probes
from tracker.analysis.summary import moments
from tracker.analysis.table import Cell, Grid
from tracker.errors import UserError
from tracker.runs.queries import listed_ids

NO_LABEL, SEVERAL_LABELS = "(none)", "(several)"
MAX_CONFUSED_LABELS = 150
_PAPERS_RELATIONS = (
    *("Cause-Effect", "Instrument-Agency", "Product-Producer", "Content-Container", "Entity-Origin"),
    *("Entity-Destination", "Component-Whole", "Member-Collection", "Message-Topic", "Other"),
)


def probing(probes: Probes) -> Grid:
    beside = {"center_of_gravity": "{:.1f}"}
    if any(probes.sample(group, "best_layer") for group in probes.places.values()):
        beside["best_layer"] = "best layer {:.3g}"
    grid = _by_task(probes, "f1", beside, "Micro-F1 (centre of gravity)")
    for place, group in probes.places.items():
        grid.cells[place] = {**grid.cells[place], "baseline_f1": _mean(probes.sample(group, "baseline_f1"))}
    return grid


def selectivity(probes: Probes) -> Grid:
    grid = _by_task(probes, "selectivity", {"f1": "{:.2%}"}, "Selectivity (the control task's F1)")
    return _or_refuse(grid, "--control")


def expected_layers(probes: Probes) -> Grid:
    grid = _by_task(probes, "f1", {"expected_layer": "{:.2f}"}, "Micro-F1 (expected layer)")
    grid.cells = {place: cell for place, cell in grid.cells.items() if cell["expected_layer"] is not None}
    return _or_refuse(grid, "--layers cumulative")


def layers(probes: Probes) -> Grid:
    grid = _f1_grid(probes, "Micro-F1 at each layer", "probe", "layer")
    for place, group in probes.places.items():
        samples = probes.layer_f1(group)
        marks = probes.layer_marks(group) if samples else {}
        for layer, sample in samples.items():
            cell = _cell(probes, group, "f1", sample) | {"marks": marks.get(layer, "")}
            grid.cells[f"{place.task}: {place.model}", str(layer)] = cell
    return _or_refuse(grid, "--layers each or cumulative")


def relations(probes: Probes) -> Grid:
    grid = _f1_grid(probes, "Micro-F1 for each relation, both directions together", "model", "relation")
    places = {place: group for place, group in probes.places.items() if group.task == "relations"}
    one_task = len({place.task for place in places}) == 1
    for place, group in places.items():
        row = place.model if one_task else f"{place.task}: {place.model}"
        grid.cells[row, "all"] = _cell(probes, group, "f1", probes.sample(group, "f1"))
        by_run = [_f1_by_relation(outcomes) for outcomes in probes.outcomes(group)]
        for relation in by_run[0]:
            grid.cells[row, relation] = _cell(probes, group, "f1", [each[relation] for each in by_run])
    grid.columns = list(dict.fromkeys(["all", *_PAPERS_RELATIONS, *sorted(column for _, column in grid.cells)]))
    return _or_refuse(grid, "the task relations")


def confusion(probes: Probes) -> Grid:
    (place, group), *others = probes.places.items()
    if others:
        raise UserError(
            f"A confusion matrix is of one setting, not {len(others) + 1}. Name a run, such as {group.run_ids[0]}."
        )
    counts: Counter[tuple[str, str]] = Counter()
    for (gold, predicted), count in sum(probes.outcomes(group), Counter()).items():
        if len(gold) > 1:
            raise UserError(
                "These targets have several labels each, so they have no confusion matrix. See label_metrics."
            )
        counts[_one_label(gold), _one_label(predicted)] += count
    golds = sorted({gold for gold, _ in counts})
    columns = sorted(
        {*golds, *(predicted for _, predicted in counts)}, key=lambda name: (name in (NO_LABEL, SEVERAL_LABELS), name)
    )
    if len(columns) > MAX_CONFUSED_LABELS:
        raise UserError(
            f"There are {len(columns):,} labels, and a matrix shows {MAX_CONFUSED_LABELS}. Query example_scores."
        )
    caption = f"{place.model} on {group.dataset} ({probes.split(group)}), {len(group.run_ids)} run(s)"
    cells: dict[tuple[str, str], Cell] = {
        (gold, each): {"count": counts[gold, each]} for gold in golds for each in columns
    }
    return Grid(caption, "gold", "predicted", ("count",), lambda cell: str(cell["count"]), cells)


def decoder_caveat(probes: Probes) -> str:
    """Empty unless decoders stand beside other models."""
    decoders = probes.models_with("decoder")
    if not decoders or all(place.model in decoders for place in probes.places):
        return ""
    return f"A decoder's token sees only what is to its left ({listed_ids(decoders)}); an encoder's sees both sides."


def _by_task(probes: Probes, first: str, beside: Mapping[str, str], what: str) -> Grid:
    """`beside` has the forms of the metrics that follow the first in brackets, where the runs have them."""

    def show(cell: Cell) -> str:
        held = (form.format(cell[name]).removesuffix("%") for name, form in beside.items() if cell[name] is not None)
        return " ".join([f"{100 * cell[first]:.2f}", *(f"({text})" for text in held)])

    grid = Grid(_caption(probes, what), "model", "task", (first, *beside), show, columns=probes.tasks)
    for place, group in probes.places.items():
        if main := probes.sample(group, first):
            means = {name: _mean(probes.sample(group, name)) for name in beside}
            grid.cells[place] = _cell(probes, group, first, main) | means
    return grid


def _mean(sample: list[float]) -> float | None:
    return fmean(sample) if sample else None


def _f1_grid(probes: Probes, what: str, row_kind: str, column_kind: str) -> Grid:
    return Grid(_caption(probes, what), row_kind, column_kind, ("f1",), lambda cell: f"{100 * cell['f1']:.2f}")


def _cell(probes: Probes, group: Group, name: str, sample: list[float]) -> dict[str, Any]:
    found = moments(sample)
    origin = {"dataset": group.dataset, "split": probes.split(group), "runs": ",".join(map(str, group.run_ids))}
    return {name: found.mean, "sd": found.sd, "n": found.n, **origin, "marks": probes.marks(group)}


def _caption(probes: Probes, what: str) -> str:
    sizes = sorted(len(group.run_ids) for group in probes.places.values())
    untested = dict.fromkeys(
        f"{group.dataset} is scored on {split}"
        for group in probes.places.values()
        if (split := probes.split(group)) != "test"
    )
    seeds = str(sizes[0]) if sizes[0] == sizes[-1] else f"{sizes[0]} to {sizes[-1]}"
    caption = f"{what}, on test, as the mean of {seeds} seed(s){''.join(f'; {each}' for each in untested)}."
    if normalised := probes.models_with("mix_norm"):
        caption += f" Layers were normalised for {listed_ids(normalised)}."
    return f"{caption} {decoder_caveat(probes)}".rstrip()


def _or_refuse(grid: Grid, needs: str) -> Grid:
    if not grid.cells:
        raise UserError(f"This needs runs with {needs}, and there are none among these.")
    return grid


def _f1_by_relation(outcomes: Outcomes) -> dict[str, float]:
    """The two directed labels' counts are pooled, so the wrong direction is still a mistake."""
    right: Counter[str] = Counter()
    predicted: Counter[str] = Counter()
    gold: Counter[str] = Counter()
    for (labels, predictions), count in outcomes.items():
        for counter, some in ((right, set(labels) & set(predictions)), (predicted, predictions), (gold, labels)):
            for label in some:
                counter[label.removesuffix("(e1,e2)").removesuffix("(e2,e1)")] += count
    return {relation: 2 * right[relation] / (predicted[relation] + gold[relation]) for relation in gold}


def _one_label(labels: tuple[str, ...]) -> str:
    return SEVERAL_LABELS if len(labels) > 1 else labels[0] if labels else NO_LABEL
