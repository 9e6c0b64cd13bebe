"""Throwaway servers on loopback."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from uuid import uuid4

import psycopg
import redis
import requests

PASSWORD = "s3cret-pw"


class MissingProgram(Exception):
    pass


def program(name):
    installed = [*Path("/usr/sbin").glob(name), *sorted(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"))]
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


@contextmanager
def http_server(answer):
    """Gives its address. `answer` is given each request's handler, and returns a status, headers and a body."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, headers, body = answer(self)
            self.send_response(status)
            for name, value in ({"Content-Length": len(body)} | headers).items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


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
        self.user = "nobody" if os.geteuid() == 0 else None
        (self.folder / "password").write_text(PASSWORD)
        if self.user:
            shutil.chown(self.folder, self.user)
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
        subprocess.run(command, cwd=self.folder, user=self.user, check=True, stdout=subprocess.DEVNULL)


class PgBouncer:
    """In front of every database of a server, with a session for each transaction only."""

    def __init__(self, postgres):
        self.port, self._postgres = free_port(), postgres
        (postgres.folder / "users").write_text(f'"tracker" "{PASSWORD}"\n')
        (postgres.folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={postgres.port}\n[pgbouncer]\nlisten_addr = 127.0.0.1\n"
            f"listen_port = {self.port}\nunix_socket_dir =\nauth_type = md5\nauth_file = users\n"
            "pool_mode = transaction\ndefault_pool_size = 4\nserver_round_robin = 1\n"
        )
        command = [program("pgbouncer"), "--quiet", "pgbouncer.ini"]
        self.process = subprocess.Popen(command, cwd=postgres.folder, user=postgres.user)
        wait_until(lambda: listens(self.port))

    def in_front_of(self, url):
        return url.replace(f":{self._postgres.port}/", f":{self.port}/")

    def close(self):
        self.process.kill()
        self.process.wait()


class SmallDisk:
    """A file system of its own, which can be filled up or made read-only."""

    def __init__(self, folder, megabytes):
        self.folder = Path(folder)
        self.folder.mkdir()
        if self._mount("-t", "tmpfs", "-o", f"size={megabytes}m", "tmpfs").returncode:
            raise MissingProgram("a file system cannot be mounted without being root")

    @property
    def free(self):
        return shutil.disk_usage(self.folder).free

    def fill(self, leaving=0):
        with (self.folder / f"filler-{uuid4().hex}").open("wb") as file:
            file.write(bytes(max(0, self.free - leaving)))

    def make_read_only(self):
        # It is refused while a process that is ending still has a file open.
        wait_until(lambda: self._mount("-o", "remount,ro").returncode == 0, 10)

    def close(self):
        subprocess.run([*self._as_root, "umount", "--lazy", self.folder], check=True)

    @property
    def _as_root(self):
        return [] if os.geteuid() == 0 else [program("sudo"), "--non-interactive"]

    def _mount(self, *options):
        return subprocess.run([*self._as_root, "mount", *options, self.folder])


class Redis:
    """With no persistence, so that a restart loses the queue."""

    def __init__(self, certificate=None, key=None):
        self.port = free_port()
        self.url = f"redis{'s' if certificate else ''}://:{PASSWORD}@127.0.0.1:{self.port}/0"
        self.client = redis.Redis.from_url(self.url)
        self._listening = ["--port", str(self.port)]
        if certificate:
            self._listening = ["--port", "0", "--tls-port", str(self.port), "--tls-auth-clients", "no"]
            self._listening += ["--tls-cert-file", certificate, "--tls-key-file", key]
        self.start()

    def start(self):
        options = ["--bind", "127.0.0.1", *self._listening, "--save", "", "--requirepass", PASSWORD]
        self.process = subprocess.Popen([program("redis-server"), *options], stdout=subprocess.DEVNULL)
        wait_until(lambda: listens(self.port))

    def stop(self):
        self.process.kill()
        self.process.wait()

    close = stop


class Mlflow:
    def __init__(self, folder, *options):
        self.port, self.folder, self._options = free_port(), Path(folder), options
        self.url = f"http://127.0.0.1:{self.port}"
        self.start()

    def start(self, wait=True):
        self.folder.mkdir(parents=True, exist_ok=True)
        options = [f"--port={self.port}", "--workers=1", "--backend-store-uri=sqlite:///mlflow.db", *self._options]
        quiet = {
            "MLFLOW_DISABLE_TELEMETRY": "true",
            "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
            "MLFLOW_MODEL_CATALOG_URI": "",
            # For --app-name=basic-auth.
            "MLFLOW_FLASK_SERVER_SECRET_KEY": uuid4().hex,
            "MLFLOW_AUTH_ADMIN_PASSWORD": PASSWORD * 2,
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
