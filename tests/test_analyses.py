"""Layers, controls and random encoders, and the tables and figures made from them, through the command."""

import csv
import io
import random
from collections import Counter
from contextlib import closing

import numpy as np
import pytest
from sklearn.metrics import f1_score
from sklearn.preprocessing import MultiLabelBinarizer

from tests.support.data import features_row, planted_records, write_jsonl
from tests.support.homes import Home
from tracker.analysis.table import Grid

pytestmark = pytest.mark.xdist_group("probed")
QUICK = ("--max-steps", 60, "--validate-every", 20, "--lr", 0.003)


def tagged_records(count, seed):
    """A word's tag tells whether it follows "the", which no single embedding shows."""
    chance, records = random.Random(seed), []
    for _ in range(count):
        words = chance.choices(["the", "the", "cat", "dog", "red", "sees"], k=6)
        tags = ["after" if before == "the" else "other" for before in ["", *words[:-1]]]
        records.append(
            {"text": " ".join(words), "targets": [{"span1": [n, n + 1], "label": tag} for n, tag in enumerate(tags)]}
        )
    return records


def directed_records(count, seed):
    records = planted_records(count, seed)
    for record in records:
        (target,), colour = record["targets"], record["text"].split()[1]
        if target["label"] != "Other":
            target["label"] += "(e1,e2)" if colour in ("red", "blue") else "(e2,e1)"
    return records


@pytest.fixture(scope="module")
def probed(tmp_path_factory, tiny_bert):
    """Runs 1 to 5: mix, 0, 0-1, each, cumulative. 6: control. 7: random encoder. 8 and 9: relations, two seeds."""
    with closing(Home(tmp_path_factory.mktemp("probed"))) as home:
        home.without_mlflow()
        for task, make in (("pos", tagged_records), ("relations", directed_records)):
            files = (write_jsonl(home.cwd / f"{task}{seed}.jsonl", make(200, seed)) for seed in (0, 1))
            home.run("data", "add", f"my-{task}", "--task", task, "--train", next(files), "--test", next(files))
        common = ("submit", "edge-probe", "--model", tiny_bert, "--precision", "float32", *QUICK)
        layers = [part for choice in ("mix", "0", "0-1", "each", "cumulative", "0-2") for part in ("--layers", choice)]
        home.run(*common, "--dataset", "my-pos", *layers, "--detach")
        home.run(*common, "--dataset", "my-pos", "--control", "--detach")
        home.run(*common, "--dataset", "my-pos", "--random-encoder", "--detach")
        home.run(*common, "--dataset", "my-relations", "--seed", 0, "--seed", 1, "--experiment", "relations")
        home.run("wait", "1-9")
        yield home


def metric(home, run, name):
    return home.value(f"select value from metrics where run_id = {run} and split = 'test' and name = '{name}'")


def by_layer(home, run, split="test"):
    of_run = f"run_id = {run} and split = '{split}' and name = 'f1'"
    return [value for (value,) in home.sql(f"select value from layer_metrics where {of_run} order by layer")]


def test_cumulative_probes_equal_separate_runs_and_give_the_expected_layer(probed):
    f1 = by_layer(probed, 5)
    assert f1 == pytest.approx([metric(probed, run, "f1") for run in (2, 3, 1)], abs=0.002)
    assert f1[0] != f1[2] == metric(probed, 5, "f1")
    assert metric(probed, 5, "expected_layer") == pytest.approx(np.average([1, 2], weights=np.diff(f1)))


def test_each_keeps_the_layer_that_is_best_on_dev(probed):
    best = int(np.argmax(by_layer(probed, 4, "dev")))
    assert probed.sql("select layer, weight from layer_weights where run_id = 4") == [(best, 1)]
    assert by_layer(probed, 4)[best] == metric(probed, 4, "f1")
    assert by_layer(probed, 4)[0] == pytest.approx(metric(probed, 2, "f1"), abs=0.002)


def test_control_gives_each_word_one_label_and_selectivity_is_the_difference(probed):
    kinds = "select count(distinct span1), count(distinct span1 || label) from example_scores where run_id = {}"
    assert (probed.sql(kinds.format(6)), probed.sql(kinds.format(1))) == ([(5, 5)], [(5, 10)])
    assert metric(probed, 6, "selectivity") == pytest.approx(
        metric(probed, 1, "f1") - metric(probed, 6, "f1"), abs=0.002
    )


def test_analyses_share_the_cache_and_are_told_apart(probed):
    encoded = "select run_id from run_provenance where name = 'sentences_encoded' and value <> '0' order by 1"
    assert probed.sql(encoded) == [(1,), (7,), (8,)]
    assert [variant for _, variant in probed.sql("select distinct run_id, variant from layer_weights order by 1")][
        :7
    ] == [*("plain", "layers=0", "layers=0-1", "layers=each", "layers=cumulative", "control", "random_encoder")]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (("--layers", 3), "layers are 0 to 2"),
        (("--layers", "2-1"), "should be mix, each"),
        (("--control",), "targets of one word"),
    ],
)
def test_analysis_that_cannot_be_run_is_refused_at_submit(probed, tiny_bert, options, cause):
    assert cause in probed.run("submit", "edge-probe", "--model", tiny_bert, *options, status=2).stderr


