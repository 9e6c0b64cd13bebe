"""Getting results out."""

from pathlib import Path
from typing import Annotated

import typer

from cli.options import ChosenRuns, Experiment, Metrics, Run
from cli.output import Format, FormatOption, PaperFormat, command_group, print_for_paper, print_rows
from tracker.analysis.summary import summarise
from tracker.errors import UserError
from tracker.runs.artifacts import export_artifact
from tracker.runs.local import connect
from tracker.runs.marks import explain_marks
from tracker.runs.queries import run_details
from tracker.storage.query import read_only_query
from tracker.text import say

app = command_group()


@app.command()
def artifacts(
    run_id: Run,
    name: Annotated[str | None, typer.Argument(help="Leave it out to list them.")] = None,
    out: Annotated[Path | None, typer.Option(help="Where to write it. By default, its name, here.")] = None,
    form: FormatOption = Format.table,
) -> None:
    """List a run's files, or write one out."""
    if name is not None:
        say(f"Wrote {export_artifact(connect(), run_id, name, out)}")
    elif out is not None:
        raise UserError(f"--out needs the name of an artifact. `tracker artifacts {run_id}` lists them.")
    else:
        sizes = run_details(connect(), run_id).artifacts
        print_rows(("run_id", "name", "bytes"), [(run_id, *item) for item in sizes.items()], form)


@app.command(context_settings={"ignore_unknown_options": True})
def sql(query: str, form: FormatOption = Format.table) -> None:
    """Run one read-only SQL query."""
    with read_only_query(connect(), query) as (columns, rows):
        print_rows(columns, rows, form)


@app.command()
def summary(
    run_ids: ChosenRuns = None,
    experiment: Experiment = None,
    split: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Only this split. Can be repeated.")] = None,
    metric: Metrics = None,
    form: Annotated[
        PaperFormat, typer.Option("--format", case_sensitive=False, help="markdown and latex give a row a setting.")
    ] = PaperFormat.table,
) -> None:
    """Mean, standard deviation and n over seeds, with a column for whatever else differs between runs."""
    found = summarise(connect(), experiment, split or (), metric or (), run_ids or ())
    if form in (PaperFormat.markdown, PaperFormat.latex):
        print_for_paper(found.table(every_metric=bool(metric)), form)
        return
    if not any(found.samples):
        say("There are no succeeded runs to summarise.")
    if form is PaperFormat.table and any(found.marks):
        say(explain_marks(found.marks))
    columns = found.brief_columns if form is PaperFormat.table else found.columns
    print_rows(columns, found.rows(columns), Format(form))
