"""Running and timing commands in a scratch home."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
import timeit
from contextlib import closing, contextmanager, suppress
from functools import cached_property
from pathlib import Path

import psutil

from tests.support.servers import Postgres
from tracker.settings import Settings
from tracker.storage.store import open_database

BIN = Path(sys.executable).parent
SHARED = Path(__file__).resolve().parents[2] / "shared" / "data"
# Containers often set the last two, which slow both sides in a way that a user's shell does not.
_NOT_INHERITED = ("TRACKER_", "MLFLOW_", "PYTHONDONTWRITEBYTECODE", "PYTHONUNBUFFERED")


class Home:
    def __init__(self, folder, **variables):
        self.folder = Path(folder)
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(_NOT_INHERITED)}
        mirror = os.environ.get("TRACKER_DATA_MIRROR") or (str(SHARED) if SHARED.is_dir() else "")
        self.environment = inherited | {
            "TRACKER_HOME": str(folder),
            "TRACKER_DATA_MIRROR": mirror,
            "MLFLOW_DISABLE_TELEMETRY": "true",
            **variables,
        }

    def run(self, *command):
        done = subprocess.run([str(part) for part in command], env=self.environment, capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stderr}")
        return done.stdout

    def tracker(self, *arguments):
        return json.loads(self.run(BIN / "tracker", *arguments, "--format", "json"))

    def seconds(self, *command, repeats=1):
        """The median wall time."""
        return timed(lambda: self.run(*command), repeats)

    @cached_property
    def db(self):
        self.folder.mkdir(exist_ok=True)
        return open_database(Settings(self.folder, self.environment.get("TRACKER_DATABASE_URL") or None))

    def settle(self):
        """Wait for the runner to finish copying to MLflow, since it would take a core from what is timed next."""
        while any("workers.runner" in line and self._started(each) for each, line in _command_lines()):
            time.sleep(0.2)

    def _started(self, process):
        with suppress(psutil.Error):
            return process.environ().get("TRACKER_HOME") == str(self.folder.resolve())
        return False


def _command_lines():
    return ((each, each.info["cmdline"] or ()) for each in psutil.process_iter(["cmdline"]))


@contextmanager
def scratch_home(**variables):
    with tempfile.TemporaryDirectory(prefix="tracker-benchmark-", ignore_cleanup_errors=True) as folder:
        yield Home(Path(folder, "home"), **variables)


@contextmanager
def peak_memory():
    """Gives a dict whose "bytes" is the most anonymous memory that this process's descendants held together."""
    peak, stop = {"bytes": 0}, threading.Event()

    def sample():
        while not stop.wait(0.25):
            held = 0
            for process in psutil.Process().children(recursive=True):
                with suppress(psutil.Error):
                    memory = process.memory_info()
                    held += memory.rss - memory.shared
            peak["bytes"] = max(peak["bytes"], held)

    thread = threading.Thread(target=sample)
    thread.start()
    try:
        yield peak
    finally:
        stop.set()
        thread.join()


def show(what, ours, theirs=None):
    ratio = "" if theirs is None else f" against {theirs:,.2f} s: {theirs / ours:.1f}x"
    print(f"{what}: {ours:,.2f} s{ratio}", flush=True)


def timed(compute, repeats=1):
    """The median time of a call in this process."""
    return statistics.median(timeit.repeat(compute, "gc.enable()", number=1, repeat=repeats))


def homes_on_both_databases():
    """Each with its database's name."""
    with closing(Postgres(durable=True)) as server:
        for name, url in (("SQLite", ""), ("PostgreSQL", server.new_database())):
            with scratch_home(TRACKER_DATABASE_URL=url) as home:
                home.tracker("runs")
                yield name, home
