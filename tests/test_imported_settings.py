"""Which imported runs are seeds of one setting."""

import runpy

import numpy as np
import pytest
from alembic.migration import MigrationContext
from alembic.operations import Operations

from tests.support.predictions import record
from tests.support.reading import saved
from tracker.analysis.summary import summarise
from tracker.datasets import registry
from tracker.runs import imported
from tracker.runs.queries import run_details
from tracker.storage.store import MIGRATIONS

pytestmark = pytest.mark.usefixtures("no_runner")


@pytest.fixture
def add(db, tmp_path):
    """Records the answer 1 for some of a split's four examples, of which the first alone has that label."""
    lines = (f"{split}{n},{split} {n},{int(n == 0)},{split}" for split in ("dev", "test") for n in range(4))
    path = saved(tmp_path, "\n".join(["id,text,label,split", *lines, "unknown,no answer,,test"]))
    registry.add_datasets(db, "mine", ["classification"], {"dev": [path], "test": [path]})

    def recorded(split="test", which=range(4), **origin):
        rows = [{"id": f"{split}{n}", "label": int(n == 0), "pred": 1, "split": split} for n in which]
        return record(db, rows, "m", dataset="mine", **origin)

    return recorded


def accuracies(db, experiment=None):
    return [(row["split"], row["mean"], row["runs"]) for row in summarise(db, experiment, names=["accuracy"]).records()]


def test_part_of_a_split_is_not_the_split(db, add):
    add(), add(which=[0]), add(which=[0], seed=1), add(which=[1], seed=2), add(seed=1)
    assert accuracies(db) == [("test", 0.25, "1,5"), ("test-part", 1, "2,3"), ("test-part", 0, "4")]
    assert run_details(db, 2).run["options"] == "part_of_test=1/4"


def test_dev_and_test_stand_side_by_side(db, add):
    assert [add(), add("dev"), add("dev", seed=1), add()] == [1, 2, 3, 1]
    assert accuracies(db) == [("test", 0.25, "1"), ("dev", 0.25, "2,3")]


def test_a_value_is_one_setting_however_it_is_written(db):
    alike = [
        [0.01, "0.01", "1e-2", ".01", "0.010", np.float32(0.01)],
        [3, "3", 3.0, "3.00", np.int64(3)],
        [True, "true", "True"],
        [1, "1"],
        [7],
        ["007"],
        [1.1, "1.1"],
        ["1.10"],
        [2e20, "2e20"],
        ["1234e56"],
        ["0.1000000000000000000001"],
        [0.1],
    ]
    found = [{record(db, [("a", "x", "x")], "m", params={"p": value}) for value in some} for some in alike]
    assert found == [{number} for number in range(1, len(alike) + 1)]
    assert [run_details(db, run).params["p"] for run in (1, 6, 8, 10)] == ["0.01", "007", "1.10", "1234e56"]


def test_runs_of_the_first_release_are_regrouped(db, add, monkeypatch):
    with monkeypatch.context() as as_it_was:
        as_it_was.setattr(imported, "plain_value", lambda value: value)
        as_it_was.setattr(imported, "_covered", lambda *_: {})
        typed = {"params": {"lr": "1e-2"}}
        add(**typed), add("dev", **typed), add(which=[2, 0], seed=1, **typed)
        add(seed=2, params={"lr": 0.01}, experiments=["early"]), add(seed=2, **typed)
    assert [runs for *_, runs in accuracies(db)] == ["2,3,5", "2,3,5", "4"]
    regrouping, replacing = (runpy.run_path(*MIGRATIONS.glob(f"versions/{name}_*.py")) for name in ("0008", "0009"))
    with db.write() as connection, Operations.context(MigrationContext.configure(connection)):
        connection.exec_driver_sql("UPDATE runs SET replaced_by = NULL")
        regrouping["upgrade"]()
        replacing["settle_replicates"]()

    assert accuracies(db) == [("test", 0.25, "1,5"), ("dev", 0.25, "2"), ("test-part", 0.5, "3")]
    assert accuracies(db, "early") == [("test", 0.25, "5")]
    given = {"params": {"lr": 0.01}}
    assert [add(**given), add("dev", **given), add(which=[0, 2], seed=1, **given)] == [1, 2, 3]
