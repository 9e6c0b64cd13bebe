"""Writing and querying a perturb run of the paper's size, on both databases, with drawn margins for a model's."""

import argparse
import statistics
import subprocess
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import psutil

from benchmarks.harness import BIN, scratch_home
from tests.support.data import write_jsonl
from tests.support.servers import Postgres
from tests.support.winograd import NAMES_63, as_problems, planted_rows, save_model
from tracker.methods.mentions import template_of
from tracker.mlflow_view import connection
from tracker.runs import lifecycle
from tracker.runs.context import RunContext
from tracker.runs.queues import home_queue
from tracker.runs.submit import Job, submit
from tracker.schema.winograd import stored_names
from tracker.storage.query import read_only_query
from workers.winograd.grids import Grid
from workers.winograd.perturb_job import grid_rows, summarise
from workers.winograd.selection import NameProblem

QUERIES = {
    "one grid": "select * from name_pair_scores where run_id = 1 and problem = '{}'",
    "one grid with its sentences": "select score, text from name_pair_scores join perturbations "
    "using (run_id, problem, correct_name, wrong_name) where run_id = 1 and problem = '{}'",
    "one pair in every problem": "select * from name_pair_scores "
    "where run_id = 1 and correct_name = 'Ann' and wrong_name = 'Tom'",
    "name_effects": "select * from name_effects where run_id = 1",
    "problem_sensitivity": "select * from problem_sensitivity where run_id = 1",
    "effects by name": "select name, avg(as_first) from problem_name_effects where run_id = 1 group by 1",
}


def write_run(home, db, rows):
    """Returns how many scores were written, and the seconds that took."""
    home.tracker("data", "add", "made-up", "--task", "winograd", "--dev", write_jsonl(home.folder / "dev", rows))
    (home.folder / "names").write_text("\n".join(NAMES_63))
    options = {"model": [str(save_model(home.folder / "model"))], "names": [str(home.folder / "names")]}
    (run,) = submit(db, [Job("perturb", options | {"problem": [rows[0]["qID"]]})])
    context = RunContext(db, lifecycle.claim(db, run.run_id, "benchmark", [home_queue(db.settings)]))
    context.commit_chunk({stored_names: [(n, name, None, 1, 0.0) for n, name in enumerate(NAMES_63)]})
    correct, wrong = (places[1:] for places in (~np.eye(63, dtype=bool)).nonzero())
    chance, began = np.random.default_rng(0), time.perf_counter()
    for number, problem in enumerate(as_problems(rows)):
        grid = Grid(63, correct, wrong, chance.standard_normal(3905, np.float32), 0.3, 3905, False)
        asked = NameProblem(problem, template_of(*problem.question))
        context.commit_chunk(grid_rows(number, asked, grid, 0.0, NAMES_63, {}, np.zeros(63)))
    seconds = time.perf_counter() - began
    summarise(context.spec, context)
    context.finish()
    return 3905 * len(rows), seconds


def query_seconds(db, query):
    began = time.perf_counter()
    with read_only_query(db, query) as (_, rows):
        count = sum(1 for _ in rows)
    return time.perf_counter() - began, count


def export(home):
    """Its seconds, lines and peak memory."""
    command, began = [BIN / "tracker", "sql", "select * from name_pair_scores", "--format", "csv"], time.perf_counter()
    lines = peak = 0
    with psutil.Popen(command, env=home.environment, stdout=subprocess.PIPE) as process:
        while block := process.stdout.read(1 << 20):
            lines, peak = lines + block.count(b"\n"), max(peak, process.memory_info().rss)
    return time.perf_counter() - began, lines, peak


def mlflow_rate(uri, folder, batches=20):
    """Metrics a second, straight into the database with no server between, a full batch at a time."""
    from mlflow import MlflowClient
    from mlflow.entities import Metric

    client = MlflowClient(uri)
    run = client.create_run(client.create_experiment("scores", artifact_location=str(folder))).info.run_id
    began = time.perf_counter()
    for batch in range(batches):
        client.log_batch(run, [Metric(f"problem-{batch}", step / 7, 0, step) for step in range(1000)])
    return 1000 * batches / (time.perf_counter() - began)


def measure(title, url, mlflow_uri, rows):
    with scratch_home(TRACKER_DATABASE_URL=url or "") as home:
        home.folder.mkdir()
        db = home.db
        count, seconds = write_run(home, db, rows)
        theirs = mlflow_rate(mlflow_uri, home.folder)
        rates = f"{count / seconds:,.0f} a second against log_batch's {theirs:,.0f}: {count / seconds / theirs:.0f}x"
        print(f"{title}: {count:,} scores written in {seconds:.1f} s, {rates}")
        for name, query in QUERIES.items():
            times, counts = zip(*(query_seconds(db, query.format(row["qID"])) for row in rows[::250]), strict=True)
            print(f"  {name}: {counts[0]:,} rows in {1000 * statistics.median(times):.1f} ms", flush=True)
        for command in (["grid", 1], ["table", "name-effects"]):
            print(f"  tracker {command[0]}: {home.seconds(BIN / 'tracker', *command):.2f} s")
        seconds, lines, peak = export(home)
        print(f"  export as CSV: {lines:,} lines in {seconds:.0f} s, in {peak / 1e6:.0f} MB", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problems", type=int, default=1684)
    rows = planted_rows(parser.parse_args().problems // 2, 0)
    connection.prepare_environment()
    with tempfile.TemporaryDirectory() as folder, closing(Postgres(durable=True)) as server:
        measure("SQLite", None, f"sqlite:///{Path(folder, 'mlflow.db')}", rows)
        measure("PostgreSQL", server.new_database(), server.new_database().replace(":", "+psycopg:", 1), rows)


if __name__ == "__main__":
    main()
