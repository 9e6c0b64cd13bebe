"""What the manual's Python leaves out."""

import numpy as np
import pytest

from tests.support.homes import PLUGIN
from tracker import Tracker, TrackerError, UserError
from tracker.jobs.registry import job_kinds


@pytest.fixture
def tracker(home, database_url, monkeypatch):
    for name, value in (home.environment | {"TRACKER_DATABASE_URL": database_url or ""}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.syspath_prepend(PLUGIN)
    job_kinds.cache_clear()
    return Tracker(home.folder)


def test_runs_from_submit_to_delete(tracker, tmp_path):
    assert tracker.submit("count", seed=np.arange(2), steps=np.int64(4), experiment="mine") == [1, 2]
    runs = tracker.runs(experiment="mine")
    assert runs[["id", "status", "total"]].values.tolist() == [[1, "succeeded", 10], [2, "succeeded", 11]]
    assert tracker.summary(runs.id)[["mean", "n"]].values.tolist() == [[10.5, 2]]
    frame = tracker.sql("select avg(id) as mean, count(*) as n from runs")
    assert (frame.values.tolist(), list(map(str, frame.dtypes))) == ([[1.5, 2]], ["float64", "int64"])
    assert tracker.artifact(runs.id[1], "total.txt", tmp_path).read_text() == "11"

    (tmp_path / "broken").touch()
    with pytest.raises(TrackerError, match="Run 3 failed: ZeroDivisionError"):
        tracker.submit("count", fault="raise", fault_while=tmp_path / "broken")
    assert "Traceback" in tracker.logs(3)
    (tmp_path / "broken").unlink()
    assert tracker.retry() == [3] and tracker.show(3).metrics == {"test": {"total": 6}}
    assert tracker.delete(runs.id) == [1, 2] and list(tracker.runs().id) == [3]

    for mistake, advice in (
        (lambda: tracker.submit("count", stepz=1), "Did you mean '--steps'"),
        (lambda: tracker.submit("count", seed=[]), "empty list"),
        (lambda: tracker.summary("mine"), "give experiment="),
        (lambda: tracker.record([{"example": 1, "label": 1}], model="m"), 'Row 1: each line needs "prediction"'),
    ):
        with pytest.raises(UserError, match=advice):
            mistake()
