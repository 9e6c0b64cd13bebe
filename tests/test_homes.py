"""Homes as people treat them: renamed, copied, shared between shells, read-only, and on a full disk."""

import lzma
import shutil
import sqlite3
from contextlib import closing

import pytest
import requests

from tests.support.servers import free_port, listens, wait_until
from tests.test_releases import RELEASES
from tracker.models import folders
from tracker.models.pinning import resolve_model
from tracker.settings import Settings
from tracker.storage.store import open_database


def held(home, gate, *options, **variables):
    home.run("submit", "count", "--gate", gate, "--detach", *options, **variables)
    home.wait_for(1, "phase = 'at the gate'")


def models_of(home, *run_ids):
    for run_id in run_ids:
        home.run("artifacts", run_id, "model", "--out", f"model-{run_id}")
    return [int((home.cwd / f"model-{run_id}/total.txt").read_text()) for run_id in run_ids]


def facts(home, name):
    return [value for (value,) in home.sql(f"select value from run_provenance where name = '{name}' order by run_id")]


def write_predictions(path, rows):
    path.write_text("example,label,prediction\n" + "".join(f"example-{n},a,b{n % 2}|a\n" for n in range(rows)))
    return path


def test_a_project_can_be_renamed_while_its_runs_go_on(make_home, gate, empty_mlflow, database_url):
    home = make_home(TRACKER_DATABASE_URL=database_url or "")
    shutil.copytree(empty_mlflow, home.folder / "mlflow")
    old = home.cwd
    submitter = home.start("submit", "count", "--gate", gate, "--seed", 0, "--seed", 1, "--seed", 2)
    home.wait_for(1, "phase = 'at the gate'")
    home.rename("renamed")
    gate.unlink()
    assert submitter.wait(120) == 0, submitter.output()
    # The runner is still copying this one to MLflow.
    home.run("submit", "count", "--from-run", 3, "--detach")
    home.rename("again")
    home.wait_until_quiet()
    assert sorted(path.name for path in old.parent.iterdir()) == ["again"]
    assert models_of(home, 1, 2, 3, 4) == [6, 7, 8, 14] and facts(home, "folder")[1:3] == ["renamed"] * 2
    assert home.sql("select distinct status, attempts, changes - copied_changes from runs") == [("succeeded", 1, 0)]
    assert len(list(home.folder.glob("mlflow/artifacts/**/total.txt"))) == 4


def test_a_model_folder_follows_its_project(tmp_path, tiny_bert):
    shutil.copytree(tiny_bert, tmp_path / "old/models/mine")
    with closing(open_database(Settings.from_environment(tmp_path / "old/.tracker"))) as db:
        weights = resolve_model(str(tmp_path / "old/models/mine"), db.settings.cache_folder)[0].weights
        (tmp_path / "old").rename(tmp_path / "new")
        assert (tmp_path / "new/models/mine").samefile(folders.on_this_machine(db, weights).source)
        assert str(db) == str(tmp_path / "new/.tracker/tracker.db") and not (tmp_path / "old").exists()


def test_a_deleted_home_stays_deleted(home, gate):
    held(home, gate, "--seed", 0, "--seed", 1)
    shutil.rmtree(home.folder)
    home.wait_until_quiet()
    assert not home.folder.exists()


def test_doctor_misses_a_model(home):
    home.run("submit", "count")
    shutil.rmtree(home.folder / "artifacts")
    assert "run(s) 1 are not in" in {each["check"]: each["detail"] for each in home.json("doctor")}["models"]


