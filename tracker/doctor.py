"""Checking each part of a set-up, and saying how to mend it."""

import shutil
from collections.abc import Iterator
from typing import Literal, NamedTuple

import sqlalchemy as sa

from tracker.errors import TrackerError, redact
from tracker.gpus import visible_gpus
from tracker.mlflow_view import copy_state
from tracker.mlflow_view.copier import MlflowCopier
from tracker.runs import roster
from tracker.runs.queues import ANY_WORKER, GPU_WORKERS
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
    yield from (_device(), _disk(settings))


def _database_and_schema(settings: Settings) -> tuple[Database | None, Finding, Finding]:
    try:
        db = Database(settings)
        db.rows(sa.select(1))
    except TrackerError as error:
        fix = "Start the server or correct TRACKER_DATABASE_URL; restore a damaged file from a backup."
        return None, Finding("database", "failed", str(error), fix), Finding("schema", "skipped", "No database.")
    database = Finding("database", "ok", str(db))
    try:
        store.open_database(settings).close()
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
    if gpus:
        return Finding("device", "ok", ", ".join(gpu.name for gpu in gpus))
    if shutil.which("nvidia-smi"):
        fix = "To use a GPU, install a CUDA build of torch that suits the driver, and check CUDA_VISIBLE_DEVICES."
        return Finding("device", "warning", "NVIDIA's tools are installed, but torch finds no GPU.", fix)
    return Finding("device", "ok", "CPU; torch finds no GPU.")


def _disk(settings: Settings) -> Finding:
    free = shutil.disk_usage(settings.home).free
    detail = f"{free / 1e9:.1f} GB free in {settings.home}; the cache may take {settings.cache_gb:g} GB."
    if free >= min(_COMFORTABLE_FREE_BYTES, _LEAST_FREE_BYTES + settings.cache_gb * 1e9):
        return Finding("disk", "ok", detail)
    fix = "Free some space (`tracker cache --clear`), or move the home and set TRACKER_HOME."
    return Finding("disk", "failed" if free < _LEAST_FREE_BYTES else "warning", detail, fix)
