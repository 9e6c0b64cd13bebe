"""Opening a home, and starting its one runner."""

import os
import subprocess
import sys
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path

from tracker.errors import TrackerError, redact
from tracker.mlflow_view import copy_state
from tracker.runs import environment, lifecycle, runner_lease
from tracker.runs.queues import home_queue
from tracker.settings import Settings, check_writable
from tracker.storage.database import Database
from tracker.storage.store import open_database

_MAX_LOG_BYTES = 1_000_000
_started: dict[Path, subprocess.Popen[bytes]] = {}


def has_work(db: Database) -> bool:
    return lifecycle.has_work(db, home_queue(db.settings)) or bool(copy_state.pending(db) or copy_state.removals(db))


def connect(settings: Settings | None = None) -> Database:
    """What every command does first. It changes no run."""
    return open_database(settings)


def hand_over_environment(settings: Settings) -> str:
    """Return the key of this process's environment. A live runner gets it now, before any run has that key."""
    check_writable(settings.home)
    key = environment.remember(settings)
    offer_environment(settings)
    return key


def offer_environment(settings: Settings) -> None:
    if runner_lease.lock_path(settings).exists():
        environment.offer(runner_lease.runner_name(settings))


def ensure_runner(db: Database) -> None:
    """Start the runner, unless it is alive, has nothing to do, or could not write."""
    settings = db.settings
    log, lock_path = settings.home / "runner.log", runner_lease.lock_path(settings)
    if (previous := _started.get(lock_path)) and previous.poll() == 1:
        del _started[lock_path]
        cause = redact(log.read_text(errors="replace").strip().rpartition("\n")[2]).rstrip(".")
        raise TrackerError(f"The runner stopped: {cause or 'the disk may be full'} (see {log}). Its runs stay queued.")
    if not os.access(settings.home, os.W_OK):
        return
    with runner_lease.lock_if_free(settings) as lock:
        if lock is None or not has_work(db):
            return
        listener = environment.listen(runner_lease.runner_name(settings))
        # The runner inherits the lock, so there is no moment when a second one could start.
        inherited = [each.fileno() for each in (lock, listener) if each]
        offer_environment(settings)
        is_long = log.exists() and log.stat().st_size > _MAX_LOG_BYTES
        with listener or nullcontext(), log.open("wb" if is_long else "ab") as output:
            _started[lock_path] = subprocess.Popen(
                [sys.executable, "-P", "-m", "workers.runner", *map(str, inherited)],
                env=os.environ | settings.environment(),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[*inherited, *settings.descriptors],
                start_new_session=True,
            )


def release_if(settings: Settings, lock: int, ends: Callable[[], bool]) -> bool:
    """The runner's last look. A submit comes before it and is seen, or after it and finds the lock free."""
    with runner_lease.gate(settings):
        if not ends():
            return False
        os.close(lock)
        return True
