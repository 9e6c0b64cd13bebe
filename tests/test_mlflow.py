import dataclasses
import os
import re
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import psutil
import pytest
import requests
from hypothesis import given
from hypothesis import strategies as st
from mlflow.entities import ViewType
from mlflow.utils import validation
from playwright.sync_api import expect

from tests.support.predictions import record
from tests.support.servers import free_port, listens, wait_until
from tests.support.tiny_models import save_bert
from tests.test_lifecycle import claim
from tests.test_submit import ids
from tracker.errors import UserError
from tracker.mlflow_view import connection, copy_state
from tracker.mlflow_view.copier import MlflowCopier
from tracker.mlflow_view.server import serve
from tracker.mlflow_view.store import by_key
from tracker.runs import dispatch, following
from tracker.runs.context import LayerWeight, RunContext
from tracker.runs.deletion import delete_runs
from tracker.runs.queries import run_details
from tracker.settings import Settings
from tracker.storage.store import open_database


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


def settle(db):
    while copy_state.pending(db) or copy_state.removals(db):
        assert not any(MlflowCopier(db, "tester").sync_pending().values())


def tree(client):
    """By each run's name, that of its parent."""
    found = {copy.info.run_id: copy for copy in copies(client)}
    above = {number: found.get(copy.data.tags.get("mlflow.parentRunId")) for number, copy in found.items()}
    assert len({copy.info.run_name for copy in found.values()}) == len(found)
    return {found[number].info.run_name: parent and parent.info.run_name for number, parent in above.items()}


def named(client, name):
    return next(copy for copy in copies(client) if copy.info.run_name == name)


def finish(db, run_id, total, weights=()):
    context = RunContext(db, claim(db, run_id))
    context.add_metrics("test", {"total": total})
    context.add_layer_weights("plain", {layer: LayerWeight("", weight, 1) for layer, weight in enumerate(weights)})
    context.finish()
    settle(db)


