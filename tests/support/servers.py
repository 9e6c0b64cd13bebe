"""Throwaway servers on loopback."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

import psycopg
import redis
import requests

PASSWORD = "s3cret-pw"


class MissingProgram(Exception):
    pass


def program(name):
    installed = sorted(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"))
    if found := shutil.which(name) or (installed and installed[-1]):
        return str(found)
    raise MissingProgram(f"{name} is not installed")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def wait_until(condition, seconds=60, what="the condition"):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"waited {seconds} s in vain for {what}"
        time.sleep(0.05)
    return result


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Postgres:
    def __init__(self, durable=False):
        initdb = program("initdb")
        self._fsync = "on" if durable else "off"
        self.port = free_port()
        self.folder = Path(tempfile.mkdtemp(prefix="tracker-postgres-"))
        # PostgreSQL refuses to run as root.
        self._user = "nobody" if os.geteuid() == 0 else None
        (self.folder / "password").write_text(PASSWORD)
        if self._user:
            shutil.chown(self.folder, self._user)
        self._run(initdb, "-D", "data", "-U", "tracker", "--pwfile=password", "-A", "md5", "-E", "UTF8", "--no-sync")
        self.start()

    def start(self):
        options = f"-p {self.port} -c listen_addresses=127.0.0.1 -c unix_socket_directories='' -c fsync={self._fsync}"
        self._run(program("pg_ctl"), "-D", "data", "-l", "log", "-o", options, "-w", "start")

    def stop(self):
        """As in a crash: no checkpoint, and no word to clients."""
        self._run(program("pg_ctl"), "-D", "data", "-m", "immediate", "-w", "stop")

    def new_database(self):
        name = f"db_{uuid4().hex[:12]}"
        address = f"postgresql://tracker:{PASSWORD}@127.0.0.1:{self.port}"
        with psycopg.connect(f"{address}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{address}/{name}"

    def close(self):
        if listens(self.port):
            self.stop()
        shutil.rmtree(self.folder)

    def _run(self, *command):
        subprocess.run(command, cwd=self.folder, user=self._user, check=True, stdout=subprocess.DEVNULL)


class Redis:
    """With no persistence, so that a restart loses the queue."""

    def __init__(self):
        self.port = free_port()
        self.url = f"redis://:{PASSWORD}@127.0.0.1:{self.port}/0"
        self.client = redis.Redis.from_url(self.url)
        self.start()

    def start(self):
        options = ["--bind", "127.0.0.1", "--port", str(self.port), "--save", "", "--requirepass", PASSWORD]
        self.process = subprocess.Popen([program("redis-server"), *options], stdout=subprocess.DEVNULL)
        wait_until(lambda: listens(self.port))

    def stop(self):
        self.process.kill()
        self.process.wait()

    close = stop


class Mlflow:
    def __init__(self, folder):
        self.port, self.folder = free_port(), Path(folder)
        self.url = f"http://127.0.0.1:{self.port}"
        self.start()

    def start(self, wait=True):
        self.folder.mkdir(parents=True, exist_ok=True)
        options = [f"--port={self.port}", "--workers=1", "--backend-store-uri=sqlite:///mlflow.db"]
        quiet = {
            "MLFLOW_DISABLE_TELEMETRY": "true",
            "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
            "MLFLOW_MODEL_CATALOG_URI": "",
        }
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "mlflow", "server", "--host=127.0.0.1", *options],
                cwd=self.folder,
                env=os.environ | quiet,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        if wait:
            wait_until(lambda: listens(self.port), 180, "MLflow to start")

    def stop(self):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        wait_until(lambda: not listens(self.port))

    close = stop

    def runs(self):
        """Every run that is not deleted, by the uuid of the run that it copies: (id, status, metrics)."""
        api, found = f"{self.url}/api/2.0/mlflow", {}
        experiments = requests.post(f"{api}/experiments/search", json={"max_results": 1000}, timeout=60).json()
        search = {"experiment_ids": [each["experiment_id"] for each in experiments["experiments"]], "max_results": 5000}
        for run in requests.post(f"{api}/runs/search", json=search, timeout=120).json().get("runs", []):
            tags, metrics = ({e["key"]: e["value"] for e in run["data"].get(part, [])} for part in ("tags", "metrics"))
            found.setdefault(tags["tracker.uuid"], []).append((run["info"]["run_id"], run["info"]["status"], metrics))
        return found
