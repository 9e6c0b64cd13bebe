"""`tracker compare`, and `tracker import`, which brings other tools' predictions to it."""

from collections.abc import Iterable, Sequence
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from cli import completion
from cli.options import Experiments, Metrics
from cli.output import Format, FormatOption, command_group, print_records, print_rows
from tracker.errors import UserError
from tracker.runs.local import connect
from tracker.runs.selection import runs_with_results

if TYPE_CHECKING:
    from tracker.analysis.paired.comparison import Comparison, Contrast

app = command_group()

_LABELS_SHOWN, _EXAMPLES_SHOWN, _WIDEST_TEXT = 8, 5, 90
_ONE_SIDE = "A run, several as 1,2,3 or 1-3, or an experiment. Can be repeated."


class Part(StrEnum):
    metrics = "metrics"
    parameters = "parameters"
    labels = "labels"
    examples = "examples"


@app.command()
def compare(
    names: Annotated[
        list[str] | None,
        typer.Argument(metavar="[RUN RUN...]", help="The baseline first.", autocompletion=completion.run_ids),
    ] = None,
    experiment: Annotated[
        str | None,
        typer.Option(help="Compare each of its settings with its first.", autocompletion=completion.experiments),
    ] = None,
    a: Annotated[
        list[str] | None, typer.Option("--a", metavar="RUNS", help=f"The baseline's seeds. {_ONE_SIDE}")
    ] = None,
    b: Annotated[
        list[str] | None,
        typer.Option("--b", metavar="RUNS", help="The other seeds. Each setting among them is compared."),
    ] = None,
    split: Annotated[str | None, typer.Option(help="By default test, or else dev.")] = None,
    metric: Metrics = None,
    show: Annotated[
        Part | None,
        typer.Option(case_sensitive=False, help="All of one part. csv and json give the metrics by default."),
    ] = None,
    form: FormatOption = Format.table,
) -> None:
    """Is b really different from a? Each metric's difference, with a 95% interval and a p-value, and what changed."""
    from tracker.analysis.paired import comparison
    from tracker.analysis.paired.sides import first_setting

    db = connect()
    if experiment and not (names or a or b):
        found = comparison.compare(db, [*first_setting(db, experiment)], [experiment], split, metric or ())
    elif names and not (a or b or experiment):
        run_ids = [run_id for name in names for run_id in runs_with_results(db, [name])]
        if len(run_ids) < 2:
            raise UserError("Name two runs or more, as in `tracker compare 1 2`.")
        found = comparison.compare(db, run_ids[:1], run_ids[1:], split, metric or (), one_by_one=True)
    elif a and b and not (names or experiment):
        found = comparison.compare(db, a, b, split, metric or ())
    else:
        raise UserError("Name two runs or more, as in `tracker compare 1 2`, or give seeds as --a 1,2,3 --b 4,5,6.")
    if show is None and form is Format.table:
        _print_overview(found)
        return
    columns, records = found.part(show or Part.metrics)
    print_rows(columns, ([record[name] for name in columns] for record in records), form)


def _print_overview(found: "Comparison") -> None:
    records = found.metrics()
    for number, contrast in enumerate(found.contrasts):
        groups = f" in {contrast.groups.count:,} groups" if contrast.groups.count < contrast.size else ""
        if number:
            print()
        print(f"{_side(contrast, 'a')}   {_side(contrast, 'b')}   on {contrast.size:,} {contrast.split} rows{groups}")
        _print_part("Parameters that differ", contrast.parameters(), ("parameter", "a", "b"))
        own = [record for record in records if record["runs_b"] == str(contrast.b)]
        columns = ("metric", "a", "b", "difference", "low", "high", "p_value", "p_holm", "test")
        _print_part(
            "b less a" if all(record["low"] is None for record in own) else "b less a, with 95% intervals", own, columns
        )
        if len(found.contrasts) == 1:
            _print_changes(contrast)


def _side(contrast: "Contrast", name: str) -> str:
    """Its runs, with their layers and marks, as in `a: 3 (layer 7 only; still improving)`."""
    layer, marks = contrast.caveats[f"layer_{name}"], contrast.caveats[f"marks_{name}"]
    caveats = "; ".join(filter(None, [layer and f"layer {layer} only", marks]))
    return f"{name}: {contrast.sides[f'runs_{name}']}" + (f" ({caveats})" if caveats else "")


def _print_changes(contrast: "Contrast") -> None:
    if changes := contrast.changes:
        moved = [record for record in changes.labels()[:_LABELS_SHOWN] if record["difference"]]
        _print_part("Labels that moved most, by F1", moved, ("label", "support", "a", "b", "difference"))
        counts = ", ".join(f"{len(rows):,} {change}" for change, rows in changes.rows.items())
        columns = ("change", "example", "label", "prediction_a", "prediction_b", "span1", "span2", "text")
        _print_part(f"Examples: {counts} (--show examples lists all)", changes.examples(_EXAMPLES_SHOWN), columns)


def _print_part(title: str, records: Iterable[dict[str, Any]], columns: Sequence[str]) -> None:
    def cut(value: Any) -> Any:
        return value[: _WIDEST_TEXT - 3] + "..." if isinstance(value, str) and len(value) > _WIDEST_TEXT else value

    if shown := [{name: cut(value) for name, value in record.items()} for record in records]:
        print(f"\n{title}")
        print_records(shown, Format.table, columns, columns)


@app.command("import")
def import_file(
    file: Annotated[Path, typer.Argument(help="A table or JSON lines, with example, label, prediction and score.")],
    experiment: Experiments = None,
    model: Annotated[str | None, typer.Option(help="What made them. Files of one model are its seeds.")] = None,
    seed: Annotated[int, typer.Option(help="With --model: which of its seeds this is.")] = 0,
    param: Annotated[list[str] | None, typer.Option(metavar="NAME=VALUE", help="Can be repeated.")] = None,
    dataset: Annotated[
        str | None,
        typer.Option(help="The registered data set whose examples these are.", autocompletion=completion.dataset_names),
    ] = None,
    split: Annotated[str, typer.Option(help="Of the rows that do not name theirs.")] = "test",
    form: FormatOption = Format.table,
) -> None:
    """Record another tool's predictions as a succeeded run, so that compare, summary and sql work on them."""
    from cli.waiting import report
    from tracker.runs.imported import import_predictions

    pairs = [text.partition("=") for text in param or ()]
    for name, is_pair, _ in pairs:
        if not is_pair:
            raise UserError(f"--param takes NAME=VALUE, such as --param lr=0.01, not '{name}'.")
    db, params = connect(), {name: value for name, _, value in pairs}
    run = import_predictions(db, file, split, model, dataset, seed, experiment or (), params)
    report(db, [run.run_id], form, reused=[run.run_id] * run.reused)
