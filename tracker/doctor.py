"""Checking each part of a set-up, and saying how to mend it."""

import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from typing import Literal, NamedTuple
from uuid import uuid4

import sqlalchemy as sa

from tracker.errors import HOW_TO_MAKE_ROOM, TrackerError, Unreachable, redact
from tracker.gpus import NO_KERNELS, visible_gpus
from tracker.mlflow_view import copy_state
from tracker.mlflow_view.copier import MlflowCopier
from tracker.runs import roster
from tracker.runs.artifact_server import ArtifactServer, Refused
from tracker.runs.artifact_store import ArtifactStore
from tracker.runs.queries import listed_ids
from tracker.runs.queues import ANY_WORKER, GPU_WORKERS, home_queue
from tracker.schema.results import stored_artifacts
from tracker.schema.runs import runs
from tracker.settings import Settings
from tracker.storage import store
from tracker.storage.database import Database

_LEAST_FREE_BYTES, _COMFORTABLE_FREE_BYTES = 10**8, 5 * 10**9


class Finding(NamedTuple):
    check: str
    status: Literal["ok", "warning", "failed", "skipped"]
    detail: str
    fix: str = ""


def examine(settings: Settings) -> Iterator[Finding]:
    db, database, schema = _database_and_schema(settings)
    usable = db if schema.status == "ok" else None
    yield from (database, schema, _broker(settings), _mlflow(settings, usable), _workers(settings, usable))
    yield from (_device(), _disk(settings), _models(usable))


def _database_and_schema(settings: Settings) -> tuple[Database | None, Finding, Finding]:
    try:
        db = store.as_it_is(settings)
        db.rows(sa.select(1))
    except TrackerError as error:
        fix = "Start the server or correct TRACKER_DATABASE_URL; restore a damaged file from a backup."
        return None, Finding("database", "failed", str(error), fix), Finding("schema", "skipped", "No database.")
    database = Finding("database", "ok", str(db))
    try:
        db = store.open_database(settings)
    except TrackerError as error:
        detail, _, fix = str(error).partition(". ")
        return db, database, Finding("schema", "failed", f"{detail}.", fix)
    return db, database, Finding("schema", "ok", f"Revision {store.revisions()[-1]}.")


def _broker(settings: Settings) -> Finding:
    if not settings.broker_url:
        return Finding("broker", "ok", "None is set, so runs execute on this machine.")
    from tracker.runs.broker import Broker

    try:
        Broker(settings).waiting([ANY_WORKER, GPU_WORKERS])
    except TrackerError as error:
        return Finding("broker", "failed", str(error), "Start Redis, or correct TRACKER_BROKER_URL.")
    return Finding("broker", "ok", redact(settings.broker_url))


def _mlflow(settings: Settings, db: Database | None) -> Finding:
    where = redact(settings.mlflow_uri or str(settings.home / "mlflow"))
    if settings.mlflow_uri and (cause := MlflowCopier.why_unusable(settings)):
        fix = "Start the server or correct MLFLOW_TRACKING_URI, then run `tracker sync`. No result is lost meanwhile."
        return Finding("mlflow", "failed", f"{where}: {cause}.", fix)
    if settings.broker_url and not settings.mlflow_server:
        detail = "There is no MLflow server, so models and checkpoints stay on the worker that made them."
        return Finding("mlflow", "warning", detail, "Set MLFLOW_TRACKING_URI to one server, here and on every worker.")
    stuck = sa.select(runs.c.copy_error).where(copy_state.BEHIND, runs.c.status != "running")
    if db and (behind := db.rows(stuck)):
        cause = next((f" ({row.copy_error})" for row in behind if row.copy_error), "")
        return Finding("mlflow", "warning", f"{where} is behind on {len(behind)} run(s){cause}.", "Run `tracker sync`.")
    return Finding("mlflow", "ok", where)


def _workers(settings: Settings, db: Database | None) -> Finding:
    if db is None:
        return Finding("workers", "skipped", "No usable database.")
    if not settings.broker_url:
        if remarks := roster.unserved(db):
            detail, _, fix = remarks[0].partition(". ")
            return Finding("workers", "warning", f"{detail}.", fix)
        return Finding("workers", "ok", "None is needed without a broker.")
    slots = roster.live_slots(db)
    if remarks := roster.unserved(db):
        detail, _, fix = remarks[0].partition(". ")
        return Finding("workers", "failed", f"{detail}.", fix)
    if not slots:
        return Finding("workers", "warning", "None is alive.", "Start `tracker worker` with these same variables.")
    if stray := [slot.name for slot in slots if not slot.mlflow_server and settings.mlflow_server]:
        return Finding("workers", "warning", f"{stray[0]} has no MLflow server.", "Give it MLFLOW_TRACKING_URI.")
    return Finding("workers", "ok", f"{len(slots)} live slot(s).")


