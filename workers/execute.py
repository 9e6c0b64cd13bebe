"""The one way a run is executed: claim it, hand it to a child process, and watch over that."""

import logging
import signal
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import sqlalchemy as sa

from tracker.errors import Unreachable
from tracker.jobs.registry import spec_class
from tracker.runs import lifecycle
from tracker.runs.lifecycle import Attempt
from tracker.schema.runs import runs
from tracker.storage.database import Database
from workers.job_process import SERVICE_UNREACHABLE
from workers.log_buffer import LogBuffer
from workers.slot import Slot

_LOOK_SECONDS = 0.5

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

    def execute(self, run_id: int, slot: Slot, claimed: Callable[[], None] = lambda: None) -> bool:
        """Run it to its end, or return False at once if it cannot be claimed."""
        preload = self._preload(run_id)
        attempt = lifecycle.claim(self.db, run_id, self.name, self.queues, self.jobs)
        if attempt is None:
            return False
        log.info("Run %d started.", run_id)
        claimed()
        output = LogBuffer(self.db, run_id)
        status = None
        try:
            slot.start(preload, attempt)
            status = self._supervise(attempt, slot, output)
        finally:
            if status != 0:
                slot.close()
        self._until_stored(lambda: self._settle(attempt, status, output))
        log.info("Run %d ended.", run_id)
        return True

    def _preload(self, run_id: int) -> Sequence[str]:
        kinds = self.db.rows(sa.select(runs.c.kind).where(runs.c.id == run_id))
        # A kind that cannot be loaded fails in the child, where the cause is stored with the run.
        with suppress(Exception):
            return spec_class(kinds[0].kind).preload
        return ()

    def _supervise(self, attempt: Attempt, slot: Slot, output: LogBuffer) -> int | None:
        """Returns the job's exit status, or None if the job is to be stopped."""
        beat = self.db.settings.heartbeat_seconds
        pause = min(_LOOK_SECONDS, beat / 2)
        next_look, next_beat = time.monotonic() + pause, time.monotonic() + beat
        while not self.stopping.is_set():
            printed, status = slot.poll(max(0.0, next_look - time.monotonic()))
            output.add(printed)
            if status is not None:
                return status
            now = time.monotonic()
            if now < next_look:
                continue
            next_look = now + pause
            # The job goes on through an outage. If its lease has run out by the end of it, the fence stops it.
            with suppress(Unreachable):
                if now >= next_beat and lifecycle.renew(self.db, attempt):
                    next_beat = now + beat
                output.flush()
                if lifecycle.is_lost(self.db, attempt):
                    return None
        return None

    def _settle(self, attempt: Attempt, status: int | None, output: LogBuffer) -> None:
        """Deal with a job that did not record its own end. Each of these does nothing if it did."""
        output.flush(final=True)
        if not lifecycle.is_live(self.db, attempt):
            return
        if status == SERVICE_UNREACHABLE:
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


def _death(status: int) -> str:
    if status >= 0:
        return f"exited with status {status} before the job was done"
    hint = ", which often means that memory ran out" if status == -signal.SIGKILL else ""
    return f"was killed by signal {-status} ({signal.strsignal(-status)}){hint}"
