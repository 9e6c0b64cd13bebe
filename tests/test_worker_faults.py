"""A short form of each fault of benchmarks/soak.py, on real Celery workers."""

import dataclasses
import itertools
import os
import signal
import threading
import time
from contextlib import closing

import psycopg
import pytest

from tests.conftest import needing
from tests.support.servers import PASSWORD, Redis, wait_until
from tests.test_lifecycle import claim, expire, queued
from tracker.errors import Unreachable
from tracker.runs import lifecycle
from tracker.runs.broker import Broker
from tracker.runs.context import RunContext
from tracker.schema.columns import Now
from tracker.schema.runs import runs
from tracker.settings import Settings
from tracker.storage.database import Database


def held_at_gate(lab, gate, *options):
    lab.user.run("submit", "count", "--steps", 5, "--gate", gate, "--detach", *options)
    lab.user.wait_for(1, "phase = 'at the gate'")


def test_killed_job_then_killed_worker_resume_on_another_machine(lab, gate):
    first = lab.worker()
    held_at_gate(lab, gate)
    os.kill(lab.user.job_pid(1), signal.SIGKILL)
    lab.user.wait_for(1, "attempts = 2 and phase = 'at the gate'")
    lab.worker()
    first.kill()
    first.wait()
    first.home.wait_until_quiet()
    gate.unlink()
    lab.assert_all_complete()
    assert "Resuming from step" in lab.user.log(1).rpartition("started on")[2]
    assert lab.user.sql("select attempts from runs") == [(3,)]


def test_worker_frozen_past_its_lease_writes_nothing_when_thawed(lab, gate):
    frozen = lab.worker()
    held_at_gate(lab, gate)
    other, processes = lab.worker(), frozen.home.processes()
    for process in processes:
        process.suspend()
    lab.user.wait_for(1, "attempts = 2 and phase = 'at the gate'")
    gate.unlink()
    for process in processes:
        process.resume()
    lab.assert_all_complete()
    assert f":{other.pid}:" in lab.user.value("select worker from runs")
    other.kill()
    assert lab.user.json("submit", "count", "--seed", 1)[0]["status"] == "succeeded"


@pytest.mark.parametrize("database_url", ["postgresql"], indirect=True)
def test_attempt_frozen_in_the_middle_of_its_results_blocks_nobody(db):
    run_id, frozen, thawed, errors = queued(db), threading.Event(), threading.Event(), []
    stale = RunContext(db, claim(db, run_id))
    stale.add_metrics("test", {"total": 1})
    stale.add_file("same.txt", b"stale")

    def freezing(by_table=stale._rows.by_table):
        yield from by_table()
        frozen.set()
        thawed.wait(60)

    def finish():
        try:
            stale.finish()
        except BaseException as error:
            errors.append(error)

    stale._rows.by_table = freezing
    thread = threading.Thread(target=finish)
    thread.start()
    frozen.wait(30)
    assert expire(db, run_id) == [run_id]
    live = RunContext(db, claim(db, run_id))
    live.add_file("same.txt", b"live")
    live.finish()
    assert thread.is_alive()
    thawed.set()
    thread.join()
    with psycopg.connect(db.settings.database_url) as connection:
        assert connection.execute("select content from stored_artifacts").fetchall() == [(b"live",)]
    assert len(errors) == 1


@pytest.mark.parametrize("database_url", ["postgresql"], indirect=True)
def test_frozen_holder_of_a_runs_row_is_passed_over_and_then_cut_off(db):
    held, other = queued(db), queued(db)
    for run_id in (held, other):
        lifecycle.update(db, claim(db, run_id), lease_expires_at=Now(-1))
    frozen = Database(dataclasses.replace(db.settings, heartbeat_seconds=0.1))
    with pytest.raises(Unreachable), frozen.write() as connection:
        connection.execute(runs.update().where(runs.c.id == held).values(phase="frozen"))
        assert lifecycle.take_back(db) == [other]
        assert wait_until(lambda: lifecycle.take_back(db), 30) == [held]


