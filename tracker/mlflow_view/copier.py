"""Copying runs from the database to MLflow. Copying again changes nothing, and a failure changes no run."""

from collections.abc import Callable

import sqlalchemy as sa

from tracker.errors import TrackerError, first_line
from tracker.mlflow_view import connection, contents, copy_state
from tracker.mlflow_view.parents import PARENT_TAG, Parents
from tracker.mlflow_view.store import MlflowStore, milliseconds
from tracker.runs.queries import RunDetails, run_details
from tracker.schema.runs import runs
from tracker.settings import Settings
from tracker.storage.database import Database

_STATUS = {
    "queued": "SCHEDULED",
    "running": "RUNNING",
    "succeeded": "FINISHED",
    "failed": "FAILED",
    "cancelled": "KILLED",
}


class MlflowCopier:
    def __init__(self, db: Database, holder: str) -> None:
        self._db, self._holder, self._store = db, holder, MlflowStore(db.settings)

    def sync_pending(self, failed_too: bool = False, stopping: Callable[[], bool] = lambda: False) -> dict[int, str]:
        """Copy every run that MLflow is behind on. Gives each run tried, with the cause of its failure or ''."""
        self._remove_deleted(failed_too)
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
        # Its import takes seconds, which should not come out of the lock's lease.
        self._store.client  # noqa: B018
        changes = copy_state.lock(self._db, run_id, self._holder)
        if changes is None:
            return
        copied = None
        try:
            self._copy(run_details(self._db, run_id))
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
                for copy in self._store.copies_in(name)
            }
            self._store.client.search_experiments(max_results=1)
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

    def _copy(self, details: RunDetails) -> None:
        db, store, run = self._db, self._store, details.run
        copy = store.find_or_create(
            run["experiment"],
            run["uuid"],
            lambda: contents.run_name(run),
            run["started_at"] or run["created_at"],
            run["mlflow_run_id"],
            lambda new: copy_state.adopt(db, run["id"], run["mlflow_run_id"], new),
        )
        copy_id, nesting = copy.info.run_id, {PARENT_TAG: Parents(db, store).of_run(run, copy)}
        tags = contents.tags(details) | contents.mark_tags(copy, details.marks) | nesting
        store.log(copy, contents.series(db, details), details.params, tags)
        contents.log_dataset(db, store, copy, run["dataset_id"])
        if run["status"] == "succeeded":
            for name, content in contents.files(db, run["id"]):
                store.put_file(copy, name, content)
        if run["finished_at"]:
            store.client.set_terminated(copy_id, _STATUS[run["status"]], milliseconds(run["finished_at"]))
        elif copy.info.status != _STATUS[run["status"]]:
            store.client.update_run(copy_id, _STATUS[run["status"]])

    def _remove_deleted(self, failed_too: bool) -> None:
        for removal in copy_state.removals(self._db, failed_too):
            try:
                for copy in list(self._store.copies_in(removal.experiment, removal.uuid)):
                    self._store.remove(copy)
            except Exception as error:
                copy_state.record_failed_removals(self._db, _cause(error))
                return
            copy_state.forget_removal(self._db, removal.uuid)


def _cause(error: Exception) -> str:
    cause = first_line(error)
    if "Invalid Host header" in str(error):
        return f"the server refuses the request. {connection.HOST_NOT_ALLOWED}"
    return "the server does not answer" if "Max retries exceeded" in cause or "timeout" in cause else cause[:300]
