"""Looking at runs and steering them."""

import sys
from contextlib import suppress
from dataclasses import asdict
from typing import Annotated, Any

import typer

from cli.options import Detach, Experiment, Run, Runs
from cli.output import Format, FormatOption, command_group, print_json, print_rows, table_cell
from cli.waiting import print_runs, report, show_progress
from tracker.errors import Unreachable, UserError
from tracker.runs import dispatch, following, lifecycle, roster
from tracker.runs.local import connect
from tracker.runs.logs import read_log
from tracker.runs.queries import LISTED, check_runs, failed_runs, list_runs, listed_ids, run_details
from tracker.runs.watch import wait_for_removals, watch
from tracker.storage.database import Database
from tracker.text import printable, say

app = command_group()


@app.command()
def runs(
    status: Annotated[str | None, typer.Option(help=", ".join(lifecycle.STATUSES))] = None,
    experiment: Experiment = None,
    form: FormatOption = Format.table,
) -> None:
    """List runs, oldest first."""
    records = list_runs(connect(), status=status, experiment=experiment)
    print_runs(records, form, ("id", "status", "kind", "experiment"), ("created_at",))


@app.command()
def show(run_id: Run, form: FormatOption = Format.table) -> None:
    """Show a run's parameters, provenance and results."""
    details = run_details(connect(), run_id)
    own = {name: details.run[name] for name in (*LISTED, "worker", "phase", "done", "total")}
    if form is Format.json:
        print_json([own | {name: value for name, value in asdict(details).items() if name != "run"}])
        return
    own |= {"experiment": ", ".join(details.experiments), "marks": details.marks}
    rows: list[tuple[str, str, Any]] = [("run", name, value) for name, value in own.items() if value not in (None, "")]
    rows += [("parameter", *item) for item in details.params.items()]
    rows += [("provenance", *item) for item in details.provenance.items()]
    rows += [(f"{split} metric", *item) for split, values in details.metrics.items() for item in values.items()]
    rows += [("layer weight", layer["layer_name"], layer["weight"]) for layer in details.layer_weights]
    rows += [("artifact", name, f"{size:,} bytes") for name, size in details.artifacts.items()]
    rows += [("note", "", note) for note in details.notes]
    if form is Format.table:
        rows = [
            (part, name, table_cell(value.partition("\n")[0] if name == "error" else value))
            for part, name, value in rows
        ]
    print_rows(("part", "name", "value"), rows, form)


@app.command()
def logs(
    run_id: Run, follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until the run ends.")] = False
) -> None:
    """Print what a run printed, and what became of each attempt."""
    db = connect()
    check_runs(db, [run_id])
    after = _print_log(db, run_id, 0)
    if follow:
        for _ in watch(db, [run_id]):
            with suppress(Unreachable):
                after = _print_log(db, run_id, after)


def _print_log(db: Database, run_id: int, after: int) -> int:
    for entry, text in read_log(db, run_id, after):
        print(printable(text, keep="\n\t"), flush=True)
        after = entry
    return after


@app.command()
def wait(run_ids: Runs, form: FormatOption = Format.table) -> None:
    """Wait for runs to end. Ctrl-C leaves them going."""
    db = connect()
    check_runs(db, run_ids)
    for remark in roster.unserved(db, run_ids):
        say(remark)
    following.follow(db, run_ids, show_progress)
    report(db, run_ids, form)


@app.command()
def cancel(run_ids: Runs, form: FormatOption = Format.table) -> None:
    """Stop queued or running runs."""
    db = connect()
    check_runs(db, run_ids)
    _say_unchanged(db, run_ids, lifecycle.cancel(db, run_ids))
    dispatch.keep_going(db)
    print_runs(list_runs(db, run_ids), form, ("id", "status"), ())


@app.command()
def retry(
    run_ids: Annotated[list[int] | None, typer.Argument(metavar="[RUN...]")] = None,
    failed: Annotated[bool, typer.Option("--failed", help="Retry every failed run.")] = False,
    experiment: Annotated[str | None, typer.Option(help="With --failed: only in this experiment.")] = None,
    detach: Detach = False,
    form: FormatOption = Format.table,
) -> None:
    """Queue failed or cancelled runs again, and wait for them. Each resumes from its checkpoint."""
    if bool(run_ids) == failed:
        raise UserError("Name the runs to retry, or give --failed.")
    db = connect()
    chosen = run_ids or failed_runs(db, experiment)
    check_runs(db, chosen)
    retried = dispatch.retry(db, chosen)
    if not chosen:
        say("No run has failed.")
    _say_unchanged(db, chosen, retried)
    shown = sorted({*chosen, *retried})
    dispatch.announce(db, shown)
    if detach:
        print_runs(list_runs(db, shown), form, ("id", "status"), ())
    else:
        following.follow(db, shown, show_progress)
        report(db, shown, form)


@app.command()
def delete(
    run_ids: Runs,
    with_dependents: Annotated[
        bool, typer.Option("--with-dependents", help="Also the runs that build on them.")
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first. Only a terminal is asked.")] = False,
    form: FormatOption = Format.table,
) -> None:
    """Delete runs for good, with their results, files and copies in MLflow."""
    from tracker.runs.deletion import delete_runs, doomed_runs

    db = connect()
    doomed = doomed_runs(db, run_ids, with_dependents)
    records = list_runs(db, doomed)
    if not yes and sys.stdin.isatty():
        typer.confirm(f"Delete run(s) {listed_ids(doomed)} for good?", abort=True, err=True)
    say(f"Deleted {len(delete_runs(db, doomed))} run(s), with their results and files.")
    if cause := wait_for_removals(db):
        say(f"MLflow still shows them: {cause}. `tracker sync` removes them there.")
    print_runs(records, form, ("id", "kind", "experiment"), ())


def _say_unchanged(db: Database, asked: list[int], changed: list[int]) -> None:
    for record in list_runs(db, list(set(asked) - set(changed))):
        say(f"Run {record['id']} is left as it is: its status is {record['status']}.")
