"""How the system is doing."""

import typer

from cli.output import Format, FormatOption, command_group, print_records, print_rows
from tracker.errors import TrackerError
from tracker.runs import roster
from tracker.runs.local import connect
from tracker.settings import Settings
from tracker.text import say

app = command_group()

_QUEUE = ("name", "queued", "running")
_WORKER = ("name", "device", "status", "queues", "run", "kind", "model", "dataset", "phase", "done", "total")


@app.command()
def status(form: FormatOption = Format.table) -> None:
    """Show the queues, and what each live worker is doing."""
    db = connect()
    queues, workers = roster.queue_lengths(db), roster.activity(db)
    if form is not Format.table:
        records = [{"type": "queue", **each} for each in queues] + [{"type": "worker", **each} for each in workers]
        print_records(records, form, ("type", *_QUEUE, *_WORKER[1:]))
    else:
        if queues:
            print_rows(("queue", *_QUEUE[1:]), [list(each.values()) for each in queues], form)
        print("" if queues else "Nothing is queued or running.")
        if workers:
            print_records([{**each, "worker": each["name"]} for each in workers], form, (), ("worker", *_WORKER[1:]))
        elif db.settings.broker_url:
            print("No worker is alive.")
    for remark in roster.unserved(db):
        say(remark)


@app.command()
def doctor(form: FormatOption = Format.table) -> None:
    """Check the database, schema, broker, MLflow, workers, device and disk."""
    from tracker.doctor import Finding, examine

    findings = list(examine(Settings.from_environment()))
    if form is Format.table:
        rows = [row for each in findings for row in [each[:3], *([("", "fix", each.fix)] if each.fix else [])]]
        print_rows(Finding._fields[:3], rows, form)
    else:
        print_rows(Finding._fields, findings, form)
    if any(each.status == "failed" for each in findings):
        raise typer.Exit(TrackerError.exit_status)
