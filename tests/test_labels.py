"""Labels, rows and words that look like something else."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from tests.support.predictions import record
from tests.support.reading import read, saved, targets
from tracker.analysis.report.page import write_report
from tracker.analysis.summary import summarise
from tracker.datasets import registry
from tracker.datasets.formats import READERS, predictions, table
from tracker.datasets.formats.name_pools import read_pool
from tracker.datasets.formats.prompts import read_prompts
from tracker.datasets.formats.reading import Reading
from tracker.errors import UserError
from tracker.runs.queries import run_details
from tracker.settings import Settings
from tracker.storage.store import open_database
from tracker.text import csv_bytes

pytestmark = pytest.mark.usefixtures("no_runner")


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    return open_database(Settings(tmp_path_factory.mktemp("home")))


def frame(labels, predicted):
    return pd.DataFrame({"id": range(len(labels)), "label": labels, "prediction": predicted})


def in_every_form(folder, labels, predicted):
    """Functions that read these as records, a frame of arrays, JSON lines, and pandas' CSV of lists and of arrays."""
    lists = frame(labels, predicted)
    arrays = frame(*([np.array(each) for each in some] for some in (labels, predicted)))
    records = [dict(zip(lists, row, strict=True)) for row in zip(range(len(labels)), labels, predicted, strict=True)]
    texts = "\n".join(map(json.dumps, records)), lists.to_csv(index=False), arrays.to_csv(index=False)
    return [
        *(lambda rows=rows: predictions.from_records(rows) for rows in (records, arrays)),
        *(lambda text=text: predictions.read(saved(folder, text)) for text in texts),
    ]


def texts(folder, **splits):
    """The labels that each split's file gives. A row that is left out gives none."""
    reading, found = Reading("classification"), {}
    for split, labels in splits.items():
        lines = (json.dumps({"text": f"text {n}", "label": label, "split": split}) for n, label in enumerate(labels))
        found[split] = [row.label for row in READERS["texts"].read(saved(folder, "\n".join(lines)), reading)]
    return found


@pytest.mark.parametrize(
    ("labels", "predicted", "right"),
    [
        ([0, 1, -100, -100], [0, 1, 1, -100], ["0", "1", None, None]),
        ([-1, -1, -1], [0, 1, 1], [None] * 3),
        ([0, 1, 2, -1], [0, 1, 2, 2], ["0", "1", "2", None]),
        (["yes", "no", "-1"], ["yes", "yes", "no"], ["yes", "no", None]),
        ([0.0, 1.0, float("nan")], [0, 1, 1], ["0", "1", None]),
        ([-1, 1, 1], [1, 1, 1], ["-1", "1", "1"]),
        ([-1, -1], [-1, 1], ["-1", "-1"]),
        ([-1, 0, 1], [0, 0, 1], ["-1", "0", "1"]),
        ([-2, -1, 0, 2], [0, 0, 0, 2], ["-2", "-1", "0", "2"]),
        (["1.000e+00", "0E+00", "−100"], [1, 1, 1], ["1", "0", None]),
        ([1.0, 2.0, 5.0], [1, 3, 4], ["1", "2", "5"]),
        ([0.5, 1.5, 0.5, 1.5], [0.5, 0.5, 0.5, 1.5], ["0.5", "1.5", "0.5", "1.5"]),
        ([[0, 1], [2], [1, 0]], [[1, 0], [2, 2], [1]], ["0|1", "2", "0|1"]),
        ([["b", "a"], []], [["a", "b"], ["a"]], ["a|b", ""]),
        ([[1, 0, 1], [0, 0, 0]], [[0, 1, 1], [1, 0, 0]], ["0|2", ""]),
        ([[True, False], [False, True]], [[1.0, 1.0], [0.0, 1.0]], ["0", "1"]),
        (["[MASK]", "[a, b]"], ["[MASK]", "[MASK]"], ["[MASK]", "[a, b]"]),
    ],
)
def test_labels_of_predictions(tmp_path, labels, predicted, right):
    for reader in in_every_form(tmp_path, labels, predicted):
        assert [row.label for row in reader().rows] == right


