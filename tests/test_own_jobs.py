"""Jobs of a user's own: edited code, bad rows, and checkpoints of another format."""

import resource
import subprocess

import numpy as np
import pytest

from tests.support.homes import TRACKER
from tests.support.runs import queue, start
from tracker.datasets import catalogue
from tracker.datasets.spool import Spool
from tracker.errors import TrackerError
from tracker.runs.context import RunContext, Score, StartAgain
from tracker.runs.parameters import digest, digest_of_list
from tracker.runs.queries import run_details, scores_of

JOB = """
import json
from tracker import JobSpec
import my_helper

class Mine(JobSpec):
    kind, version, code, headline = "mine", 1, "my_job:run", ("answer",)
    parents, preload = ("mine",), ("my_job",)

def run(spec, context):
    with context.last_checkpoint() as path:
        my_helper.read(path)
    context.save_checkpoint(1, my_helper.write)
    context.add_metrics("test", {"answer": my_helper.answer()})
"""
HELPER = """
import json
def answer(): return {answer}
def write(path): path.write_text(json.dumps({{"{key}": 1}}))
def read(path): return path and json.loads(path.read_text())["{key}"]
"""


class Checkout:
    def __init__(self, home):
        self.folder = home.cwd / "code"
        (self.folder / "mine-1.dist-info").mkdir(parents=True)
        (self.folder / "mine-1.dist-info/METADATA").write_text("Metadata-Version: 2.1\nName: mine\nVersion: 1\n")
        (self.folder / "mine-1.dist-info/entry_points.txt").write_text("[tracker.jobs]\nmine = my_job:Mine\n")
        (self.folder / "my_job.py").write_text(JOB)
        home.environment["PYTHONPATH"] += f":{self.folder}"
        home.environment["PYTHONDONTWRITEBYTECODE"] = "1"
        self.git("init")

    def git(self, *words):
        command = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost", *words]
        return subprocess.run(command, cwd=self.folder, check=True, capture_output=True, text=True).stdout.strip()

    def commit(self, answer, key="step"):
        (self.folder / "my_helper.py").write_text(HELPER.format(answer=answer, key=key))
        self.git("add", ".")
        self.git("commit", "--message", "Edit")
        return self.git("rev-parse", "HEAD")


def test_a_run_is_of_the_code_that_ran(home, gate, database_url):
    home.environment["TRACKER_DATABASE_URL"] = database_url or ""
    code = Checkout(home)
    first = code.commit(1)
    # The runner's child has imported the first code by the time that the gate holds it.
    home.run("submit", "mine", "--detach")
    home.run("submit", "count", "--gate", gate, "--experiment", "mine", "--detach")
    home.run("submit", "mine", "--seed", 1, "--detach")
    home.run("submit", "mine", "--from-run", 3, "--detach")
    home.wait_for(2, "phase = 'at the gate'")
    second = code.commit(22)
    gate.unlink()
    assert "changed after this run was submitted" in home.run("wait", "3-4").stderr
    assert [home.json("show", run)[0]["provenance"]["git_commit"] for run in (1, 3)] == [first, second]

    again = home.json("submit", "mine", "--seed", 0, "--seed", 1)
    assert [(run["id"], run["reused"], run["answer"]) for run in again] == [(5, 0, 22), (3, 1, 22)]
    assert home.json("submit", "mine", "--from-run", 3)[0]["reused"] == 1
    rows = [row for row in home.json("summary") if row["kind"] == "mine"]
    assert [(row["runs"], row["mean"]) for row in rows] == [("1", 1), ("3,5", 22), ("4", 22)]
    assert rows[0]["code"] != rows[1]["code"] == rows[2]["code"]
    code.commit(333)
    assert "is not that of run 5" in home.run("submit", "mine", "--dry-run").stderr


def test_a_checkpoint_of_other_code_is_used_or_set_aside_and_either_is_said(home):
    code = Checkout(home)
    code.commit("1 / 0")
    home.run("submit", "mine", "--seed", 0, "--seed", 1, status=1)
    code.commit(1)
    assert "resumed from a checkpoint that other code wrote" in home.run("retry", 1).stderr
    code.commit(2, key="another format")
    done = home.run("retry", 2)
    assert "could not be read (KeyError: 'another format'), so it was set aside" in done.stderr
    assert "resumed" not in done.stderr and home.value("select value from metrics where run_id = 2") == 2


def test_only_a_failure_to_read_sets_a_checkpoint_aside(db):
    (run_id,) = queue(db)
    context = RunContext(db, attempt := start(db, run_id))
    context.save_checkpoint(1, lambda path: path.write_bytes(b"not safetensors"))
    with pytest.raises(MemoryError), context.last_checkpoint():
        raise MemoryError
    with pytest.raises(ZeroDivisionError), context.last_checkpoint():
        context.log_curves(2, {"train": {"loss": 1}})
        raise ZeroDivisionError
    from workers.models.training import train

    with pytest.raises(StartAgain, match="SafetensorError"):
        train([], None, None, None, context)
    assert not RunContext(db, attempt).has_checkpoint and list(db.settings.home.glob("artifacts/*/1/checkpoint-1"))


