import os
import shutil

import pytest
from hypothesis import HealthCheck, settings

from tests.support import servers
from tests.support.homes import PLUGIN, SHARED, Home
from tests.support.labs import Lab
from tracker.jobs.registry import job_kinds
from tracker.mlflow_view import connection
from tracker.runs import dispatch
from tracker.settings import Settings
from tracker.storage.store import open_database

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
connection.prepare_environment()
os.environ |= {"OMP_NUM_THREADS": "1", "DISABLE_SAFETENSORS_CONVERSION": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}


def needing(start):
    """Outside CI, a program that is not installed skips the tests that use it."""
    try:
        return start()
    except servers.MissingProgram as error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(error))


@pytest.fixture(scope="session")
def postgres():
    server = needing(servers.Postgres)
    yield server
    server.close()


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request):
    return request.getfixturevalue("postgres").new_database() if request.param == "postgresql" else None


@pytest.fixture
def db(tmp_path, database_url, monkeypatch):
    """An open database of each kind, in a process that knows the counting job."""
    monkeypatch.syspath_prepend(PLUGIN)
    job_kinds.cache_clear()
    opened = open_database(Settings(tmp_path, database_url))
    yield opened
    opened.close()


@pytest.fixture(scope="session")
def empty_mlflow(tmp_path_factory):
    """MLflow takes seconds to create its database, so homes that use it start with a copy of this one."""
    folder = tmp_path_factory.mktemp("mlflow")
    connection.open_client(Settings(folder))
    return folder / "mlflow"


@pytest.fixture
def make_home(tmp_path):
    homes = []

    def make(name="project", **variables):
        homes.append(Home(tmp_path / name, **variables))
        return homes[-1]

    yield make
    for home in homes:
        home.close()


@pytest.fixture
def home(make_home):
    made = make_home().without_mlflow()
    made.folder.mkdir()
    return made


@pytest.fixture(scope="session")
def mlflow_server(tmp_path_factory, empty_mlflow):
    server = servers.Mlflow(shutil.copytree(empty_mlflow, tmp_path_factory.mktemp("server") / "mlflow"))
    yield server
    server.close()


@pytest.fixture
def lab(make_home, postgres, mlflow_server):
    redis = needing(servers.Redis)
    made = Lab(make_home, postgres, redis, mlflow_server)
    yield made
    redis.close()
    for server in (postgres, mlflow_server):
        if not servers.listens(server.port):
            server.start()


@pytest.fixture
def disk(tmp_path):
    made = needing(lambda: servers.SmallDisk(tmp_path / "disk", megabytes=48))
    yield made
    made.close()


@pytest.fixture
def no_runner(monkeypatch):
    """For tests that copy to MLflow themselves, or not at all."""
    monkeypatch.setattr(dispatch, "keep_going", lambda db: None)


@pytest.fixture
def page():
    """In headless Chromium. `page.requested` lists the addresses that it asks for, and `page.errors` what it logs."""
    from playwright.sync_api import sync_playwright

    browser = needing(lambda: servers.program("chromium"))
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic", "--disable-gpu"]
    with sync_playwright() as playwright:
        made = playwright.chromium.launch(executable_path=browser, args=quiet).new_page(
            viewport={"width": 1500, "height": 900}
        )
        made.requested, made.errors = [], []
        made.on("request", lambda request: made.requested.append(request.url))
        made.on("console", lambda message: made.errors.append(message.text))
        made.on("pageerror", lambda error: made.errors.append(str(error)))
        yield made


@pytest.fixture
def gate(tmp_path):
    """The counting job waits half way for as long as this file exists."""
    (tmp_path / "gate").touch()
    return tmp_path / "gate"


@pytest.fixture
def shared():
    if not SHARED.is_dir():
        pytest.skip("the public corpora are not in ../shared/data")
    return SHARED


@pytest.fixture(scope="session")
def tiny_bert(tmp_path_factory):
    from tests.support.tiny_models import save_bert

    return save_bert(tmp_path_factory.mktemp("tiny-bert"))


@pytest.fixture(scope="session")
def tiny_visualbert(tmp_path_factory):
    from tests.support.tiny_models import save_visualbert

    return save_visualbert(tmp_path_factory.mktemp("tiny-visualbert"))


@pytest.fixture(scope="session")
def tiny_lxmert(tmp_path_factory):
    from tests.support.tiny_models import save_lxmert

    return save_lxmert(tmp_path_factory.mktemp("tiny-lxmert"))


@pytest.fixture
def force_onednn(monkeypatch):
    """Gives a function that turns the path of AVX-512 processors on or off, whatever this processor has."""
    from workers.models import kernels

    def forget():
        kernels._onednn_is_faster.cache_clear()
        kernels._onednn_works.cache_clear()

    def force(on):
        monkeypatch.setenv("TRACKER_ONEDNN", str(int(on)))
        forget()

    yield force
    forget()
