"""Who goes next in a shared queue, for how long, and what is said of the time that is left."""

import re

import pytest
import sqlalchemy as sa

from tests.support.runs import complete, fail, finish, queue, start
from tests.support.servers import wait_until
from tracker.runs import dispatch, lifecycle
from tracker.runs.queries import list_runs
from tracker.runs.queues import Terms, home_queue


def next_run(db):
    return next((run_id for run_id, _ in lifecycle.claimable(db, [home_queue(db.settings)], limit=1)), None)


def drained(db, count=100):
    order = []
    while len(order) < count and (run_id := next_run(db)):
        complete(db, run_id)
        order.append(run_id)
    return order


def test_experiments_take_turns_from_when_they_arrive(db):
    queue(db, "sweep", seed=range(8))
    assert drained(db, 3) == [1, 2, 3]
    running = start(db, next_run(db))
    assert queue(db, "small", steps=1, seed=range(3)) + queue(db, "tiny", steps=2) == [9, 10, 11, 12]
    # Submitting in pieces gains nothing.
    assert queue(db, "small", steps=1, seed=3) == [13]
    finish(db, running)
    assert drained(db) == [9, 12, 5, 10, 6, 11, 7, 13, 8]


def test_a_long_run_does_not_keep_an_old_round_open(db):
    queue(db, "sweep", seed=range(9))
    start(db, 1)
    assert drained(db, 5) == [2, 3, 4, 5, 6]
    queue(db, "late", steps=1, seed=range(4))
    assert drained(db) == [10, 7, 11, 8, 12, 9, 13]


def test_priority_overrides_reaches_a_parent_and_is_no_part_of_identity(db):
    queue(db, seed=range(4))
    assert queue(db, steps=1, priority=-1) + queue(db, from_run=4, priority=5) == [5, 6]
    assert queue(db, seed=2, priority=1) == [3]
    assert drained(db) == [4, 6, 3, 1, 2, 5]
    (failed,) = queue(db, steps=7)
    fail(db, failed)
    queue(db, steps=8)
    dispatch.retry(db, [failed], Terms(priority=2))
    assert next_run(db) == failed and list_runs(db, [failed])[0]["priority"] == 2


def work_of_a_claim(db):
    """SQLite's instructions, or the pages that PostgreSQL's plans touch, in a worker's look and its claim."""
    statements = []

    def count(connection, cursor, statement, parameters, *_):
        if db.is_sqlite:
            cursor.connection.set_progress_handler(lambda: statements.append(1), 10)
        elif statement.startswith("SELECT") and "FROM runs" in statement:
            plan = cursor.connection.execute(f"EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) {statement}", parameters)
            statements.append(plan.fetchone()[0][0]["Plan"]["Shared Hit Blocks"])

    sa.event.listen(db.engine, "before_cursor_execute", count)
    lifecycle.take_back(db)
    assert start(db, next_run(db))
    sa.event.remove(db.engine, "before_cursor_execute", count)
    db.close()
    return sum(statements)


def test_a_claim_does_no_more_work_in_a_long_queue(db):
    queue(db, seed=range(12))
    fail(db, 12)
    short = work_of_a_claim(db)
    queue(db, steps=1, seed=range(10_000))
    # The indexes are a level or two deeper.
    assert work_of_a_claim(db) <= (short * 1.2 if db.is_sqlite else short + 40)


@pytest.mark.parametrize("terms", [("--experiment", "urgent"), ("--priority", 1)], ids=["by turn", "by priority"])
def test_an_urgent_run_behind_5000_gets_a_workers_next_slot(lab, gate, terms):
    lab.user.run("submit", "count", "--gate", gate, *(f"--seed={seed}" for seed in range(5000)), "--detach")
    lab.worker()
    lab.user.wait_for(1, "phase = 'at the gate'")
    lab.user.run("submit", "count", "--steps", 1, *terms, "--detach")
    gate.unlink()
    lab.user.wait_for(2, "attempts = 1")
    assert lab.user.sql("select id from runs where attempts > 0 order by started_at limit 3") == [(1,), (5001,), (2,)]


def test_a_hung_job_fails_at_its_time_limit_and_frees_its_slot(home, gate):
    home.run("submit", "count", "--gate", gate, "--time-limit", 3, "--detach")
    home.run("submit", "count", "--seed", 1)
    assert "longer than its --time-limit of 3 s" in home.run("wait", 1, status=1).stderr
    gate.unlink()
    assert home.json("retry", 1, "--time-limit", "inf")[0]["total"] == 6
    assert "Resuming from step 1" in home.log(1) and home.value("select time_limit from runs where id = 1") is None
    assert "--time-limit is 0" in home.run("submit", "count", "--time-limit", 0, status=2).stderr


def test_progress_status_and_dry_run_give_the_time(home):
    job = ("submit", "count", "--steps", 30, "--pause", 0.2)
    submitter = home.start(*job, "--seed", 0, "--seed", 1, "--seed", 2)
    home.wait_for(1, "seconds_left is not null")
    of_queue, of_run = home.json("status")
    assert of_run["seconds_left"] > 0 and of_run["seconds_left"] + 2 * 5 < of_queue["seconds_left"]
    assert re.search(r"left.*\n.*\n.* \d+ s", home.run("status").stdout)
    wait_until(lambda: re.search(r"counting \d+/30, about \d+ s left", submitter.output()))
    home.wait_for(1, "status = 'succeeded'")
    assert [run["seconds"] > 6 for run in home.json(*job, "--seed", 9, "--dry-run")] == [True]


def test_dry_run_gives_the_work_and_disk_of_each_job(home):
    records = home.json("submit", "--file", "demo", "--dry-run")
    by_kind = {record["kind"]: record for record in records}
    assert len(by_kind) == 7 and all(record["work"] and record["disk_bytes"] > 0 for record in records)
    assert by_kind["winograd"]["work"].startswith("58 steps on 459 examples")
    # DistilBERT has 66 million weights.
    assert by_kind["winograd"]["disk_bytes"] == pytest.approx(66e6 * 28, rel=0.05)
    assert by_kind["perturb"]["work"] == "8 problem(s) by 132 name pairs, 1,056 inputs"
    assert home.value("select count(*) from runs") == 0