def test_no_command_of_a_copy_or_another_spelling_disturbs_a_run(make_home, postgres, gate):
    home = make_home(TRACKER_DATABASE_URL=(url := postgres.new_database())).without_mlflow()
    held(home, gate, "--seed", 0, "--seed", 1)
    copy = make_home("copy", TRACKER_DATABASE_URL=url).without_mlflow()
    shutil.copytree(home.folder, copy.folder)
    waiters = []
    for reader, variables in ((copy, {}), (home, {"TRACKER_DATABASE_URL": url.replace("127.0.0.1", "localhost")})):
        assert [run["status"] for run in reader.json("runs", **variables)] == ["running", "queued"]
        assert "No runner" not in reader.run("status", **variables).stderr
        waiters.append(reader.start("wait", "1-2", **variables))
        wait_until(lambda: "at the gate" in waiters[-1].output())
    wait_until(lambda: len(home.processes("workers.runner") + copy.processes("workers.runner")) == 3)
    gate.unlink()
    assert [waiter.wait(60) for waiter in waiters] == [0, 0]
    assert home.sql("select distinct attempts from runs") == [(1,)] and models_of(home, 1, 2) == [6, 7]
    copy.wait_until_quiet()


def test_reading_changes_no_run_even_after_its_runner_has_died(home, gate):
    held(home, gate)
    home.processes("workers.runner")[0].kill()
    home.wait_until_quiet()
    before = home.sql("select * from runs")
    assert "`tracker wait 1-1` resumes them" in home.run("runs").stderr
    assert home.json("show", 1)[0]["status"] == "queued" and home.json("status")[0]["queued"] == 1
    assert home.sql("select * from runs") == before and not home.processes()
    gate.unlink()
    assert home.json("wait", "1-1")[0]["total"] == 6


def test_a_run_gets_its_submitters_environment_and_no_secret_is_stored(home, gate):
    secret = "hf_not_a_real_token"
    held(home, gate, CUDA_VISIBLE_DEVICES="0", COUNT_TOKEN="first")
    home.run("submit", "count", "--seed", 1, "--detach", CUDA_VISIBLE_DEVICES="1", COUNT_TOKEN=secret)
    (home.cwd / "below").mkdir()
    home.cwd /= "below"
    home.run("submit", "count", "--seed", 2, "--detach")
    gate.unlink()
    home.run("wait", "1-3")
    assert facts(home, "visible_devices") == ["0", "1", "None"] and facts(home, "folder") == ["project"] * 2 + ["below"]
    assert facts(home, "token_length") == ["5", str(len(secret)), "0"]
    home.wait_until_quiet()
    assert not [path for path in home.folder.rglob("*") if path.is_file() and secret.encode() in path.read_bytes()]


def test_devices_outlive_the_runner(home, gate):
    held(home, gate, CUDA_VISIBLE_DEVICES="1", COUNT_TOKEN="first")
    home.processes("workers.runner")[0].kill()
    home.wait_until_quiet()
    gate.unlink()
    home.run("wait", 1, CUDA_VISIBLE_DEVICES="0", COUNT_TOKEN="the waiter's")
    assert facts(home, "visible_devices") + facts(home, "token_length") == ["1", "12"]
    assert "after this run's submitter had gone" in home.log(1)


@pytest.mark.parametrize("state", ["closed", "with a bare log", "of the first release"])
def test_a_read_only_home_is_read_and_left_as_it_is(make_home, disk, home, state):
    home.run("submit", "count", "--seed", 0, "--seed", 1)
    home.wait_until_quiet()
    archive = make_home("disk/archive")
    with closing(sqlite3.connect(home.folder / "tracker.db")) as writer:
        with writer:
            writer.execute("update metrics set value = value + 1")
        if state != "with a bare log":
            writer.close()
        shutil.copytree(home.folder, archive.folder, ignore=shutil.ignore_patterns("*-shm", "*.lock"))
    if state == "of the first release":
        (archive.folder / "tracker.db").write_bytes(lzma.decompress(RELEASES[0].read_bytes()))
    disk.make_read_only()
    assert archive.json("runs")[0]["status"] == "succeeded" and archive.json("summary") and archive.json("show", 1)
    archive.run("report", "--out", home.cwd / "report.html")
    archive.run("db", "backup", "--out", home.cwd / "backup.db")
    if state != "of the first release":
        assert archive.json("sql", "select sum(value) as sum from metrics") == [{"sum": 15}]
        archive.run("artifacts", 1, "model", "--out", home.cwd / "model")
    for command in (("submit", "count"), ("delete", 2), ("db", "compact")):
        assert "is read-only" in archive.run(*command, status=2).stderr


