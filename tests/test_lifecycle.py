import dataclasses
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa
from hypothesis import given, settings
from hypothesis import strategies as st

from tracker.errors import TrackerError
from tracker.runs import dispatch, lifecycle
from tracker.runs.context import RunContext
from tracker.runs.lifecycle import AttemptLost
from tracker.runs.queries import run_details
from tracker.runs.queues import home_queue
from tracker.runs.submit import Job, submit
from tracker.schema.columns import Now
from tracker.schema.results import metric_history, stored_artifacts
from tracker.schema.runs import runs


def queued(db):
    return submit(db, [Job("count", {})], force=True)[0].run_id


def claim(db, run_id):
    return lifecycle.claim(db, run_id, "tester", [home_queue(db.settings)])


def expire(db, run_id):
    with db.write() as connection:
        connection.execute(runs.update().where(runs.c.id == run_id).values(lease_expires_at=Now(-1)))
    return lifecycle.take_back(db)


def test_of_many_claims_one_wins(db):
    run_id = queued(db)
    with ThreadPoolExecutor(6) as pool:
        claims = list(pool.map(lambda _: claim(db, run_id), range(6)))
    assert [attempt.number for attempt in claims if attempt] == [1]


def test_a_live_lease_is_left_alone(db):
    claim(db, queued(db))
    assert lifecycle.take_back(db) == []


def test_another_homes_run_is_not_claimed(db, tmp_path):
    run_id = queued(db)
    (tmp_path / "other").mkdir()
    other = home_queue(dataclasses.replace(db.settings, home=tmp_path / "other"))
    assert lifecycle.claim(db, run_id, "tester", [other]) is None


def test_an_attempt_given_up_for_dead_cannot_write(db):
    run_id = queued(db)
    stale = RunContext(db, claim(db, run_id))
    assert expire(db, run_id) == [run_id]
    live = RunContext(db, claim(db, run_id))
    stale.add_metrics("test", {"total": 1})
    for write in (
        stale.finish,
        lambda: stale.progress("going"),
        lambda: stale.log_curves(1, {"train": {"loss": 1}}),
        lambda: stale.save_checkpoint(1, lambda path: path.write_text("stale")),
    ):
        with pytest.raises(AttemptLost):
            write()
    live.add_metrics("test", {"total": 2})
    live.finish()
    assert run_details(db, run_id).metrics == {"test": {"total": 2}}
    assert not list((db.settings.home / "artifacts").rglob("checkpoint*"))


def test_results_appear_with_success_or_not_at_all(db):
    run_id = queued(db)
    context = RunContext(db, claim(db, run_id))
    context.add_metrics("test", {"total": 1})
    context.add_file("twice.txt", b"a")
    with db.write() as connection:
        connection.execute(stored_artifacts.insert().values(run_id=run_id, name="twice.txt", bytes=0))
    with pytest.raises(TrackerError):
        context.finish()
    details = run_details(db, run_id)
    assert (details.run["status"], details.metrics, details.artifacts) == ("running", {}, {"twice.txt": 0})


def test_resuming_forgets_what_was_logged_after_the_checkpoint(db):
    run_id = queued(db)
    context = RunContext(db, claim(db, run_id))
    for step in (1, 2, 3):
        context.log_curves(step, {"train": {"loss": step}})
        if step < 3:
            context.save_checkpoint(step, lambda path, step=step: path.write_text(f"at {step}"))
    assert [path.name for path in (db.settings.home / "artifacts").rglob("checkpoint*")] == ["checkpoint-2"]
    expire(db, run_id)
    with RunContext(db, claim(db, run_id)).last_checkpoint() as path:
        assert path.read_text() == "at 2"
    assert sorted(row.step for row in db.rows(sa.select(metric_history))) == [1, 2]


EVENTS = ["claim", "crash", "crash", "checkpoint", "expire", "hand back", "cancel", "retry", "fail", "succeed"]


@settings(max_examples=25)
@given(st.lists(st.tuples(st.sampled_from(EVENTS + ["claim"] * 4), st.booleans()), min_size=10, max_size=30))
def test_states_follow_a_plain_model(db, events):
    """Each event comes from the newest attempt or, when `stale`, from the one before it."""
    run_id, attempts = queued(db), []
    status, crashes = "queued", 0
    for event, stale in events:
        stale = stale and len(attempts) > 1
        attempt = attempts[-1 - stale] if attempts else lifecycle.Attempt(run_id, 0)
        live = status == "running" and not stale
        if event == "claim":
            claimed = claim(db, run_id)
            assert (claimed is not None) == (status == "queued")
            if claimed:
                status = "running"
                attempts.append(claimed)
        elif event == "crash":
            lifecycle.record_crash(db, attempt, "died")
            if live:
                crashes += 1
                status = "failed" if crashes == 3 else "queued"
        elif event == "expire":
            expire(db, run_id)
            status = "queued" if status == "running" else status
        elif event == "hand back":
            lifecycle.hand_back(db, attempt, "asked")
            status = "queued" if live else status
        elif event == "cancel":
            lifecycle.cancel(db, [run_id])
            status = "cancelled" if status in ("queued", "running") else status
        elif event == "retry":
            dispatch.retry(db, [run_id])
            status, crashes = ("queued", 0) if status in ("failed", "cancelled") else (status, crashes)
        elif event == "fail":
            lifecycle.fail(db, attempt, "broken")
            status = "failed" if live else status
        else:
            writing = (
                lifecycle.succeeding(db, attempt, {})
                if event == "succeed"
                else lifecycle.fenced(db, attempt, crashes=0)
            )
            try:
                with writing:
                    assert live
                status, crashes = ("succeeded", crashes) if event == "succeed" else (status, 0)
            except AttemptLost:
                assert not live
        run = run_details(db, run_id).run
        assert (run["status"], run["attempts"], run["crashes"]) == (status, len(attempts), crashes)
        assert (run["finished_at"] is None) == (status in ("queued", "running"))
        assert (run["error"] is not None) == (status == "failed")
