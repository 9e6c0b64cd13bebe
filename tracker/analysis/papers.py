"""The tables and figures that `tracker table` and `tracker figure` give. Their code is imported on use."""

import pkgutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from tracker.analysis.table import Table
from tracker.database import Database
from tracker.errors import UserError, suggest
from tracker.runs.artifacts import write_file

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FORMS = ("png", "pdf", "svg")


class Exhibit(NamedTuple):
    # Both are "module:name" in this package. The first reads the chosen runs, and the second takes what it gives.
    read: str
    make: str
    about: str
    # The options of the command that `read` takes.
    options: tuple[str, ...] = ()


_PROBES = "probing.results:Probes"
_CONTENDERS = "entailment.results:Contenders"
_DECODERS, _SERIES = "imaging.results:trained", "imaging.results:degree_series"
_GRIDS = "winograd.studies:name_studies"
_RANKINGS = "winograd.rankings:top_names"

TABLES = {
    "probing": Exhibit(_PROBES, "probing.tables:probing", "Models by tasks: F1 and the centre of gravity."),
    "relations": Exhibit(_PROBES, "probing.tables:relations", "F1 for each relation, both directions together."),
    "layers": Exhibit(_PROBES, "probing.tables:layers", "Of --layers each or cumulative runs: F1 at each layer."),
    "expected-layers": Exhibit(
        _PROBES, "probing.tables:expected_layers", "Of --layers cumulative runs: F1, and the expected layer."
    ),
    "selectivity": Exhibit(
        _PROBES, "probing.tables:selectivity", "Of --control runs: the real F1 less the control task's."
    ),
    "confusion": Exhibit(_PROBES, "probing.tables:confusion", "Of one probe: gold labels by predictions."),
    "entailment": Exhibit(
        _CONTENDERS,
        "entailment.table:entailment",
        "Input formats by recall, precision and F, with McNemar marks.",
        ("select", "against"),
    ),
    "images": Exhibit(_DECODERS, "imaging.tables:images", "Decoders' scores on unseen pictures, beside baselines."),
    "colours": Exhibit(_DECODERS, "imaging.tables:colours", "Each colour's error, and its count in training."),
    "degrees": Exhibit(_SERIES, "imaging.tables:degrees", "What words of degree add to lightness and chroma."),
    "winograd": Exhibit(
        "winograd.accuracy:accuracies", "winograd.accuracy:table", "Accuracy, overall and on name problems."
    ),
    "sensitivity": Exhibit(_GRIDS, "winograd.tables:sensitivity", "Of perturb runs: how far names move the answers."),
    "sensitive-problems": Exhibit(
        _GRIDS, "winograd.tables:sensitive_problems", "Of one perturb run: its most and least sensitive problems."
    ),
    "name-effects": Exhibit(
        _GRIDS, "winograd.tables:name_effects", "Of one perturb run: each name's effect in each role."
    ),
    "name-agreement": Exhibit(
        _GRIDS, "winograd.tables:name_agreement", "Rank correlations between perturb runs' name effects."
    ),
    "influence": Exhibit(
        _RANKINGS, "winograd.tables:influence", "Of one influence run: each query's own names among its top examples."
    ),
    "train-names": Exhibit(
        _RANKINGS, "winograd.tables:train_names", "Of one influence run: each name's counts in all of train."
    ),
}

FIGURES = {
    "layer-weights": Exhibit(_PROBES, "probing.figures:layer_weights", "Mixing weights, by task and model."),
    "layers": Exhibit(_PROBES, "probing.figures:layers", "F1 at each layer."),
    "confusion": Exhibit(_PROBES, "probing.figures:confusion", "One probe's confusion matrix."),
    "precision-recall": Exhibit(
        _CONTENDERS, "entailment.drawing:precision_recall", "Entailment runs' curves.", ("select",)
    ),
    "colour-error": Exhibit(_DECODERS, "imaging.drawing:colour_error", "Colours' errors by their counts in training."),
    "degrees": Exhibit(_SERIES, "imaging.drawing:degrees_figure", "Lightness and chroma against words of degree."),
    "sensitivity": Exhibit(_GRIDS, "winograd.drawing:sensitivity_figure", "Histograms of perturb runs' score_diff."),
    "name-effects": Exhibit(_GRIDS, "winograd.drawing:name_effects_figure", "Names ranked by effect, with intervals."),
    "influence": Exhibit(_RANKINGS, "winograd.drawing:influence_figure", "Correct names among queries' top examples."),
}


def make_table(
    db: Database, name: str, experiment: str | None = None, run_ids: Sequence[int] = (), **options: Any
) -> Table:
    table: Table = _made(TABLES, "table", db, name, experiment, run_ids, options)
    return table


def make_figure(
    db: Database, name: str, experiment: str | None = None, run_ids: Sequence[int] = (), **options: Any
) -> "Figure":
    figure: Figure = _made(FIGURES, "figure", db, name, experiment, run_ids, options)
    return figure


def save_figure(figure: "Figure", out: Path) -> None:
    from tracker.analysis.pictures import rendered

    form = out.suffix.lower().removeprefix(".")
    if form not in FORMS:
        raise UserError(f"--out must end in {', '.join('.' + each for each in FORMS)}, but it is {out}.")
    try:
        write_file(out, rendered(figure, form))
    except OSError as error:
        raise UserError(f"Cannot write {out}: {error.strerror}. Choose another --out.") from error


def _made(
    known: Mapping[str, Exhibit],
    what: str,
    db: Database,
    name: str,
    experiment: str | None,
    run_ids: Sequence[int],
    options: Mapping[str, Any],
) -> Any:
    if name.lower() not in known:
        raise UserError(f"Unknown {what} '{name}'. {suggest(name, known)}")
    exhibit, given = known[name.lower()], {option: value for option, value in options.items() if value}
    for option in given.keys() - exhibit.options:
        raise UserError(f"The {what} {name} takes no --{option}. Leave it out.")
    read, make = (pkgutil.resolve_name(f"{__package__}.{each}") for each in (exhibit.read, exhibit.make))
    return make(read(db, experiment, run_ids, **given))