def test_worker_tries_for_redis_more_than_celerys_100_times(tmp_path):
    redis = needing(Redis)
    redis.stop()
    app, tries = Broker(Settings(tmp_path, broker_url=redis.url)).app, itertools.count(1)

    def refused(*_):
        if next(tries) == 150:
            redis.start()

    with closing(redis), app.connection_for_read() as connection:
        assert connection.ensure_connection(refused, app.conf.broker_connection_max_retries, 0, 0, 0).connected


def test_sigterm_hands_the_run_back_at_once_and_uncounted(lab, gate):
    worker = lab.worker(TRACKER_HEARTBEAT_SECONDS="60")
    held_at_gate(lab, gate)
    # As SLURM does: every process, the job perhaps first.
    for process in reversed(worker.home.processes()):
        process.terminate()
    assert worker.wait(20) == 0
    assert lab.user.sql("select status, crashes, (select count(*) from workers) from runs") == [("queued", 0, 0)]
    worker.home.wait_until_quiet()
    gate.unlink()
    lab.worker()
    lab.assert_all_complete()


def test_flushed_and_restarted_redis_loses_no_run(lab, gate):
    worker = lab.worker()
    held_at_gate(lab, gate, "--seed", 0, "--seed", 1, "--seed", 2)
    lab.redis.client.flushall()
    gate.unlink()
    lab.assert_all_complete()

    lab.redis.stop()
    done = lab.user.run("submit", "count", "--seed", 3, "--detach")
    assert "Cannot reach the broker" in done.stderr and "recorded" in done.stderr
    wait_until(lambda: "Cannot reach the broker" in worker.output())
    assert lab.user.value("select status from runs where id = 4") == "queued"
    lab.redis.start()
    lab.assert_all_complete()
    assert PASSWORD not in done.stderr + worker.output()


def test_submit_does_not_hang_on_a_frozen_redis(lab):
    lab.redis.process.send_signal(signal.SIGSTOP)
    assert "Cannot reach the broker" in lab.user.run("submit", "count", "--detach").stderr
    assert lab.user.value("select status from runs") == "queued"


def test_postgresql_restart_loses_no_run_and_no_waiting_user(lab, gate):
    worker = lab.worker()
    held_at_gate(lab, gate, "--seed", 0, "--seed", 1)
    waiting = lab.user.start("wait", 1, 2)
    wait_until(lambda: "at the gate" in waiting.output())
    lab.postgres.stop()
    gate.unlink()
    wait_until(
        lambda: "Cannot reach the database" in waiting.output() and "Cannot reach the database" in worker.output()
    )
    late = lab.worker(wait=False)
    wait_until(lambda: "Waiting for it" in late.output())
    lab.postgres.start()
    assert waiting.wait(90) == 0
    lab.assert_all_complete()
    assert lab.user.value("select sum(crashes) from runs") == 0
    wait_until(lambda: "is ready" in late.output())
    assert PASSWORD not in waiting.output() + worker.output() + lab.user.log(1)


def test_runs_go_on_without_mlflow_and_workers_catch_it_up(lab):
    first = lab.worker()
    lab.mlflow.stop()
    assert "MLflow does not have them yet" in lab.user.run("submit", "count").stderr
    assert "Cannot reach MLflow" in lab.user.run("sync", status=1).stderr
    first.kill()
    lab.worker()
    assert lab.user.json("submit", "count", "--from-run", 1)[0]["total"] == 12
    lab.mlflow.start()
    lab.assert_all_complete()


def test_run_that_outlasts_the_visibility_timeout_executes_once(lab, gate):
    lab.worker()
    held_at_gate(lab, gate)
    broker = Broker(Settings(lab.user.folder, broker_url=lab.redis.url, heartbeat_seconds=1))
    time.sleep(broker.app.conf.broker_transport_options["visibility_timeout"] + 1)
    # A worker that starts restores overdue messages. Whatever it finds, one more arrives.
    lab.worker()
    broker.publish([(1, "any")])
    wait_until(lambda: not broker.waiting(["any"]))
    gate.unlink()
    lab.assert_all_complete()
    assert lab.user.sql("select attempts from runs") == [(1,)]
