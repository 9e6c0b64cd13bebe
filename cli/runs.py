"""Looking at runs and steering them."""

import sys
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict
from typing import Annotated, Any

import typer

from cli.options import Detach, Experiment, Priority, Runs, TimeLimit
from cli.output import Format, FormatOption, command_group, print_json, print_rows, table_cell
from cli.waiting import print_runs, report, show_progress
from tracker.errors import Unreachable, UserError
from tracker.runs import dispatch, following, lifecycle, roster
from tracker.runs.local import connect
from tracker.runs.logs import read_log
from tracker.runs.queries import LISTED, RunDetails, failed_runs, list_runs, listed_ids, shown_details
from tracker.runs.queues import Terms
from tracker.runs.selection import named_runs
from tracker.runs.watch import wait_for_removals, watch
from tracker.storage.database import Database
from tracker.text import printable, say

app = command_group()


@app.command()
def runs(
    names: Runs = None,
    status: Annotated[str | None, typer.Option(help=", ".join(lifecycle.STATUSES))] = None,
    experiment: Experiment = None,
    form: FormatOption = Format.table,
) -> None:
    """List runs, oldest first."""
    db = connect()
    records = list_runs(db, named_runs(db, names, experiment) if names else None, status, experiment)
    for remark in roster.unserved(db):
        say(remark)
    print_runs(records, form, ("id", "status", "kind", "experiment"), ("replaced_by", "created_at"))


@app.command()
def show(names: Runs = None, experiment: Experiment = None, form: FormatOption = Format.table) -> None:
    """Show runs' parameters, provenance and results."""
    db = connect()
    shown = [shown_details(db, run_id) for run_id in named_runs(db, names or (), experiment)]
    if form is Format.json:
        print_json([_own_fields(each) | {k: v for k, v in asdict(each).items() if k != "run"} for each in shown])
    elif len(shown) == 1:
        print_rows(("part", "name", "value"), _parts(shown[0], form), form)
    else:
        rows = ((each.run["id"], *row) for each in shown for row in _parts(each, form))
        print_rows(("run_id", "part", "name", "value"), rows, form)


def _own_fields(details: RunDetails) -> dict[str, Any]:
    return {name: details.run[name] for name in (*LISTED, "time_limit", "worker", "phase", "done", "total")}


def _parts(details: RunDetails, form: Format) -> list[tuple[str, str, Any]]:
    own = _own_fields(details) | {"experiment": ", ".join(details.experiments), "marks": details.marks}
    rows: list[tuple[str, str, Any]] = [("run", name, value) for name, value in own.items() if value not in (None, "")]
    rows += [("parameter", *item) for item in details.params.items()]
    rows += [("provenance", *item) for item in details.provenance.items()]
    rows += [(f"{split} metric", *item) for split, values in details.metrics.items() for item in values.items()]
    rows += [("layer weight", layer["layer_name"], layer["weight"]) for layer in details.layer_weights]
    rows += [("artifact", name, f"{size:,} bytes") for name, size in details.artifacts.items()]
    rows += [("note", "", note) for note in details.notes]
    if form is not Format.table:
        return rows
    return [
        (part, name, table_cell(value.partition("\n")[0] if name == "error" else value)) for part, name, value in rows
    ]


@app.command()
def logs(
    names: Runs = None,
    experiment: Experiment = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until the runs end.")] = False,
) -> None:
    """Print what runs printed, and what became of each attempt. With several, each line begins with its run."""
    db = connect()
    run_ids = named_runs(db, names or (), experiment)
    last_entries = dict.fromkeys(run_ids, 0)

    def print_news(some: Iterable[int]) -> None:
        for run_id in some:
            prefix = f"{run_id}: " if len(run_ids) > 1 else ""
            last_entries[run_id] = _print_log(db, run_id, last_entries[run_id], prefix)

    print_news(run_ids)
    unfinished = set(run_ids)
    for states in watch(db, run_ids) if follow else ():
        with suppress(Unreachable):
            print_news(sorted(unfinished - {state.id for state in states if state.status == "queued"}))
            unfinished = {state.id for state in states}


