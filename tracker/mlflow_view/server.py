"""Serving the home's MLflow copy."""

import os
import socket
import sys
import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

from tracker.errors import UserError
from tracker.mlflow_view import connection
from tracker.settings import Settings
from tracker.storage.sqlite_file import copy_with_log

LOOPBACK = "127.0.0.1"
_USUAL_PORTS = range(5000, 5020)


def free_port(asked: int | None) -> int:
    for port in [asked] if asked else _USUAL_PORTS:
        try:
            socket.create_server((LOOPBACK, port)).close()
        except OSError:
            continue
        return port
    raise UserError(f"Port {asked or _USUAL_PORTS[0]} is taken or not allowed. Choose another with --port.")


def start_page(settings: Settings) -> str:
    """The runs of the newest experiment. Left to itself, the UI opens on traces, of which there are none."""
    # The server says what is wrong with a store that cannot be opened.
    with suppress(Exception):
        newest = connection.open_client(settings).search_experiments(max_results=1, order_by=["creation_time DESC"])
        return f"#/experiments/{newest[0].experiment_id}/runs?workflowType=machine_learning"
    return ""


def readable_view(settings: Settings) -> Settings:
    """MLflow writes to its database even to read it, so a read-only home's is served from a copy."""
    if settings.mlflow_uri or os.access(settings.home, os.W_OK):
        return settings
    if not (original := settings.home / "mlflow" / "mlflow.db").is_file():
        raise UserError(f"{settings.home} is read-only, and has no copy in MLflow. Work in a copy of the home.")
    # It outlives this process, which becomes the server.
    copy = Path(tempfile.mkdtemp(prefix="tracker-ui-"), "mlflow")
    copy.mkdir()
    copy_with_log(original, copy)
    (copy / "artifacts").symlink_to(connection.artifact_folder(settings).resolve())
    return replace(settings, home=copy.parent)


def serve(settings: Settings, port: int) -> NoReturn:
    """Become MLflow's server, so that signals reach it directly."""
    if connection.names_our_database(settings):
        raise UserError(f"{connection.NOT_OUR_DATABASE}.")
    connection.prepare_environment()
    environment = os.environ | {
        # In the environment, since a command line, with any password in it, is visible to every user.
        "MLFLOW_BACKEND_STORE_URI": connection.tracking_uri(settings),
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        # The server would otherwise fetch a price list of hosted models.
        "MLFLOW_MODEL_CATALOG_URI": "",
        "MLFLOW_ENABLE_AI_GATEWAY": "false",
        "PYTHONSAFEPATH": "1",
    }
    options = ["--host", LOOPBACK, "--port", str(port), "--workers", "1", "--uvicorn-opts", "--log-level warning"]
    options += ["--artifacts-destination", connection.artifact_folder(settings).as_uri()]
    for descriptor in settings.descriptors:
        os.set_inheritable(descriptor, True)
    os.execve(sys.executable, [sys.executable, "-m", "mlflow", "server", *options], environment)
