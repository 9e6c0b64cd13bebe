"""A paper's tables and figures, across runs."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from cli.options import ChosenRuns, Experiment
from cli.output import Format, PaperFormat, command_group, print_for_paper, print_json, print_rows
from tracker.analysis.papers import FIGURES, TABLES, Exhibit, make_figure, make_table, save_figure
from tracker.runs.local import connect
from tracker.runs.selection import runs_with_results
from tracker.text import say

app = command_group()

Select = Annotated[
    Literal["f1", "average_precision"] | None,
    typer.Option(help="Entailment: the dev metric that chooses a setting. By default, as submitted, or f1."),
]


def _listed(exhibits: dict[str, Exhibit]) -> str:
    return "\b\n" + "\n".join(f"{name}: {exhibit.about}" for name, exhibit in exhibits.items())


@app.command(epilog=_listed(TABLES))
def table(
    name: Annotated[str, typer.Argument(help="One of those listed below.", autocompletion=lambda: list(TABLES))],
    names: ChosenRuns = None,
    experiment: Experiment = None,
    select: Select = None,
    against: Annotated[
        list[str] | None,
        typer.Option(metavar="RUN", help="Entailment: test each row against this run. By default, the best on dev."),
    ] = None,
    form: Annotated[
        PaperFormat, typer.Option("--format", case_sensitive=False, help="csv and json give fractions, unrounded.")
    ] = PaperFormat.table,
) -> None:
    """Print a table across runs."""
    db = connect()
    run_ids, references = (runs_with_results(db, some or ()) for some in (names, against))
    grid = make_table(db, name, experiment, run_ids, select=select, against=references)
    if form in (PaperFormat.markdown, PaperFormat.latex):
        print_for_paper(grid, form)
        return
    say(grid.caption)
    if form is PaperFormat.json:
        print_json(grid.records())
    else:
        header, *rows = grid.as_numbers() if form is PaperFormat.csv else grid.as_text()
        print_rows(header, rows, Format(form))


@app.command(epilog=_listed(FIGURES))
def figure(
    name: Annotated[str, typer.Argument(help="One of those listed below.", autocompletion=lambda: list(FIGURES))],
    out: Annotated[Path, typer.Option(help="A .png, .pdf or .svg file.")],
    names: ChosenRuns = None,
    experiment: Experiment = None,
    select: Select = None,
) -> None:
    """Draw a figure across runs."""
    db = connect()
    save_figure(make_figure(db, name, experiment, runs_with_results(db, names or ()), select=select), out)
    say(f"Wrote {out}")


@app.command()
def report(
    out: Annotated[Path, typer.Option(help="An .html file.")] = Path("report.html"),
    names: ChosenRuns = None,
    experiment: Experiment = None,
) -> None:
    """Write one page with every study's tables, figures and pictures, and how to repeat each run. It works offline."""
    from tracker.analysis.report.page import write_report

    db = connect()
    write_report(db, out, experiment, runs_with_results(db, names or ()))
    say(f"Wrote {out}")