def test_seeds_and_sweeps_are_nested_under_their_mean_and_sd(db, client, no_runner):
    run_ids = ids(db, "count", steps=[4, 5], seed=[0, 1])
    for run_id, total in zip(run_ids[:3], (1, 2, 7), strict=True):
        finish(db, run_id, total)
    sweep, four, five = "count sweep from #1", "count steps=4 (seeds)", "count steps=5 (seeds)"
    assert [named(client, name).info.status for name in (sweep, four, five)] == ["RUNNING", "FINISHED", "RUNNING"]
    finish(db, run_ids[3], 9)
    seeds = {
        f"#{run_id} count steps={4 + n // 2} seed {n % 2}": (four, five)[n // 2] for n, run_id in enumerate(run_ids)
    }
    assert tree(client) == {sweep: None, four: sweep, five: sweep, **seeds}
    assert named(client, five).data.metrics == pytest.approx({"test_total": 8, "test_total_sd": 2**0.5, "seeds": 2})
    assert named(client, five).data.params["steps"] == "5"
    assert "8.00 ± 1.41" in named(client, sweep).data.tags["mlflow.note.content"]
    assert len(list(connection.artifact_folder(db.settings).rglob("summary.csv"))) == 3

    delete_runs(db, run_ids[1:])
    settle(db)
    assert tree(client) == {sweep: None, four: sweep, "#1 count steps=4 seed 0": four}
    assert named(client, four).data.metrics == {"test_total": 1, "seeds": 1}
    assert len(list(connection.artifact_folder(db.settings).rglob("metrics.csv"))) == 1


def test_a_parents_curve_follows_later_seeds_and_forced_runs(db, client):
    def curve():
        parent = named(client, "count (seeds)").info.run_id
        assert list(tree(client).values()).count(None) == 1
        return sorted(
            (point.step, round(point.value, 9)) for point in client.get_metric_history(parent, "layer_weight")
        )

    finish(db, *ids(db, "count", seed=0), 0, (0.2, 0.8))
    assert tree(client) == {"#1 count seed 0": None}
    finish(db, *ids(db, "count", seed=1), 0, (0.4, 0.6))
    assert curve() == [(0, 0.3), (1, 0.7)]
    finish(db, *ids(db, "count", seed=2), 0, (0.9, 0.1))
    assert curve() == [(0, 0.5), (1, 0.5)]
    finish(db, *ids(db, "count", force=True, seed=2), 0, (0.0, 1.0))
    assert curve() == [(0, 0.2), (1, 0.8)]


def test_data_set_is_an_input_once(db, client, no_runner):
    run_id = record(db, [("a", "x", "x"), ("b", "y", "x")])
    for _ in range(2):
        settle(db)
        copy_state.mark_behind(db, [run_id])
    (logged,) = copies(client)[0].inputs.dataset_inputs
    assert logged.dataset.digest == run_details(db, run_id).provenance["dataset_sha256"][:8]
    assert copies(client)[0].data.metrics["test_accuracy"] == 0.5


def test_more_and_longer_values_than_a_batch_takes_reach_a_server(db, mlflow_server, no_runner):
    db.settings = dataclasses.replace(db.settings, mlflow_uri=mlflow_server.url)
    params = {f"recall@{number}": "x" * 7000 for number in range(101)}
    metrics = {("test", "m" * 199 + chr(0x4E00 + number)): number for number in range(1001)}
    run_id = record(db, [("a", "x", "x")], "model", params=params, metrics=metrics, experiments=["limits"])
    settle(db)
    copy = connection.open_client(db.settings).get_run(run_details(db, run_id).run["mlflow_run_id"])
    assert len(copy.data.metrics) == 1003 and copy.data.params["recall_100"] == "x" * 5000


@given(st.lists(st.text("a./_@$ 猫\n", max_size=5) | st.text("./a", min_size=238, max_size=260), unique=True))
def test_any_names_get_different_keys_that_mlflow_takes(names):
    keyed = by_key({name: name for name in names})
    assert sorted(keyed.values()) == sorted(names)
    for each in keyed:
        validation._validate_metric(each, 0.5, 0, 0)


def test_trackers_own_database_is_kept_from_mlflow(db, no_runner):
    run_id = count(db)
    db.settings = dataclasses.replace(db.settings, mlflow_uri=db.url.render_as_string(hide_password=False))
    assert "tracker's own database" in MlflowCopier(db, "tester").sync_pending()[run_id]
    with pytest.raises(UserError, match="tracker's own database"):
        serve(db.settings, free_port())
    assert run_details(open_database(db.settings), run_id).run["status"] == "succeeded"


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_file_store_that_mlflow_refuses_changes_no_status(db, tmp_path):
    run_id = count(db)
    db.settings = dataclasses.replace(db.settings, mlflow_uri=(tmp_path / "mlruns").as_uri())
    assert "filesystem" in MlflowCopier(db, "tester").sync_pending()[run_id]
    assert run_details(db, run_id).run["status"] == "succeeded"


def test_clients_that_open_a_new_store_at_once_share_one(tmp_path):
    with ThreadPoolExecutor(3) as pool:
        made = pool.map(lambda name: connection.open_client(Settings(tmp_path)).create_experiment(name), "abc")
    assert sorted(made) == ["1", "2", "3"]


def test_run_that_ends_before_the_first_look_is_still_followed_into_mlflow(db, client, monkeypatch):
    run_id = count(db)
    monkeypatch.setattr(dispatch, "announce", lambda *_: None)
    monkeypatch.setattr(dispatch, "keep_going", settle)
    following.set_going(db, [run_id], [run_id], following.log_progress)
    assert run_details(db, run_id).run["mlflow_run_id"] == copies(client)[0].info.run_id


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


def test_ui_overlays_models_and_draws_runs_of_a_moved_home(make_home, tiny_bert, tmp_path, page):
    before = make_home("before")
    models = ("--model", tiny_bert, "--model", save_bert(tmp_path / "other-bert", seed=1))
    runs = before.json("submit", "edge-probe", *models, "--max-steps", 20, "--lr", 0.01)
    weights = [
        [weight for (weight,) in before.sql(f"select weight from layer_weights where run_id = {n} order by layer")]
        for n in (1, 2)
    ]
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

    expect.set_options(timeout=60_000)
    page.set_default_timeout(60_000)
    page.goto(re.search(r"http://\S+", server.output())[0] + "&compareRunsMode=CHART")
    page.get_by_role("row").filter(has_text="edge-probe sweep").first.locator("button").last.click()
    page.get_by_placeholder("Search metric charts").fill("^layer_weight$")
    drawn = "[...document.querySelectorAll('.js-plotly-plot')].flatMap(plot => plot.data)"
    drawn += ".filter(line => line.y.length == 3)"
    page.wait_for_function(f"new Set({drawn}.map(line => line.name)).size == 2")
    overlaid = dict(page.evaluate(f"{drawn}.map(line => [line.name.slice(0, 2), [line.x, line.y]])"))
    assert overlaid == {"#1": [[0, 1, 2], weights[0]], "#2": [[0, 1, 2], weights[1]]}
    page.screenshot(path=tmp_path / "overlay.png")
    page.goto(f"{experiment_page}/runs/{runs[0]['mlflow_run_id']}/artifacts/layer_weights.png")
    page.wait_for_function("[...document.images].some(image => image.naturalWidth === 832)")
    assert {urlsplit(url).hostname for url in page.requested} - {None} == {"127.0.0.1"}

    assert requests.get(experiment.url, headers={"Host": "elsewhere.test"}, timeout=30).status_code == 403
    # MLflow's command and one server process: no further workers, and no runner of jobs.
    assert len(psutil.Process(server.pid).children(recursive=True)) == 1
    sockets = [each for process in home.processes() for each in process.net_connections()]
    assert {each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN} == {"127.0.0.1"}
    assert {each.raddr.ip for each in sockets if each.raddr} <= {"127.0.0.1"}
    os.killpg(server.pid, signal.SIGINT)
    server.wait(30)
    home.wait_until_quiet()
