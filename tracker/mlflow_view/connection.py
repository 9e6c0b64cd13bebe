"""Where MLflow keeps things, and the environment that keeps it quiet, private and quick to give up."""

import os
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import sqlalchemy as sa

from tracker.files import locked, replacing
from tracker.schema.datasets import stored_examples
from tracker.settings import Settings

if TYPE_CHECKING:
    from mlflow import MlflowClient

NOT_OUR_DATABASE = "MLFLOW_TRACKING_URI names tracker's own database. Give MLflow another, or unset it"
HOST_NOT_ALLOWED = "It does not know the name by which it was reached: add that to its --allowed-hosts"
# Without it, the UI opens an experiment on its traces, not its runs.
TRAINING_VIEW = {"mlflow.experimentKind": "custom_model_development"}
_ALWAYS = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_DISABLE_AGENT_HINT": "true"}
_UNLESS_SET = {
    # Left alone, one call to a dead server stalls for minutes. The copy is tried again anyway.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "15",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_LOGGING_LEVEL": "ERROR",
}


def prepare_environment() -> None:
    """Call before importing mlflow, which reads some of these at once."""
    os.environ.update({**_UNLESS_SET, **os.environ, **_ALWAYS})


def tracking_uri(settings: Settings) -> str:
    return settings.mlflow_uri or _sqlite_uri(_database_file(settings))


def artifact_folder(settings: Settings) -> Path:
    """With no server, figures are written straight into the folder that `tracker ui` serves."""
    return settings.home / "mlflow" / "artifacts"


def open_client(settings: Settings) -> "MlflowClient":
    prepare_environment()
    from mlflow import MlflowClient

    if names_our_database(settings):
        # As MLflow's own errors, it fails the copy and nothing else.
        raise ValueError(NOT_OUR_DATABASE)
    with locked(settings.home / "mlflow.lock"):
        if not settings.mlflow_uri and not _database_file(settings).exists():
            _create_database(_database_file(settings))
        return MlflowClient(tracking_uri(settings))


def names_our_database(settings: Settings) -> bool:
    """MLflow would make its tables among ours, and then neither program could open the database."""
    uri = settings.mlflow_uri or ""
    # One that cannot be opened is MLflow's to make, or to complain of.
    with suppress(sa.exc.SQLAlchemyError, ImportError, ValueError):
        if uri.startswith(("sqlite", "postgresql")):
            return sa.inspect(sa.create_engine(uri, poolclass=sa.NullPool)).has_table(stored_examples.name)
    return False


def _create_database(path: Path) -> None:
    """MLflow's migrations are not atomic, and a database left half made by a kill could never be opened."""
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    with replacing(path) as draft:
        SqlAlchemyStore(_sqlite_uri(draft), "mlflow-artifacts:/").engine.dispose()


def _database_file(settings: Settings) -> Path:
    return settings.home / "mlflow" / "mlflow.db"


def _sqlite_uri(path: Path) -> str:
    return "sqlite:///" + str(path).replace("%", "%25").replace("?", "%3F")
