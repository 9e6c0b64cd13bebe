"""Every command that takes runs takes ranges and an experiment."""

import json

import pytest

from cli.main import run as run_command
from tests.support.predictions import record
from tests.support.runs import queue
from tracker.api import Tracker
from tracker.errors import UserError
from tracker.runs.deletion import delete_runs
from tracker.runs.selection import named_runs


def test_numbers_lists_and_ranges(db, no_runner):
    queue(db, seed=range(6))
    delete_runs(db, [3])
    assert named_runs(db, ["5", "4-1", " 6 , 2", "5 - 99999999999999"]) == [5, 1, 2, 4, 6]
    for name, cause in (("3", "no run 3"), ("7-9", "no run in 7-9"), ("1-", "names no run"), ("9" * 30, "names no")):
        with pytest.raises(UserError, match=cause):
            named_runs(db, [name])


def test_commands(home, capsys, monkeypatch):
    home.run("submit", "count", "--seed", 0, "--seed", 1, "--experiment", "good")
    home.run("submit", "count", "--fault", "raise", "--seed", 0, "--seed", 1, "--experiment", "bad", status=1)
    for model in "ab":
        record(home.db, [(n, "x", "xy"[n < ord(model) % 8]) for n in range(20)], model, experiments=["theirs"])
    monkeypatch.chdir(home.cwd)
    for name, value in home.environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.syspath_prepend(home.environment["PYTHONPATH"].partition(":")[0])

    def column(name, *words, status=0):
        assert run_command([*words, "--format", "json"]) == status
        return [each[name] for each in json.loads(capsys.readouterr().out)]

    for runs in (["1-2"], ["--experiment", "good"]):
        for command in ("runs", "show", "wait", "cancel"):
            assert column("id", command, *runs) == [1, 2], command
        assert column("run_id", "artifacts", *runs) == [1, 1, 2, 2] and column("runs", "summary", *runs) == ["1,2"]
        assert run_command(["logs", *runs]) == 0
        assert {line[:3] for line in capsys.readouterr().out.splitlines()} == {"1: ", "2: "}
    assert column("runs", "summary", "1-4") == ["1,2"]
    assert column("runs_b", "compare", "5-6") == column("runs_b", "compare", "--experiment", "theirs") == ["6", "6"]
    assert run_command(["artifacts", "1-4", "total.txt", "--out", "totals"]) == 0
    assert [(home.cwd / f"totals/{run}/total.txt").read_text() for run in (1, 2)] == ["6", "7"]
    assert column("attempts", "retry", "--experiment", "bad", status=1) == [2, 2]
    assert [run["parent_id"] for run in home.json("submit", "count", "--from-run", "1-2")] == [1, 2]
    assert column("id", "delete", "--experiment", "bad") == [3, 4]
    assert Tracker().delete("6-9") == [6, 7, 8]
    assert [run_command([command]) for command in ("cancel", "delete", "wait", "show", "retry")] == [2] * 5


def test_a_reader_that_has_had_enough_is_no_failure(home):
    from tests.test_manual import run_shell

    endless = "with recursive n(x) as (select 1 union all select x + 1 from n) select x from n"
    assert run_shell(home, f"set -o pipefail; tracker sql '{endless}' --format csv | head -n 2") == "x\n1\n"
