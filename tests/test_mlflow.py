import dataclasses
import os
import re
import shutil
import signal
from urllib.parse import urlsplit

import psutil
import pytest
import requests
from mlflow.entities import ViewType
from playwright.sync_api import expect, sync_playwright

from tests.conftest import needing
from tests.support.servers import free_port, listens, program, wait_until
from tests.test_lifecycle import claim
from tests.test_submit import ids
from tracker.mlflow_view import connection, copy_state
from tracker.mlflow_view.copier import MlflowCopier
from tracker.runs.context import RunContext
from tracker.runs.queries import run_details


@pytest.fixture
def client(db, empty_mlflow):
    shutil.copytree(empty_mlflow, db.settings.home / "mlflow")
    return connection.open_client(db.settings)


def count(db, experiment="counting", **options):
    import counting_job

    (run_id,) = ids(db, "count", [experiment], **options)
    context = RunContext(db, claim(db, run_id))
    counting_job.run(context.spec, context)
    context.finish()
    return run_id


def copies(client, view=ViewType.ACTIVE_ONLY):
    return client.search_runs([experiment.experiment_id for experiment in client.search_experiments()], "", view)


def test_copy_is_complete_and_copying_again_changes_nothing(db, client):
    run_id = count(db, steps=4)
    for _ in range(2):
        assert MlflowCopier(db, "tester").sync_pending() == {run_id: ""}
        (copy,) = copies(client, ViewType.ALL)
        assert (copy.info.status, copy.info.run_id) == ("FINISHED", run_details(db, run_id).run["mlflow_run_id"])
        assert (copy.data.params["steps"], copy.data.metrics["test_total"]) == ("4", 10)
        assert sum(key.startswith("test_label_f1/") for key in copy.data.metrics) == 4
        curve = client.get_metric_history(copy.info.run_id, "curve/train_total")
        assert sorted((point.step, point.value) for point in curve) == [(1, 1), (2, 3), (3, 6), (4, 10)]
        assert [path.read_text() for path in connection.artifact_folder(db.settings).rglob("total.txt")] == ["10"]
        assert copy_state.pending(db, failed_too=True) == []
        copy_state.mark_behind(db, [run_id])


def test_copier_that_died_before_recording_its_run_leaves_no_second(db, client, monkeypatch):
    run_id = count(db)
    with monkeypatch.context() as patched:
        patched.setattr(copy_state, "adopt", lambda *_: 1 / 0)
        assert MlflowCopier(db, "first").sync_pending()[run_id]
    assert MlflowCopier(db, "second").sync_pending(failed_too=True) == {run_id: ""}
    assert len(copies(client, ViewType.ALL)) == 1


def test_deleted_experiment_can_be_used_again(db, client):
    count(db)
    MlflowCopier(db, "tester").sync_pending()
    client.delete_experiment(client.get_experiment_by_name("counting").experiment_id)
    run_id = count(db, seed=1)
    assert MlflowCopier(db, "tester").sync_pending() == {run_id: ""}
    assert run_details(db, run_id).run["mlflow_run_id"] in [copy.info.run_id for copy in copies(client)]


@pytest.mark.parametrize("name", ["100% sure?", "a #b c"])
def test_home_with_an_awkward_name(db, tmp_path, name):
    (tmp_path / name).mkdir()
    run_id = count(db)
    db.settings = dataclasses.replace(db.settings, home=tmp_path / name)
    assert MlflowCopier(db, "tester").sync_pending() == {run_id: ""}
    assert (tmp_path / name / "mlflow/mlflow.db").stat().st_size


def test_dead_server_changes_no_status(make_home):
    home = make_home(MLFLOW_TRACKING_URI=f"http://me:hidden-pw@127.0.0.1:{free_port()}")
    done = home.run("submit", "count", "--seed", 0, "--seed", 1)
    assert "MLflow does not have them yet" in done.stderr
    assert home.sql("select status, mlflow_run_id from runs") == [("succeeded", None)] * 2
    home.wait_until_quiet()
    assert (
        "hidden-pw" not in done.stderr + str(home.sql("select * from runs")) + (home.folder / "runner.log").read_text()
    )


def test_ui_shows_compares_and_draws_runs_of_a_moved_home(make_home, tiny_bert, tmp_path):
    browser_path = needing(lambda: program("chromium"))
    before = make_home("before")
    runs = before.json("submit", "edge-probe", "--model", tiny_bert, "--max-steps", 20, "--lr", 0.01, "--lr", 0.001)
    before.wait_until_quiet()
    before.cwd.rename(tmp_path / "after the move")
    home, port = make_home("after the move"), free_port()
    home.run("artifacts", 1, "model")
    server = home.start("ui", "--port", port)
    wait_until(lambda: listens(port) or server.poll() is not None, 120)
    address = f"http://127.0.0.1:{port}"
    settings = requests.get(f"{address}/ajax-api/3.0/mlflow/ui-telemetry", timeout=120).json()
    assert settings["disable_ui_telemetry"] is True
    experiment = requests.get(
        f"{address}/api/2.0/mlflow/experiments/get-by-name?experiment_name=edge-probe", timeout=30
    )
    experiment_page = f"{address}/#/experiments/{experiment.json()['experiment']['experiment_id']}"

    hosts = set()
    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic", "--disable-gpu"]
        page = playwright.chromium.launch(executable_path=browser_path, args=quiet).new_page(
            viewport={"width": 1500, "height": 900}
        )
        page.on("request", lambda request: hosts.add(urlsplit(request.url).hostname))
        expect.set_options(timeout=60_000)
        page.goto(re.search(r"http://\S+", server.output())[0])
        for name in ("lr=0.01 ", "lr=0.001 "):
            row = page.get_by_role("row").filter(has_text=name).first
            row.get_by_role("checkbox").first.check(timeout=60_000)
        page.screenshot(path=tmp_path / "runs.png")
        page.get_by_role("button", name="Compare", exact=True).click()
        expect(page.get_by_text("Comparing 2 Runs").first).to_be_visible()
        expect(page.get_by_role("row", name="lr 0.01 0.001")).to_be_attached()
        page.screenshot(path=tmp_path / "compare.png")
        page.goto(f"{experiment_page}/runs/{runs[0]['mlflow_run_id']}/artifacts/layer_weights.png")
        page.wait_for_function("[...document.images].some(image => image.naturalWidth === 832)", timeout=60_000)
        page.screenshot(path=tmp_path / "figure.png")
    assert hosts - {None} == {"127.0.0.1"}

    sockets = [each for process in home.processes() for each in process.net_connections()]
    assert {each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN} == {"127.0.0.1"}
    assert {each.raddr.ip for each in sockets if each.raddr} <= {"127.0.0.1"}
    os.killpg(server.pid, signal.SIGINT)
    server.wait(30)
    home.wait_until_quiet()
