"""The one way a run is executed: claim it, hand it to a child process, and watch over that."""

import logging
import math
import signal
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from tracker.errors import DiskFull, TrackerError, Unreachable
from tracker.jobs.registry import spec_class
from tracker.runs import lifecycle
from tracker.runs.artifact_store import ArtifactStore, run_folder
from tracker.runs.environment import Inbox
from tracker.runs.lifecycle import Attempt
from tracker.schema.runs import runs
from tracker.storage.database import Database
from workers.job_process import SERVICE_UNREACHABLE
from workers.log_buffer import LogBuffer
from workers.slot import Slot

_LOOK_SECONDS = 0.5
_PARTIAL_ENVIRONMENT = (
    b"The runner was started after this run's submitter had gone. Devices, threads and paths are as submitted, and "
    b"other variables are those of the command that started the runner.\n"
)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Executor:
    db: Database
    name: str
    queues: Sequence[str]
    # Once set, the run in hand goes back to the queue.
    stopping: threading.Event
    # The version of each kind that it may claim. None claims all, and a run of another version fails, saying why.
    jobs: Mapping[str, int] | None = None
    # Where submitters' environments arrive. Without it, a run gets its slot's own.
    inbox: Inbox | None = None
    on_heartbeat: Callable[[], object] = lambda: None

    def execute_next(self, slot: Slot, claimed: Callable[[], None] = lambda: None) -> int | None:
        """Run whichever run's turn it is to its end, and return it. None if no run can start."""
        while ready := lifecycle.claimable(self.db, self.queues, self.jobs, limit=1):
            # Read before the claim, so that no outage can come between that and the start.
            for run in self.db.rows(sa.select(runs).where(runs.c.id == ready[0][0])):
                preload = _preload(run.kind)
                if attempt := lifecycle.claim(self.db, run.id, self.name, self.queues, self.jobs):
                    claimed()
                    self._execute(run, attempt, preload, slot)
                    return attempt.run_id
        return None

    def _execute(self, run: Any, attempt: Attempt, preload: Sequence[str], slot: Slot) -> None:
        log.info("Run %d started.", run.id)
        output, status = LogBuffer(self.db, run.id), None
        environment, is_whole = self.inbox.look_up(run.environment) if self.inbox else (None, True)
        output.add(b"" if is_whole else _PARTIAL_ENVIRONMENT)
        deadline = time.monotonic() + (run.time_limit or math.inf)
        try:
            slot.start(preload, attempt, environment)
            status = self._supervise(attempt, slot, output, deadline)
        finally:
            if status != 0:
                slot.close()
        overrun = run.time_limit if status is None and time.monotonic() >= deadline else None
        with self.db.spare_room():
            self._until_stored(lambda: self._settle(attempt, status, output, overrun))
            with suppress(TrackerError):
                if not self.db.rows(sa.select(runs.c.id).where(runs.c.id == run.id, lifecycle.may_succeed(attempt))):
                    ArtifactStore(self.db).remove_unfinished(f"{run_folder(run.id, run.uuid)}/{attempt.number}")
        log.info("Run %d ended.", run.id)

    def _supervise(self, attempt: Attempt, slot: Slot, output: LogBuffer, deadline: float) -> int | None:
        """Returns the job's exit status, or None if the job is to be stopped."""
        beat = self.db.settings.heartbeat_seconds
        pause = min(_LOOK_SECONDS, beat / 2)
        next_look, next_beat = time.monotonic() + pause, time.monotonic() + beat
        while not self.stopping.is_set() and time.monotonic() < deadline:
            printed, status = slot.poll(max(0.0, next_look - time.monotonic()))
            output.add(printed)
            if status is not None:
                return status
            now = time.monotonic()
            if now < next_look:
                continue
            next_look = now + pause
            # The job goes on through an outage. If its lease has run out by the end of it, the fence stops it.
            with suppress(Unreachable, DiskFull):
                if lifecycle.is_lost(self.db, attempt) or self.db.settings.home_is_deleted:
                    return None
                if now >= next_beat and lifecycle.renew(self.db, attempt):
                    next_beat = now + beat
                    self.on_heartbeat()
                output.flush()
        return None

    def _settle(self, attempt: Attempt, status: int | None, output: LogBuffer, overrun: float | None) -> None:
        """Deal with a job that did not record its own end. Each of these does nothing if it did."""
        output.flush(final=True)
        if not lifecycle.is_live(self.db, attempt):
            return
        if overrun:
            cause = f"It ran for longer than its --time-limit of {overrun:g} s. `tracker retry` resumes it."
            lifecycle.fail(self.db, attempt, cause)
        elif status == SERVICE_UNREACHABLE:
            lifecycle.hand_back(
                self.db, attempt, "a service was out of reach", pause=self.db.settings.heartbeat_seconds
            )
        # A scheduler signals all of a worker's processes, and the job may get it first.
        elif status is None or self.stopping.wait(1.0 if status == -signal.SIGTERM else 0):
            lifecycle.hand_back(self.db, attempt, "its worker was stopped")
        else:
            lifecycle.record_crash(self.db, attempt, _death(status))

    def _until_stored(self, write: Callable[[], None]) -> None:
        """Try through an outage, for as long as the lease could still be ours."""
        deadline = time.monotonic() + self.db.settings.lease_seconds
        while True:
            try:
                return write()
            except Unreachable as error:
                if time.monotonic() > deadline or self.stopping.wait(0.5):
                    log.warning("%s The run will be taken back when its lease ends.", error)
                    return None


def _preload(kind: str) -> Sequence[str]:
    # A kind that cannot be loaded fails in the child, where the cause is stored with the run.
    with suppress(Exception):
        return spec_class(kind).preload
    return ()


def _death(status: int) -> str:
    if status >= 0:
        return f"exited with status {status} before the job was done"
    hint = ", which often means that memory ran out" if status == -signal.SIGKILL else ""
    return f"was killed by signal {-status} ({signal.strsignal(-status)}){hint}"
