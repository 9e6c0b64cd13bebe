"""Dev stands to train as test does, and only pairs that are new to a model choose anything."""

import json
import random
from collections import Counter

import numpy as np
import pytest
from sklearn.metrics import average_precision_score, f1_score

from tests.support.data import write_jsonl
from tests.support.entailment import add_pairs, new_to, planted_pairs
from tracker.datasets import catalogue, registry
from tracker.datasets.records import SPLITS
from tracker.errors import TrackerError, UserError
from tracker.jobs.spec import Submission
from tracker.methods.patterns import PatternPair
from tracker.models.pinning import Checkpoint
from tracker.runs.plan import plan_runs
from tracker.settings import Settings
from tracker.storage.store import open_database


def loaded(db, dataset):
    return [list(registry.load_examples(db, dataset, split)) for split in SPLITS]


def shares_in_train(train, examples):
    """Of pairs whose two predicates train has together, and of pairs with a pattern that it has."""

    def predicates(example):
        return frozenset(pattern[2:-2] for pattern in example.parts[:2])

    pairs, patterns = set(map(predicates, train)), {pattern for each in train for pattern in each.parts[:2]}
    return np.mean([(predicates(each) in pairs, bool(patterns & set(each.parts[:2]))) for each in examples], axis=0)


def own_data(tmp_path, rows):
    db = open_database(Settings(tmp_path))
    ((dataset, _),) = registry.add_datasets(db, "own", ["entailment"], {"train": [write_jsonl(tmp_path / "a", rows)]})
    return dataset, *loaded(db, dataset)[:2]


def test_levy_holts_dev_is_as_new_to_train_as_its_test(tmp_path, shared):
    db = open_database(Settings(tmp_path, data_mirror=shared))
    ((dataset, _),) = catalogue.pull(db, catalogue.entry_named("levy-holt"))
    train, dev, test = loaded(db, dataset)
    (dev_pairs, dev_patterns), (test_pairs, test_patterns) = shares_in_train(train, dev), shares_in_train(train, test)
    assert dev_pairs <= test_pairs < 0.005 and dev_patterns == pytest.approx(test_patterns, abs=0.05)
    assert (len(train), len(dev), len(test)) == (4389, 1097, 12921)
    assert np.mean([each.label == "1" for each in dev]) == pytest.approx((868 + 217) / 5486, rel=0.1)


def test_a_pull_with_the_published_dev_is_trained_on_only_by_its_version(tmp_path, shared):
    db, entry = open_database(Settings(tmp_path, data_mirror=shared)), catalogue.entry_named("levy-holt")
    published = {split: [shared / "levy-holt" / f"{split}.txt"] for split in SPLITS[:2]}
    registry.add_datasets(db, "levy-holt", ["entailment"], published, credit=entry.credit)

    def planned_version(*dataset):
        return plan_runs(Submission(db), "entailment", {"model": ["svm"], "dataset": dataset})[0].dataset.version

    for unpinned in ((), ("levy-holt",)):
        with pytest.raises(UserError, match="tracker data pull levy-holt"):
            planned_version(*unpinned)
    assert planned_version("levy-holt@1") == 1
    catalogue.pull_if_absent(db, "levy-holt")
    assert planned_version("levy-holt") == 2


def test_own_dev_takes_whole_questions_with_trains_share_of_positives(tmp_path):
    """Candidates link all 60 questions. Each question is asked in both directions, and one in four is always true."""
    rng, rows = random.Random(0), []
    for question in range(60):
        for candidate in rng.sample(range(400), 15):
            both = f"X candidate{candidate} Y", rng.choice(["X {} Y", "Y {} X"]).format(f"question{question}")
            rows += [{"premise": a, "hypothesis": b, "label": int(question % 4 == 0)} for a, b in (both, both[::-1])]
    _, train, dev = own_data(tmp_path, rows)
    questions = [{word for each in some for word in each.text.split() if "question" in word} for some in (train, dev)]
    assert [len(each) for each in questions] == [51, 9]
    assert Counter(each.label for each in dev) == {"1": 2 * 30, "0": 7 * 30}


def test_own_dev_shares_no_pattern_where_the_data_falls_into_topics(tmp_path):
    rows = [
        {"premise": f"X t{topic}p{first} Y", "hypothesis": f"X t{topic}p{second} Y", "label": int(first < second)}
        for topic in range(20)
        for first in range(5)
        for second in range(5)
    ]
    _, train, dev = own_data(tmp_path, rows)
    assert len(dev) == 75 and list(shares_in_train(train, dev)) == [0, 0]


