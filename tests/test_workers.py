"""A lab on an ordinary day."""

import base64
import json
import pickle
import shutil

import psutil
import pytest
import requests

from tests.support.data import planted_records, write_jsonl
from tests.support.servers import PASSWORD, free_port, wait_until
from tests.test_schema import CONTRACT
from tracker.errors import UserError
from workers.layout import lay_out

RESULTS = [
    "select split, name, value from metrics where run_id = 1 order by 1, 2",
    "select layer, weight from layer_weights where run_id = 1 order by 1",
    "select split, example, prediction, score from example_scores where run_id = 1 order by 1, 2",
]


@pytest.fixture
def two_gpus(tmp_path):
    """A folder whose stand-in for torch reports two GPUs."""
    (tmp_path / "stand-in").mkdir()
    (tmp_path / "stand-in/torch.py").write_text(
        "class cuda:\n    device_count = staticmethod(lambda: 2)\n"
        "    get_device_name = staticmethod('Card {}'.format)\n"
        "def ones(*shape, device):\n    return __import__('numpy').ones(shape)\n"
    )
    return tmp_path / "stand-in"


def test_probe_pipeline_needs_no_shared_disk_and_equals_the_laptops(lab, home, tiny_bert, tmp_path):
    model = shutil.copytree(tiny_bert, tmp_path / "only-on-the-laptop")
    probe = ("submit", "edge-probe", "--model", model, "--dataset", "mine", "--max-steps", 60, "--lr", 0.001)
    for each in (home, lab.user):
        files = [write_jsonl(each.cwd / f"{seed}.jsonl", planted_records(80, seed)) for seed in (0, 1)]
        each.run("data", "add", "mine", "--task", "relations", "--train", files[0], "--test", files[1])
        each.run("data", "add", "same-test", "--task", "relations", "--test", files[1])
    home.run(*probe)
    assert "No live worker serves" in lab.user.run(*probe, "--detach").stderr
    lab.user.run("submit", "edge-probe", "--from-run", 1, "--dataset", "same-test", "--detach")
    assert "Leave out --lr" in lab.user.run("submit", "edge-probe", "--from-run", 1, "--lr", 1, status=2).stderr
    shutil.rmtree(model)
    assert not lab.user.processes()

    worker = lab.worker("--gpus", "none")
    parent, child = lab.user.json("wait", 1, 2)
    for query in RESULTS:
        assert lab.user.sql(query) == home.sql(query) != []
    assert (child["parent_id"], child["model"], child["f1"]) == (1, parent["model"], parent["f1"])
    assert parent["f1"] > 0.9
    assert not (worker.home.folder / "artifacts").exists()
    lab.user.run("artifacts", 1, "model", "--out", "probe")
    assert json.loads((lab.user.cwd / "probe/probe.json").read_text())["labels"] == ["Has-cat", "Has-dog", "Other"]


def test_status_logs_cancel_and_wait_from_another_home(lab, gate):
    lab.worker("--gpus", "none", "--kind", "count", "--slots", 2, OMP_NUM_THREADS="6")
    seeds = [part for seed in range(3) for part in ("--seed", seed)]
    assert lab.user.run("submit", "count", "--gate", gate, *seeds, "--detach").stderr.count("No live") == 0
    for run_id in (1, 2):
        lab.user.wait_for(run_id, "phase = 'at the gate'")
    queue, *slots = lab.user.json("status")
    assert (queue["name"], queue["queued"], queue["running"]) == ("any", 1, 2)
    assert sorted((slot["device"], slot["status"], slot["run"]) for slot in slots) == [
        ("cpu", "busy", 1),
        ("cpu", "busy", 2),
    ]
    assert "at the gate" in lab.user.run("status").stdout
    assert lab.user.sql("select distinct value from run_provenance where name = 'threads'") == [("3",)]

    follower, job = lab.user.start("logs", 1, "--follow"), lab.user.job_pid(1)
    wait_until(lambda: f"pid {job}" in follower.output())
    lab.user.run("cancel", 1)
    wait_until(lambda: not psutil.pid_exists(job) or psutil.Process(job).status() == psutil.STATUS_ZOMBIE)
    assert follower.wait(30) == 0 and "Cancelled." in follower.output()
    gate.unlink()
    assert [run["status"] for run in lab.user.json("wait", 1, 2, 3, status=1)] == [
        "cancelled",
        "succeeded",
        "succeeded",
    ]


