"""What edge probing does unasked: start tokens, normalised layers, baselines, marks, and a dev that train lacks."""

import lzma
import sqlite3
from collections import Counter
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import f1_score
from transformers import BertForMaskedLM

from tests.support.data import planted_records, write_jsonl
from tests.support.probing import encoder_of, examples_of
from tests.support.tiny_models import tokenizer
from tests.test_lifecycle import claim
from tests.test_probe import plain_logits, scripted_training
from tests.test_submit import ids
from tracker.analysis.papers import make_table
from tracker.datasets import registry
from tracker.runs.artifacts import export_artifact
from tracker.runs.context import RunContext
from tracker.runs.queries import list_runs, run_details
from tracker.settings import Settings
from tracker.storage.query import read_only_query
from tracker.storage.store import open_database
from workers.probing import job
from workers.probing.baseline import Baseline, majority_labels
from workers.probing.corpus import Corpus
from workers.probing.probe import Probe
from workers.probing.scoring import Scores

LEARNING = {"max_steps": 80, "validate_every": 10, "lr": 0.003}


@pytest.fixture
def db(tmp_path):
    with closing(open_database(Settings(tmp_path))) as opened:
        add(opened, "planted", train=planted_records(200, 0), test=planted_records(100, 1))
        yield opened


def add(db, name, task="relations", **splits):
    files = {split: [write_jsonl(db.settings.home / f"{name}-{split}.jsonl", some)] for split, some in splits.items()}
    registry.add_datasets(db, name, [task], files)


def probed(db, **options):
    """Run the job in this process. Returns the runs' details, or the one run's."""
    details = []
    for run_id in ids(db, **{"dataset": "planted"} | options):
        context = RunContext(db, claim(db, run_id))
        job.run(context.spec, context)
        context.finish()
        details.append(run_details(db, run_id))
    return details if len(details) > 1 else details[0]


def sql(db, query):
    with read_only_query(db, query) as (_, rows):
        return list(map(tuple, rows))


def rescaled(tiny_bert, folder, gains=(1, 1, 1), huge_feature=0):
    """Return the model with each layer's output multiplied, or with one feature of every layer shifted."""
    network = BertForMaskedLM.from_pretrained(tiny_bert)
    norms = [network.bert.embeddings.LayerNorm, *(layer.output.LayerNorm for layer in network.bert.encoder.layer)]
    for norm, gain in zip(norms, gains, strict=True):
        norm.weight.data *= gain
        norm.bias.data[0] = huge_feature
    network.save_pretrained(folder)
    tokenizer().save_pretrained(folder)
    return folder


def test_a_decoders_first_words_are_tagged_nearly_as_well_as_the_rest(db, shared, tiny_bert):
    text = (shared / "ud-english-ewt/en_ewt-ud-dev.conllu").read_text("utf-8")
    short = [each for each in text.strip().split("\n\n") if each.count("\t") <= 9 * 8]
    files = {"train": short[1::4] + short[2::4] + short[3::4], "dev": short[::4]}
    for split, sentences in files.items():
        (db.settings.home / f"{split}.conllu").write_text("\n\n".join(sentences) + "\n\n", "utf-8")
    registry.add_datasets(db, "short", ["pos"], {split: [db.settings.home / f"{split}.conllu"] for split in files})
    run = probed(db, model="distilbert/distilgpt2", dataset="short", max_steps=250, lr=0.001)
    ((_, others), (_, first)) = sql(db, "select target = 0, avg(correct) from example_scores group by 1 order by 1")
    assert first > max(0.6, others - 0.1)
    assert (run.params["start_token"], run.provenance["mix_norm"]) == ("true", "1")

    assert "to its left" not in make_table(db, "probing").caption
    probed(db, model=tiny_bert, dataset="short", max_steps=1, limit=10)
    assert "sees only what is to its left (distilgpt2 " in make_table(db, "probing").caption


@pytest.mark.parametrize("change", [{"gains": (0.001,) * 3}, {"gains": (300,) * 3}, {"huge_feature": 300}])
def test_layers_of_an_odd_scale_are_normalised(db, tiny_bert, tmp_path, change):
    model = rescaled(tiny_bert, tmp_path / "odd", **change)
    run = probed(db, model=model, max_steps=1)
    assert Probe.load(export_artifact(db, 1, "model", tmp_path / "probe"))[0].mix_norm
    assert any("each is normalised" in note for note in run.notes)


def test_one_huge_layer_no_longer_hides_the_others(db, tiny_bert, tmp_path):
    model = rescaled(tiny_bert, tmp_path / "odd", gains=(1, 1, 500))
    default = probed(db, model=model, **LEARNING)
    # A layer norm undoes the gain, so this is the plain model's run.
    plain = probed(db, model=tiny_bert, **LEARNING)
    assert default.metrics["test"]["loss"] == pytest.approx(plain.metrics["test"]["loss"], rel=0.01)
    assert (default.provenance["mix_norm"], plain.provenance["mix_norm"]) == ("1", "0")