@pytest.mark.parametrize(
    ("labels", "predicted", "cause"),
    [
        ([["B-LOC", "O", "O"]], [["O", "O", "B-LOC"]], r"[12]: the label .* is a sequence of tags.*`target`"),
        ([["O", "B-ORG"]], [["B-ORG", "O"]], "sequence of tags"),
        ([["DET", "NOUN", "DET"]], [["NOUN", "DET", "DET"]], "sequence of tags"),
        ([[-100, 3, 0, -100], [0]], [[0, 0, 3, 0], [0]], "sequence of tags"),
        ([[1, 0, 0], [0, 1, 0]], [0, 1], "the labels are vectors of 3 0s and 1s, but '0' is not"),
        ([[1, 0], [0, 1]], [[0.9, 0.1], [0.4, 0.6]], "the labels are vectors of 2"),
        ([0, 1], [[1, 0], [1, 0]], "the predictions are vectors of 2"),
        ([0.2, 1.7, 3.0], [0.2, 1.7, 3.0], r"[12]: '0.2' is a real value"),
        ([0, 1, 1, 0], [0.0, 1.0, 0.75, 0.0], r"[34]: '0.75' is a real value"),
        ([0, 1, 1], ["LABEL_0"] * 3, "Spell them alike"),
        ([1, 1], ["POSITIVE"] * 2, "Spell them alike"),
        (["pos", "neg"], ["positive"] * 2, "Spell them alike"),
    ],
)
def test_predictions_that_are_not_of_classes_are_refused(tmp_path, labels, predicted, cause):
    for reader in in_every_form(tmp_path, labels, predicted):
        with pytest.raises(UserError, match=cause):
            reader()


@pytest.mark.parametrize("is_one_hot", [False, True])
def test_vectors_get_scikit_learns_metrics(local, is_one_hot):
    rng = np.random.default_rng(0)
    labels, predicted = rng.integers(2, size=(2, 40, 3))
    labels = np.eye(3, dtype=int)[rng.integers(2, size=40)] if is_one_hot else labels
    rows = list(zip(range(40), labels, predicted, strict=True))
    found = run_details(local, record(local, rows)).metrics["test"]
    assert (found["accuracy"], found["f1"]) == pytest.approx(
        (metrics.accuracy_score(labels, predicted), metrics.f1_score(labels, predicted, average="micro"))
    )


def test_unknown_answers_count_in_no_metric(local, tmp_path):
    some = run_details(local, record(local, [("a", 0, 0), ("b", 1, 1), ("c", -100, 1)]))
    assert some.metrics["test"]["accuracy"] == 1
    assert some.notes == ["1 rows have the label -100, which means no answer, so they count in no metric."]
    hidden = record(local, [("a", -1, 0), ("b", -1, 1)])
    assert not run_details(local, hidden).metrics
    assert summarise(local, run_ids=[hidden]).records() == []
    write_report(local, tmp_path / "report.html", None, [hidden])


def test_an_example_has_one_text(local):
    def rows(*own):
        return [{"id": "s", "target": n, "label": "a", "pred": "a", "text": text} for n, text in enumerate(own)]

    with pytest.raises(UserError, match="Row 3: the example 's' has another text on line 2"):
        record(local, rows("", "Ann ran.", "Tom ran."))
    dataset = registry.dataset_by_id(local, run_details(local, record(local, rows("", "Ann ran."))).run["dataset_id"])
    assert [example.text for example in registry.load_examples(local, dataset, "test")] == ["Ann ran."]


