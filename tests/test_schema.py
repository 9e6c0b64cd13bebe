import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from tests.test_lifecycle import queued
from tracker.datasets import catalogue, registry
from tracker.errors import TrackerError, UserError
from tracker.mlflow_view import copy_state
from tracker.runs import lifecycle
from tracker.schema.columns import one_of
from tracker.schema.datasets import stored_groups
from tracker.schema.results import metrics
from tracker.settings import Settings
from tracker.storage import store
from tracker.storage.database import Database, bulk_insert
from tracker.storage.query import read_only_query

CONTRACT = {
    "datasets": "name, version, task, sha256",
    "examples": "dataset, version, split, example, text, label",
    "runs": "id, kind, experiment, status, model, dataset, dataset_version, task, seed, parent_id, attempts, error, "
    "mlflow_run_id, created_at, started_at, finished_at",
    "run_params": "run_id, name, value",
    "run_experiments": "run_id, experiment",
    "metrics": "run_id, split, name, value",
    "label_metrics": "run_id, split, label, name, value",
    "metric_history": "run_id, split, name, step, value",
    "layer_weights": "run_id, model, dataset, task, variant, seed, layer, layer_name, weight",
    "example_scores": "run_id, split, example, target, text, label, prediction, score, correct",
    "perturbations": "run_id, problem, correct_name, wrong_name, text",
    "name_pair_scores": "run_id, problem, correct_name, wrong_name, margin, score, original_score",
    "problem_sensitivity": "run_id, problem, text, original_score, score_diff, low, high, exact, mean_abs_change, "
    "flip_rate, pairs, gendered",
    "problem_name_effects": "run_id, problem, name, as_correct, as_wrong, as_first, as_second",
    "name_effects": "run_id, name, as_correct, as_wrong, as_first, as_second",
    "influence_rankings": "run_id, query, problem, correct_name, wrong_name, rank, train_example, train_text, "
    "train_answer, influence",
    "mined_pairs": "run_id, example, premise, hypothesis, score",
    "images": "run_id, split, caption, colour, object, artifact, mse, ssim, delta_e, lightness, chroma, "
    "colour_correct, object_correct",
    "artifacts": "run_id, name, bytes",
}


@pytest.fixture
def next_release(tmp_path, monkeypatch):
    """Installs one more migration, whose body is given."""

    def install(body):
        folder = tmp_path / "migrations"
        shutil.copytree(store.MIGRATIONS, folder, dirs_exist_ok=True)
        head = f"from alembic import op\nrevision, down_revision = '9999', '{store.revisions()[-1]}'\n"
        (folder / "versions/9999_next.py").write_text(f"{head}def upgrade():\n    {body}\n")
        monkeypatch.setattr(store, "MIGRATIONS", folder)

    return install


def test_documented_names_can_be_queried(db):
    for name, columns in CONTRACT.items():
        with read_only_query(db, f"select {columns} from {name}") as (found, _):
            assert found == columns.split(", ")


def test_alembic_builds_the_schema_that_the_code_declares(tmp_path, database_url):
    environment = Settings(tmp_path, database_url).environment()
    for command in ("upgrade head", "check"):
        alembic = [sys.executable, "-m", "alembic", *command.split()]
        done = subprocess.run(alembic, cwd=Path(__file__).parents[1], env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
    assert not store.upgrade(Database(Settings(tmp_path, database_url)))


def test_older_database_is_upgraded_with_its_data(db, next_release):
    sample, revision = catalogue.add_sample(db, "sample-relations"), store.revisions()[-1]
    next_release("op.execute('CREATE TABLE added (x integer)')")
    if not db.is_sqlite:
        with pytest.raises(TrackerError, match="tracker db upgrade"):
            store.open_database(db.settings)
        assert store.upgrade(db)
    upgraded = store.open_database(db.settings)
    assert registry.all_versions(upgraded) == [sample]
    with read_only_query(upgraded, "select * from added") as (columns, _):
        assert columns == ["x"]
    if db.is_sqlite:
        (backup,) = (db.settings.home / "backups").glob("*.db")
        with closing(sqlite3.connect(backup)) as copy:
            found = copy.execute("select version_num, (select count(*) from examples) from alembic_version").fetchall()
        assert found == [(revision, 144)]


def test_first_schema_keeps_its_scores_through_every_upgrade(tmp_path, database_url, monkeypatch):
    db = Database(Settings(tmp_path, database_url))
    shutil.copytree(store.MIGRATIONS, tmp_path / "first", ignore=shutil.ignore_patterns("000[2-9]_*"))
    with monkeypatch.context() as patch:
        patch.setattr(store, "MIGRATIONS", tmp_path / "first")
        store.upgrade(db)
    catalogue.add_sample(db, "sample-relations")
    with db.write() as connection:
        connection.exec_driver_sql(
            "INSERT INTO stored_scores SELECT 1, id, 0, label, 'x', 0.25, 0 FROM stored_examples"
        )

    def scores():
        columns = f"{CONTRACT['example_scores']}, span1, span2"
        with read_only_query(db, f"select {columns} from example_scores order by split, example") as (_, rows):
            return list(rows)

    before = scores()
    assert store.upgrade(db)
    assert scores() == before and len(before) == 144


def test_failed_upgrade_changes_nothing(db, next_release):
    next_release("op.execute('DROP VIEW examples'); op.execute('nonsense')")
    with pytest.raises(TrackerError):
        store.upgrade(db)
    with read_only_query(db, "select count(*) from examples") as (_, rows):
        assert list(rows) == [(0,)]


def test_newer_database_is_refused(db):
    with db.write() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    for attempt in (lambda: store.open_database(db.settings), lambda: store.upgrade(db)):
        with pytest.raises(TrackerError, match="newer release"):
            attempt()


def test_mlflows_database_is_refused(tmp_path, empty_mlflow):
    shutil.copy(empty_mlflow / "mlflow.db", tmp_path)
    with pytest.raises(UserError, match="another program"):
        store.open_database(Settings(tmp_path, f"sqlite:///{tmp_path}/mlflow.db"))


@pytest.mark.parametrize(("network", "mode"), [(False, "wal"), (True, "delete")])
def test_write_ahead_log_only_on_a_local_disk(tmp_path, monkeypatch, network, mode):
    monkeypatch.setattr(store, "_on_network_disk", lambda path: network)
    with store.open_database(Settings(tmp_path)).read() as connection:
        assert connection.exec_driver_sql("PRAGMA journal_mode").scalar() == mode


def test_a_result_needs_its_run(db):
    with pytest.raises(TrackerError, match=r"(?i)foreign key"), db.write() as connection:
        bulk_insert(connection, metrics, [(1, "test", "f1", 0.5)])


def test_rows_of_unequal_length_are_never_shifted_into_each_other(db):
    with pytest.raises((ValueError, TrackerError)), db.write() as connection:
        bulk_insert(connection, stored_groups, [(1, "a", 2), ("b",)])


def test_more_runs_can_be_named_than_a_statement_takes_parameters(db):
    run_id, many = queued(db), range(1, 260_000)
    copy_state.record_failure(db, "down", many)
    assert lifecycle.cancel(db, many) == [run_id]


def test_text_in_a_long_list_stays_text(db):
    name = "100% ':x' \\ %(a)s ?"
    with db.write() as connection:
        bulk_insert(connection, stored_groups, [(1, name), (2, "other")])
    assert db.rows(stored_groups.select().where(one_of(stored_groups.c.name, [name]))) == [(1, name)]
