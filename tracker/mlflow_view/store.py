"""The calls to MLflow that runs and their parents share. Each can be repeated without harm."""

import hashlib
import re
import shutil
from collections.abc import Callable, Iterator, Mapping
from datetime import UTC, datetime
from functools import cached_property
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, TypeVar

from tracker.files import replacing
from tracker.mlflow_view import connection
from tracker.settings import Settings

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run

RUN_TAG = "tracker.uuid"
_PROXIED = "mlflow-artifacts:/"
_MAX_VALUE_CHARACTERS, _MAX_NAME_CHARACTERS = 5000, 240

# A metric's points: step -> (value, milliseconds since 1970).
Series = dict[int, tuple[float, int]]
T = TypeVar("T")


class MlflowStore:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    @cached_property
    def client(self) -> "MlflowClient":
        return connection.open_client(self._settings)

    def copies_in(self, experiment_name: str, uuid: str | None = None) -> Iterator["Run"]:
        """Deleted ones too: a run that its user deleted in MLflow is not lost."""
        if experiment := self.client.get_experiment_by_name(experiment_name):
            yield from self._search(experiment.experiment_id, uuid)

    def find_or_create(
        self,
        experiment_name: str,
        uuid: str,
        name: Callable[[], str],
        started: datetime,
        known: str | None,
        adopt: Callable[[str], str],
    ) -> "Run":
        """`known` is the id on record. `adopt` records another, and returns the one that stands."""
        client, experiment_id = self.client, self._experiment_id(experiment_name)
        # By tag, not by id: a copier can die between making a run and recording it, and MLflow may be a new one.
        found = list(self._search(experiment_id, uuid)) or [
            client.create_run(experiment_id, milliseconds(started), {RUN_TAG: uuid}, name()[:_MAX_NAME_CHARACTERS])
        ]
        copies = {copy.info.run_id: copy for copy in found}
        kept = known if known and known in copies else adopt(min(copies))
        for copy_id, extra in copies.items():
            if copy_id != kept and extra.info.lifecycle_stage == "active":
                client.delete_run(copy_id)
        copy = copies.get(kept) or client.get_run(kept)
        if copy.info.lifecycle_stage == "deleted":
            client.restore_run(kept)
        return copy

    def log(
        self, copy: "Run", series: Mapping[str, Series], params: Mapping[str, str], tags: Mapping[str, str]
    ) -> None:
        """Only what the copy lacks."""
        from mlflow.entities import Metric, Param, RunTag

        copy_id, held, points = copy.info.run_id, copy.data, []
        for name, own in series.items():
            present = set()
            if name in held.metrics and len(own) > 1:
                present = {point.step for point in self.client.get_metric_history(copy_id, name)}
            elif name in held.metrics:
                present = {step for step, (value, _) in own.items() if value == held.metrics[name]}
            points += [Metric(name, value, at, step) for step, (value, at) in own.items() if step not in present]
        params, tags = (
            {name: text[:_MAX_VALUE_CHARACTERS] for name, text in by_key(each).items()} for each in (params, tags)
        )
        new_params = [Param(name, text) for name, text in params.items() if name not in held.params]
        new_tags = [RunTag(name, text) for name, text in tags.items() if held.tags.get(name, "") != text]
        if points or new_params or new_tags:
            self.client.log_batch(copy_id, points, new_params, new_tags, synchronous=True)

    def put_file(self, copy: "Run", name: str, content: bytes) -> None:
        if folder := self._own_folder(copy):
            with replacing(folder / name) as draft:
                draft.write_bytes(content)
            return
        with TemporaryDirectory() as scratch:
            Path(scratch, name).write_bytes(content)
            self.client.log_artifact(copy.info.run_id, str(Path(scratch, name)))

    def retire(self, copy: "Run") -> None:
        """Remove a copy so that it is not found again, and a new one is made."""
        self.client.set_tag(copy.info.run_id, RUN_TAG, "retired")
        self.remove(copy)

    def remove(self, copy: "Run") -> None:
        """MLflow only hides a deleted run, so its files go first."""
        from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

        if folder := self._own_folder(copy):
            shutil.rmtree(folder.parent, ignore_errors=True)
        else:
            get_artifact_repository(copy.info.artifact_uri, connection.tracking_uri(self._settings)).delete_artifacts()
        if copy.info.lifecycle_stage == "active":
            self.client.delete_run(copy.info.run_id)

    def _own_folder(self, copy: "Run") -> Path | None:
        """A client that opens MLflow's database itself refuses to write to a proxied location."""
        location = str(copy.info.artifact_uri)
        if location.startswith(_PROXIED) and not self._settings.mlflow_server:
            return connection.artifact_folder(self._settings) / location.removeprefix(_PROXIED)
        return None

    def _search(self, experiment_id: str, uuid: str | None) -> Iterator["Run"]:
        from mlflow.entities import ViewType

        wanted, token = f"tags.`{RUN_TAG}` = '{uuid}'" if uuid else "", None
        while True:
            page = self.client.search_runs([experiment_id], wanted, ViewType.ALL, page_token=token)
            yield from page
            if not (token := page.token):
                return

    def _experiment_id(self, name: str) -> str:
        from mlflow.exceptions import MlflowException

        client = self.client
        experiment = client.get_experiment_by_name(name)
        if experiment is None:
            # A location that names no folder, so that the home can be moved.
            movable = f"{_PROXIED}{hashlib.sha256(name.encode()).hexdigest()[:16]}"
            try:
                location = None if self._settings.mlflow_server else movable
                return client.create_experiment(name, location, connection.TRAINING_VIEW)
            except MlflowException:
                if (experiment := client.get_experiment_by_name(name)) is None:
                    raise
        # A deleted experiment keeps its name and takes no runs.
        if experiment.lifecycle_stage == "deleted":
            client.restore_experiment(experiment.experiment_id)
        return str(experiment.experiment_id)


def _key(name: str) -> str:
    """MLflow allows only letters, digits and a few marks in a key, and it has to be a plain relative path."""
    allowed = re.sub(r"[^\w /.:-]", "_", name)[:_MAX_NAME_CHARACTERS]
    return re.sub(r"(^|(?<=/))[./]|/$|^$", "_", re.sub("/(?=/)", "_", allowed))


def by_key(named: Mapping[str, T]) -> dict[str, T]:
    """Names that come to one key, as PRP$ and PRP# do, are numbered from the second on."""
    keyed: dict[str, T] = {}
    for name in sorted(named, key=lambda name: (_key(name) != name, name)):
        numbered = (_key(name) + f"_{number}" * (number > 1) for number in count(1))
        keyed[next(each for each in numbered if each not in keyed)] = named[name]
    return keyed


def milliseconds(moment: datetime) -> int:
    return round(moment.replace(tzinfo=UTC).timestamp() * 1000)