@pytest.mark.parametrize(
    ("given", "right"),
    [
        ({"train": [0, 1], "test": [-1, -1]}, {"train": ["0", "1"], "test": ["", ""]}),
        ({"train": [0, 1], "test": [1, -1, -100]}, {"train": ["0", "1"], "test": ["1", "", ""]}),
        ({"train": [0, -1, 1, 2]}, {"train": ["0", "1", "2"]}),
        ({"test": [-1, -1]}, {"test": ["", ""]}),
        ({"train": [1, -1], "test": [-1]}, {"train": ["1", "-1"], "test": ["-1"]}),
        ({"train": [1, 0, -1.0]}, {"train": ["1", "0", "-1"]}),
        ({"train": [-1, -1]}, {"train": ["-1", "-1"]}),
        ({"train": [0.5, 1, 0.5, 1], "test": [0.5]}, {"train": ["0.5", "1", "0.5", "1"], "test": ["0.5"]}),
        ({"train": [[1, 0, 1], [0, 1, 0]]}, {"train": ["0|2", "1"]}),
        ({"train": [0, [1, 0], "NA", "b"]}, {"train": ["0", "0|1", "NA", "b"]}),
    ],
)
def test_labels_of_texts(tmp_path, given, right):
    assert texts(tmp_path, **given) == right


def test_labels_of_a_data_set_that_are_not_classes_are_refused(tmp_path):
    with pytest.raises(UserError, match=r"line 2: '0.4' is a real value"):
        texts(tmp_path, train=[5.0, 0.4, 3.8])
    with pytest.raises(UserError, match=r"line 1: .* sequence of tags.*--task entities"):
        texts(tmp_path, train=[["B-LOC", "O"]])
    with pytest.raises(UserError, match=r"line 2: '0,25' is a real value"):
        targets(saved(tmp_path, "text;span1;label\nOwls hunt;Owls;0,25\nOwls hunt;hunt;3,5\n"))
    assert targets(saved(tmp_path, "text,span1,label\nOwls hunt,Owls,2\nOwls hunt,hunt,-100\n")) == [("Owls", "2")]


def test_only_the_whole_header_is_a_repeated_one(tmp_path):
    path = saved(tmp_path, "text,label\ntype this,text\nText,Label\ntext,text\n")
    assert [text for _, text, _ in read(path, reader="texts-table")] == ["type this", "text"]
    with pytest.raises(UserError, match="line 3: this is a header, with other columns than that on line 1"):
        predictions.read(saved(tmp_path, "id,label,pred\n1,a,a\nid,pred,label\n2,a,b\n"))


@pytest.mark.parametrize("line", ["ANNA   0.120  0.120   1", "Anna 512", "1. Anna", "Anna (7%)", "Anna    f", "Anna|f"])
def test_a_name_with_other_columns_is_no_name(tmp_path, line):
    with pytest.raises(UserError, match="line 2: this is not one name"):
        read_pool(saved(tmp_path, f"R2-D2\n{line}\n"))
    assert list(read_pool(saved(tmp_path, "name\nPerson 1\nPerson 2\n"))) == ["Person 1", "Person 2"]


def test_a_language_code_before_every_word_is_left_out(tmp_path):
    path, reading = saved(tmp_path, "de:Kiel\tB-LOC\nde::\tO\nde:re:play\tO\n"), Reading("entities")
    assert [row.text for row in READERS["bio"].read(path, reading)] == ["Kiel : re:play"]
    assert reading.remarks == {"words begin with the language code 'de:', which is left out": 3}
    assert read(saved(tmp_path, "re:play\tB-ORG\nopens\tO\n"))[0][1] == "re:play opens"


@given(st.lists(st.text("'=-+@\"1a, ", min_size=1, max_size=6).map(str.strip).filter(bool), min_size=1, max_size=5))
def test_an_export_reads_back_as_it_was(tmp_path, cells):
    for header in (["text"], ["text", "label"]):
        path = saved(tmp_path, csv_bytes([header, *([cell] * len(header) for cell in cells)]))
        assert [list(row.values()) for _, row in table.named_rows(path, header)] == [[c] * len(header) for c in cells]


def test_a_carriage_return_in_an_export_starts_no_row():
    assert csv_bytes([["a\r=1", 2]]) == b'"a\r=1",2\n'


def test_other_apostrophes_stay(tmp_path):
    assert read_prompts(saved(tmp_path, "prompt\n'tis red\n'-1\n'@home\n")) == ["'tis red", "'-1", "@home"]
    with_tabs = saved(tmp_path, "text\tlabel\n' - so\t1\n'=so\t1\n")
    assert [text for _, text, _ in read(with_tabs, reader="texts-table")] == ["' - so", "=so"]
