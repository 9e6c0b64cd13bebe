"""Training, tuning, the table and mining, through the command."""

import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn import metrics

from tests.support.docs import code_blocks
from tests.support.entailment import add_pairs, new_to, planted_pairs
from tests.support.homes import Home
from tests.support.servers import wait_until
from tests.support.winograd import save_model

pytestmark = pytest.mark.xdist_group("entailment")
TRAIN = ("submit", "entailment", "--model", "./tiny", "--precision", "float32", "--dataset", "planted")
SPLITS = {"train": planted_pairs(400, 0), "test": planted_pairs(300, 2)}
SPLITS["dev"] = new_to(SPLITS["train"], planted_pairs(300, 1))


def prepare(home):
    save_model(home.cwd / "tiny", initializer_range=0.1, max_position_embeddings=128)
    add_pairs(home, "planted", **SPLITS)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Runs 1 and 2 learn, 3 is the SVM, 4 learns nothing, and 5 mines with 2."""
    home = Home(tmp_path_factory.mktemp("study"))
    home.without_mlflow()
    prepare(home)
    home.run(*TRAIN, "--lr", 0.003, "--epochs", 6, "--input-format", "pattern", "--input-format", "FC+FW", "--detach")
    home.run("submit", "entailment", "--model", "svm", "--input-format", "fc", "--tune", "--detach")
    home.run(*TRAIN, "--lr", 1e-9, "--epochs", 1, "--input-format", "pcw", "--max-length", 25, "--detach")
    home.run("submit", "entailment-mine", "--from-run", 2)
    home.run("wait", "1-5")
    yield home
    home.close()


def stored(home, run, split):
    rows = home.sql(
        f"select label, score, correct from example_scores where run_id = {run} and split = '{split}' order by example"
    )
    return np.array(rows, float).T


@pytest.mark.parametrize("run", [1, 2, 3, 4])
def test_metrics_equal_scikit_learns_on_the_stored_scores(study, run):
    found, (labels, scores, correct) = study.json("show", run)[0]["metrics"], stored(study, run, "test")
    dev_labels, dev_scores, _ = stored(study, run, "dev")
    tuned = max(sorted(dev_scores), key=lambda cut: round(metrics.f1_score(dev_labels, dev_scores >= cut), 12))
    expected = {"average_precision": metrics.average_precision_score(labels, scores), "tuned_threshold": tuned}
    for prefix, accepted in (("", scores >= 0.5), ("tuned_", scores >= tuned)):
        expected[f"{prefix}accuracy"] = metrics.accuracy_score(labels, accepted)
        for name in ("precision", "recall", "f1"):
            expected[prefix + name] = getattr(metrics, f"{name}_score")(labels, accepted, zero_division=0)
    precise = [labels[scores >= cut].sum() / labels.sum() for cut in scores if labels[scores >= cut].mean() >= 0.8]
    expected["recall_at_80_precision"] = max(precise, default=0)
    assert {name: found["test"][name] for name in expected} == pytest.approx(expected, abs=1e-12)
    assert correct.mean() == pytest.approx(expected["accuracy"])
    assert (expected["f1"] > 0.75) == (run != 4)


def test_what_was_chosen_or_cut_is_said(study):
    notes = {run: " ".join(study.json("show", run)[0]["notes"]) for run in (1, 2, 4)}
    assert not notes[1] and "clustered into 2" in notes[2]
    assert "at chance" in notes[4] and "train noun pairs were dropped" in notes[4]
    dropped = sum(max(0, len(row["nouns"]) - 2) for row in SPLITS["test"])
    assert study.json("show", 4)[0]["metrics"]["test"]["dropped_noun_pairs"] == dropped
    assert "a pattern is never cut" in study.run(*TRAIN, "--max-length", 8, status=1).stderr


def test_a_model_at_chance_is_marked_and_so_are_runs_built_on_it(study):
    """Run 4's own scores, turned into labels, make data on which it is perfect."""
    scores = dict(study.sql("select example, score from example_scores where run_id = 4 and split = 'dev'"))
    middle = np.median(list(scores.values()))
    add_pairs(study, "suited", dev=[row | {"label": int(scores[str(row["id"])] > middle)} for row in SPLITS["dev"]])
    (scoring,) = study.json("submit", "entailment", "--from-run", 4, "--dataset", "suited")
    (mining,) = study.json("submit", "entailment-mine", "--from-run", scoring["id"])
    marks = dict(study.sql("select run_id, value from metrics where split = 'train' and name = 'at_chance'"))
    assert [marks[run] for run in (1, 2, 3, 4, 5, scoring["id"], mining["id"])] == [0, 0, 0, 1, 0, 1, 1]