def test_own_dev_takes_whole_pairs_where_patterns_are_too_few(tmp_path):
    dataset, train, dev = own_data(tmp_path, planted_pairs(400, 0))
    assert len(dev) == 60 and shares_in_train(train, dev)[0] == 0
    assert "too few patterns" in " ".join(dataset.details["notes"])


def test_dev_pairs_that_train_holds_choose_nothing(home):
    """Copies with the wrong label, of which every other is reversed and has X for Y, would change every figure."""
    train = planted_pairs(400, 0)
    new = new_to(train, planted_pairs(300, 1))
    swap = str.maketrans("XY", "YX")
    copies = [row | {"id": f"copy{row['id']}", "label": 1 - row["label"], "nouns": [["a", "b"]]} for row in train]
    for row in copies[::2]:
        row["premise"], row["hypothesis"] = row["hypothesis"].translate(swap), row["premise"].translate(swap)
    add_pairs(home, "clean", train=train, dev=new)
    add_pairs(home, "leaky", train=train, dev=copies + new)
    add_pairs(home, "other", dev=copies + new)
    add_pairs(home, "copies", train=train, dev=copies)
    svm = ("submit", "entailment", "--model", "svm", "--dataset")
    home.run(*svm, "clean", "--dataset", "leaky", "--detach")
    home.run("submit", "entailment", "--from-run", 1, "--dataset", "other", "--dataset", "copies", "--detach")
    home.run(*svm, "leaky", "--limit", 200, "--detach")
    home.run("submit", "entailment-mine", "--precision-target", 0.7, "--from-run", 1, "--from-run", 2, "--from-run", 3)
    home.run("wait", "1-8")

    def on_dev(run):
        return dict(home.sql(f"select name, value from metrics where run_id = {run} and split = 'dev'"))

    for clean, leaky in ((1, 2), (1, 3), (6, 7), (6, 8)):
        assert on_dev(leaky) == pytest.approx(on_dev(clean) | {"pairs_in_train": 400})
    assert f"400 of the {400 + len(new)} labelled dev pairs" in home.log(2)
    assert "none is left" in home.run(*svm, "copies", status=1).stderr
    assert "none is left" in home.run("submit", "entailment-mine", "--from-run", 4, status=1).stderr
    sampled = home.sql("select example, label, score from example_scores where run_id = 5")
    labels, scores = np.array([rest for example, *rest in sampled if "copy" not in example], float).T
    expected = {"f1": f1_score(labels, scores >= 0.5), "average_precision": average_precision_score(labels, scores)}
    assert on_dev(5) == pytest.approx(on_dev(5) | expected | {"pairs_in_train": 200 - len(labels)})


def test_mining_levy_holt_with_the_svm_keeps_its_promise_or_refuses(home, shared):
    home.environment["TRACKER_DATA_MIRROR"] = str(shared)
    home.run("data", "pull", "levy-holt")
    (svm,) = home.json("submit", "entailment", "--model", "svm")
    assert svm["average_precision"] > 0.5
    mine = ("submit", "entailment-mine", "--from-run", 1, "--limit", 100)
    assert "cannot support a precision of 80%" in home.run(*mine, status=1).stderr
    assert home.json(*mine, "--precision-target", 0.6)[0]["precision"] >= 0.5


@pytest.mark.parametrize("head", ["Model", "ForSequenceClassification"])
@pytest.mark.parametrize("family", ["GPT2", "Llama"])
def test_a_decoder_is_refused_whatever_its_head(tmp_path, family, head):
    import transformers

    from tests.support.winograd import save_model
    from workers.entailment.classifier import Classifier

    folder = save_model(tmp_path / "decoder")
    vocab_size = json.loads((folder / "config.json").read_text())["vocab_size"]
    sizes = {"vocab_size": vocab_size, "hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    getattr(transformers, family + head)(getattr(transformers, f"{family}Config")(**sizes)).save_pretrained(folder)
    with pytest.raises(UserError, match="is a decoder"):
        plan_runs(Submission(open_database(Settings(tmp_path))), "entailment", {"model": [str(folder)]})
    with pytest.raises(TrackerError, match="is a decoder"):
        Classifier.untrained(Checkpoint(str(folder), "local"), "pattern", [PatternPair("X a Y", "X b Y")], ())
