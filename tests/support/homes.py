"""Driving the installed `tracker` command as a user does."""

import json
import os
import subprocess
import sys
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import psutil

from tests.support.servers import wait_until
from tracker.settings import Settings
from tracker.storage.query import read_only_query
from tracker.storage.store import open_database

TRACKER = str(Path(sys.executable).with_name("tracker"))
PLUGIN = Path(__file__).parent / "plugin"
SHARED = Path(__file__).resolve().parents[3] / "shared" / "data"


class Home:
    def __init__(self, folder, **variables):
        self.cwd = Path(folder)
        self.cwd.mkdir(parents=True, exist_ok=True)
        self.folder = self.cwd / ".tracker"
        self.environment = {k: v for k, v in os.environ.items() if not k.startswith(("TRACKER_", "MLFLOW_"))} | {
            "TRACKER_HOME": str(self.folder),
            "PYTHONPATH": str(PLUGIN),
            # No test reaches for a public address.
            "TRACKER_DATA_MIRROR": str(SHARED),
            # Two tests run at a time.
            "OMP_NUM_THREADS": "1",
            **variables,
        }
        self._started, self._places = [], {str(self.folder)}

    def without_mlflow(self):
        """Importing it costs every runner seconds. The copy then fails, as when a server is down."""
        self.environment["PYTHONPATH"] += f":{PLUGIN.with_name('without_mlflow')}"
        return self

    def rename(self, name):
        """Rename the project's folder, as a user might at any time."""
        self.cwd = self.cwd.rename(self.cwd.with_name(name))
        self.folder = self.cwd / ".tracker"
        self.environment["TRACKER_HOME"] = str(self.folder)
        self._places.add(str(self.folder))
        if "db" in vars(self):
            vars(self).pop("db").close()

    def run(self, *arguments, status=0, **variables):
        command = [TRACKER, *map(str, arguments)]
        environment = self.environment | variables
        done = subprocess.run(command, cwd=self.cwd, env=environment, capture_output=True, text=True, timeout=300)
        assert done.returncode == status, done.stderr
        assert "Traceback" not in done.stderr
        return done

    def json(self, *arguments, **options):
        return json.loads(self.run(*arguments, "--format", "json", **options).stdout)

    def start(self, *arguments, **variables):
        """Start a command in its own process group, with its output in a file."""
        log = self.cwd / f"output-{len(self._started)}.log"
        with log.open("w") as output:
            process = subprocess.Popen(
                [TRACKER, *map(str, arguments)],
                cwd=self.cwd,
                env=self.environment | variables,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        process.output = lambda: (self.cwd / log.name).read_text()
        self._started.append(process)
        return process

    @cached_property
    def db(self):
        self.folder.mkdir(exist_ok=True)
        url, uri = (self.environment.get(name) for name in ("TRACKER_DATABASE_URL", "MLFLOW_TRACKING_URI"))
        return open_database(Settings(self.folder, url, uri))

    def sql(self, query):
        with read_only_query(self.db, query) as (_, rows):
            return [tuple(row) for row in rows]

    def value(self, query):
        rows = self.sql(query)
        return rows[0][0] if rows else None

    def wait_for(self, run_id, condition, seconds=60):
        query = f"select count(*) from runs where id = {run_id} and ({condition})"
        wait_until(lambda: self.value(query), seconds, f"run {run_id}: {condition}")

    def log(self, run_id):
        return "\n".join(text for (text,) in self.sql(f"select text from run_logs where run_id = {run_id} order by id"))

    def job_pid(self, run_id):
        """Of the counting job, which prints it."""
        lines = wait_until(lambda: self.log(run_id).rpartition("started on")[2].partition("\npid ")[2])
        return int(lines.split()[0])

    def processes(self, module=""):
        """Those that this test's commands started: they alone have its home in their environment."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                ours = process.environ().get("TRACKER_HOME") in self._places
                if ours and module in " ".join(process.cmdline()):
                    found.append(process)
        return found

    def wait_until_quiet(self):
        wait_until(lambda: not self.processes(), what="every process to end")

    def close(self):
        for process in self.processes():
            with suppress(psutil.Error):
                process.kill()
        for process in self._started:
            process.wait()
        if "db" in vars(self):
            self.db.close()