def _device() -> Finding:
    try:
        gpus = visible_gpus()
    except TrackerError as error:
        return Finding("device", "failed", str(error), "Install torch again.")
    for gpu in (gpu for gpu in gpus if gpu.fault):
        detail = f"{gpu.name} cannot run a kernel: {gpu.fault.rstrip('.')}."
        return (
            Finding("device", "failed", detail, NO_KERNELS)
            if gpu.lacks_kernels
            else Finding("device", "warning", detail)
        )
    if gpus:
        return Finding("device", "ok", ", ".join(gpu.name for gpu in gpus))
    if shutil.which("nvidia-smi"):
        fix = "To use a GPU, install a CUDA build of torch that suits the driver, and check CUDA_VISIBLE_DEVICES."
        return Finding("device", "warning", "NVIDIA's tools are installed, but torch finds no GPU.", fix)
    return Finding("device", "ok", "CPU; torch finds no GPU.")


def _disk(settings: Settings) -> Finding:
    free = shutil.disk_usage(settings.home).free
    detail = f"{free / 1e9:.1f} GB free in {settings.home.resolve()}; the cache may take {settings.cache_gb:g} GB."
    if not os.access(settings.home, os.W_OK):
        return Finding("disk", "warning", f"{settings.home.resolve()} is read-only.", "To change it, work in a copy.")
    if free >= min(_COMFORTABLE_FREE_BYTES, _LEAST_FREE_BYTES + settings.cache_gb * 1e9):
        return Finding("disk", "ok", detail)
    fix = f"{HOW_TO_MAKE_ROOM} Or move the home, and set TRACKER_HOME."
    return Finding("disk", "failed" if free < _LEAST_FREE_BYTES else "warning", detail, fix)


def _models(db: Database | None) -> Finding:
    if db is None:
        return Finding("models", "skipped", "No usable database.")
    artifacts = ArtifactStore(db)
    in_database = artifacts.in_database()
    if db.settings.mlflow_server:
        try:
            _try_upload(db, ArtifactServer(db.settings.mlflow_server))
        except Unreachable as error:
            return Finding("models", "skipped", str(error))
        except TrackerError as error:
            detail, _, fix = str(error).partition(". ")
            return Finding("models", "failed", f"{detail}, so models go into the database.", fix)
        if in_database:
            detail = f"{len(in_database)} model file(s) are in the database, as the server did not take them."
            return Finding("models", "warning", detail, "Run `tracker sync`, then `tracker db compact`.")
        return Finding("models", "ok", "The MLflow server takes them.")
    elsewhere = {*in_database, *artifacts.uploaded()}
    saved = sa.select(runs.c.id, stored_artifacts.c.location).join(stored_artifacts)
    own = db.rows(saved.where(stored_artifacts.c.location.is_not(None), runs.c.queue.in_(_own_queues(db))))
    if lost := [run for run, place in own if place not in elsewhere and not (artifacts.folder / place).is_file()]:
        detail = f"The models of run(s) {listed_ids(lost)} are not in {artifacts.folder.resolve()}."
        return Finding("models", "warning", detail, "Bring them from wherever this home was before, or use --force.")
    return Finding("models", "ok", f"{len(own)} in this home.")


def _own_queues(db: Database) -> list[str]:
    return [home_queue(db.settings)] if (db.settings.home / "id").exists() else []


def _try_upload(db: Database, server: ArtifactServer) -> None:
    """Under the newest run's experiment. With no run, it is only seen whether the server has artifacts at all."""
    location = f"doctor-{uuid4().hex}"
    if newest := db.rows(sa.select(runs.c.experiment).order_by(runs.c.id.desc()).limit(1)):
        experiment_id = server.experiment_id(newest[0].experiment)
        with server.file("PUT", experiment_id, location, data=b""):
            pass
        with suppress(Refused), server.file("DELETE", experiment_id, location):
            pass
    else:
        with suppress(Refused), server.file("GET", "0", location):
            pass