def test_table_has_mcnemars_marks(study):
    records = study.json("table", "entailment", 1, 2, 3, 4, "--against", 1, "--against", 4)
    assert [(record["input_format"], record["runs"]) for record in records] == [
        (None, "3"),
        ("pattern", "1"),
        ("pcw", "4"),
        ("fc+fw", "2"),
    ]
    first, fourth = stored(study, 1, "test")[2], stored(study, 4, "test")[2]
    by_rows = binomtest(int((first > fourth).sum()), int((first != fourth).sum())).pvalue
    # Test repeats pairs, so they are swapped a pair at a time, and no swap of 9,999 is as extreme.
    assert by_rows < 1e-30 and records[2]["p_against_1"] == 1 / 10_000
    assert (records[1]["marks"], records[2]["marks"]) == ("", "*")
    assert records[1]["p_against_4"] == records[2]["p_against_1"]
    assert r"\%" in study.run("table", "entailment", "--format", "latex").stdout
    study.run("figure", "precision-recall", "--out", "curves.svg")
    assert all(name in (study.cwd / "curves.svg").read_text() for name in ("svm", "fc+fw"))


def test_mining_accepts_what_the_run_scored_above_the_threshold(study):
    found, (dev_labels, dev_scores, _) = study.json("show", 5)[0]["metrics"], stored(study, 2, "dev")
    threshold = found["dev"]["threshold"]
    on_dev = dev_labels[dev_scores >= threshold]
    assert threshold in dev_scores and binomtest(int(on_dev.sum()), len(on_dev), 0.8, "greater").pvalue <= 0.1
    rows = study.sql("select example, score, label from example_scores where run_id = 2 and split = 'test'")
    accepted = {example: score for example, score, _ in rows if score >= threshold}
    assert dict(study.sql("select example, score from mined_pairs where run_id = 5")) == pytest.approx(
        accepted, abs=1e-5
    )
    true = sum(label == "1" for example, _, label in rows if example in accepted)
    interval = binomtest(true, len(accepted)).proportion_ci()
    # A few pairs are repeated, which widens it.
    assert interval.low - 0.02 < found["test"]["precision_low"] <= interval.low
    assert interval.high <= found["test"]["precision_high"] < interval.high + 0.02
    assert (found["test"]["expected_true"], found["pool"]["pairs"]) == pytest.approx((true, 300))
    for recipe in code_blocks("entailment.md", "sql"):
        assert study.sql(recipe), recipe


def test_mining_fails_if_dev_never_reaches_the_target(study):
    """Each pair is there with both labels, so no threshold does better than a half."""
    add_pairs(study, "torn", dev=[row | {"label": label} for row in SPLITS["dev"][:9] for label in (0, 1)])
    (run,) = study.json("submit", "entailment", "--from-run", 3, "--dataset", "torn")
    refusal = study.run("submit", "entailment-mine", "--from-run", run["id"], status=1).stderr
    assert "cannot support a precision of 80%" in refusal


def test_trained_runs_score_other_data(study):
    add_pairs(study, "other", test=SPLITS["test"][:50])
    for run in study.json("submit", "entailment", "--from-run", 2, "--from-run", 3, "--dataset", "other"):
        scores = "select example, score from example_scores where split = 'test' and run_id = {}"
        own, parents = (dict(study.sql(scores.format(each))) for each in (run["id"], run["parent_id"]))
        assert own == pytest.approx({example: parents[example] for example in map(str, range(50))}, abs=1e-5)
        tuned = "select value from metrics where split = 'test' and name = 'tuned_threshold' and run_id = {}"
        assert study.value(tuned.format(run["id"])) == study.value(tuned.format(run["parent_id"]))


