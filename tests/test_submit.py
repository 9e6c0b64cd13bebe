import logging
import shutil
import statistics
import subprocess

import numpy as np
import pytest

from tests.support.data import features_row, planted_records
from tests.support.tiny_models import save_bert
from tests.test_datasets import add
from tests.test_lifecycle import claim
from tracker.analysis.summary import summarise
from tracker.errors import UserError
from tracker.runs import lifecycle
from tracker.runs.context import RunContext
from tracker.runs.queries import list_runs, run_details
from tracker.runs.submit import Job, submit


def ids(db, kind="edge-probe", experiments=(), force=False, **options):
    lists = {name: value if isinstance(value, list) else [str(value)] for name, value in options.items()}
    return [run.run_id for run in submit(db, [Job(kind, lists, experiments)], force)]


def succeed(db, run_id, total):
    context = RunContext(db, claim(db, run_id))
    context.add_metrics("test", {"total": total})
    context.finish()


@pytest.fixture
def remarks(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("tracker"), "propagate", True)
    caplog.set_level(logging.INFO, "tracker")
    return caplog


def test_identity_is_what_the_options_mean_not_how_they_are_written(db, tiny_bert, tmp_path):
    add(db, "mine", train=planted_records(20, 0))
    assert ids(db, model=tiny_bert) == [1]
    moved = shutil.copytree(tiny_bert, tmp_path / "moved")
    assert ids(db, model=moved, dataset="mine@1", lr="0.00010", seed=0, validate_every=100, max_steps=25000) == [1]
    assert ids(db, model=tiny_bert, lr=["1e-4", "0.0001", "1e-3"], seed=["0", "1"]) == [1, 2, 3, 4]
    save_bert(moved, seed=1)
    assert ids(db, model=moved) == [5]
    add(db, "mine", train=planted_records(21, 0))
    assert ids(db, model=tiny_bert) == [6]
    assert ids(db, model=tiny_bert, dataset="mine@1") == [1]


def test_a_new_job_version_is_a_new_run(db, monkeypatch):
    assert ids(db, "count") == [1]
    monkeypatch.setattr("counting_job.CountSpec.version", 2)
    assert ids(db, "count") == [2]


def test_sample_is_used_only_until_real_data_is_registered(db, tiny_bert, remarks):
    assert [run["dataset"] for run in list_runs(db, ids(db, model=tiny_bert))] == ["sample-relations"]
    assert "synthetic" in remarks.text and "tracker data pull semeval2010-task8" in remarks.text
    add(db, "first", train=planted_records(20, 0))
    add(db, "second", "spans", train=planted_records(20, 1))
    add(db, "untrainable", test=planted_records(20, 2))
    assert [run["dataset"] for run in list_runs(db, ids(db, model=tiny_bert))] == ["first", "second"]
    assert "Leaving out 'untrainable'" in remarks.text
    with pytest.raises(UserError, match="no train targets"):
        ids(db, model=tiny_bert, dataset="untrainable")


def test_visual_input_stays_out_of_a_text_models_identity(db, tiny_bert, tiny_visualbert, remarks):
    made = ids(db, model=[str(tiny_bert), str(tiny_visualbert)], visual=["zeros", "none"])
    assert [run["options"] for run in list_runs(db, made)] == ["", "visual=zeros", "visual=none"]
    assert "--visual does not apply" in remarks.text
    assert ids(db, model=tiny_bert) == made[:1]


def test_features_file_counts_by_its_contents(db, tiny_visualbert, tmp_path):
    def with_features(name, value, width=2048):
        (tmp_path / name).write_text(features_row("a", np.full((3, width), value), np.ones((3, 4))))
        return ids(db, model=tiny_visualbert, visual="mean", features=tmp_path / name)

    assert [with_features("a.tsv", 1), with_features("b.tsv", 1), with_features("a.tsv", 2)] == [[1], [1], [2]]
    with pytest.raises(UserError, match="takes 2048 features a region"):
        with_features("a.tsv", 1, width=8)
    with pytest.raises(UserError, match="--features FILE"):
        ids(db, model=tiny_visualbert, visual="mean")


