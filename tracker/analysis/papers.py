"""The tables and figures that `tracker table` and `tracker figure` give. Their code is imported on use."""

import pkgutil
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import sqlalchemy as sa

from tracker.analysis.groups import chosen_runs
from tracker.analysis.table import Table
from tracker.errors import UserError, suggest
from tracker.runs.artifacts import write_out
from tracker.runs.marks import marks_text, marks_where
from tracker.runs.selection import say_what_is_left_out
from tracker.schema.runs import runs
from tracker.storage.database import Database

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

    @property
    def title(self) -> str:
        """`about`, without its word on which runs it takes."""
        text = re.sub(r"^Of [^:]+: ", "", self.about).removesuffix(".")
        return text[0].upper() + text[1:]


_PROBES = "probing.results:Probes"
_CONTENDERS = "entailment.results:Contenders"
_DECODERS, _SERIES = "imaging.results:trained", "imaging.results:degree_series"
_ACCURACIES = "winograd.accuracy:accuracies"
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
    "winograd": Exhibit(_ACCURACIES, "winograd.accuracy:table", "Accuracy, overall and on name problems."),
    "sensitivity": Exhibit(_GRIDS, "winograd.tables:sensitivity", "Of perturb runs: how far names move the answers."),
    "sensitive-problems": Exhibit(
        _GRIDS, "winograd.tables:sensitive_problems", "Of one perturb run: the most and least sensitive problems."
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
    "confusion": Exhibit(_PROBES, "probing.figures:confusion", "Of one probe: the confusion matrix."),
    "precision-recall": Exhibit(
        _CONTENDERS, "entailment.drawing:precision_recall", "Of entailment runs: precision against recall.", ("select",)
    ),
    "colour-error": Exhibit(_DECODERS, "imaging.drawing:colour_error", "Colours' errors by their counts in training."),
    "degrees": Exhibit(_SERIES, "imaging.drawing:degrees_figure", "Lightness and chroma against words of degree."),
    "sensitivity": Exhibit(
        _GRIDS, "winograd.drawing:sensitivity_figure", "Of perturb runs: the change in score, problem by problem."
    ),
    "name-effects": Exhibit(_GRIDS, "winograd.drawing:name_effects_figure", "Names ranked by effect, with intervals."),
    "influence": Exhibit(_RANKINGS, "winograd.drawing:influence_figure", "Correct names among queries' top examples."),
}

# These are made of one setting's runs at a time.
OF_ONE_SETTING = ("confusion", "sensitive-problems", "name-effects", "influence", "train-names")
# The kinds of run that each way of reading takes.
_KINDS = {
    _PROBES: "edge-probe",
    _CONTENDERS: "entailment",
    _ACCURACIES: "winograd",
    _GRIDS: "perturb",
    _RANKINGS: "influence",
    _DECODERS: "image-train",
    _SERIES: "image-generate",
}


def across_runs(
    db: Database, kind: str, run_ids: Sequence[int], only: Collection[str] | None = None
) -> tuple[dict[str, Table], dict[str, "Figure"]]:
    """Every table and figure that can be made of these runs, which are of one kind."""
    tables: dict[str, Table] = {}
    figures: dict[str, Figure] = {}
    for read in (read for read, own in _KINDS.items() if own == kind):
        wanted = [
            (made, name, exhibit)
            for made, known in ((tables, TABLES), (figures, FIGURES))
            for name, exhibit in known.items()
            if exhibit.read == read and (only is None or name in only)
        ]
        # One that these runs do not suit says so, and is left out.
        with suppress(UserError):
            found = _named(read)(db, None, run_ids) if wanted else None
            for made, name, exhibit in wanted:
                with suppress(UserError):
                    made[name] = _named(exhibit.make)(found)
    return {name: _with_marks(db, name, table, None, run_ids) for name, table in tables.items()}, figures


def make_table(
    db: Database, name: str, experiment: str | None = None, run_ids: Sequence[int] = (), **options: Any
) -> Table:
    table: Table = _made(TABLES, "table", db, name, experiment, run_ids, options)
    return _with_marks(db, name.lower(), table, experiment, run_ids)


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
    write_out(out, rendered(figure, form))


def _with_marks(db: Database, name: str, table: Table, experiment: str | None, run_ids: Sequence[int]) -> Table:
    """A table of one setting has its marks in every row, since a caption does not travel with a pasted table."""
    if name in OF_ONE_SETTING:
        chosen = chosen_runs(db, experiment, run_ids) & (runs.c.kind == _KINDS[TABLES[name].read])
        if marks := marks_where(db, chosen):
            table.mark(marks_text(marks, [row.id for row in db.rows(sa.select(runs.c.id).where(chosen))]))
    return table.explained()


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
    made = _named(exhibit.make)(_named(exhibit.read)(db, experiment, run_ids, **given))
    say_what_is_left_out(db, experiment, run_ids, _KINDS[exhibit.read])
    return made


def _named(function: str) -> Any:
    return pkgutil.resolve_name(f"{__package__}.{function}")
