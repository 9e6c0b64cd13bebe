"""Deleting runs with their rows, files and copies in MLflow; or only their models; or only what no run refers to."""

import time
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa

from tracker.datasets import registry
from tracker.errors import DiskFull, UserError
from tracker.mlflow_view import copy_state
from tracker.mlflow_view.parents import note_departures
from tracker.runs import dispatch, lifecycle, replacement
from tracker.runs.artifact_store import ArtifactStore, run_folder
from tracker.runs.artifacts import MODEL_DROPPED
from tracker.runs.queries import check_runs, listed_ids
from tracker.schema import metadata
from tracker.schema.columns import one_of
from tracker.schema.datasets import datasets
from tracker.schema.results import stored_artifacts
from tracker.schema.runs import checkpoints, run_provenance, runs
from tracker.storage import compaction, sqlite_file
from tracker.storage.database import Database, bulk_insert

_TABLES_OF_RUNS = [table for table in reversed(metadata.sorted_tables) if "run_id" in table.c]
_PARTLY_DELETED = "It was being deleted in steps, as the disk was full. Delete it again."


def doomed_runs(db: Database, run_ids: Sequence[int], with_dependents: bool) -> list[int]:
    """What `delete_runs` would delete. It raises what that would."""
    check_runs(db, run_ids)
    with db.read() as connection:
        return [run["id"] for run in _doomed(connection, run_ids, with_dependents)]


def delete_runs(db: Database, run_ids: Sequence[int], with_dependents: bool = False) -> list[int]:
    """All of them or none, unless the disk is too full for that. Whatever copies runs to MLflow removes them there."""
    check_runs(db, run_ids)
    was_full = db.is_sqlite and sqlite_file.is_disk_full(db.path)
    with db.spare_room():
        try:
            doomed = _delete_rows(db, run_ids, with_dependents)
        except DiskFull:
            _hollow_out(db, run_ids, with_dependents)
            doomed = _delete_rows(db, run_ids, with_dependents)
        for run in doomed:
            ArtifactStore(db).remove(run_folder(run["id"], run["uuid"]))
        if was_full:
            with db.explaining_errors():
                sqlite_file.give_back_pages(db.path)
    dispatch.keep_going(db)
    return [run["id"] for run in doomed]


def drop_models(db: Database, run_ids: Sequence[int]) -> list[int]:
    """Remove the runs' models and checkpoints, and keep their results. Returns the runs that had any."""
    check_runs(db, run_ids)
    models = one_of(stored_artifacts.c.run_id, run_ids) & stored_artifacts.c.location.is_not(None)
    with db.spare_room():
        with db.write(lock=lifecycle.QUEUEING) as connection:
            family = _with_descendants(connection, run_ids)
            if busy := [run["id"] for run in family if run["status"] in lifecycle.UNFINISHED]:
                raise UserError(f"No model was dropped, since these runs have yet to use them: {listed_ids(busy)}.")
            dropped = connection.scalars(
                stored_artifacts.delete().where(models).returning(stored_artifacts.c.run_id)
            ).all()
            when = f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S}"
            bulk_insert(connection, run_provenance, ((run_id, MODEL_DROPPED, when) for run_id in dropped))
            resumable = checkpoints.delete().where(one_of(checkpoints.c.run_id, run_ids))
            had_any = {*dropped, *connection.scalars(resumable.returning(checkpoints.c.run_id))}
        for run in (run for run in family if run["id"] in had_any):
            ArtifactStore(db).remove(run_folder(run["id"], run["uuid"]))
    return sorted(had_any)


def remove_leftovers(db: Database) -> int:
    """Remove the files that ended runs left and no row refers to, and return their number."""
    store = ArtifactStore(db)
    # One home may serve several databases, so a folder of an unknown run may well be another's.
    in_home = {str(path.relative_to(store.folder)) for path in store.folder.glob("*/*/*")}
    elsewhere = {*store.in_database(), *store.uploaded()}
    with db.read() as connection:
        # One statement, so that a run that starts or ends meanwhile is seen with the files that it has then.
        described = sa.select(
            runs.c.id, runs.c.uuid, runs.c.status, stored_artifacts.c.location, checkpoints.c.location
        )
        of_model = (stored_artifacts.c.run_id == runs.c.id) & stored_artifacts.c.location.is_not(None)
        rows = connection.execute(
            described.outerjoin(stored_artifacts, of_model).outerjoin_from(runs, checkpoints)
        ).all()
    is_running = {run_folder(run_id, uuid): status == "running" for run_id, uuid, status, *_ in rows}
    needed = {location for row in rows for location in row[3:]}
    leftovers = [
        location
        for location in (in_home | elsewhere) - needed
        if not is_running.get(location.partition("/")[0], location not in elsewhere)
    ]
    for location in leftovers:
        store.remove(location)
    return len(leftovers)