def test_every_analysis_of_a_model_treats_its_layers_alike(db, tiny_bert, tmp_path):
    model = rescaled(tiny_bert, tmp_path / "odd", gains=(1, 1, 500))
    for options in ({"layers": 0}, {"random_encoder": True}, {"precision": "bfloat16"}):
        assert probed(db, model=model, max_steps=1, **options).provenance["mix_norm"] == "1"


def test_the_papers_models_are_never_normalised_unasked(db, tiny_visualbert):
    for options in ({"model": "bert"}, {"model": "visualbert-from-bert", "visual": "none"}):
        assert ids(db, **options) == ids(db, mix_norm=False, **options) != ids(db, mix_norm=True, **options)
    run = probed(db, model=tiny_visualbert, visual="zeros", max_steps=1)
    assert (run.params["mix_norm"], run.layer_weights[0]["variant"]) == ("false", "visual=zeros")


def test_overrides_are_told_apart_and_from_run_scores_a_probe_as_it_was_trained(db, tiny_bert, tmp_path):
    model = rescaled(tiny_bert, tmp_path / "odd", gains=(1, 1, 500))
    normalised, raw = probed(db, model=model, mix_norm=[True, False], max_steps=5)
    assert [run.layer_weights[0]["variant"] for run in (normalised, raw)] == ["mix_norm", "no_mix_norm"]
    assert raw.provenance["command"].endswith("--no-mix-norm") and raw.run["options"].endswith("mix_norm=false")
    assert normalised.metrics["test"]["loss"] != raw.metrics["test"]["loss"]
    for run in (normalised, raw):
        again = probed(db, from_run=run.run["id"])
        assert (again.metrics["test"], again.marks) == (run.metrics["test"], run.marks)


def test_baseline_equals_scikit_learns_scores_of_the_commonest_label(db, tiny_bert):
    run = probed(db, model=tiny_bert, max_steps=1)
    labels = "select label from targets where split = '{}'"
    train, test = ([label for (label,) in sql(db, labels.format(split))] for split in ("train", "test"))
    (first, _), (second, _), _ = Counter(train).most_common()
    assert first == "Other"
    expected = f1_score(test, [second] * len(test), labels=["Has-cat", "Has-dog"], average="micro")
    assert run.metrics["test"]["baseline_f1"] == pytest.approx(expected)
    assert run.metrics["test"]["baseline_accuracy"] == pytest.approx(test.count("Other") / len(test))


def test_majority_of_targets_with_several_labels_by_hand():
    # Of 10 targets, 9 have a, 7 b and 1 c. F1 is 18/27 for a, 32/37 for a and b, and 34/47 for all three.
    frequencies = {("a", "b"): 6, ("a", "b", "c"): 1, ("a",): 2, (): 1}
    assert majority_labels(frequencies, lambda label: True) == ["a", "b"]
    assert majority_labels(frequencies, lambda label: label == "c") == ["c"]
    assert majority_labels({("Other",): 3}, lambda label: False) == []


@pytest.mark.parametrize("shares", [(0.25,) * 4, (0.7, 0.2, 0.05, 0.05)])
@pytest.mark.parametrize(("sentences", "size"), [(30, 1), (40, 6)])
def test_guessing_seldom_beats_the_baseline_and_knowing_does(tiny_bert, shares, sentences, size):
    """A sentence's targets share their label and their prediction, so they count as one."""
    rng, encoder, beaten = np.random.default_rng(0), encoder_of(tiny_bert), Counter()
    for _ in range(100):
        gold = rng.choice(4, sentences, p=shares)
        records = [{"text": "a", "targets": [{"span1": [0, 1], "label": "abcd"[label]}] * size} for label in gold]
        corpus = Corpus(encoder, {"test": examples_of(records)}, list("abcd"))
        frequencies = {(label,): int(100 * share) for label, share in zip("abcd", shares, strict=True)}
        baseline = Baseline(frequencies, lambda label: True, corpus, corpus.splits["test"])
        one_hot = np.eye(4, dtype=bool)
        for name, predicted in {
            "nothing": np.zeros((sentences, 4), bool),
            "one label": one_hot[[1] * sentences],
            "every label": np.ones((sentences, 4), bool),
            "one at random": one_hot[rng.choice(4, sentences, p=shares)],
            "some at random": rng.random((sentences, 4)) < 0.5,
            "knowing": one_hot[gold],
        }.items():
            scores = Scores(corpus.labels, sentences * size)
            scores.predicted = [np.argwhere(predicted.repeat(size, axis=0))]
            beaten[name] += baseline.is_beaten_by(scores)
    assert beaten.pop("knowing") >= 98
    assert beaten["nothing"] == beaten["one label"] == beaten["every label"] == 0 and max(beaten.values()) <= 8