def test_one_bad_value_queues_nothing(db):
    with pytest.raises(UserError, match="--seed is '-1'"):
        ids(db, "count", seed=["0", "-1"])
    with pytest.raises(UserError, match="40,000 runs"):
        ids(db, "count", seed=list(range(200)), steps=list(range(200)))
    assert list_runs(db) == []


def test_submitting_again_resumes_and_joins_the_new_experiment(db):
    ids(db, "count", ["first"], seed=[0, 1])
    lifecycle.cancel(db, [2])
    again = submit(db, [Job("count", {"seed": [0, 1]}, ["second"])])
    assert [(run.run_id, run.reused, run.started) for run in again] == [(1, True, False), (2, True, True)]
    assert [(run["experiment"], run["status"]) for run in list_runs(db, experiment="second")] == [
        ("first", "queued")
    ] * 2


def test_summary_averages_over_seeds_only_and_leaves_out_replaced_runs(db):
    for run_id, total in zip(ids(db, "count", ["paper"], steps=[1, 2], seed=[0, 1, 2]), [1, 2, 100, 7], strict=False):
        succeed(db, run_id, total)
    (forced,) = ids(db, "count", ["rerun"], force=True, steps=1, seed=2)
    succeed(db, forced, 6)
    assert [(r["options"], r["mean"], r["sd"], r["n"], r["runs"]) for r in summarise(db, "paper").records()] == [
        ("steps=1", 3, pytest.approx(statistics.stdev([1, 2, 6])), 3, "1,2,7"),
        ("steps=2", 7, None, 1, "4"),
    ]
    assert run_details(db, 3).metrics == {"test": {"total": 100}}
    assert ids(db, "count", steps=1, seed=2) == [forced]


def test_git_commit_of_the_working_directory_is_recorded(db, tmp_path, monkeypatch):
    (tmp_path / "code").mkdir()
    monkeypatch.chdir(tmp_path / "code")
    (tmp_path / "code/notes.txt").write_text("first")
    for command in (
        "init -q",
        "add .",
        "-c user.name=t -c user.email=t@example.org commit -qm first",
        "rev-parse HEAD",
    ):
        commit = subprocess.run(["git", *command.split()], check=True, capture_output=True, text=True).stdout.strip()
    ids(db, "count")
    (tmp_path / "code/notes.txt").write_text("second")
    ids(db, "count", seed=1)
    assert [run_details(db, run).provenance["git_commit"] for run in (1, 2)] == [commit, f"{commit}-dirty"]


def test_summary_names_whatever_tells_settings_apart(db, tiny_bert, tmp_path):
    model = shutil.copytree(tiny_bert, tmp_path / "model")
    add(db, "mine", train=planted_records(20, 0))
    run_ids = ids(db, model=model, seed=[0, 1], lr=[0.1, 0.2])
    save_bert(model, seed=1)
    run_ids += ids(db, model=model, lr=0.1)
    add(db, "mine", train=planted_records(20, 1))
    for run_id in run_ids + ids(db, model=model, lr=0.1):
        succeed(db, run_id, run_id / 8)
    summary = summarise(db)
    assert summary.brief_columns[:5] == ["model", "dataset", "dataset_version", "lr", "model_revision"]
    assert [(each["lr"], each["dataset_version"], each["n"]) for each in summary.records()] == [
        *((0.1, 1, 2), (0.2, 1, 2), (0.1, 1, 1), (0.1, 2, 1))
    ]
    assert "| 0.1875 ± 0.0884 | 2 | 1,2 |" in summary.table().as_markdown()[2]
    assert r"& 0.1875 $\pm$ 0.0884 & 2 & 1,2 \\" in summary.table().as_latex()[4]