@pytest.fixture
def context(db):
    made = RunContext(db, start(db, queue(db)[0]))
    made.dataset = catalogue.add_sample(db, "sample-relations")
    return made


@pytest.mark.parametrize(
    ("add", "cause"),
    [
        (lambda c: c.add_scores(Score(1, 0, label, "a", 0.5) for label in [0]), "gave 0 as a label"),
        (lambda c: c.add_scores([Score(1, 0, "a", ["a", 2], 0.5)]), "must be text or a list of texts"),
        (lambda c: c.add_scores([Score(1, 0, "a\0", "a", 0.5)]), "the label .* holds a NUL"),
        (lambda c: c.add_scores([Score(1, 0, "a", "\ud800", 0.5)]), "the prediction .* half a surrogate"),
        (lambda c: c.add_scores([Score(1, 0, "a", "a", 0.5)] * 2), "example_id 1, target 0 to its scores twice"),
        (lambda c: c.add_scores([Score(1, 2**31, "a", "a", 0.5)]), "the target is 2147483648"),
        (lambda c: c.add_scores([Score(1, 0, "a", "a", None)]), "score is None"),
        (lambda c: c.add_scores([Score("7", 0, "a", "a", 0.5)]), "`id` of none"),
        (lambda c: c.add_scores([Score(0, 0, "a", "a", 0.5)]), "`id` of none"),
        (lambda c: c.add_label_metrics("test", {"x" * 10_000: {"f1": 1}}), "takes 10,000 bytes, and at most 800"),
        (lambda c: c.add_metrics("test", {"a\0": 1}), "holds a NUL"),
        (lambda c: c.add_metrics(None, {"f1": 1}), "the split is None"),
        (lambda c: c.log_curves(1, {"train": {"é" * 500: 1}}), "takes 1,000 bytes"),
        (lambda c: [c.add_file("a.txt", b"") for _ in "12"], "two artifacts named 'a.txt'"),
        (lambda c: (c.commit_file("a.txt", b""), c.add_file("a.txt", b"")), "two artifacts named"),
        (lambda c: (c.add_file("model", b""), c.add_model(print)), "two artifacts named 'model'"),
        (lambda c: c.add_file("a.txt", "text"), "must be bytes"),
    ],
)
def test_a_bad_row_is_refused_as_it_is_added_and_spoils_nothing(db, context, add, cause):
    with pytest.raises(TrackerError, match=cause):
        add(context)
    context.finish()
    assert run_details(db, 1).run["status"] == "succeeded" and not scores_of(db, 1, "train")


def test_what_both_databases_can_hold_is_taken(db, context):
    example = next(context.examples("test"))
    context.add_scores([Score(np.int64(example.id), np.int8(0), np.str_("é"), "x" * 10_000, np.float32(0.5))])
    context.add_label_metrics("test", {7: {"f1": np.float64(1)}, "語" * 200: {"f1": 0}})
    context.note("a\0b")
    context.progress("a\0b", np.int64(1), 2)
    context.finish()
    assert scores_of(db, 1, "test") == [(1, example.id, 0, "é", "x" * 10_000, 0.5, 0)]
    assert run_details(db, 1).notes == ["a\\0b"]


def test_a_spool_sorts_and_hashes_as_memory_would(monkeypatch):
    monkeypatch.setattr("tracker.datasets.spool._ROWS_SORTED_AT_ONCE", 2500)
    rows = [(f"é{n}", int(n)) for n in np.random.default_rng(0).integers(5000, size=12_345)]
    spool = Spool(rows, sort=True)
    assert list(zip(spool, spool, strict=True)) == [(row, row) for row in sorted(rows)]
    assert [digest_of_list(iter(some)) for some in (rows, [])] == [digest(rows), digest([])]


def test_a_large_import_fits_a_small_memory(home):
    with (home.cwd / "large.csv").open("w") as file:
        file.write("example,label,prediction,text\n")
        file.writelines(f"{n * 7919 % 400_009},a,{'ab'[n % 4 == 0]},{n} {'word ' * 150}\n" for n in range(400_000))

    def capped(megabytes):
        def cap():
            resource.setrlimit(resource.RLIMIT_DATA, (megabytes << 20,) * 2)

        command, variables = [TRACKER, "import", "large.csv"], home.environment | {"OPENBLAS_NUM_THREADS": "1"}
        return subprocess.run(command, cwd=home.cwd, env=variables, preexec_fn=cap, capture_output=True, text=True)

    # The file alone is larger.
    assert (done := capped(300)).returncode == 0, done.stderr
    assert home.value("select value from metrics where name = 'accuracy'") == 0.75