def _with_descendants(connection: sa.Connection, run_ids: Sequence[int]) -> Sequence[Any]:
    family = sa.select(runs.c.id).where(one_of(runs.c.id, run_ids)).cte("family", recursive=True)
    family = family.union(sa.select(runs.c.id).join(family, runs.c.parent_id == family.c.id))
    wanted = sa.select(runs, copy_state.UNLOCKED.label("unlocked")).where(runs.c.id.in_(sa.select(family.c.id)))
    return connection.execute(wanted.order_by(runs.c.id).with_for_update(of=runs)).mappings().all()


def _doomed(connection: sa.Connection, run_ids: Sequence[int], with_dependents: bool) -> Sequence[Any]:
    doomed, named = _with_descendants(connection, run_ids), set(run_ids)
    if not with_dependents and (dependents := [run for run in doomed if run["id"] not in named]):
        listed = listed_ids([f"{run['id']} ({run['kind']}, from {run['parent_id']})" for run in dependents])
        raise UserError(f"Nothing was deleted, since other runs build on these: {listed}. Add --with-dependents.")
    if running := [run["id"] for run in doomed if run["status"] == "running"]:
        raise UserError(f"Nothing was deleted, since these are running: {listed_ids(running)}. Cancel them first.")
    return doomed


def _delete_rows(db: Database, run_ids: Sequence[int], with_dependents: bool) -> Sequence[Any]:
    while True:
        with db.write(lock=lifecycle.QUEUEING) as connection:
            doomed = _doomed(connection, run_ids, with_dependents)
            # A copy that is under way would bring its run back in MLflow.
            if all(run["unlocked"] for run in doomed):
                _delete(db, connection, doomed)
                return doomed
        time.sleep(0.1)


def _delete(db: Database, connection: sa.Connection, doomed: Sequence[Any]) -> None:
    numbers = [run["id"] for run in doomed]
    for table in _TABLES_OF_RUNS:
        connection.execute(table.delete().where(one_of(table.c.run_id, numbers)))
    connection.execute(runs.delete().where(one_of(runs.c.id, numbers)))
    replacement.settle(connection, {run["replicate"] for run in doomed})
    copy_state.order_removals(connection, {run["uuid"]: run["experiment"] for run in doomed if run["changes"]})
    note_departures(db, connection, doomed)
    for dataset_id in {run["dataset_id"] for run in doomed} - {None}:
        registry.remove_if_imported_and_unused(db, connection, dataset_id)


def _hollow_out(db: Database, run_ids: Sequence[int], with_dependents: bool) -> None:
    """Delete the bulk of the runs in small steps. They first stop counting, so that no part passes for a whole."""
    with db.write(lock=lifecycle.QUEUEING) as connection:
        db.take_lock(connection, registry.DATASETS)
        doomed = _doomed(connection, run_ids, with_dependents)
        of_doomed = one_of(runs.c.id, numbers := [run["id"] for run in doomed])
        connection.execute(runs.update().where(of_doomed).values(status="failed", error=_PARTLY_DELETED, headline=None))
        replacement.settle(connection, {run["replicate"] for run in doomed})
        # A deleted run is reused by no import and no submit.
        connection.execute(runs.update().where(of_doomed).values(identity=None))
        used = sa.select(runs.c.dataset_id).where(runs.c.dataset_id.is_not(None))
        own = datasets.c.id.in_(used.where(of_doomed)) & datasets.c.id.not_in(used.where(~of_doomed))
        described = connection.execute(sa.select(datasets.c.id, datasets.c.details).where(own))
        imported = [dataset_id for dataset_id, details in described if details.get("imported")]
        connection.execute(datasets.update().where(one_of(datasets.c.id, imported)).values(sha256=""))
    for run in doomed:
        ArtifactStore(db).remove(run_folder(run["id"], run["uuid"]))
    for table in _TABLES_OF_RUNS:
        compaction.delete_in_batches(db, table, one_of(table.c.run_id, numbers))
    for dataset_id in imported:
        for table, which in registry.imported_rows(db.rows(registry.id_range(dataset_id))[0]):
            compaction.delete_in_batches(db, table, which)
