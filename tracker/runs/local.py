"""The home's one runner: the lock that it holds, starting it, and clearing up after its death."""

import fcntl
import hashlib
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from tracker.errors import TrackerError, redact
from tracker.files import locked
from tracker.mlflow_view import copy_state
from tracker.runs import lifecycle
from tracker.runs.queues import home_queue
from tracker.settings import Settings
from tracker.storage.database import Database
from tracker.storage.store import open_database

_MAX_LOG_BYTES = 1_000_000
_started: dict[Path, subprocess.Popen[bytes]] = {}


def has_work(db: Database) -> bool:
    return lifecycle.awaits_turn(db, home_queue(db.settings)) or bool(copy_state.pending(db) or copy_state.removals(db))


def connect(settings: Settings | None = None) -> Database:
    """What every command does first. If no runner is alive, nothing in this home's queue can be running."""
    db = open_database(settings)
    # Someone who may only read the database leaves recovery to others.
    with suppress(TrackerError), _lock_if_free(db.settings) as lock:
        if lock:
            _clear_up(db)
    return db


def ensure_runner(db: Database) -> None:
    """Start the runner, unless it is alive or has nothing to do."""
    settings = db.settings
    log = settings.home / "runner.log"
    previous = _started.get(_lock_path(settings))
    if previous and previous.poll() == 1:
        del _started[_lock_path(settings)]
        cause = redact(log.read_text(errors="replace").strip().rpartition("\n")[2])
        raise TrackerError(f"The runner stopped: {cause} (see {log}). Its runs stay queued.")
    with _lock_if_free(settings) as lock:
        if lock is None:
            return
        _clear_up(db)
        if not has_work(db):
            return
        with log.open("wb" if log.exists() and log.stat().st_size > _MAX_LOG_BYTES else "ab") as output:
            # The runner inherits the lock, so there is no moment when a second one could start.
            _started[_lock_path(settings)] = subprocess.Popen(
                [sys.executable, "-P", "-m", "workers.runner", str(lock.fileno())],
                env=settings.environment(),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[lock.fileno()],
                start_new_session=True,
            )


def release_if(settings: Settings, lock: int, idle: Callable[[], bool]) -> bool:
    """The runner's last look. A submit comes before it and is seen, or after it and finds the lock free."""
    with locked(settings.home / "runner-gate.lock"):
        if not idle():
            return False
        os.close(lock)
        return True


def _clear_up(db: Database) -> None:
    lifecycle.take_back(db, home_queue(db.settings))
    copy_state.unlock_all(db, home_queue(db.settings))


def _lock_path(settings: Settings) -> Path:
    # One home may be used with several databases, and each needs a runner.
    return settings.home / f"runner-{hashlib.sha256((settings.database_url or '').encode()).hexdigest()[:8]}.lock"


@contextmanager
def _lock_if_free(settings: Settings) -> Iterator[IO[str] | None]:
    # Without the gate, a command that only looks would be mistaken for a runner by one that wants to start it.
    with locked(settings.home / "runner-gate.lock"), _lock_path(settings).open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            yield None
        else:
            yield lock
