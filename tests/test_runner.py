"""Runs on one machine, through the real command, runner and child processes."""

import os
import signal

from tests.support.servers import wait_until


def held_at_gate(home, gate, *options):
    """Five steps, checkpointed at the first and waiting after the third."""
    command = ("submit", "count", "--steps", 5, "--gate", gate, *options)
    submitter = home.start(*command)
    home.wait_for(1, "phase = 'at the gate'")
    return command, submitter


def assert_counted_once(home, attempts):
    assert home.sql("select status, attempts from runs") == [("succeeded", attempts)]
    assert home.sql("select step, value from metric_history order by step") == [
        (1, 1),
        (2, 3),
        (3, 6),
        (4, 10),
        (5, 15),
    ]
    assert home.sql("select name, value from metrics") == [("total", 15)]
    home.wait_until_quiet()
    assert [path.name for path in (home.folder / "artifacts").rglob("*") if path.is_file()] == ["model.zip"]


def test_run_outlives_its_submitter(home, gate):
    _, submitter = held_at_gate(home, gate)
    os.killpg(submitter.pid, signal.SIGKILL)
    gate.unlink()
    home.wait_for(1, "status = 'succeeded'")
    assert_counted_once(home, attempts=1)


def test_killed_runner_leaves_nothing_and_the_same_submit_resumes(home, gate, database_url):
    home.environment["TRACKER_DATABASE_URL"] = database_url or ""
    command, submitter = held_at_gate(home, gate, "--fault", "spawn")
    submitter.kill()
    home.processes("workers.runner")[0].kill()
    home.wait_until_quiet()
    assert home.json("runs")[0]["status"] == "queued"
    gate.unlink()
    assert home.json(*command)[0]["reused"] == 1
    assert "Resuming from step 1" in home.run("logs", 1).stdout
    assert_counted_once(home, attempts=2)


def test_waiting_submit_replaces_a_killed_runner_and_job(home, gate):
    _, submitter = held_at_gate(home, gate)
    home.processes("workers.runner")[0].kill()
    home.wait_for(1, "attempts = 2 and phase = 'at the gate'")
    os.kill(home.job_pid(1), signal.SIGKILL)
    home.wait_for(1, "attempts = 3")
    gate.unlink()
    assert submitter.wait(60) == 0
    assert_counted_once(home, attempts=3)


def test_ctrl_c_stops_only_the_runs_that_this_submit_started(home, gate):
    command, first = held_at_gate(home, gate, "--seed", 0)
    second = home.start(*command, "--seed", 1)
    home.wait_for(2, "status = 'queued'")
    wait_until(lambda: "at the gate" in second.output())
    second.send_signal(signal.SIGINT)
    assert second.wait(30) == 130
    assert home.sql("select status from runs order by id") == [("running",), ("cancelled",)]
    first.send_signal(signal.SIGINT)
    assert first.wait(30) == 130
    home.wait_until_quiet()
    assert home.sql("select status from runs") == [("cancelled",)] * 2
    assert "Traceback" not in first.output()


def test_cancel_ends_the_job_and_retry_resumes_it(home, gate):
    _, submitter = held_at_gate(home, gate)
    follower = home.start("logs", 1, "--follow")
    wait_until(lambda: "pid" in follower.output())
    assert home.json("cancel", 1)[0]["status"] == "cancelled"
    assert (submitter.wait(60), follower.wait(30)) == (1, 0)
    assert follower.output().endswith("Cancelled.\n")
    home.wait_until_quiet()
    gate.unlink()
    home.run("retry", 1)
    assert_counted_once(home, attempts=2)


def test_each_kind_of_failure_says_why_and_one_command_reruns_them(home, gate):
    faults = [part for fault in ("raise", "die", "exit", "nan", "chatter") for part in ("--fault", fault)]
    done = home.run("submit", "count", *faults, "--fault-while", gate, status=1)
    assert home.sql("select status, attempts from runs order by id") == [
        *[("failed", attempts) for attempts in (1, 3, 3, 1)],
        ("succeeded", 1),
    ]
    for cause in (
        "1 failed: ZeroDivisionError: the job's own mistake",
        "killed by signal 9",
        "status 0",
        "loss is nan",
    ):
        assert cause in done.stderr
    assert "in go_wrong" in home.value("select error from runs where id = 1")
    assert home.value("select count(*) from metrics") == 1
    log = home.run("logs", 5).stdout
    assert len(log) < 10_100_000 and "left out here" in log and "the last line" in log
    assert "\x1b" not in log and "10%" not in log

    gate.unlink()
    assert [run["id"] for run in home.json("retry", "--failed")] == [1, 2, 3, 4]
    assert home.sql("select distinct status, error from runs") == [("succeeded", None)]


def test_eight_submits_to_a_new_home_at_once(make_home, database_url):
    home = make_home(TRACKER_DATABASE_URL=database_url or "")
    submitters = [home.start("submit", "count", "--seed", 100, "--seed", number % 4) for number in range(8)]
    assert [submitter.wait(120) for submitter in submitters] == [0] * 8, [each.output() for each in submitters]
    assert home.sql("select seed, status, attempts from runs order by seed") == [
        (s, "succeeded", 1) for s in (0, 1, 2, 3, 100)
    ]


def test_users_own_modules_do_not_shadow_ours(home):
    for name in ("cli", "workers", "tracker", "migrations", "json"):
        (home.cwd / f"{name}.py").write_text("raise SystemExit('shadowed')")
    assert home.json("submit", "count")[0]["total"] == 6


def test_child_that_cannot_fork_serves_one_run_and_is_replaced(home, tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/torch.py").write_text("class cuda:\n    is_available = staticmethod(lambda: True)\n")
    (tmp_path / "site/sitecustomize.py").write_text("import torch\n")
    home.environment["PYTHONPATH"] += f":{tmp_path / 'site'}"
    assert [run["total"] for run in home.json("submit", "count", "--seed", 0, "--seed", 1)] == [6, 7]
    assert home.sql("select attempts from runs") == [(1,), (1,)]


def test_a_job_never_asks_the_hub_to_convert_a_checkpoint(home):
    del home.environment["DISABLE_SAFETENSORS_CONVERSION"]
    home.run("submit", "count")
    assert home.value("select value from run_provenance where name = 'no_conversion'") == "1"
