"""`compare` on stored runs. Its statistics are held against scipy's in test_resampling."""

import csv
import json
import re

import numpy as np
import pytest
from scipy.stats import binomtest, ttest_ind

from cli.main import run as run_command
from tests.support.predictions import record
from tests.test_submit import ids, succeed
from tracker.analysis.paired import measures
from tracker.analysis.paired.comparison import accuracy_p, compare
from tracker.analysis.paired.grouping import pattern_groups, picture_groups
from tracker.analysis.paired.resampling import holm
from tracker.api import Tracker
from tracker.datasets import registry
from tracker.datasets.formats.reading import ReadOptions
from tracker.errors import UserError
from tracker.runs.queries import scores_of
from tracker.schema import results
from tracker.schema.runs import runs as runs_table

pytestmark = pytest.mark.usefixtures("no_runner")
LABELS = "abc" * 20
ROLES = ("premise", "hypothesis")


def system(wrong, **columns):
    """Rows from 0 to 59, of which those in `wrong` are predicted to be z."""
    return [
        {"example": n, "label": label, "prediction": "z" if n in wrong else label}
        | {name: value(n) for name, value in columns.items()}
        for n, label in enumerate(LABELS)
    ]


def part(comparison, name):
    return list(comparison.part(name)[1])


def said(comparison):
    return " ".join(comparison.contrasts[0].remarks())


def test_two_runs(db):
    a = record(db, system(range(0, 36, 3)), "old", params={"lr": 1, "same": 2})
    b = record(db, system([0, 1, 4], text=lambda n: f"text {n}")[::-1], "new", params={"lr": 3, "same": 2})
    found = compare(db, [a], [b])
    accuracy, macro = found.metrics()
    assert (accuracy["a"], accuracy["b"], accuracy["difference"]) == pytest.approx((48 / 60, 57 / 60, 9 / 60))
    assert (accuracy["test"], accuracy["p_value"]) == ("McNemar", pytest.approx(binomtest(2, 13).pvalue))
    assert 0 < accuracy["low"] < accuracy["difference"] < accuracy["high"]
    assert macro["a"] == pytest.approx((2 * 8 / 28 + 2) / 3)
    assert [each["p_holm"] for each in (accuracy, macro)] == holm([accuracy["p_value"], macro["p_value"]])
    assert {("model", "old", "new"), ("lr", "1", "3")} < {
        tuple(each.values())[:3] for each in part(found, "parameters")
    }
    assert "same" not in {each["parameter"] for each in part(found, "parameters")}
    assert [(each["label"], each["support"]) for each in part(found, "labels")] == [("a", 20), ("b", 20), ("c", 20)]
    changed = {(each["change"], each["text"], each["prediction_b"]) for each in part(found, "examples")}
    assert changed == {("fixed", f"text {n}", "a") for n in range(3, 36, 3)} | {
        ("broken", f"text {n}", "z") for n in (1, 4)
    }
    assert found.metrics() == compare(db, [a], [b]).metrics()
    assert "those two models only" in said(found)


