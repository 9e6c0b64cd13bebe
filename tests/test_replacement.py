"""A forced run takes an older one's place only by succeeding, and whatever a result leaves out is said."""

import lzma
import sqlite3
from contextlib import closing

import pytest
import sqlalchemy as sa
from hypothesis import given, settings
from hypothesis import strategies as st

from cli.main import run as run_command
from tests.support.runs import complete, fail, queue
from tests.test_releases import RELEASES
from tracker.analysis.groups import chosen_runs
from tracker.analysis.summary import summarise
from tracker.runs import dispatch
from tracker.runs.deletion import delete_runs
from tracker.runs.queries import failed_runs, list_runs
from tracker.runs.selection import left_out
from tracker.schema.runs import runs
from tracker.settings import Settings
from tracker.storage.store import open_database

pytestmark = pytest.mark.usefixtures("no_runner")


def counted(db, experiment=None, run_ids=()):
    return [record["runs"] for record in summarise(db, experiment, run_ids=run_ids).records()]


def test_the_old_result_counts_until_its_replacement_has_succeeded(db):
    complete(db, *queue(db, seed=range(3)))
    assert queue(db, seed=1, force=True) == [4] and counted(db) == ["1,2,3"]
    fail(db, 4)
    assert counted(db) == ["1,2,3"] and queue(db, seed=1) == [2] and failed_runs(db) == [4]
    assert list(left_out(db, None)) == [
        "Left out, for want of results: run 4 (failed).",
        "Counted until a newer run succeeds: run 2 (for 4: failed).",
    ]
    dispatch.retry(db, [4])
    complete(db, 4)
    assert counted(db) == counted(db, run_ids=[1, 2, 3, 4]) == ["1,3,4"] and queue(db, seed=1) == [4]
    assert [run["replaced_by"] for run in list_runs(db)] == [None, 4, None, None]
    assert list(left_out(db, None)) == ["Left out, since a newer run replaced each: run 2 (by 4)."]
    assert counted(db, run_ids=[1, 2]) == ["1,2"]


def test_children_count_until_they_are_repeated_under_the_new_parent(db):
    complete(db, *queue(db, seed=[0, 1]), *queue(db, "children", from_run=[1, 2]))
    complete(db, *queue(db, seed=0, force=True))
    assert counted(db, "children") == ["3,4"]
    assert list(left_out(db, "children")) == ["Counted, though built on a run that was replaced since: run 3 (from 1)."]
    complete(db, *queue(db, "elsewhere", from_run=5))
    assert counted(db, "children") == ["4,6"]
    delete_runs(db, [5], with_dependents=True)
    assert counted(db) == ["1,2", "3,4"] and queue(db, seed=0) == [1]


def test_summary_and_runs_say_what_is_left_out(home, capsys, monkeypatch):
    monkeypatch.setenv("TRACKER_HOME", str(home.folder))
    home.run("submit", "count", "--force")
    home.run("submit", "count", "--force")
    home.run("submit", "count", "--fault", "raise", status=1)
    assert run_command(["summary", "--format", "json"]) == 0
    said = capsys.readouterr().err
    assert "run 1 (by 2)" in said and "run 3 (failed)" in said
    assert run_command(["runs"]) == 0
    printed, said = capsys.readouterr()
    assert "replaced_by" in printed and "left out of summaries" in said


@settings(max_examples=20)
@given(
    st.lists(st.tuples(st.sampled_from(["force", "force", "succeed", "succeed", "fail", "delete"]), st.integers(0, 9)))
)
def test_the_newest_succeeded_run_counts_whatever_the_order(db, events):
    delete_runs(db, [run["id"] for run in list_runs(db)])
    statuses = {}
    for event, pick in events:
        queued = [run_id for run_id, status in statuses.items() if status == "queued"]
        if event == "force":
            statuses[queue(db, force=True)[0]] = "queued"
        elif event == "delete" and statuses:
            del statuses[delete_runs(db, [list(statuses)[pick % len(statuses)]])[0]]
        elif queued:
            (complete if event == "succeed" else fail)(db, run_id := queued[pick % len(queued)])
            statuses[run_id] = event
        newest = [run_id for run_id, status in statuses.items() if status == "succeed"][-1:]
        assert counted(db) == list(map(str, newest))
        holders = db.rows(sa.select(runs.c.id).where(runs.c.identity.is_not(None)))
        assert [run_id for (run_id,) in holders] == (newest or list(statuses)[-1:])


def test_an_upgrade_gives_back_what_a_failed_forced_run_had_taken(tmp_path):
    (tmp_path / "tracker.db").write_bytes(lzma.decompress(RELEASES[0].read_bytes()))
    with closing(sqlite3.connect(tmp_path / "tracker.db")) as old, old:
        (identity,) = old.execute("select identity from runs where id = 3").fetchone()
        old.executescript("""
            create temp table forced as select * from runs where id = 3;
            update forced set id = 99, status = 'failed';
            update runs set identity = null where id = 3;
            insert into runs select * from forced;
        """)
    with closing(open_database(Settings(tmp_path))) as db:
        assert db.rows(sa.select(runs.c.id).where(runs.c.identity == identity)) == [(3,)]
        # Run 4 mines with run 3.
        assert {3, 4} <= {run_id for (run_id,) in db.rows(sa.select(runs.c.id).where(chosen_runs(db)))}
        assert "run 3 (for 99: failed)" in " ".join(left_out(db, None))
