"""docker-compose.yml, as docker-compose reads it, with its services' own commands run here without containers."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from tests.conftest import needing
from tests.support.servers import PASSWORD, free_port, program, wait_until

ROOT = Path(__file__).parents[1]
PASSWORDS = {"POSTGRES_PASSWORD": PASSWORD, "REDIS_PASSWORD": PASSWORD}


def configuration(**variables):
    command = [
        needing(lambda: program("docker-compose")),
        "--env-file",
        os.devnull,
        "--profile",
        "gpu",
        "config",
        "--format",
        "json",
    ]
    return subprocess.run(command, cwd=ROOT, env=variables, capture_output=True, text=True)


@pytest.fixture(scope="module")
def services():
    done = configuration(**PASSWORDS)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["services"]


@pytest.mark.parametrize("missing", PASSWORDS)
def test_no_password_has_a_default(missing):
    done = configuration(**{name: value for name, value in PASSWORDS.items() if name != missing})
    assert done.returncode and missing in done.stderr


def test_ports_users_volumes_and_health_checks(services):
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", [])} == {"127.0.0.1"}
    assert "\nUSER tracker\n" in (ROOT / "Dockerfile").read_text()
    for name, service in services.items():
        assert "build" in service or service["user"] == name
        if name != "migrate":
            assert service["healthcheck"]["test"] and service["volumes"][0]["type"] == "volume"
    assert [name for name, service in services.items() if service.get("profiles")] == ["gpu-worker"]


def test_workers_can_back_up_read_japanese_and_reach_gated_models(services):
    dockerfile, version = (ROOT / "Dockerfile").read_text(), services["postgres"]["image"].rpartition(":")[2]
    assert f"postgresql-client-{version} " in dockerfile and "'.[ja]'" in dockerfile
    assert int(services["postgres"]["shm_size"]) >= 2**30
    assert all("HF_TOKEN" in services[name]["environment"] for name in ("worker", "gpu-worker"))


class Native:
    """Stands in for the engine: loopback for the network, folders for volumes, and the images' first-time set-up."""

    def __init__(self, services, folder, cleanup):
        self._services, self._folder, self._cleanup = services, folder, cleanup
        self._ports = {port: str(free_port()) for port in ("5432", "6379", "5000")}
        self._path = os.pathsep.join(
            [str(Path(sys.executable).parent), str(Path(program("initdb")).parent), os.environ["PATH"]]
        )

    def local(self, name, text):
        text = re.sub(r"\b(postgres|redis|mlflow)(?=:\d{4})|0\.0\.0\.0", "127.0.0.1", text).replace("$$", "$")
        text = re.sub("|".join(self._ports), lambda port: self._ports[port[0]], text)
        return text.replace("/data", str(self._folder / name))

    def start(self, name, command=None):
        service, data = self._services[name], self._folder / name
        user = "nobody" if name == "postgres" and os.geteuid() == 0 else None
        if not data.exists():
            data.mkdir(mode=0o700)
            if user:
                shutil.chown(data, user)
        inherited = {key: value for key, value in os.environ.items() if not key.startswith(("TRACKER_", "MLFLOW_"))}
        environment = inherited | {key: self.local(name, value) for key, value in service["environment"].items()}
        environment |= {"PATH": self._path, "PGDATA": str(data / "cluster"), "TRACKER_HOME": str(data / "home")}
        # Outside a container, these two would listen beyond loopback, or on the system's socket.
        confined = {"postgres": ["-c", "unix_socket_directories="], "redis": ["--bind", "127.0.0.1"]}
        command = [self.local(name, part) for part in command or service["command"] + confined.get(name, [])]
        process = subprocess.Popen(command, cwd=data, env=environment, user=user, start_new_session=True)
        self._cleanup.callback(self._end, process, signal.SIGQUIT if name == "postgres" else signal.SIGKILL)
        return process

    def up(self, name):
        process = self.start(name)
        kind, *test = self._services[name]["healthcheck"]["test"]
        check = ["sh", "-c", *test] if kind == "CMD-SHELL" else test
        wait_until(lambda: process.poll() is not None or self.start(name, check).wait() == 0, 180, name)
        assert process.poll() is None

    @staticmethod
    def _end(process, how):
        if process.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, how)
            process.wait()


def test_the_services_own_commands_make_a_working_lab(services, make_home, tiny_bert):
    needing(lambda: (program("initdb"), program("redis-server")))
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="tracker-compose-")))
        folder.chmod(0o755)
        engine = Native(services, folder, cleanup)
        initdb = (
            'echo "$POSTGRES_PASSWORD" > password && initdb -U "$POSTGRES_USER" -A md5 --pwfile password -E UTF8 -N'
        )
        assert engine.start("postgres", ["sh", "-c", initdb]).wait() == 0
        engine.up("postgres")
        (script,) = (volume["source"] for volume in services["postgres"]["volumes"] if volume["type"] == "bind")
        first_time = ["-c", f"CREATE DATABASE {services['postgres']['environment']['POSTGRES_DB']}", "-f", script]
        server = engine.local("postgres", f"postgresql://tracker:{PASSWORD}@postgres:5432/postgres")
        subprocess.run([program("psql"), "-v", "ON_ERROR_STOP=1", *first_time, server], check=True)
        engine.up("redis")
        assert engine.start("migrate").wait() == 0
        engine.up("mlflow")
        engine.up("worker")

        user = make_home(
            **{key: engine.local("user", value) for key, value in services["worker"]["environment"].items()}
        )
        done = user.run("submit", "edge-probe", "--model", tiny_bert, "--max-steps", 10, "--format", "json")
        assert json.loads(done.stdout)[0]["mlflow_run_id"] and "MLflow does not" not in done.stderr
        assert "copied 0 run(s)" in user.run("sync").stderr
        assert {path.name for path in (folder / "mlflow/artifacts").rglob("*.*")} == {
            "layer_weights.png",
            "model.zip",
            "metrics.csv",
            "label_metrics.csv",
            "layer_weights.csv",
        }
        assert list((folder / "redis").rglob("appendonly*"))