def _print_log(db: Database, run_id: int, after: int, prefix: str) -> int:
    for entry, text in read_log(db, run_id, after):
        print(prefix + printable(text, keep="\n\t").replace("\n", f"\n{prefix}"), flush=True)
        after = entry
    return after


@app.command()
def wait(names: Runs = None, experiment: Experiment = None, form: FormatOption = Format.table) -> None:
    """Wait for runs to end. Ctrl-C leaves them going."""
    db = connect()
    run_ids = named_runs(db, names or (), experiment)
    for remark in roster.unserved(db, run_ids):
        say(remark)
    following.follow(db, run_ids, show_progress)
    report(db, run_ids, form)


@app.command()
def cancel(names: Runs = None, experiment: Experiment = None, form: FormatOption = Format.table) -> None:
    """Stop queued or running runs."""
    db = connect()
    run_ids = named_runs(db, names or (), experiment)
    _say_unchanged(db, run_ids, lifecycle.cancel(db, run_ids))
    dispatch.keep_going(db)
    print_runs(list_runs(db, run_ids), form, ("id", "status"), ())


@app.command()
def retry(
    names: Runs = None,
    failed: Annotated[bool, typer.Option("--failed", help="Retry every failed run, or an experiment's.")] = False,
    experiment: Experiment = None,
    priority: Priority = None,
    time_limit: TimeLimit = None,
    detach: Detach = False,
    form: FormatOption = Format.table,
) -> None:
    """Queue failed or cancelled runs again, and wait for them. Each resumes from its checkpoint."""
    if (names and failed) or not (names or failed or experiment):
        raise UserError("Name the runs to retry, or give --failed or an --experiment.")
    db = connect()
    chosen = named_runs(db, names, experiment) if names else failed_runs(db, experiment, cancelled_too=not failed)
    retried = dispatch.retry(db, chosen, Terms(None, priority, time_limit))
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
    names: Runs = None,
    experiment: Experiment = None,
    models_only: Annotated[
        bool, typer.Option("--models-only", help="Only their trained models and checkpoints. Results stay.")
    ] = False,
    with_dependents: Annotated[
        bool, typer.Option("--with-dependents", help="Also the runs that build on them.")
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first. Only a terminal is asked.")] = False,
    form: FormatOption = Format.table,
) -> None:
    """Delete runs for good, with their results, files and copies in MLflow."""
    from tracker.runs.deletion import delete_runs, doomed_runs, drop_models

    db = connect()
    run_ids = named_runs(db, names or (), experiment)
    if models_only:
        run_ids = doomed_runs(db, run_ids, True) if with_dependents else run_ids
        _confirm(f"Delete the models of run(s) {listed_ids(run_ids)} for good?", yes)
        say(f"Deleted the models and checkpoints of {len(dropped := drop_models(db, run_ids))} run(s).")
        print_runs(list_runs(db, dropped), form, ("id", "kind", "experiment"), ())
        return
    doomed = doomed_runs(db, run_ids, with_dependents)
    records = list_runs(db, doomed)
    _confirm(f"Delete run(s) {listed_ids(doomed)} for good?", yes)
    say(f"Deleted {len(delete_runs(db, doomed))} run(s), with their results and files.")
    if cause := wait_for_removals(db):
        say(f"MLflow still shows them: {cause}. `tracker sync` removes them there.")
    print_runs(records, form, ("id", "kind", "experiment"), ())


def _confirm(question: str, yes: bool) -> None:
    if not yes and sys.stdin.isatty():
        typer.confirm(question, abort=True, err=True)


def _say_unchanged(db: Database, asked: list[int], changed: list[int]) -> None:
    by_status = defaultdict(list)
    for record in list_runs(db, list(set(asked) - set(changed))):
        by_status[record["status"]].append(record["id"])
    for status, (first, *others) in by_status.items():
        many = f"Runs {listed_ids([first, *others])} are left as they are: their"
        say(f"{many if others else f'Run {first} is left as it is: its'} status is {status}.")
