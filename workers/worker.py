"""A lab's worker: slots that execute what Celery brings, and recovery from lost messages and lost workers."""

import logging
import os
import platform
import secrets
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from queue import Empty, SimpleQueue

import sqlalchemy as sa

from tracker.errors import TrackerError, Unreachable, redact
from tracker.jobs.registry import job_kinds, spec_class
from tracker.runs import lifecycle, roster
from tracker.runs.broker import Broker
from tracker.runs.logs import append_log_once
from tracker.runs.queues import ANY_WORKER, GPU_WORKERS
from tracker.runs.roster import WorkerSlot
from tracker.schema.runs import runs
from tracker.settings import Settings
from tracker.storage import store
from tracker.storage.database import Database
from workers.app import Consumer
from workers.copier import Copier
from workers.execute import Executor
from workers.layout import SlotLayout
from workers.slot import Slot

_LOOK_SECONDS = 1.0
_HAND_BACK_SECONDS = 15

log = logging.getLogger(__name__)


class Worker:
    def __init__(self, db: Database, layouts: Sequence[SlotLayout], kinds: Sequence[str], stopping: threading.Event):
        self._db, self._stopping, self._broker = db, stopping, Broker(db.settings)
        # One that is down is waited for, but one that is not trusted ends the worker here.
        with suppress(Unreachable):
            self._broker.waiting(layouts[0].queues)
        specs = [spec_class(kind) for kind in kinds or job_kinds()]
        self._jobs = {spec.kind: spec.version for spec in specs}
        self._preload = [module for spec in specs for module in spec.preload]
        self._queues = layouts[0].queues
        # Containers repeat both host names and process ids.
        self._name = f"{platform.node()}:{os.getpid()}:{secrets.token_hex(2)}"
        server = db.settings.mlflow_server and redact(db.settings.mlflow_server)
        self._roster = [
            WorkerSlot(f"{self._name}/{number}", layout.device, self._queues, self._jobs, server)
            for number, layout in enumerate(layouts)
        ]
        self._free: SimpleQueue[tuple[Executor, Slot]] = SimpleQueue()
        for entry, layout in zip(self._roster, layouts, strict=True):
            slot = Slot(db.settings, layout.environment)
            slot.warm(self._preload)
            self._free.put((Executor(db, entry.name, self._queues, stopping, self._jobs), slot))
        self._copier = Copier(db, holder=self._name)
        self._slot_freed = threading.Event()
        self._trouble: dict[str, str] = {}

    def serve(self) -> None:
        """Work until told to stop, then hand back the runs in progress."""
        beat = self._db.settings.heartbeat_seconds
        consumer = Consumer(self._broker, self._queues, len(self._roster), self._on_message)
        consumer.start()
        self._copier.start()
        devices = ", ".join(entry.device for entry in self._roster)
        log.info("Worker %s is ready on %s, for the queue(s) %s.", self._name, devices, ", ".join(self._queues))
        next_beat = 0.0
        while not self._stopping.is_set():
            if self._db.settings.home_is_deleted:
                log.warning("The worker's home was deleted.")
                self._stopping.set()
            self._slot_freed.clear()
            try:
                if time.monotonic() >= next_beat:
                    roster.sign_in(self._db, self._roster)
                    next_beat = time.monotonic() + beat
                self._recover()
                self._report("database", "")
            except TrackerError as error:
                self._report("database", str(error))
            self._slot_freed.wait(min(_LOOK_SECONDS, beat))
        log.info("Stopping.")
        for _ in self._roster:
            with suppress(Empty):
                self._free.get(timeout=_HAND_BACK_SECONDS)[1].close()
        with suppress(TrackerError):
            roster.sign_out(self._db, self._roster)
        consumer.stop()
        self._copier.stop()

    def _recover(self) -> None:
        """Requeue silent runs, and send again for runs that a free slot could take but no message announces."""
        if taken_back := lifecycle.take_back(self._db):
            self._announce(runs.c.id.in_(taken_back))
        free = self._free.qsize()
        ready = lifecycle.claimable(self._db, self._queues, self._jobs, limit=free) if free else []
        try:
            if ready and not self._broker.waiting(self._queues):
                self._broker.publish(ready)
            if ready:
                self._report("broker", "")
        except TrackerError as error:
            self._report("broker", str(error))

    def _on_message(self, run_id: int) -> None:
        try:
            executor, slot = self._free.get_nowait()
        except Empty:
            return
        try:
            if self._stopping.is_set():
                return
            self._explain_if_declined(run_id)
            # A message only says that there is work. Whose turn it is, the database says.
            if executed := executor.execute_next(slot, claimed=self._copier.wake):
                self._copier.wake()
                self._announce((runs.c.id == executed) | (runs.c.parent_id == executed))
        except TrackerError as error:
            self._report("database", str(error))
            self._stopping.wait(_LOOK_SECONDS)
        finally:
            if not self._stopping.is_set():
                slot.warm(self._preload)
            self._free.put((executor, slot))
            self._slot_freed.set()

    def _announce(self, among: sa.ColumnElement[bool]) -> None:
        if ready := lifecycle.claimable(self._db, [ANY_WORKER, GPU_WORKERS], among=among):
            with suppress(TrackerError):
                self._broker.publish(ready)

    def _explain_if_declined(self, run_id: int) -> None:
        queued = sa.select(runs.c.kind, runs.c.job_version).where(runs.c.id == run_id, runs.c.status == "queued")
        for kind, version in self._db.rows(queued):
            if self._jobs.get(kind) != version:
                has = f"has version {self._jobs[kind]}" if kind in self._jobs else "does not run that kind"
                remark = f"Declined by {self._name}: the run needs version {version} of {kind}, and this worker {has}."
                if append_log_once(self._db, run_id, remark):
                    log.warning("Run %d: %s", run_id, remark)

    def _report(self, service: str, trouble: str) -> None:
        """Log an outage when it begins and when it ends, not at every look."""
        if bool(trouble) != bool(self._trouble.get(service)):
            log.warning("%s", f"{trouble} Waiting for it." if trouble else f"The {service} is back.")
        self._trouble[service] = trouble


def wait_for_database(settings: Settings, stopping: threading.Event) -> Database | None:
    """A worker may start before its database does, as after a power cut."""
    said = False
    while not stopping.is_set():
        try:
            return store.open_database(settings)
        except Unreachable as error:
            if not said:
                log.warning("%s Waiting for it.", error)
            said = True
            stopping.wait(_LOOK_SECONDS)
    return None
