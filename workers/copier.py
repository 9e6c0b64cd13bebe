"""A thread that keeps MLflow up to date while runs execute, so that no job ever waits for it."""

import logging
import threading
import time

from tracker.errors import TrackerError
from tracker.mlflow_view.copier import MlflowCopier
from tracker.storage.database import Database

log = logging.getLogger(__name__)


class Copier(threading.Thread):
    def __init__(self, db: Database, holder: str) -> None:
        super().__init__(name="mlflow-copier", daemon=True)
        self._db, self._copier = db, MlflowCopier(db, holder)
        self._woken, self._stopping = threading.Event(), threading.Event()
        self._busy = True

    @property
    def is_idle(self) -> bool:
        return not (self._woken.is_set() or self._busy)

    def wake(self) -> None:
        self._woken.set()

    def stop(self) -> None:
        self._stopping.set()
        self._woken.set()
        if self.is_alive():
            self.join(timeout=3)

    def run(self) -> None:
        beat = self._db.settings.heartbeat_seconds
        next_retry, last_cause = 0.0, ""
        while not self._stopping.is_set():
            self._busy = True
            self._woken.clear()
            retry = time.monotonic() >= next_retry
            try:
                outcomes = self._copier.sync_pending(failed_too=retry, stopping=self._stopping.is_set)
                cause = next(filter(None, outcomes.values()), "")
            except TrackerError as error:
                cause = str(error)
            if cause and cause != last_cause:
                log.warning("MLflow is behind: %s", cause)
            if retry:
                next_retry, last_cause = time.monotonic() + 3 * beat, cause
            self._busy = False
            self._woken.wait(beat)
