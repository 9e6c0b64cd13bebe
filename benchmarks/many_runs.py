"""Every command and Python method in a home with many probing runs, against MLflow holding the same runs.

The runs are really submitted, in settings of five seeds. Their results are then written with SQL.
"""

import argparse
import os
import sqlite3
import sys
from contextlib import closing
from unittest import mock

import sqlalchemy as sa

from benchmarks.harness import BIN, homes_on_both_databases, show, timed
from tests.support.data import planted_records, write_jsonl
from tests.support.servers import Postgres
from tests.support.tiny_models import save_bert
from tracker import Tracker
from tracker.mlflow_view import connection
from tracker.runs.submit import Job, submit
from tracker.settings import Settings

SEEDS, TARGETS_A_RUN = 5, 2000
_RATES = ("f1", "precision", "recall", "accuracy", "loss")
METRICS = [(split, name) for split in ("dev", "test") for name in _RATES]
METRICS += [("test", "center_of_gravity"), ("test", "kl_from_uniform"), ("train", "steps")]
# What a user of MLflow would run for each question.
_RUNS = "import mlflow; runs = mlflow.search_runs(experiment_names=['edge-probe']); "
IN_MLFLOW = {
    "runs": _RUNS + "print(runs[['run_id', 'status', 'params.model', 'params.lr', 'metrics.test_f1']].to_csv())",
    "show 7": "import mlflow; print(mlflow.get_run('7'))",
    "summary": _RUNS
    + "print(runs.groupby('params.lr')[list(runs.filter(like='metrics.'))].agg(['mean', 'std', 'count']).to_csv())",
}
COMMANDS = [
    *("logs 7", "artifacts 7", "wait 7", "status", "data list", "data show planted", "compare 1 6"),
    *("compare --a 1-5 --b 6-10", "table probing", "table confusion 1", "summary --format markdown"),
    *("summary --format json", "runs --format json", "cache", "doctor", "db upgrade", "db backup"),
    *("data pull", "submit edge-probe --dry-run --model {tiny}"),
    *("figure layer-weights 1 6 --out figure.png", "report 1 2 6 7 --out report.html", "retry --failed", "cancel 7"),
]
QUERY = "select label, avg(correct) from example_scores where run_id = 7 group by label"


def fill(home, count):
    files = [
        write_jsonl(home.folder / name, planted_records(size, 0))
        for name, size in (("train", 50), ("test", TARGETS_A_RUN))
    ]
    home.tracker("data", "add", "planted", "--task", "relations", "--train", files[0], "--test", files[1])
    options = {"model": [str(save_bert(home.folder / "tiny"))], "lr": [n / 1e6 for n in range(1, count // SEEDS + 1)]}
    submit(home.db, [Job("edge-probe", options | {"seed": range(SEEDS)})])
    named = " UNION ALL ".join(f"SELECT '{split}' AS split, '{name}' AS name" for split, name in METRICS)
    wrong = "(e.draw / 1000 + r.id * e.id) % 7 = 0"
    with home.db.write() as writer:
        for statement in (
            """UPDATE runs SET status = 'succeeded', started_at = created_at, finished_at = created_at,
                headline = '{"f1": 0.8124, "center_of_gravity": 1.25}'""",
            f"INSERT INTO metrics SELECT id, split, name, (id * 7919 % 1000) / 1000.0 FROM runs, ({named}) AS named",
            *(
                f"INSERT INTO stored_layer_weights SELECT id, {n}, 'layer', 'plain', 1 / 3.0, 1 FROM runs"
                for n in range(3)
            ),
            f"""INSERT INTO stored_scores SELECT r.id, e.id, 0, e.label, CASE WHEN {wrong} THEN '' ELSE e.label END,
                0.9, CASE WHEN {wrong} THEN 0 ELSE 1 END FROM runs r CROSS JOIN stored_examples e WHERE e.split = 'test'
                ORDER BY r.id{", e.id" * (not home.db.is_sqlite)}""",
            *["ANALYZE"] * (not home.db.is_sqlite),
        ):
            writer.execute(sa.text(statement))


def fill_mlflow(home):
    """Straight into its tables, since logging them would take many minutes. It is given no example scores."""
    client = connection.open_client(Settings(home.folder))
    experiment, rows = client.create_experiment("edge-probe"), lambda query: map(tuple, home.db.rows(sa.text(query)))
    with closing(sqlite3.connect(home.folder / "mlflow/mlflow.db")) as theirs, theirs:
        theirs.executemany(
            "INSERT INTO runs (run_uuid, name, status, start_time, lifecycle_stage, artifact_uri, user_id, "
            f"experiment_id) VALUES (?, 'run', 'FINISHED', 0, 'active', '', '', {experiment})",
            rows("SELECT id FROM runs"),
        )
        theirs.executemany(
            "INSERT INTO params (run_uuid, key, value) VALUES (?, ?, ?)", rows("SELECT * FROM run_params")
        )
        theirs.executemany(
            "INSERT INTO latest_metrics (run_uuid, key, value, timestamp, step, is_nan) VALUES (?, ?, ?, 0, 0, 0)",
            rows("SELECT run_id, split || '_' || name, value FROM metrics"),
        )
    return connection.tracking_uri(Settings(home.folder))


def in_python(home):
    with mock.patch.dict(os.environ, home.environment):
        tracker = Tracker()
    yield "runs", tracker.runs
    yield "show", lambda: tracker.show(7)
    yield "summary", tracker.summary
    yield "sql", lambda: tracker.sql(QUERY)
    yield "compare", lambda: tracker.compare(1, 6).metrics
    yield "table", lambda: tracker.table("probing")
    yield "figure", lambda: tracker.figure("layer-weights", [1, 6])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=10_000)
    count, theirs = parser.parse_args().runs, {}
    for database, home in homes_on_both_databases():
        fill(home, count)
        print(f"{database}: {count:,} runs and {count * TARGETS_A_RUN:,} example scores")
        if not theirs:
            store = f"MLFLOW_TRACKING_URI={fill_mlflow(home)}"
            theirs = {name: home.seconds("env", store, sys.executable, "-c", code) for name, code in IN_MLFLOW.items()}
        for command in (*IN_MLFLOW, *COMMANDS):
            words = command.format(tiny=home.folder / "tiny").replace("--out ", f"--out={home.folder}/").split()
            ours = home.seconds(BIN / "tracker", *words, repeats=3 if command in theirs else 1)
            show(f"{database}: {command}{', against MLflow' * (command in theirs)}", ours, theirs.get(command))
        show(f"{database}: sql", home.seconds(BIN / "tracker", "sql", QUERY))
        for name, call in in_python(home):
            show(f"{database}: Tracker.{name}", timed(call, 3))
        if home.db.is_sqlite:
            with closing(Postgres(durable=True)) as server:
                show(f"{database}: db copy", home.seconds(BIN / "tracker", "db", "copy", server.new_database()))
        show(f"{database}: delete 7", home.seconds(BIN / "tracker", "delete", 7, "--yes"))


if __name__ == "__main__":
    main()
