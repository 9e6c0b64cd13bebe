"""The home's runner: executes its queue one run after another, then exits. `tracker.runs.local` starts it."""

import logging
import socket
import sys
import threading
import time
from contextlib import closing, suppress

from tracker.errors import DiskFull, TrackerError, Unreachable
from tracker.mlflow_view import copy_state
from tracker.runs import lifecycle, local, runner_lease
from tracker.runs.environment import Inbox
from tracker.runs.queues import home_queue
from tracker.settings import Settings
from tracker.storage.database import Database
from workers.copier import Copier
from workers.execute import Executor
from workers.service import start_service
from workers.slot import Slot

_OUTAGE_PATIENCE_SECONDS = 600
_STANDBY_SECONDS = 0.5

log = logging.getLogger(__name__)


class Runner:
    def __init__(self, db: Database, lock: int, inbox: Inbox, stopping: threading.Event) -> None:
        self._db, self._lock, self._inbox, self._stopping = db, lock, inbox, stopping
        self._name = runner_lease.runner_name(db.settings)
        self._executor = Executor(db, self._name, [home_queue(db.settings)], stopping, None, inbox, self._keep_lease)
        self._copier = Copier(db, holder=self._name)
        self._next_renewal = 0.0

    def drain(self) -> None:
        down_since: float | None = None
        with closing(Slot(self._db.settings)) as slot:
            while not (self._stopping.is_set() or self._db.settings.home_is_deleted):
                try:
                    if not self._step(slot):
                        break
                except Unreachable as error:
                    log.warning("%s", error)
                    down_since = down_since or time.monotonic()
                    if time.monotonic() - down_since > _OUTAGE_PATIENCE_SECONDS:
                        break
                    self._stopping.wait(1)
                else:
                    down_since = None
        self._copier.stop()

    def _step(self, slot: Slot) -> bool:
        """Do the next thing. False once there is none, and the lock is released."""
        if not self._keep_lease():
            # A copy of this home is at work on the queue, or was until less than a lease ago.
            self._stopping.wait(_STANDBY_SECONDS)
            return not local.release_if(self._db.settings, self._lock, self._resign_if_idle)
        if self._copier.ident is None:
            # Whoever had this name held the lock that we hold now, and so is dead.
            lifecycle.take_back(self._db, dead_worker=self._name)
            copy_state.unlock_all(self._db, self._name)
            self._copier.start()
        if self._executor.execute_next(slot, claimed=self._copier.wake):
            self._copier.wake()
        elif not self._copier.is_idle:
            self._stopping.wait(0.02)
        elif not lifecycle.take_back(self._db, dead_worker=self._name):
            if local.release_if(self._db.settings, self._lock, self._resign_if_idle):
                return False
            self._copier.wake()
            self._stopping.wait(0.1)
        return True

    def _keep_lease(self) -> bool:
        self._inbox.receive()
        if time.monotonic() >= self._next_renewal:
            if not runner_lease.hold(self._db, self._name):
                return False
            self._next_renewal = time.monotonic() + self._db.settings.heartbeat_seconds / 2
        return True

    def _resign_if_idle(self) -> bool:
        if local.has_work(self._db):
            return False
        runner_lease.resign(self._db, self._name)
        self._inbox.close()
        return True


def main() -> None:
    stopping, settings = start_service(), Settings.from_environment()
    lock, *listener = map(int, sys.argv[1:])
    db, inbox = Database(settings), Inbox(settings, socket.socket(fileno=listener[0]) if listener else None)
    try:
        Runner(db, lock, inbox, stopping).drain()
    except TrackerError as error:
        with suppress(DiskFull), db.spare_room():
            runner_lease.resign(db, runner_lease.runner_name(settings))
        sys.exit(str(error))
    if stopping.is_set():
        with suppress(TrackerError):
            runner_lease.resign(db, runner_lease.runner_name(settings))


if __name__ == "__main__":
    main()
