"""Deleting runs: their rows, their files, and their copies in MLflow."""

import time
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from tracker.datasets import registry
from tracker.errors import UserError
from tracker.mlflow_view import copy_state
from tracker.mlflow_view.parents import Family
from tracker.runs import dispatch, lifecycle
from tracker.runs.artifact_store import ArtifactStore, run_folder
from tracker.runs.queries import check_runs, listed_ids
from tracker.schema import metadata
from tracker.schema.columns import one_of
from tracker.schema.mlflow_view import mlflow_parents, mlflow_removals
from tracker.schema.runs import runs
from tracker.storage.database import Database


def doomed_runs(db: Database, run_ids: Sequence[int], with_dependents: bool) -> list[int]:
    """What `delete_runs` would delete. It raises what that would."""
    check_runs(db, run_ids)
    with db.read() as connection:
        return [run["id"] for run in _doomed(connection, run_ids, with_dependents)]


def delete_runs(db: Database, run_ids: Sequence[int], with_dependents: bool = False) -> list[int]:
    """All of them or none. Whatever copies runs to MLflow then removes them there."""
    check_runs(db, run_ids)
    while (doomed := _delete_rows(db, run_ids, with_dependents)) is None:
        time.sleep(0.1)
    store = ArtifactStore(db)
    for run in doomed:
        store.remove(run_folder(run["id"], run["uuid"]))
    dispatch.keep_going(db)
    return [run["id"] for run in doomed]


def _doomed(connection: sa.Connection, run_ids: Sequence[int], with_dependents: bool) -> Sequence[Any]:
    family = sa.select(runs.c.id).where(one_of(runs.c.id, run_ids)).cte("family", recursive=True)
    family = family.union(sa.select(runs.c.id).join(family, runs.c.parent_id == family.c.id))
    wanted = sa.select(runs, copy_state.UNLOCKED.label("unlocked")).where(runs.c.id.in_(sa.select(family.c.id)))
    doomed = connection.execute(wanted.order_by(runs.c.id).with_for_update(of=runs)).mappings().all()
    named = set(run_ids)
    if not with_dependents and (dependents := [run for run in doomed if run["id"] not in named]):
        listed = listed_ids([f"{run['id']} ({run['kind']}, from {run['parent_id']})" for run in dependents])
        raise UserError(f"Nothing was deleted, since other runs build on these: {listed}. Add --with-dependents.")
    if running := [run["id"] for run in doomed if run["status"] == "running"]:
        raise UserError(f"Nothing was deleted, since these are running: {listed_ids(running)}. Cancel them first.")
    return doomed


def _delete_rows(db: Database, run_ids: Sequence[int], with_dependents: bool) -> Sequence[Any] | None:
    """None while one of them is being copied to MLflow, which would bring it back there."""
    with db.write(lock=lifecycle.QUEUEING) as connection:
        doomed = _doomed(connection, run_ids, with_dependents)
        if not all(run["unlocked"] for run in doomed):
            return None
        numbers = [run["id"] for run in doomed]
        for table in reversed(metadata.sorted_tables):
            if "run_id" in table.c:
                connection.execute(table.delete().where(one_of(table.c.run_id, numbers)))
        connection.execute(runs.delete().where(one_of(runs.c.id, numbers)))
        for run in doomed:
            _restore_replaced(connection, run)
        _tell_mlflow(db, connection, doomed)
        for dataset_id in {run["dataset_id"] for run in doomed} - {None}:
            registry.remove_if_imported_and_unused(db, connection, dataset_id)
    return doomed


def _restore_replaced(connection: sa.Connection, run: Any) -> None:
    """A run that a forced one took the place of gets it back, or its seed would be missing from every summary."""
    same = (runs.c[name].is_not_distinct_from(run[name]) for name in ("seed", "parent_id"))
    newest = sa.select(sa.func.max(runs.c.id)).where(runs.c.setting == run["setting"], *same, runs.c.identity.is_(None))
    if run["identity"]:
        connection.execute(runs.update().where(runs.c.id == newest.scalar_subquery()).values(identity=run["identity"]))


def _tell_mlflow(db: Database, connection: sa.Connection, doomed: Sequence[Any]) -> None:
    gone = {run["uuid"]: run["experiment"] for run in doomed if run["changes"]}
    for family in {family for run in doomed for family in Family.all_of(db, run)}:
        # Copying any one member brings the family's parent up to date.
        if left := connection.scalar(sa.select(sa.func.max(runs.c.id)).where(family.members)):
            connection.execute(runs.update().where(runs.c.id == left, runs.c.changes > 0).values(**lifecycle.CHANGED))
        elif connection.execute(mlflow_parents.delete().where(mlflow_parents.c.family == family.uuid)).rowcount:
            gone[family.uuid] = family.experiment
    connection.execute(mlflow_removals.delete().where(one_of(mlflow_removals.c.uuid, gone)))
    for uuid, experiment in gone.items():
        connection.execute(mlflow_removals.insert().values(uuid=uuid, experiment=experiment))
