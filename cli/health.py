"""How the system is doing."""

import typer

from cli.output import Format, FormatOption, command_group, print_records, print_rows
from tracker.errors import TrackerError
from tracker.runs import roster
from tracker.runs.estimates import duration_text
from tracker.runs.local import connect
from tracker.settings import Settings
from tracker.text import say

app = command_group()

_QUEUE = ("name", "queued", "running")
_WORKER = ("name", "device", "status", "queues", "run", "kind", "model", "dataset", "phase", "done", "total")


@app.command()
def status(form: FormatOption = Format.table) -> None:
    """Show the queues, what each live worker is doing, and about how long each queue and phase has left."""
    db = connect()
    queues, workers = roster.queue_lengths(db), roster.activity(db)
    if form is not Format.table:
        records = [{"type": "queue", **each} for each in queues] + [{"type": "worker", **each} for each in workers]
        print_records(records, form, ("type", *_QUEUE, *_WORKER[1:], "seconds_left"))
    else:
        for record in (*queues, *workers):
            seconds = record.pop("seconds_left", None)
            record["left"] = None if seconds is None else duration_text(seconds)
        if queues:
            print_rows(("queue", *_QUEUE[1:], "left"), [list(each.values()) for each in queues], form)
        print("" if queues else "Nothing is queued or running.")
        if workers:
            print_records(
                [{**each, "worker": each["name"]} for each in workers], form, (), ("worker", *_WORKER[1:], "left")
            )
        elif db.settings.broker_url:
            print("No worker is alive.")
    for remark in roster.unserved(db):
        say(remark)


@app.command()
def doctor(form: FormatOption = Format.table) -> None:
    """Check the database, schema, broker, MLflow, workers, device, disk and models."""
    from tracker.doctor import Finding, examine

    findings = list(examine(Settings.from_environment()))
    if form is Format.table:
        rows = [row for each in findings for row in [each[:3], *([("", "fix", each.fix)] if each.fix else [])]]
        print_rows(Finding._fields[:3], rows, form)
    else:
        print_rows(Finding._fields, findings, form)
    if any(each.status == "failed" for each in findings):
        raise typer.Exit(TrackerError.exit_status)