def test_children_wait_fail_with_their_parent_and_revive_with_it(lab, gate):
    lab.user.run("submit", "count", "--fault", "die", "--fault-while", gate, "--detach")
    for parent in (1, 2):
        lab.user.run("submit", "count", "--from-run", parent, "--detach")
    lab.worker()
    lab.worker()
    errors = [run["error"] for run in lab.user.json("wait", 1, 2, 3, status=1)]
    assert "died 3 times" in errors[0] and "signal 9" in errors[0]
    assert [error.partition(".")[0] for error in errors[1:]] == [
        "Its parent, run 1, failed",
        "Its parent, run 2, failed",
    ]
    assert "run 1, failed" in lab.user.run("retry", 2, status=1).stderr
    gate.unlink()
    assert [run["total"] for run in lab.user.json("retry", 1)] == [6, 12, 18]
    lab.assert_all_complete()


def test_worker_of_another_version_declines_with_a_message(lab):
    old = lab.worker(COUNT_JOB_VERSION="0")
    assert "No live worker has version 1 of count" in lab.user.run("submit", "count", "--detach").stderr
    wait_until(lambda: "needs version 1 of count, and this worker has version 0" in old.output())
    assert "Declined" in lab.user.log(1)
    assert lab.user.sql("select status, attempts from runs") == [("queued", 0)]
    lab.worker()
    lab.assert_all_complete()


def test_cuda_runs_wait_for_a_gpu_worker_which_pins_its_slots(lab, gate, two_gpus):
    lab.worker()
    done = lab.user.run("submit", "count", "--device", "cuda", "--gate", gate, "--seed", 0, "--seed", 1, "--detach")
    assert "No live worker serves the queue 'cuda'" in done.stderr
    lab.user.run("submit", "count")
    assert lab.user.sql("select attempts from runs order by id") == [(0,), (0,), (1,)]
    lab.worker(
        "--kind",
        "count",
        CUDA_VISIBLE_DEVICES="5,GPU-abc",
        PYTHONPATH=f"{two_gpus}:{lab.user.environment['PYTHONPATH']}",
    )
    for run_id in (1, 2):
        lab.user.wait_for(run_id, "phase = 'at the gate'")
    assert lab.user.sql("select value from run_provenance where name = 'visible_devices' order by 1") == [
        ("",),
        ("5",),
        ("GPU-abc",),
    ]


def test_gpu_numbers_count_within_those_already_visible(two_gpus, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(two_gpus))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,7")
    assert [slot.environment for slot in lay_out("1", None)] == [{"CUDA_VISIBLE_DEVICES": "7"}]
    with pytest.raises(UserError, match="finds 2 GPU"):
        lay_out("0,2", None)


def test_messages_are_json_and_a_pickle_is_never_opened(lab, tmp_path):
    lab.user.run("submit", "count", "--detach")
    message = json.loads(lab.redis.client.lindex("tracker.any", 0))
    assert message["content-type"] == "application/json"
    assert json.loads(base64.b64decode(message["body"]))[:2] == [[1], {}]

    class MakesAFile:
        def __reduce__(self):
            return open, (str(tmp_path / "unpickled"), "w")

    message |= {"content-type": "application/x-python-serialize", "content-encoding": "binary"}
    message["body"] = base64.b64encode(pickle.dumps(MakesAFile())).decode()
    lab.redis.client.lset("tracker.any", 0, json.dumps(message))
    lab.worker()
    lab.assert_all_complete()
    assert not (tmp_path / "unpickled").exists()


def test_no_password_is_printed_stored_or_copied(lab):
    worker = lab.worker(MLFLOW_TRACKING_URI=lab.mlflow.url.replace("//", f"//me:{PASSWORD}@"))
    done = lab.user.run("submit", "count", "--fault", "leak", status=1)
    assert "postgresql://tracker:***@" in done.stderr
    tables = lab.user.sql("select tablename from pg_tables where schemaname = 'public'")
    stored = [lab.user.sql(f"select * from {table}") for (table,) in tables]
    copy = requests.get(
        f"{lab.mlflow.url}/api/2.0/mlflow/runs/get",
        {"run_id": lab.user.value("select mlflow_run_id from runs")},
        timeout=30,
    )
    assert "ConnectionError" in copy.text
    outputs = [lab.user.run(command).stdout for command in ("status", "doctor")]
    assert PASSWORD not in str([done.stderr, worker.output(), stored, copy.text, outputs])


