"""A paper's tables and figures, across runs."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Literal

import typer

from cli.connect import connect
from cli.output import Format, command_group, print_json, print_rows, printable, say
from tracker.analysis.papers import FIGURES, TABLES, Exhibit, make_figure, make_table, save_figure

app = command_group()

Runs = Annotated[list[int] | None, typer.Argument(metavar="RUN", help="By default, every succeeded run.")]
Experiment = Annotated[str | None, typer.Option(help="Only the runs of this experiment.")]
Select = Annotated[
    Literal["f1", "average_precision"] | None,
    typer.Option(help="Entailment: the dev metric that chooses a setting. By default, as submitted, or f1."),
]


class TableFormat(StrEnum):
    table = "table"
    markdown = "markdown"
    latex = "latex"
    csv = "csv"
    json = "json"


def _listed(exhibits: dict[str, Exhibit]) -> str:
    return "\b\n" + "\n".join(f"{name}: {exhibit.about}" for name, exhibit in exhibits.items())


@app.command(epilog=_listed(TABLES))
def table(
    name: Annotated[str, typer.Argument(help="One of those listed below.")],
    run_ids: Runs = None,
    experiment: Experiment = None,
    select: Select = None,
    against: Annotated[
        list[int] | None,
        typer.Option(metavar="RUN", help="Entailment: test each row against this run. By default, the best on dev."),
    ] = None,
    form: Annotated[
        TableFormat, typer.Option("--format", case_sensitive=False, help="csv and json give fractions, unrounded.")
    ] = TableFormat.table,
) -> None:
    """Print a table across runs."""
    grid = make_table(connect(), name, experiment, run_ids or (), select=select, against=against)
    say(grid.caption)
    if form is TableFormat.json:
        print_json(grid.records())
    elif form in (TableFormat.markdown, TableFormat.latex):
        print(*map(printable, grid.as_markdown() if form is TableFormat.markdown else grid.as_latex()), sep="\n")
    else:
        header, *rows = grid.as_numbers() if form is TableFormat.csv else grid.as_text()
        print_rows(header, rows, Format(form))


@app.command(epilog=_listed(FIGURES))
def figure(
    name: Annotated[str, typer.Argument(help="One of those listed below.")],
    out: Annotated[Path, typer.Option(help="A .png, .pdf or .svg file.")],
    run_ids: Runs = None,
    experiment: Experiment = None,
    select: Select = None,
) -> None:
    """Draw a figure across runs."""
    save_figure(make_figure(connect(), name, experiment, run_ids or (), select=select), out)
    say(f"Wrote {out}")
