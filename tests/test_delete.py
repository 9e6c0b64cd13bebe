import pytest
import sqlalchemy as sa

from tests.support.predictions import record
from tests.test_lifecycle import claim
from tests.test_mlflow import count
from tests.test_submit import ids, succeed
from tracker.analysis.summary import summarise
from tracker.errors import UserError
from tracker.runs import lifecycle
from tracker.runs.deletion import delete_runs
from tracker.schema import metadata
from workers.log_buffer import LogBuffer

pytestmark = pytest.mark.usefixtures("no_runner")


def everything(db):
    tables = (table for table in metadata.sorted_tables if table.name != "mlflow_removals")
    rows = {table.name: sorted(row[:1] for row in db.rows(sa.select(table))) for table in tables}
    return rows, sorted((db.settings.home / "artifacts").rglob("*"))


def test_nothing_of_a_run_is_left_and_nothing_else_goes(db):
    count(db, seed=5)
    kept = record(db, [("a", "x", "x")])
    before = everything(db)
    parent = count(db)
    grandchild = count(db, from_run=(child := count(db, from_run=parent)))
    imported = [record(db, [("a", "x", "y")]), record(db, [("b", "x", "x")])]
    with pytest.raises(UserError, match=rf"{child} \(count, from {parent}\), {grandchild} \(count, from {child}\)"):
        delete_runs(db, [parent, kept])
    assert delete_runs(db, [parent, *imported], with_dependents=True) == [parent, child, grandchild, *imported]
    assert everything(db) == before
    assert count(db) > imported[-1]


def test_a_running_run_has_to_be_cancelled_first(db):
    (run_id,) = ids(db, "count")
    attempt, output = claim(db, run_id), LogBuffer(db, run_id)
    with pytest.raises(UserError, match="Cancel them first"):
        delete_runs(db, [run_id])
    lifecycle.cancel(db, [run_id])
    delete_runs(db, [run_id])
    output.add(b"its last words\n")
    output.flush(final=True)
    assert lifecycle.is_lost(db, attempt) and not any(everything(db)[0].values())


def test_a_replaced_run_counts_again(db):
    for total in (1, 2, 3):
        succeed(db, *ids(db, "count", force=True), total)
    delete_runs(db, [3])
    assert [each["mean"] for each in summarise(db).records()] == [2]
    assert ids(db, "count") == [2]


def test_in_a_lab_the_servers_copy_and_model_go_too(lab):
    lab.worker()
    lab.user.run("submit", "count", "--seed", 0, "--seed", 1)
    lab.assert_all_complete()
    (first, _), files = lab.user.sql("select uuid from runs order by id"), lab.mlflow.folder
    assert list(files.rglob(f"1-{first[0][:8]}"))
    assert [each["id"] for each in lab.user.json("delete", 1)] == [1]
    assert first[0] not in lab.mlflow.runs() and not list(files.rglob(f"1-{first[0][:8]}"))
    lab.assert_all_complete()
