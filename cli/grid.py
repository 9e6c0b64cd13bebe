"""`tracker grid`."""

import math
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cli.options import Experiment, Runs
from cli.output import Format, FormatOption, command_group, print_rows
from tracker.analysis.papers import save_figure
from tracker.runs.local import connect
from tracker.runs.selection import named_runs
from tracker.text import printable, say

if TYPE_CHECKING:
    from tracker.analysis.winograd.effects import ProblemGrid

app = command_group()

_NUMBERS_FIT = 12
# A terminal's 256-colour codes for each tenth, from red through white to blue.
_SHADES = (160, 167, 174, 217, 224, 189, 153, 111, 75, 33)


@app.command()
def grid(
    names: Runs = None,
    experiment: Experiment = None,
    problem: Annotated[str | None, typer.Option(metavar="KEY", help="By default, the most sensitive.")] = None,
    out: Annotated[Path | None, typer.Option(help="Draw it into a .png, .pdf or .svg file.")] = None,
    form: FormatOption = Format.table,
) -> None:
    """Show a problem's name-pair grid: the correct name on rows, the wrong one on columns."""
    from tracker.analysis.winograd.studies import problem_grid, run_with_grid

    db = connect()
    found = problem_grid(db, run_with_grid(db, named_runs(db, names or (), experiment), problem), problem)
    say(f"{found.problem.problem}: {found.problem.text}")
    say(found.caption)
    if out is not None:
        from tracker.analysis.winograd.drawing import grid_figure

        save_figure(grid_figure(found), out)
        say(f"Wrote {out}")
    if form is not Format.table:
        columns = ("problem", "correct_name", "wrong_name", "margin", "score", "exact", "marks")
        print_rows(columns, ((*record, found.marks) for record in found.records()), form)
    elif out is None:
        _print_matrix(found)


def _print_matrix(found: "ProblemGrid") -> None:
    names = [row.name for row in found.order]
    rows = list(zip(names, found.scores.tolist(), strict=True))
    if len(names) <= _NUMBERS_FIT:
        cells = ([name, *(None if math.isnan(score) else score for score in scores)] for name, scores in rows)
        print_rows(("correct \\ wrong", *names), cells, Format.table)
        return
    from rich.cells import set_cell_size

    say("A digit is the score's first decimal, so from 5 the model is right. A dot was not scored.")
    coloured = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    labels = [printable(name) for name in names]
    width = min(12, max(map(len, labels)))
    for place in range(width):
        print(" " * width, "".join(set_cell_size(label.rjust(width)[place], 2) for label in labels).rstrip())
    for label, (_, scores) in zip(labels, rows, strict=True):
        print(set_cell_size(label, width), "".join(_digit(score, coloured) for score in scores).rstrip())


def _digit(score: float, coloured: bool) -> str:
    if math.isnan(score):
        return ". "
    tenth = min(9, int(10 * score))
    return f"\x1b[30;48;5;{_SHADES[tenth]}m{tenth} \x1b[0m" if coloured else f"{tenth} "
