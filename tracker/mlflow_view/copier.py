"""Copying runs from the database to MLflow. Copying again changes nothing, and a failure changes no run."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import sqlalchemy as sa

from tracker.database import Database
from tracker.errors import TrackerError, first_line
from tracker.files import replacing
from tracker.mlflow_view import connection, copy_state
from tracker.runs.queries import RunDetails, run_details
from tracker.schema.results import label_metrics, layer_metrics, metric_history, stored_artifacts
from tracker.schema.runs import runs
from tracker.settings import Settings

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run

RUN_TAG = "tracker.uuid"
_PROXIED = "mlflow-artifacts:/"
_STATUS = {
    "queued": "SCHEDULED",
    "running": "RUNNING",
    "succeeded": "FINISHED",
    "failed": "FAILED",
    "cancelled": "KILLED",
}
_MAX_VALUE_CHARACTERS = 5000
# Without it, the UI opens an experiment on its traces, not its runs.
_TRAINING_VIEW = {"mlflow.experimentKind": "custom_model_development"}

# A metric's points: step -> (value, milliseconds since 1970).
Series = dict[int, tuple[float, int]]


class MlflowCopier:
    def __init__(self, db: Database, holder: str) -> None:
        self._db, self._holder = db, holder

    @cached_property
    def _client(self) -> "MlflowClient":
        return connection.open_client(self._db.settings)

    def sync_pending(self, failed_too: bool = False, stopping: Callable[[], bool] = lambda: False) -> dict[int, str]:
        """Copy every run that MLflow is behind on. Gives each run tried, with the cause of its failure or ''."""
        outcomes: dict[int, str] = {}
        pending = copy_state.pending(self._db, failed_too)
        for position, run_id in enumerate(pending):
            if stopping():
                break
            try:
                self.sync(run_id)
                outcomes[run_id] = ""
            except TrackerError:
                raise
            # MLflow lets through the errors of whichever store or HTTP library is behind it.
            except Exception as error:
                cause = _cause(error)
                failed = pending[position:] if self.why_unusable(self._db.settings) else [run_id]
                copy_state.record_failure(self._db, cause, failed)
                outcomes |= dict.fromkeys(failed, cause)
                if len(failed) > 1:
                    break
        return outcomes

    def sync(self, run_id: int) -> None:
        client = self._client
        changes = copy_state.lock(self._db, run_id, self._holder)
        if changes is None:
            return
        copied = None
        try:
            details = run_details(self._db, run_id)
            copy = self._find_or_create(details)
            self._copy_values(details, copy)
            self._copy_files(details, copy)
            run, copy_id = details.run, copy.info.run_id
            if run["finished_at"]:
                client.set_terminated(copy_id, _STATUS[run["status"]], _milliseconds(run["finished_at"]))
            elif copy.info.status != _STATUS[run["status"]]:
                client.update_run(copy_id, _STATUS[run["status"]])
            copied = changes
        finally:
            copy_state.unlock(self._db, run_id, self._holder, copied)

    def notice_losses(self, where: str) -> None:
        """Mark the runs that this MLflow does not have, or has with another status, as it does if it is a new one."""
        from_database = self._db.rows(
            sa.select(*runs.c["id", "experiment", "status", "mlflow_run_id"]).where(runs.c.changes > 0)
        )
        try:
            held = {
                copy.info.run_id: copy.info.status
                for name in {run.experiment for run in from_database}
                for copy in self._copies_in(name)
            }
            self._client.search_experiments(max_results=1)
        except Exception as error:
            raise TrackerError(f"Cannot reach MLflow at {where}: {_cause(error)}. No result is lost.") from None
        copy_state.mark_behind(
            self._db, [run.id for run in from_database if held.get(run.mlflow_run_id) != _STATUS[run.status]]
        )

    @staticmethod
    def why_unusable(settings: Settings) -> str:
        """Empty if MLflow answers."""
        try:
            connection.open_client(settings).search_experiments(max_results=1)
        except Exception as error:
            return _cause(error)
        return ""

    def _copies_in(self, name: str) -> Iterator["Run"]:
        """Deleted ones too: a run that its user deleted in MLflow is not lost."""
        from mlflow.entities import ViewType

        experiment, token = self._client.get_experiment_by_name(name), None
        while experiment:
            page = self._client.search_runs([experiment.experiment_id], "", ViewType.ALL, page_token=token)
            yield from page
            if not (token := page.token):
                return

    def _experiment_id(self, name: str) -> str:
        from mlflow.exceptions import MlflowException

        client = self._client
        experiment = client.get_experiment_by_name(name)
        if experiment is None:
            # A location that names no folder, so that the home can be moved.
            movable = f"{_PROXIED}{hashlib.sha256(name.encode()).hexdigest()[:16]}"
            try:
                return client.create_experiment(
                    name, None if self._db.settings.mlflow_server else movable, _TRAINING_VIEW
                )
            except MlflowException:
                if (experiment := client.get_experiment_by_name(name)) is None:
                    raise
        # A deleted experiment keeps its name and takes no runs.
        if experiment.lifecycle_stage == "deleted":
            client.restore_experiment(experiment.experiment_id)
        return str(experiment.experiment_id)

    def _find_or_create(self, details: RunDetails) -> "Run":
        from mlflow.entities import ViewType

        client, run = self._client, details.run
        experiment_id = self._experiment_id(run["experiment"])
        # By tag, not by id: a copier can die between making a run and recording it, and MLflow may be a new one.
        found = list(client.search_runs([experiment_id], f"tags.`{RUN_TAG}` = '{run['uuid']}'", ViewType.ALL))
        if not found:
            started = _milliseconds(run["started_at"] or run["created_at"])
            found = [client.create_run(experiment_id, started, {RUN_TAG: run["uuid"]}, _run_name(run))]
        copies = {copy.info.run_id: copy for copy in found}
        kept = run["mlflow_run_id"]
        if kept not in copies:
            kept = copy_state.adopt(self._db, run["id"], kept, min(copies))
        for copy_id, extra in copies.items():
            if copy_id != kept and extra.info.lifecycle_stage == "active":
                client.delete_run(copy_id)
        copy = copies.get(kept) or client.get_run(kept)
        if copy.info.lifecycle_stage == "deleted":
            client.restore_run(kept)
        return copy

    def _copy_values(self, details: RunDetails, copy: "Run") -> None:
        from mlflow.entities import Metric, Param, RunTag

        run, copy_id = details.run, copy.info.run_id
        metrics = []
        for key, series in self._series(details).items():
            present = set()
            if key in copy.data.metrics:
                many = len(series) > 1
                present = {point.step for point in self._client.get_metric_history(copy_id, key)} if many else {*series}
            metrics += [Metric(key, value, at, step) for step, (value, at) in series.items() if step not in present]
        params = [
            Param(_key(name), value[:_MAX_VALUE_CHARACTERS])
            for name, value in details.params.items()
            if _key(name) not in copy.data.params
        ]
        facts = {
            **{name: run[name] for name in ("kind", "task", "dataset_version", "attempts", "error")},
            "run_id": run["id"],
            "experiments": ", ".join(details.experiments),
            **details.provenance,
        }
        wanted = {_key(f"tracker.{name}"): str(value or "")[:_MAX_VALUE_CHARACTERS] for name, value in facts.items()}
        wanted["mlflow.note.content"] = "\n\n".join(details.notes)[:_MAX_VALUE_CHARACTERS]
        tags = [RunTag(key, value) for key, value in wanted.items() if copy.data.tags.get(key, "") != value]
        if metrics or params or tags:
            self._client.log_batch(copy_id, metrics, params, tags, synchronous=True)

    def _series(self, details: RunDetails) -> dict[str, Series]:
        run_id = details.run["id"]
        series: dict[str, Series] = defaultdict(dict)
        for point in self._db.rows(sa.select(metric_history).where(metric_history.c.run_id == run_id)):
            series[_key(f"curve/{point.split}_{point.name}")][point.step] = point.value, _milliseconds(point.logged_at)
        if details.run["status"] != "succeeded":
            return series
        at = _milliseconds(details.run["finished_at"])
        for split, values in details.metrics.items():
            series |= {_key(f"{split}_{name}"): {0: (value, at)} for name, value in values.items()}
        for layer in details.layer_weights:
            series["layer_weight"][layer["layer"]] = layer["weight"], at
        by_layer = sa.select(layer_metrics).where(layer_metrics.c.run_id == run_id)
        for row in self._db.rows(by_layer):
            series[_key(f"{row.split}_by_layer/{row.name}")][row.layer] = row.value, at
        by_label = sa.select(label_metrics).where(label_metrics.c.run_id == run_id, label_metrics.c.name == "f1")
        for row in self._db.rows(by_label.order_by(label_metrics.c.split, label_metrics.c.label)):
            key = _key(f"{row.split}_label_f1/{re.sub(r'/|^[.]', '_', row.label)}")
            # PRP$ and PRP# come to the same key.
            while key in series:
                key += "_"
            series[key] = {0: (row.value, at)}
        return series

    def _copy_files(self, details: RunDetails, copy: "Run") -> None:
        if details.run["status"] != "succeeded":
            return
        settings, location = self._db.settings, str(copy.info.artifact_uri)
        small = sa.select(stored_artifacts.c.name, stored_artifacts.c.content).where(
            stored_artifacts.c.run_id == details.run["id"], stored_artifacts.c.content.is_not(None)
        )
        for name, content in self._db.rows(small):
            # A client that opens MLflow's database itself refuses to write to a proxied location.
            if location.startswith(_PROXIED) and not settings.mlflow_server:
                with replacing(connection.artifact_folder(settings) / location.removeprefix(_PROXIED) / name) as draft:
                    draft.write_bytes(content)
            else:
                with TemporaryDirectory() as folder:
                    Path(folder, name).write_bytes(content)
                    self._client.log_artifact(copy.info.run_id, str(Path(folder, name)))


def _run_name(run: dict[str, Any]) -> str:
    model = run["model"] and Path(run["model"]).name
    parts = (f"#{run['id']}", model or run["kind"], run["dataset"], run["options"], f"seed {run['seed']}")
    return " ".join(filter(None, parts))[:240]


def _key(name: str) -> str:
    """MLflow allows only letters, digits and a few marks in a key."""
    return re.sub(r"[^\w /.:-]", "_", name)[:240]


def _milliseconds(moment: datetime) -> int:
    return round(moment.replace(tzinfo=UTC).timestamp() * 1000)


def _cause(error: Exception) -> str:
    cause = first_line(error)
    return "the server does not answer" if "Max retries exceeded" in cause or "timeout" in cause else cause[:300]
