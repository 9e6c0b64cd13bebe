"""Which runner serves a home's queue, and whether it lives. Looking changes nothing.

A lock file tells within one folder, at once. A lease in the database tells across copies of the home.
"""

import fcntl
import platform
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

import sqlalchemy as sa

from tracker.files import locked
from tracker.runs.lifecycle import UNFINISHED
from tracker.runs.parameters import digest
from tracker.runs.queues import home_queue
from tracker.schema.columns import Now
from tracker.schema.runs import runs
from tracker.schema.workers import runners
from tracker.settings import Settings
from tracker.storage.database import Database


def lock_path(settings: Settings) -> Path:
    # One home may be used with several databases, and each needs a runner.
    return settings.home / f"runner-{digest(settings.database_url)[:8]}.lock"


@contextmanager
def gate(settings: Settings) -> Iterator[None]:
    """Without it, a command that only looks at the lock would pass for a runner with one that wants to start it."""
    with locked(settings.home / "runner-gate.lock"):
        yield


@contextmanager
def lock_if_free(settings: Settings, mode: str = "a") -> Iterator[IO[str] | None]:
    with gate(settings), lock_path(settings).open(mode) as lock:
        try:
            fcntl.flock(lock, (fcntl.LOCK_SH if mode == "r" else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        except BlockingIOError:
            yield None
        else:
            yield lock


def runner_name(settings: Settings) -> str:
    """Name whoever holds this very lock file, and not a copy. So a runner knows that one of its own name is dead."""
    stat = lock_path(settings).stat()
    return f"{platform.node()}:{digest([stat.st_dev, stat.st_ino, stat.st_mtime_ns])[:8]}"


def hold(db: Database, name: str) -> bool:
    """Take or renew the lease on the home's queue. False while another runner has it."""
    queue = home_queue(db.settings)
    with db.write(lock=f"runner {queue}") as connection:
        may_take = (runners.c.name == name) | (runners.c.lease_expires_at < Now())
        connection.execute(runners.delete().where(runners.c.queue == queue, may_take))
        if connection.scalar(sa.select(runners.c.name).where(runners.c.queue == queue)):
            return False
        lease = {"queue": queue, "name": name, "lease_expires_at": Now(db.settings.lease_seconds)}
        connection.execute(runners.insert().values(lease))
    return True


def resign(db: Database, name: str) -> None:
    with db.write() as connection:
        connection.execute(runners.delete().where(runners.c.name == name))


def abandoned_runs(db: Database) -> list[int]:
    """Return the runs that are stored as running, though nothing runs them. They resume as queued ones do."""
    running = db.rows(
        sa.select(runs.c.id, runs.c.worker, runs.c.lease_expires_at < Now()).where(runs.c.status == "running")
    )
    dead = _dead_runner(db.settings) if running else None
    return [run_id for run_id, worker, has_expired in running if has_expired or worker == dead]


def stalled_runs(db: Database) -> list[int]:
    """Return the unfinished runs of the home's queue if no runner serves it."""
    if not (db.settings.home / "id").exists():
        return []
    queue = home_queue(db.settings)
    unfinished = sa.select(runs.c.id).where(runs.c.status.in_(UNFINISHED), runs.c.queue == queue)
    if not (run_ids := [run_id for (run_id,) in db.plain_rows(unfinished.order_by(runs.c.id))]):
        return []
    dead = _dead_runner(db.settings)
    others = sa.select(runners.c.name).where(runners.c.queue == queue, runners.c.lease_expires_at >= Now())
    is_alive_here = dead is None and lock_path(db.settings).exists()
    return [] if is_alive_here or any(name != dead for (name,) in db.rows(others)) else run_ids


def _dead_runner(settings: Settings) -> str | None:
    with suppress(OSError), lock_if_free(settings, "r") as lock:
        return runner_name(settings) if lock else None
    return None