def test_probe_that_learnt_nothing_is_marked_and_has_no_centre_of_gravity(db, tiny_bert):
    learnt = probed(db, model=tiny_bert, **LEARNING)
    assert (learnt.marks, learnt.metrics["test"]["f1"]) == ("", 1) and "center_of_gravity" in learnt.metrics["test"]
    for run in probed(db, model=tiny_bert, max_steps=1, layers=["mix", "each", "cumulative"]):
        assert "at baseline" in run.marks
        assert not {"center_of_gravity", "best_layer"} & run.metrics["test"].keys()
    assert all("at baseline" in cell["marks"] for cell in make_table(db, "layers").records())


def test_from_run_inherits_an_early_stop_and_is_judged_on_its_own_data(db, tiny_bert):
    cut = probed(db, model=tiny_bert, max_steps=8, lr=0.003)
    swap = {"Has-cat": "Has-dog", "Has-dog": "Has-cat", "Other": "Other"}
    records = planted_records(100, 2)
    for (target,) in (record["targets"] for record in records):
        target["label"] = swap[target["label"]]
    add(db, "swapped", test=records)
    assert cut.marks == "still improving"
    assert probed(db, from_run=cut.run["id"], dataset="swapped").marks == "at baseline, still improving"


@pytest.mark.parametrize(
    ("scores", "improving"),
    [
        ([0.5], True),
        ([0.2, 0.4, 0.6, 0.7], True),
        ([0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.8, 0.7], True),
        ([0.2, 0.7, 0.6, 0.7005], False),
        ([0.2, 0.4, 0.6, 1.0], False),
        ([0.5] + [0.4] * 30, False),
    ],
)
def test_training_is_still_improving_if_its_last_quarter_gained(scores, improving):
    assert scripted_training(scores)[1].still_improving == improving


def test_every_target_has_its_likeliest_label(db, tiny_bert, tmp_path):
    probed(db, model=tiny_bert, max_steps=1)
    probe, labels = Probe.load(export_artifact(db, 1, "model", tmp_path / "probe"))
    rows = sql(db, "select text, likeliest, prediction from example_scores where split = 'test'")
    records = {record["text"]: record for record in planted_records(100, 1)}
    # The plain implementation takes one piece a word.
    rows = [row for row in rows if len(row[0].split()[5]) == 1]
    logits = plain_logits(probe, encoder_of(tiny_bert), [records[text] for text, _, _ in rows])
    assert [likeliest for _, likeliest, _ in rows] == [labels[label] for label in logits.argmax(1)]
    assert {prediction.count("|") > 0 for _, _, prediction in rows} == {False, True}


def test_best_layer_is_not_called_a_centre_of_gravity(db, tiny_bert):
    run = probed(db, model=tiny_bert, layers="each", **LEARNING)
    by_layer = sql(db, "select value from layer_metrics where split = 'dev' and name = 'f1' order by layer")
    best, table = int(np.argmax(by_layer)), make_table(db, "probing")
    assert table.as_text()[1][1] == f"{100 * run.metrics['test']['f1']:.2f} (best layer {best})"
    assert (table.records()[0]["center_of_gravity"], list_runs(db)[0]["best_layer"]) == (None, best)
    assert not sql(db, "select * from metrics where name = 'center_of_gravity'")


def test_an_upgrade_renames_the_best_layer_of_older_runs(tmp_path):
    (tmp_path / "tracker.db").write_bytes(
        lzma.decompress((Path(__file__).parent / "releases/0.1.0.db.xz").read_bytes())
    )
    with closing(sqlite3.connect(tmp_path / "tracker.db")) as old, old:
        old.execute("update run_params set value = 'each' where run_id = 1 and name = 'layers'")
        centres = dict(old.execute("select run_id, value from metrics where name = 'center_of_gravity'"))
    with closing(open_database(Settings(tmp_path))) as db:
        each, other = list_runs(db, [1, 2])
        assert (each["best_layer"], other["center_of_gravity"]) == (centres[1], centres[2])
        assert "center_of_gravity" not in each | run_details(db, 1).metrics["test"]


def test_dev_sentences_that_train_holds_choose_nothing(db, tiny_bert):
    train = planted_records(200, 0)
    new = [each for each in planted_records(30, 5) if each["text"] not in {record["text"] for record in train}]
    add(db, "clean", train=train, dev=new)
    add(db, "leaky", train=train, dev=train[:40] + new + train[40:60])
    clean, leaky = probed(db, model=tiny_bert, dataset=["clean", "leaky"], max_steps=12, validate_every=2, lr=0.003)
    curve = "select value from metric_history where run_id = {} and split = 'dev' order by name, step"
    assert np.allclose(sql(db, curve.format(1)), sql(db, curve.format(2)), atol=1e-5)
    assert clean.metrics["train"] == leaky.metrics["train"]
    assert leaky.metrics["dev"]["sentences_in_train"] == 60 and any("60 dev sentences" in note for note in leaky.notes)
    assert sql(db, "select count(*) from example_scores where run_id = 2") == [(60 + len(new),)]