def test_probing_table_averages_seeds_and_nothing_else(probed):
    records = probed.json("table", "probing")
    assert [record["runs"] for record in records] == [*map(str, range(1, 8)), "8,9"]
    f1, centre = (np.mean([metric(probed, run, name) for run in (8, 9)]) for name in ("f1", "center_of_gravity"))
    cell = f"{100 * f1:.2f} ({centre:.1f})"
    text, markdown, latex, table = (
        probed.run("table", "probing", 1, 8, 9, "--format", form).stdout
        for form in ("table", "markdown", "latex", "csv")
    )
    assert text.split()[:3] == ["model", "pos", "relations"] and text.rstrip().endswith(cell)
    assert markdown.splitlines()[2].endswith(f"| {cell} |") and rf"& {cell} \\" in latex
    (row,) = csv.DictReader(io.StringIO(table))
    assert float(row["relations f1"]) == pytest.approx(f1)


def test_relation_table_and_confusion_matrix_follow_from_the_predictions(probed):
    rows = probed.sql("select label, prediction from example_scores where run_id = 8 and split = 'test'")
    found = {record["relation"]: record["f1"] for record in probed.json("table", "relations", 8)}
    assert found.keys() == {"all", "Has-cat", "Has-dog", "Other"}
    binarise = MultiLabelBinarizer(
        classes=["Has-cat(e1,e2)", "Has-cat(e2,e1)", *{label for label, _ in rows if "cat" not in label}]
    ).fit_transform
    gold, predicted = (binarise([set(cell.split("|")) - {""} for cell in column]) for column in zip(*rows, strict=True))
    assert found["Has-cat"] == pytest.approx(f1_score(gold, predicted, labels=[0, 1], average="micro"))
    matrix = {
        (cell["gold"], cell["predicted"]): cell["count"]
        for cell in probed.json("table", "confusion", 8)
        if cell["count"]
    }
    assert matrix == Counter((label, "(several)" if "|" in guess else guess or "(none)") for label, guess in rows)


def test_tables_of_the_analyses(probed):
    assert [cell["f1"] for cell in probed.json("table", "layers", 5)] == by_layer(probed, 5)
    assert [cell["expected_layer"] for cell in probed.json("table", "expected-layers")] == [
        metric(probed, 5, "expected_layer")
    ]
    assert [cell["selectivity"] for cell in probed.json("table", "selectivity")] == [metric(probed, 6, "selectivity")]


@pytest.mark.parametrize(
    ("arguments", "start"),
    [
        (("layer-weights", "--out", "a.png"), b"\x89PNG"),
        (("layers", "--out", "a.pdf"), b"%PDF"),
        (("confusion", "--experiment", "relations", "--out", "a.svg"), b"<?xml"),
    ],
)
def test_figures(probed, arguments, start):
    probed.run("figure", *arguments)
    assert (probed.cwd / arguments[-1]).read_bytes().startswith(start)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("table", "probin"), "Did you mean 'probing'"),
        (("table", "confusion"), "of one setting"),
        (("table", "relations", 1), "needs runs with the task relations"),
        (("table", "probing", 99), "no run 99"),
        (("figure", "layers", "--out", "a.gif"), "must end in .png"),
    ],
)
def test_table_or_figure_that_cannot_be_made_says_why(probed, arguments, cause):
    assert cause in probed.run(*arguments, status=2).stderr


def test_names_stay_text_in_markdown_and_latex():
    grid = Grid("", "model", "task", (), lambda cell: "1", {("[a]|b_c <i> 5%", r"\x & $y$"): {}})
    assert grid.as_markdown()[::2] == [r"| model | \\x \& \$y\$ |", r"| \[a\]\|b_c \<i\> 5% | 1 |"]
    assert grid.as_latex()[2:5:2] == [
        r"model & \textbackslash{}x \& \$y\$ \\",
        r"{[}a{]}\textbar{}b\_c \textless{}i\textgreater{} 5\% & 1 \\",
    ]


def test_lxmert_has_the_papers_14_layers_and_four_visual_inputs(home, tiny_lxmert):
    chance = np.random.default_rng(0)
    rows = [
        features_row(name, chance.random((36, 2048)), chance.random((36, 4))) for name in ("photo", "filled_with_0")
    ]
    (home.cwd / "features.tsv").write_text("".join(rows))
    common = (
        "submit",
        "edge-probe",
        "--model",
        tiny_lxmert,
        "--features",
        "features.tsv",
        "--max-steps",
        5,
        "--limit",
        20,
    )
    home.run(*common, *(part for name in ("black", "zeros", "mean", "none") for part in ("--visual", name)), "--detach")
    home.run(*common, "--with-embeddings")
    assert home.value("select count(distinct value) from metrics where name = 'loss' and split = 'test'") == 5
    ends = "select layer, layer_name from layer_weights where run_id = {} and layer in (0, 9, 13, 14) order by 1"
    assert home.sql(ends.format(1)) == [(0, "language 1"), (9, "cross 1"), (13, "cross 5")]
    assert home.sql(ends.format(5)) == [(0, "embeddings"), (9, "language 9"), (13, "cross 4"), (14, "cross 5")]
    assert home.value("select value from run_provenance where name = 'sentences_encoded' and run_id = 5") == "0"
