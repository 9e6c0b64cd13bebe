"""`compare` on stored runs. Its statistics are held against scipy's in test_resampling."""

import numpy as np
import pytest
from scipy.stats import binomtest

from tests.support.predictions import record
from tests.test_submit import ids, succeed
from tracker.analysis.paired.comparison import compare
from tracker.analysis.paired.resampling import holm
from tracker.errors import UserError

pytestmark = pytest.mark.usefixtures("no_runner")
LABELS = "abc" * 20


def system(wrong, **columns):
    """Rows from 0 to 59, of which those in `wrong` are predicted to be z."""
    return [
        {"example": n, "label": label, "prediction": "z" if n in wrong else label}
        | {name: value(n) for name, value in columns.items()}
        for n, label in enumerate(LABELS)
    ]


def part(comparison, name):
    return list(comparison.part(name)[1])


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


@pytest.mark.parametrize(
    "columns", [{"group": lambda n: f"g{n // 6}"}, {"example": lambda n: n // 6, "target": lambda n: n % 6}]
)
def test_rows_that_belong_together_count_as_one_draw(db, columns):
    a, b = (record(db, system(wrong, **columns)) for wrong in (range(12), ()))
    accuracy = compare(db, [a], [b]).metrics()[0]
    # Two of ten groups differ, so two of four swaps are as extreme, and 11% of resamples have neither.
    assert [accuracy[name] for name in ("test", "p_value", "n", "groups", "low")] == ["permutation", 0.5, 60, 10, 0]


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
    chance = np.random.default_rng(0)
    for model, errors in (("base", 30), ("better", 3), ("same", 30)):
        for seed in range(3):
            record(db, system(chance.choice(60, errors + seed, False)), model, seed=seed, experiments=["all"])
    better, same = compare(db, ["1-3"], ["all"], names=["accuracy"]).metrics()
    assert [(each["runs_a"], each["runs_b"]) for each in (better, same)] == [("1,2,3", "4,5,6"), ("1,2,3", "7,8,9")]
    assert (better["a"], better["b"], same["difference"]) == pytest.approx((29 / 60, 56 / 60, 0))
    assert better["low"] > 0.3 and same["low"] < 0 < same["high"]
    assert (better["p_holm"], same["p_holm"]) == pytest.approx((2 * better["p_value"], 1))
    assert len(compare(db, [1], [2, 3], names=["accuracy"], one_by_one=True).metrics()) == 2
    with pytest.raises(UserError, match="differ in more than their seed"):
        compare(db, ["1,4"], [7])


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