def test_a_read_only_homes_mlflow_is_served(make_home, disk, empty_mlflow):
    archive, port = make_home("disk/archive"), free_port()
    shutil.copytree(empty_mlflow, archive.folder / "mlflow")
    archive.run("submit", "count")
    archive.wait_until_quiet()
    disk.make_read_only()
    archive.cwd = disk.folder.parent
    archive.start("ui", "--port", port)
    wait_until(lambda: listens(port), 180)
    address = f"http://127.0.0.1:{port}/api/2.0/mlflow/experiments/get-by-name?experiment_name=count"
    assert requests.get(address, timeout=120).ok


def test_a_full_disk_can_be_read_and_emptied(make_home, disk, tmp_path):
    home = make_home("disk/project").without_mlflow()
    home.run("submit", "count", "--weight", 3_000_000)
    home.run("import", write_predictions(tmp_path / "large.csv", 120_000))
    home.wait_until_quiet()
    disk.fill()
    assert disk.free == 0 and len(home.json("runs")) == 2
    assert "is full" in home.run("submit", "count", "--seed", 1, status=1).stderr
    home.run("delete", 2)
    assert disk.free > 8e6 and home.sql("select count(*) from stored_examples union all select count(*) from runs") == [
        (0,),
        (1,),
    ]
    home.wait_until_quiet()
    disk.fill()
    home.run("delete", 1, "--models-only")
    assert disk.free > 2e6 and home.json("summary")[0]["mean"] == 6


def test_what_fails_on_a_full_disk_gives_its_room_back(make_home, disk, tmp_path):
    home = make_home("disk/project").without_mlflow()
    home.run("runs")
    disk.fill(leaving=6_000_000)
    assert "is full" in home.run("import", write_predictions(tmp_path / "large.csv", 120_000), status=1).stderr
    assert disk.free > 5.5e6 and home.json("runs") == []
    assert "The disk is full" in home.run("submit", "count", "--weight", 9_000_000, status=1).stderr
    home.run("submit", "count", "--weight", 4_000_000, "--fault", "late", status=1)
    home.wait_until_quiet()
    assert disk.free > 4.5e6 and home.json("submit", "count")[0]["total"] == 6


def test_compact_shrinks_the_database_and_removes_only_leftovers(home, database_url):
    home.environment["TRACKER_DATABASE_URL"] = database_url or ""
    home.run("submit", "count")
    home.run("import", write_predictions(home.cwd / "large.csv", 40_000))
    home.run("delete", 2)
    (model,) = home.folder.glob("artifacts/*/1/model.zip")
    (another_databases := home.folder / "artifacts/7-0123abcd/1").mkdir(parents=True)
    for path in (model.with_name("checkpoint-9"), another_databases / "model.zip"):
        path.touch()
    before, _, after = home.run("db", "compact").stderr.split("from ")[1].split()[:3]
    assert float(before) - float(after) > 3
    assert sorted(home.folder.glob("artifacts/*/*/*")) == [model, another_databases / "model.zip"]


def test_a_dropped_model_keeps_its_results_and_nothing_stands_in_for_it(home, gate):
    home.run("submit", "count", "--seed", 1)
    home.run("submit", "count", "--from-run", 1)
    home.run("submit", "count", "--from-run", 2, "--gate", gate, "--detach")
    assert "have yet to use them: 3" in home.run("delete", 2, "--models-only", status=2).stderr
    home.run("cancel", 3)
    assert [run["total"] for run in home.json("delete", 2, "--models-only")] == [13]
    assert home.json("submit", "count", "--from-run", 1)[0]["reused"] == 1
    for command in (("artifacts", 2, "model"), ("submit", "count", "--from-run", 2)):
        assert "model of run 2 was dropped" in home.run(*command, status=2).stderr
    assert "model of run 2 was dropped" in home.run("retry", 3, status=1).stderr
    assert not list(home.folder.glob("artifacts/2-*"))