def test_data_show_prints_what_the_model_reads(study):
    (record,) = study.json("data", "show", "planted", "--input-format", "fc+fw", "--limit", 1, "--model", "./tiny")
    row = SPLITS["train"][int(record["example"])]
    filler, verb, (x, y) = row["premise"][2:-2], row["hypothesis"][2:-2], row["nouns"][0]
    assert record["input"].startswith(
        f"[CLS] C? {filler} C? [SEP] C? {verb} C? [SEP] {x} {filler} {y} [D] {y} {verb} {x}"
    )
    assert " ".join(record["tokens"]).replace("C1", "C?").replace("C2", "C?") == record["input"]
    assert record["segments"][:13] == [0] * 8 + [1] * 4 + [0]


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("entailment --model ./tiny --dataset bare --input-format fw", "have no nouns, and fw reads them"),
        ("entailment --model ./tiny --dataset bare --input-format fc", "induces classes from them"),
        ("entailment --from-run 1 --tune", "nothing to --tune"),
        ("entailment --from-run 1 --input-format fc", "Leave out --input-format"),
        ("entailment --input-format fx", "should be 'pattern'"),
        ("entailment-mine --dataset bare", "--from-run"),
        ("entailment-mine --from-run 2 --dataset bare", "have no nouns"),
    ],
)
def test_mistakes_are_caught_at_submit(study, command, cause):
    add_pairs(study, "bare", train=[row | {"nouns": None} for row in SPLITS["train"]])
    assert cause in study.run("submit", *command.split(), status=2).stderr


def test_test_labels_choose_nothing_in_tuning(home):
    save_model(home.cwd / "tiny", initializer_range=0.1)
    few = {name: rows[:32] for name, rows in SPLITS.items()}
    add_pairs(home, "planted", **few)
    add_pairs(home, "flipped", **few | {"test": [row | {"label": 1 - row["label"]} for row in few["test"]]})
    runs = home.json(*TRAIN, "--dataset", "flipped", "--tune", "--select", "average_precision", "--batch-size", 8)
    assert len(runs) == 30 and "tune" not in runs[0]["options"]
    settings = "select l.value, e.value from run_params l join run_params e using (run_id)"
    settings += " where l.name = 'lr' and e.name = 'epochs'"
    assert {(float(lr), int(epochs)) for lr, epochs in home.sql(settings)} == {
        (rate, epochs) for rate in (1e-5, 2e-5, 3e-5, 4e-5, 5e-5) for epochs in (1, 2, 3)
    }
    for select in ("average_precision", "f1"):
        planted, flipped = home.json("table", "entailment", *["--select", select] * (select == "f1"))
        assert (planted["lr"], planted["epochs"], 15) == (flipped["lr"], flipped["epochs"], flipped["tried"])
        on_dev = f"select max(value) from metrics where split = 'dev' and name = '{select}'"
        assert home.value(on_dev) == home.value(f"{on_dev} and run_id = {planted['runs']}")
        assert planted["average_precision"] != flipped["average_precision"]
    assert all(run["reused"] for run in home.json(*TRAIN, "--tune", "--select", "f1", "--batch-size", 8))


def test_killed_mining_resumes_and_shards_add_up(home, postgres):
    home.environment["TRACKER_DATABASE_URL"] = postgres.new_database()
    prepare(home)
    add_pairs(home, "pool", train=planted_pairs(41_000, 3, labelled=False))
    home.run(*TRAIN, "--lr", 0.003, "--detach")
    mine = ("submit", "entailment-mine", "--from-run", 1, "--dataset", "pool", "--precision-target", 0.6)
    home.run(*mine, "--detach")
    wait_until(lambda: home.value("select count(*) from mined_chunks"), 90)
    for process in home.processes():
        process.kill()
    home.wait_until_quiet()
    done = home.value("select sum(pairs) from mined_chunks")
    (whole,) = home.json(*mine)
    assert 0 < done < 41_000 and f"Scoring {41_000 - done:,} pairs; {done:,} were done before." in home.log(2)
    assert [run["pairs"] for run in home.json(*mine, "--shard", "1/2", "--shard", "2/2")] == [21_000, 20_000]
    mined = "select example, premise, hypothesis, score from mined_pairs where run_id in ({}) order by example"
    assert home.sql(mined.format(2)) == home.sql(mined.format("3, 4"))
    assert len(home.sql(mined.format(2))) == whole["accepted"] > 10_000


def test_japanese_trains_with_multilingual_bert(home):
    verbs, nouns = ["植えてある", "生えている", "置いてある", "見える"], [["桜", "庭"], ["木", "山"], ["花", "駅"]]
    rows = [
        {
            "premise": f"YにはXが{verb}",
            "hypothesis": f"XはYに{ending}",
            "classes": [1, 2],
            "nouns": [both],
            "label": label,
        }
        for verb in verbs
        for both in nouns
        for ending, label in (("ある", 1), ("ない", 0))
    ]
    add_pairs(home, "ja", train=rows[:18], dev=rows[18:])
    options = ("--input-format", "fc+fw", "--batch-size", 6, "--lr", 5e-5, "--epochs", 4)
    (run,) = home.json("submit", "entailment", "--model", "google-bert/bert-base-multilingual-cased", *options)
    assert run["average_precision"] == 1
