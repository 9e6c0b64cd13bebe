"""The MLflow view."""

from typing import Annotated

import typer

from cli.output import command_group
from tracker.errors import TrackerError
from tracker.mlflow_view import repair, server
from tracker.runs.local import connect
from tracker.text import say

app = command_group()


@app.command()
def ui(
    port: Annotated[int | None, typer.Option(min=1, max=65535, help="By default, the first free from 5000.")] = None,
) -> None:
    """Show the runs in MLflow, on this machine only."""
    db = connect()
    if address := repair.lab_server(db):
        say(f"The runs are on your MLflow server: {address}")
        return
    port = server.free_port(port)
    try:
        repair.bring_up_to_date(db)
    except TrackerError as error:
        say(str(error))
    settings = server.readable_view(db.settings)
    say(f"Starting MLflow at http://{server.LOOPBACK}:{port}/{server.start_page(settings)} (Ctrl-C stops it)")
    server.serve(settings, port)


@app.command()
def sync() -> None:
    """Bring MLflow up to date. Workers do this by themselves after an outage."""
    synced = repair.bring_up_to_date(connect())
    say(f"MLflow is up to date: copied {synced.runs} run(s) and {synced.models} model file(s).")