@pytest.mark.parametrize(
    "columns", [{"group": lambda n: f"g{n // 6}"}, {"example": lambda n: n // 6, "target": lambda n: n % 6}]
)
def test_rows_that_belong_together_count_as_one_draw(db, columns):
    a, b = (record(db, system(wrong, **columns)) for wrong in (range(12), ()))
    accuracy = compare(db, [a], [b]).metrics()[0]
    # Two of ten groups differ, so two of four swaps are as extreme, and 11% of resamples have neither.
    assert [accuracy[name] for name in ("test", "p_value", "n", "groups", "low")] == ["permutation", 0.5, 60, 10, 0]


@pytest.mark.parametrize(
    ("columns", "p_value", "cause"),
    [
        ({"group": lambda n: ("female", "male")[n % 2]}, None, "only 2, .* 'female' and 'male', .* rename the column"),
        ({"group": lambda n: f"g{max(n, 30)}"}, None, "30 groups are too unequal. The largest has 31 of the 60 rows"),
        ({"example": lambda n: n // 20, "target": lambda n: n % 20}, None, "only 3, .* one `example`"),
        # All six groups favour b, as two of the 64 swaps do.
        ({"group": lambda n: f"g{n % 6}"}, 2 / 64, "^No interval: .* only 6,"),
    ],
)
def test_too_few_groups_give_no_interval(db, columns, p_value, cause):
    a, b, other = (record(db, system(wrong, **columns)) for wrong in (range(12), (), [0]))
    two, seeds = compare(db, [a], [b]), compare(db, [a], [b, other])
    accuracy = two.metrics()[0]
    assert [accuracy[name] for name in ("difference", "low", "high")] == [pytest.approx(0.2), None, None]
    assert accuracy["p_value"] == p_value and re.search(cause, said(two))
    assert {each[name] for each in seeds.metrics() for name in ("low", "high", "p_value", "p_holm")} == {None}


def test_too_few_groups_are_explained_in_every_format_and_in_python(home, capsys, monkeypatch):
    monkeypatch.setenv("TRACKER_HOME", str(home.folder))
    for wrong in (range(12), ()):
        record(home.db, system(wrong, group=lambda n: ("female", "male")[n % 2]))
    printed = {}
    for form in ("table", "csv", "json"):
        assert run_command(["compare", "1", "2", "--format", form]) == 0
        printed[form], message = capsys.readouterr()
        assert "No interval and no p-value" in message and "'female'" in message
    assert "too few groups" in printed["table"] and "low" not in printed["table"]
    assert {row["low"] for row in csv.DictReader(printed["csv"].splitlines())} == {""}
    assert {row["low"] for row in json.loads(printed["json"])} == {None}
    assert Tracker(home.folder).compare(1, 2).metrics[["low", "high", "p_value"]].isna().all(axis=None)
    assert "'female'" in capsys.readouterr().err


def test_a_few_rows_keep_their_exact_test(db):
    found = compare(db, *([record(db, system(wrong)[:5])] for wrong in (range(4), ())))
    assert [found.metrics()[0][name] for name in ("low", "p_value")] == [None, binomtest(0, 4).pvalue]


def test_an_interval_holds_zero_unless_the_test_rules_it_out(db):
    accuracy = compare(db, *([record(db, system(wrong))] for wrong in (range(5), ()))).metrics()[0]
    assert (accuracy["low"], accuracy["p_value"]) == (0, pytest.approx(binomtest(0, 5).pvalue))


def test_a_pattern_pair_with_its_repeats_and_its_reverse_is_one_draw(db, tmp_path):
    shapes = [("X {0} Y", "X {1} Y"), ("X {0} Y", "X {1} Y"), ("X {1} Y", "X {0} Y"), ("Y {1} X", "Y {0} X")]
    rows = [
        {"id": n, "label": n % 2, "nouns": [[f"noun{n}", "it"]]}
        | {role: shape.format(f"p{n // 4}", f"q{n // 4}") for role, shape in zip(ROLES, shapes[n % 4], strict=True)}
        for n in range(80)
    ]
    (path := tmp_path / "pairs.jsonl").write_text("\n".join(map(json.dumps, rows)))
    registry.add_datasets(db, "pairs", ["entailment"], {"test": [path]}, ReadOptions())
    a, b = (record(db, [(n, n % 2, (n + (n < wrong)) % 2) for n in range(80)], dataset="pairs") for wrong in (12, 0))
    accuracy = compare(db, [a], [b]).metrics()[0]
    # Three pairs differ, so two of eight swaps are as extreme. As twelve rows, p would be 0.0005.
    assert [accuracy[name] for name in ("n", "groups", "p_value", "low")] == [80, 20, 0.25, 0]
    groups = pattern_groups(db, np.array([row.example_id for row in scores_of(db, a, "test")]))
    assert accuracy_p(np.arange(80) >= 12, np.ones(80, bool), groups) == 0.25
    assert accuracy_p(np.arange(80) % 16 > 0, np.ones(80, bool), groups) == pytest.approx(binomtest(0, 5).pvalue)


@pytest.mark.parametrize(("text", "groups"), [(lambda n: f"text {n % 15}", 15), (lambda n: "The prompt", 60)])
def test_a_repeated_text_is_one_draw_if_it_is_all_that_the_model_saw(db, text, groups):
    a, b = (record(db, system(wrong, text=text)) for wrong in (range(0, 60, 15), ()))
    assert compare(db, [a], [b]).metrics()[0]["groups"] == groups


def test_pictures_with_one_caption_are_one_draw():
    groups = picture_groups(["red car", "blue car", "red car"])
    tally = measures.means([{"mse": np.array([1.0, 2.0, 6.0])}], groups.numbers)
    assert tally.sums[0].toarray().tolist() == [[7, 2], [2, 1]] and tally.observed()["mse"] == 3


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (system(())[:-2], "only run 1 has 2 of its 60 rows, such as '58'"),
        ([*system(()), {"example": "more", "label": "a", "prediction": "a"}], "only run 2 has 1 of its 61 rows"),
        (system((), label=lambda n: "b" if n == 3 else LABELS[n]), "1 labels differ, such as 'a' and 'b' for '3'"),
        (system((), text=lambda n: "other"), "is 'Its  text' in one and 'other' in the other"),
        (system((), split=lambda n: "dev"), "run 1 has test; run 2 has dev"),
    ],
)
def test_runs_scored_on_different_examples_are_refused(db, rows, cause):
    a, b = record(db, system([1], text=lambda n: "Its  text")), record(db, rows)
    with pytest.raises(UserError, match=cause):
        compare(db, [a], [b])


def test_seeds_against_seeds(db):
    rng = np.random.default_rng(0)
    for model, errors in (("base", 30), ("better", 3), ("same", 30)):
        for seed in range(3):
            record(db, system(rng.choice(60, errors + seed, False)), model, seed=seed, experiments=["all"])
    better, same = compare(db, ["1-3"], ["all"], names=["accuracy"]).metrics()
    assert [(each["runs_a"], each["runs_b"]) for each in (better, same)] == [("1,2,3", "4,5,6"), ("1,2,3", "7,8,9")]
    assert (better["a"], better["b"], same["difference"]) == pytest.approx((29 / 60, 56 / 60, 0))
    assert better["low"] > 0.3 and same["low"] < 0 < same["high"]
    assert (better["p_holm"], same["p_holm"]) == pytest.approx((2 * better["p_value"], 1))
    assert len(compare(db, [1], [2, 3], names=["accuracy"], one_by_one=True).metrics()) == 2
    with pytest.raises(UserError, match="differ in more than their seed"):
        compare(db, ["1,4"], [7])


def test_a_lone_run_is_taken_to_vary_as_the_other_sides_seeds_do(db):
    errors = [1300, 700, 1000, 1150]
    runs = [record(db, [(n, "a", "z" if n < count else "a") for n in range(4000)]) for count in errors]
    found = compare(db, runs[:1], runs[1:], names=["accuracy"])
    # The examples add little to so wide a spread of seeds.
    assert found.metrics()[0]["p_value"] == pytest.approx(ttest_ind(errors[:1], errors[1:]).pvalue, abs=0.01)
    assert "Run 1 is one seed" in said(found)


def as_probes(db, params, **columns):
    """Make every run pass for a probe."""
    with db.write() as connection:
        request = {"params": params, "model": None}
        connection.execute(runs_table.update().values(kind="edge-probe", request=request, **columns))


def test_a_repeated_seed_counts_once(db):
    runs = [record(db, system(range(n)), "same", seed=n) for n in (3, 4, 9)]
    as_probes(db, {}, seed=0, replicate="one")
    assert compare(db, runs[:2], runs[2:]).metrics()[0]["runs_a"] == "2"


def test_marks_and_the_layer_that_is_compared_are_shown(home, capsys, monkeypatch):
    monkeypatch.setenv("TRACKER_HOME", str(home.folder))
    a, b = (record(home.db, system(wrong)) for wrong in (range(12), ()))
    as_probes(home.db, {"layers": "each"})
    with home.db.write() as connection:
        for run, layer in ((a, 0), (b, 7)):
            connection.execute(results.stored_layer_weights.insert().values((run, layer, "name", "plain", 1, 1)))
            connection.execute(results.metrics.insert().values((run, "train", "at_chance", int(run == a))))
    found = compare(home.db, [a], [b]).metrics()[0]
    assert [found[name] for name in ("layer_a", "layer_b", "marks_a", "marks_b")] == ["0", "7", "at chance", None]
    assert run_command(["compare", "1", "2"]) == 0
    printed, message = capsys.readouterr()
    assert printed.startswith("a: 1 (layer 0 only; at chance)   b: 2 (layer 7 only)")
    assert "best on dev is compared: layer 7 of run 2" in message and "Run 1 is marked: at chance" in message


def test_files_without_a_models_name_are_taken_as_the_seeds_they_are_given_for(db):
    runs = [record(db, system(range(n))) for n in (20, 22, 2, 4)]
    (found,) = compare(db, runs[:2], runs[2:], names=["accuracy"]).metrics()
    assert (found["test"], found["difference"]) == ("seeds and examples", pytest.approx(0.3))


def test_runs_that_cannot_be_compared_say_why(db):
    imported, (counted,) = record(db, system(())), ids(db, "count")
    with pytest.raises(UserError, match="its status is queued"):
        compare(db, [imported], [counted])
    succeed(db, counted, 1)
    for other, cause in ((counted, "has no example scores"), (9, "no run 9"), ("nothing", "Unknown experiment")):
        with pytest.raises(UserError, match=cause):
            compare(db, [imported], [other])
    with pytest.raises(UserError, match="Did you mean 'accuracy'"):
        compare(db, [imported], [imported], names=["acuracy"]).metrics()
