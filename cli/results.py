"""Getting results out."""

from pathlib import Path
from typing import Annotated

import typer

from cli import completion
from cli.options import ChosenRuns, Experiment, Metrics
from cli.output import Format, FormatOption, PaperFormat, command_group, print_for_paper, print_rows
from tracker.analysis.summary import summarise
from tracker.errors import UserError
from tracker.runs.artifacts import export_artifact, export_from_each
from tracker.runs.local import connect
from tracker.runs.marks import explain_marks
from tracker.runs.queries import run_details
from tracker.runs.selection import is_run_list, named_runs, runs_with_results, say_what_is_left_out
from tracker.storage.query import read_only_query
from tracker.text import say

app = command_group()


@app.command()
def artifacts(
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[RUN]... [NAME]", help="Leave NAME out to list them.", autocompletion=completion.run_ids
        ),
    ] = None,
    experiment: Experiment = None,
    out: Annotated[
        Path | None,
        typer.Option(help="Where to write it. By default, its name, here. Of several runs, a folder for each."),
    ] = None,
    form: FormatOption = Format.table,
) -> None:
    """List runs' files, or write one out."""
    names = list(words or ())
    has_name = names and (experiment is not None or (len(names) > 1 and not is_run_list(names[-1])))
    name, db = names.pop() if has_name else None, connect()
    run_ids = named_runs(db, names, experiment)
    if name is None and out is not None:
        raise UserError(f"--out needs the name of an artifact. `tracker artifacts {run_ids[0]}` lists them.")
    if name is None:
        sizes = ((run_id, *item) for run_id in run_ids for item in run_details(db, run_id).artifacts.items())
        print_rows(("run_id", "name", "bytes"), sizes, form)
    elif len(run_ids) == 1:
        say(f"Wrote {export_artifact(db, run_ids[0], name, out)}")
    else:
        for path in export_from_each(db, run_ids, name, out or Path()):
            say(f"Wrote {path}")


@app.command(context_settings={"ignore_unknown_options": True})
def sql(query: str, form: FormatOption = Format.table) -> None:
    """Run one read-only SQL query."""
    with read_only_query(connect(), query) as (columns, rows):
        print_rows(columns, rows, form)


@app.command()
def summary(
    names: ChosenRuns = None,
    experiment: Experiment = None,
    split: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Only this split. Can be repeated.")] = None,
    metric: Metrics = None,
    form: Annotated[
        PaperFormat, typer.Option("--format", case_sensitive=False, help="markdown and latex give a row a setting.")
    ] = PaperFormat.table,
) -> None:
    """Mean, standard deviation and n over seeds, with a column for whatever else differs between runs."""
    db = connect()
    run_ids = runs_with_results(db, names or ())
    found = summarise(db, experiment, split or (), metric or (), run_ids)
    say_what_is_left_out(db, experiment, run_ids)
    if form in (PaperFormat.markdown, PaperFormat.latex):
        print_for_paper(found.table(every_metric=bool(metric)), form)
        return
    if not any(found.samples):
        say("There are no succeeded runs to summarise.")
    if form is PaperFormat.table and any(found.marks):
        say(explain_marks(found.marks))
    columns = found.brief_columns if form is PaperFormat.table else found.columns
    print_rows(columns, found.rows(columns), Format(form))