def test_doctor_names_each_fault_with_its_fix(lab):
    def findings(status, **variables):
        return {each["check"]: each for each in lab.user.json("doctor", status=status, **variables)}

    well = findings(0)
    assert list(well) == ["database", "schema", "broker", "mlflow", "workers", "device", "disk", "models"]
    assert [well[name]["status"] for name in list(well)[:5]] == ["ok", "ok", "ok", "ok", "warning"]
    assert "tracker worker" in well["workers"]["fix"]
    nowhere = f"me:{PASSWORD}@127.0.0.1:{free_port()}"
    broken = findings(
        1,
        TRACKER_DATABASE_URL=f"postgresql://{nowhere}/x",
        TRACKER_BROKER_URL=f"redis://{nowhere}",
        MLFLOW_TRACKING_URI=f"http://{nowhere}",
    )
    for name, variable in (
        ("database", "TRACKER_DATABASE_URL"),
        ("broker", "TRACKER_BROKER_URL"),
        ("mlflow", "MLFLOW_TRACKING_URI"),
    ):
        assert broken[name]["status"] == "failed" and variable in broken[name]["fix"]
    assert PASSWORD not in str(broken)


def test_copied_history_answers_alike_and_goes_on_in_the_lab(lab, home, tiny_bert):
    home.run("submit", "edge-probe", "--model", tiny_bert, "--max-steps", 20, "--experiment", "laptop")
    home.run("submit", "count", "--fault", "raise", status=1)
    home.run("submit", "count")
    home.run("submit", "count", "--from-run", 3)
    home.wait_until_quiet()
    url, with_mlflow = lab.variables["TRACKER_DATABASE_URL"], {"MLFLOW_TRACKING_URI": lab.mlflow.url, "PYTHONPATH": ""}
    assert "4 run(s) and 3 model file(s)" in home.run("db", "copy", url, **with_mlflow).stderr
    copied = 0
    for name, columns in CONTRACT.items():
        # The lab's MLflow gives its copies ids of its own.
        columns = columns.replace("mlflow_run_id, ", "")
        query = f"select {columns} from {name} order by {columns}"
        rows = (
            [home.json("sql", query), lab.user.json("sql", query)]
            if name == "runs"
            else [home.sql(query), lab.user.sql(query)]
        )
        assert rows[0] == rows[1], name
        copied += bool(rows[0])
    assert copied >= 11
    assert lab.user.json("summary") == home.json("summary")
    copies = lab.mlflow.runs()
    assert all(copies[uuid][0][0] == copy for uuid, copy in lab.user.sql("select uuid, mlflow_run_id from runs"))
    assert "no row was copied again" in home.run("db", "copy", url).stderr

    shutil.rmtree(home.folder)
    lab.worker()
    assert lab.user.json("submit", "count")[0]["reused"] == 1
    assert [(run["id"], run["total"]) for run in lab.user.json("submit", "count", "--from-run", 4)] == [(5, 18)]
    lab.user.run(
        "data", "add", "new", "--task", "spans", "--test", write_jsonl(lab.user.cwd / "a.jsonl", planted_records(3, 0))
    )
    assert lab.user.value("select count(*) from examples") == 147


def test_a_busy_worker_holds_no_run_back_from_an_idle_one(lab, gate):
    lab.worker()
    lab.user.run("submit", "count", "--gate", gate, "--detach")
    lab.user.wait_for(1, "phase = 'at the gate'")
    lab.user.run("submit", "count", "--seed", 1, "--seed", 2, "--detach")
    lab.worker()
    lab.user.run("wait", 2, 3)
    assert lab.user.sql("select count(distinct worker), min(status) from runs") == [(2, "running")]


def test_another_programs_celery_settings_and_the_users_modules_are_ignored(lab):
    other = lab.redis.url.removesuffix("0") + "1"
    variables = dict.fromkeys(("CELERY_BROKER_URL", "CELERY_BROKER_READ_URL", "CELERY_BROKER_WRITE_URL"), other)
    variables |= {"CELERY_RESULT_BACKEND": "theirs", "CELERY_CONFIG_MODULE": "celeryconfig", "CELERY_LOADER": "default"}
    for folder in (lab.user.cwd, lab.user.cwd.with_name("worker-1")):
        folder.mkdir(exist_ok=True)
        for name in ("celeryconfig", "workers", "tracker", "cli"):
            (folder / f"{name}.py").write_text("raise SystemExit('the user’s own module was imported')")
    lab.user.run("submit", "count", "--detach", **variables)
    assert lab.redis.client.llen("tracker.any") == 1
    lab.worker(**variables)
    lab.assert_all_complete()
    assert "db1" not in lab.redis.client.info("keyspace")


def test_a_cancel_outlives_workers_and_a_job_can_start_processes(lab):
    lab.user.run("submit", "count", "--fault", "pool", "--seed", 0, "--seed", 1, "--detach")
    lab.user.run("cancel", 1)
    lab.worker()
    lab.user.run("wait", 2)
    assert lab.user.sql("select status, attempts from runs order by id") == [("cancelled", 0), ("succeeded", 1)]
    assert "the pool gave [1, 2]" in lab.user.log(2)
