"""Other tools' predictions, as people save them."""

import gzip
import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from tests.support.predictions import record
from tests.support.reading import saved
from tracker.analysis.summary import summarise
from tracker.datasets import catalogue, registry
from tracker.datasets.formats import predictions
from tracker.errors import UserError
from tracker.runs.imported import import_predictions
from tracker.runs.queries import list_runs, run_details
from tracker.storage.query import read_only_query

pytestmark = pytest.mark.usefixtures("no_runner")
CLEAN = "example,label,prediction,score\n1,café,café,0.5\n2,1,café,0.25\n3,1,1,\n"
EXPECTED = [("1", "café", "café", 0.5), ("2", "1", "café", 0.25), ("3", "1", "1", None)]


def read(path):
    return [(row.example, row.label, row.prediction, row.score) for row in predictions.read(path).rows]


def sql(db, query):
    with read_only_query(db, query) as (_, rows):
        return [tuple(row) for row in rows]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN + "Total,,,0.75\n",
        "\ufeffMy results\r\n\r\n Example ; LABEL;Prediction;Score\r\n"
        "3;1,0;1;NA\r\n;;;\r\n1;cafe\u0301;Café;0,5\r\n2;1;café;25%\r\n",
        "\tscore\tid\tgold\tpred\n0\t5e-1\t1.0\tcafé\tcafé\n1\t.25\t2.0\t1.0\tcafé\n2\tnan\t3.0\t1\t1.0\n",
        "\n".join(json.dumps({"id": int(a), "label": b, "prediction": [c], "score": d}) for a, b, c, d in EXPECTED),
    ],
)
def test_files_as_people_save_them(tmp_path, content):
    assert (
        read(saved(tmp_path, content)) == read(saved(tmp_path, gzip.compress(content.encode()), "a b.gz")) == EXPECTED
    )


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "empty"),
        ('[\n{"id": 1, "label": 1, "pred": 1}\n]', "line 1: .*Each line must hold one whole object"),
        ("example,label,score\n1,a,1\n", "no header with the columns example, label, prediction"),
        ("example,label,prediction\n", "no rows"),
        (CLEAN + "2,1,1,0.1\n", "line 5: the example '2' is there already, from line 3"),
        (CLEAN + "4,1,1,high\n", "line 5: the score must be a finite number"),
        (CLEAN + "4,1,1,inf\n", "line 5: the score must be a finite number"),
        (CLEAN + ",1,1,1\n", "line 5: the example needs an id"),
        (CLEAN + "4,1,1,0,5\n", "line 5: expected 4 columns"),
        ("example,label,prediction\n1,True,1\n2,False,0\n", "Spell them alike"),
        ("example,label,prediction\n1,,a\n", "no row has a label"),
        ("example,target,label,prediction\n1,first,a,a\n", "line 2: the target must be its number"),
        ("example,target,group,label,prediction\n1,0,g,a,a\n1,1,h,a,a\n", "line 3: the example '1' has another group"),
    ],
)
def test_bad_files_name_the_cause_and_leave_nothing(db, tmp_path, content, cause):
    with pytest.raises(UserError, match=cause):
        import_predictions(db, saved(tmp_path, content))
    assert list_runs(db) == registry.all_versions(db) == []


@given(st.lists(st.text(',;\t"\n |.0a1é', max_size=12), max_size=6))
def test_any_rows_are_read_or_refused(tmp_path, lines):
    try:
        rows = list(predictions.read(saved(tmp_path, "\n".join(["example,label,prediction,score", *lines]))).rows)
    except UserError as error:
        assert "data.txt" in str(error)
    else:
        assert len({row[:3] for row in rows}) == len(rows) > 0


def test_metrics_are_scikit_learns_and_scores_are_stored(db):
    chance = np.random.default_rng(0)
    labels = chance.integers(2, size=200)
    scores = (labels + 2 * chance.random(200)) / 3
    frame = pd.DataFrame({"example": range(200), "label": labels, "prediction": (scores > 0.5) * 1.0, "score": scores})
    rows = [row._asdict() for row in predictions.from_records(frame).rows]
    rows = [{name: row[name] for name in frame.columns} for row in rows] + [
        {"id": "new", "label": None, "pred": 1, "prob": 1}
    ]
    details = run_details(db, record(db, rows))
    assert details.metrics["test"] == pytest.approx(
        {
            name: getattr(metrics, f"{name}_score")(labels, scores > 0.5)
            for name in ("accuracy", "f1", "precision", "recall")
        }
        | {"average_precision": metrics.average_precision_score(labels, scores)}
    )
    assert (details.run["status"], details.notes) == (
        "succeeded",
        ["1 rows have no label, so they count in no metric."],
    )
    assert sql(db, "select count(*), count(correct) from example_scores where split = 'test'") == [(201, 200)]
    assert sql(db, "select score from example_scores where example = '7'") == [(scores[7],)]


def test_confidence_in_the_predicted_label_gives_no_average_precision(db):
    rows = [{"id": n, "label": n % 2, "pred": n // 2 % 2, "score": 0.6 + n / 100} for n in range(8)]
    assert "average_precision" not in run_details(db, record(db, rows)).metrics["test"]


def test_only_files_of_one_named_model_are_seeds(db):
    right, half = [("a", "x", "x"), ("b", "y", "y")], [("a", "x", "x"), ("b", "y", "x")]
    assert [record(db, rows) for rows in (right, half, right[::-1])] == [1, 2, 1]
    assert [record(db, rows, "m", seed=seed) for rows, seed in ((half, 0), (half, 1), (right, 1))] == [3, 4, 5]
    record(db, right, "m", params={"lr": 0.1})
    found = [(each["lr"], each["mean"], each["runs"]) for each in summarise(db, names=["accuracy"]).records()]
    assert found == [(None, 1, "1"), (None, 0.5, "2"), (None, 0.75, "3,5"), (0.1, 1, "6")]
    assert len(registry.all_versions(db)) == 1


def test_rows_of_a_registered_data_set_are_checked_against_it(db):
    dataset = catalogue.add_sample(db, "sample-relations")
    rows = [(each.key, each.targets[0].labels[0], "Other") for each in registry.load_examples(db, dataset, "test")]
    details = run_details(db, record(db, rows, dataset="sample-relations"))
    # Other counts in no F1 of relations.
    assert (details.run["task"], details.metrics["test"]["f1"], details.metrics["test"]["accuracy"]) == (
        "relations",
        0,
        4 / 24,
    )
    assert all(text and span for text, span in sql(db, "select text, span1 from example_scores"))
    with pytest.raises(UserError, match=r"Row 2: the test split of 'sample-relations' has no example 'x'"):
        record(db, [rows[0], ("x", "Other", "Other")], dataset="sample-relations")
    with pytest.raises(UserError, match="not 'Nothing'"):
        record(db, [(rows[0][0], "Nothing", "Nothing")], dataset="sample-relations")


def test_labelled_texts_keep_their_groups_in_one_split(db, tmp_path):
    lines = ["Text;Label;Group", *(f"sentence {n};{n % 2}.0;g{n // 4}" for n in range(80))]
    registry.add_datasets(db, "mine", ["classification"], {"train": [saved(tmp_path, "\n".join(lines))]})
    rows = sql(db, "select split, text, label from examples")
    assert {label for *_, label in rows} == {"0", "1"}
    assert len({(split, int(text.split()[1]) // 4) for split, text, _ in rows}) == 20
    assert sum(split == "dev" for split, *_ in rows) == 12
