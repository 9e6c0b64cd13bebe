"""The manual's commands and Python. Those in `sh` and `python` blocks are run; all others are checked by the parser."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import typer

from cli.main import app
from tests.support.docs import DOCS, code_blocks
from tests.support.homes import TRACKER
from tests.test_lifecycle import claim
from tests.test_submit import ids
from tracker.jobs.registry import job_kinds, spec_class
from tracker.runs import lifecycle
from tracker.runs.context import RunContext
from tracker.runs.plan import validated
from tracker.runs.queries import scores_of


@pytest.fixture(scope="session")
def example_job(tmp_path_factory):
    """The folder that the example's package is installed in, by the manual's own command."""
    folder = tmp_path_factory.mktemp("site")
    command = code_blocks("own-jobs.md", "sh")[0].splitlines()[0].split()
    subprocess.run([sys.executable, "-m", *command, "--quiet", "--target", folder], cwd=DOCS.parent, check=True)
    return folder


def run_shell(home, script, **variables):
    path = f"{Path(TRACKER).parent}:{home.environment['PATH']}"
    environment = home.environment | {"PATH": path} | variables
    done = subprocess.run(["bash", "-ec", script], cwd=home.cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_first_pages_run_as_they_are_written(home):
    (table,) = code_blocks("results.md", "csv")
    (home.cwd / "theirs.csv").write_text(table)
    (home.cwd / "ours.csv").write_text(table.replace("dog,cat", "dog,dog"))
    printed = run_shell(home, "".join(code_blocks("getting-started.md", "sh") + code_blocks("results.md", "sh")))
    assert "seeds and examples" in printed and r"$\pm$" in printed and "1 fixed, 0 broken" in printed
    assert "Edge probing" in (home.cwd / "first.html").read_text()

    (home.cwd / "notebook.py").write_text(
        "".join(code_blocks("python.md", "python")) + "assert 'torch' not in __import__('sys').modules"
    )
    assert run_shell(home, "python notebook.py").splitlines()[-1] == str(2 / 3)
    assert home.sql("select count(*), max(id) from runs where kind = 'edge-probe'") == [(4, 4)]
    assert (home.cwd / "weights.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.xdist_group("example job")
def test_example_job_runs_on_a_worker(lab, example_job):
    site = {"PYTHONPATH": str(example_job)}
    lab.worker("--gpus", "none", "--kind", "bag-of-words", **site)
    script = code_blocks("own-jobs.md", "sh")[0].partition("\n")[2]
    assert len(re.findall(r"test +accuracy", run_shell(lab.user, script, **site))) == 2
    assert {run["reused"] for run in lab.user.json(*shlex.split(script.splitlines()[0])[1:], **site)} == {1}
    stored = "select avg(correct) - min(value) from example_scores join metrics using (run_id, split) group by run_id"
    assert [gap for (gap,) in lab.user.sql(stored)] == pytest.approx([0] * 4)
    gain = lab.user.json("compare", "--a", "1,2", "--b", "3,4")[0]
    assert gain["metric"] == "accuracy" and gain["b"] > 2 / 6
    copies = lab.mlflow.runs()
    assert all("test_accuracy" in copies[uuid][0][2] for (uuid,) in lab.user.sql("select uuid from runs"))


@pytest.mark.xdist_group("example job")
def test_example_job_resumes_to_the_same_scores(db, example_job, monkeypatch):
    monkeypatch.syspath_prepend(example_job)
    job_kinds.cache_clear()
    import bag_of_words

    def attempt(run_id, due):
        context = RunContext(db, claimed := claim(db, run_id))
        context.checkpoint_due = iter(due).__next__
        try:
            bag_of_words.run(context.spec, context)
        except StopIteration:
            return lifecycle.hand_back(db, claimed, "stopped")
        context.finish()
        return [row[1:] for row in scores_of(db, run_id, "test")]

    whole, resumed = (ids(db, "bag-of-words", force=True, dataset="sample-relations", steps=9)[0] for _ in range(2))
    assert attempt(resumed, [False, False, False, True, False]) is None
    assert attempt(resumed, [False] * 5) == attempt(whole, [False] * 9) != []


def documented_commands():
    for page in (DOCS.parent / "README.md", *sorted(DOCS.glob("*.md"))):
        for block in re.findall(r"^```\w*\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE):
            for line in re.findall(r'^tracker (?:"[^"]*"|\\\n|.)*', block, re.MULTILINE) if "─" not in block else ():
                if "bag-of-words" not in line and not line.startswith("tracker = "):
                    yield shlex.split(line.replace("\\\n", ""), comments=True)[1:]


def test_every_documented_command_is_understood():
    commands = list(documented_commands())
    assert len(commands) > 50
    for words in commands:
        command, rest = typer.main.get_command(app), words
        context = command.make_context("tracker", [], resilient_parsing=True)
        while hasattr(command, "get_command") and rest and not rest[0].startswith("-"):
            command, rest = command.get_command(context, rest[0]), rest[1:]
            assert command, words
        given = command.make_context(command.name, list(rest)).params
        if words[0] == "submit" and command.name != "submit":
            spec = spec_class(command.name)
            options = {name: value for name, value in given.items() if name in spec.model_fields and value}
            validated(
                spec,
                {name: value if name in spec.lists or value is True else value[0] for name, value in options.items()},
            )
