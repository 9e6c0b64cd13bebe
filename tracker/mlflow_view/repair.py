"""Bringing MLflow up to date on request, whatever it has lost."""

import time
from dataclasses import dataclass
from uuid import uuid4

import sqlalchemy as sa

from tracker.errors import TrackerError, UserError, redact
from tracker.mlflow_view import copy_state
from tracker.mlflow_view.copier import MlflowCopier
from tracker.runs import roster
from tracker.runs.artifact_store import ArtifactStore
from tracker.schema.results import stored_artifacts
from tracker.schema.runs import checkpoints, runs
from tracker.storage.database import Database


@dataclass(frozen=True)
class Synced:
    runs: int
    models: int


def lab_server(db: Database) -> str | None:
    """The MLflow server of these settings or, where they name no MLflow, of the live workers."""
    if db.settings.mlflow_uri:
        return db.settings.mlflow_server
    return next((slot.mlflow_server for slot in roster.live_slots(db) if slot.mlflow_server), None)


def bring_up_to_date(db: Database) -> Synced:
    """Copy each run that MLflow lacks or is behind on and, to a server, each model that only this home has."""
    db.check_writable()
    if not db.settings.mlflow_uri and (server := lab_server(db)):
        raise UserError(f"This database's workers copy runs to {server}. Set MLFLOW_TRACKING_URI to that too.")
    where = redact(db.settings.mlflow_uri or str(db.settings.home))
    copier = MlflowCopier(db, uuid4().hex)
    copier.notice_losses(where)
    models = share_models(db)
    copied: set[int] = set()
    behind = sa.select(runs.c.id).where(copy_state.BEHIND, runs.c.status.not_in(("queued", "running")))
    deadline = time.monotonic() + copy_state.lease_seconds(db) + 5
    while True:
        outcomes = copier.sync_pending(failed_too=True)
        if failed := {run_id: cause for run_id, cause in outcomes.items() if cause}:
            cause = next(iter(failed.values()))
            raise TrackerError(f"{len(failed)} run(s) could not be copied to MLflow at {where}: {cause}.")
        for removal in copy_state.removals(db, failed_too=True)[:1]:
            raise TrackerError(f"Deleted runs could not be removed from MLflow at {where}: {removal.copy_error}.")
        copied |= outcomes.keys()
        # What is left is locked by another copier, alive or not.
        if not db.rows(behind.limit(1)) or time.monotonic() > deadline:
            return Synced(len(copied), models)
        time.sleep(0.2)


def share_models(db: Database) -> int:
    if not db.settings.mlflow_server:
        return 0
    files = (
        sa.select(table.c.location, runs.c.experiment).join(runs).where(table.c.location.is_not(None))
        for table in (stored_artifacts, checkpoints)
    )
    return sum(ArtifactStore(db, experiment).share(location) for location, experiment in db.rows(sa.union(*files)))
