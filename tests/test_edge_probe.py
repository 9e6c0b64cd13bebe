"""The whole job, through the command."""

import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file

from tests.support.data import features_row, planted_records, write_jsonl
from tests.support.docs import code_blocks
from tracker.models.pinning import BERT


def test_real_model_stores_complete_results(home, database_url):
    home.environment["TRACKER_DATABASE_URL"] = database_url or ""
    command = ("submit", "edge-probe", "--model", "minilm", "--max-steps", 150, "--lr", 0.001, "--seed", 0, "--seed", 1)
    done = home.run(*command, "--format", "json")
    assert "synthetic" in done.stderr and "tracker data pull semeval2010-task8" in done.stderr
    first, second = json.loads(done.stdout)
    assert (first["status"], first["reused"]) == ("succeeded", 0)
    assert 0.4 < first["f1"] == pytest.approx(float(home.value(code_blocks("sql.md", "sql")[0])))
    for recipe in code_blocks("sql.md", "sql"):
        assert home.sql(recipe), recipe

    (shown,) = home.json("show", 1)
    metrics, weights = shown["metrics"]["test"], [layer["weight"] for layer in shown["layer_weights"]]
    assert metrics["accuracy"] == pytest.approx(
        float(home.value("select avg(correct) from example_scores where run_id = 1 and split = 'test'"))
    )
    assert (len(weights), sum(weights)) == (7, pytest.approx(1))
    assert metrics["center_of_gravity"] == pytest.approx(np.dot(range(7), weights))
    assert home.sql("select split, count(*) from example_scores where run_id = 1 group by 1 order by 1") == [
        ("dev", 24),
        ("test", 24),
    ]
    assert home.sql("select sum(value) from label_metrics where run_id = 1 and name = 'support'") == [(48,)]
    assert home.sql("select step from metric_history where run_id = 1 and name = 'f1' order by 1") == [(100,), (150,)]
    assert home.sql("select distinct span1, span2, label from example_scores where text like 'Heavy rain%'") == [
        ("rain", "flooding", "Cause-Effect(e1,e2)")
    ]
    recorded = {
        "model_revision",
        "dataset_sha256",
        "torch_version",
        "transformers_version",
        "device",
        "precision",
        "git_commit",
    }
    assert recorded <= shown["provenance"].keys()
    assert home.sql("select value from run_provenance where name = 'sentences_encoded' order by run_id") == [
        ("144",),
        ("0",),
    ]

    (f1,) = home.json("summary", "--split", "test", "--metric", "f1")
    both = [first["f1"], second["f1"]]
    assert (f1["mean"], f1["sd"], f1["n"]) == (pytest.approx(np.mean(both)), pytest.approx(np.std(both, ddof=1)), 2)

    home.run("artifacts", 1, "layer_weights.png", "--out", "figure.png")
    assert (home.cwd / "figure.png").read_bytes().startswith(b"\x89PNG")
    home.run("artifacts", 1, "model", "--out", "probe")
    logits = np.exp(load_file(home.cwd / "probe/probe.safetensors")["layer_logits"])
    assert logits / logits.sum() == pytest.approx(weights)
    assert "in the way" in home.run("artifacts", 1, "model", "--out", "probe", status=2).stderr

    assert home.json(*command, HF_HUB_OFFLINE="1") == [run | {"reused": 1} for run in (first, second)]


def test_signature_command_on_a_checkpoint_of_the_published_layout(home, tiny_visualbert, tmp_path, shared):
    from huggingface_hub import snapshot_download
    from huggingface_hub.constants import HF_HUB_CACHE

    repository = tmp_path / "hub/models--uclanlp--visualbert-vqa-coco-pre"
    shutil.copytree(tiny_visualbert, repository / "snapshots" / ("1" * 40))
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text("1" * 40)
    snapshot_download(BERT, allow_patterns=["config.json", "tokenizer*", "vocab.txt"])
    berts = "models--" + BERT.replace("/", "--")
    (tmp_path / "hub" / berts).symlink_to(f"{HF_HUB_CACHE}/{berts}")
    home.environment |= {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "hub")}

    done = home.run("submit", "edge-probe", "--model", "visualbert")
    assert "Fetched black-image" in done.stderr
    assert home.sql("select distinct model, dataset, variant from layer_weights") == [
        ("visualbert", "sample-relations", "visual=black")
    ]
    assert home.value("select value from run_provenance where name = 'model_revision'") == "1" * 40


def test_each_visual_input_has_its_own_states(home, tiny_visualbert):
    chance = np.random.default_rng(0)
    rows = [features_row(name, chance.random((36, 2048)), np.ones((36, 4))) for name in ("photo", "filled_with_0")]
    (home.cwd / "features.tsv").write_text("".join(rows))
    home.run(
        "data",
        "add",
        "mine",
        "--task",
        "spans",
        "--train",
        write_jsonl(home.cwd / "train.jsonl", planted_records(40, 0)),
    )
    visuals = [part for name in ("black", "zeros", "mean", "none") for part in ("--visual", name)]
    runs = home.json(
        "submit", "edge-probe", "--model", tiny_visualbert, *visuals, "--features", "features.tsv", "--max-steps", 5
    )
    assert [run["status"] for run in runs] == ["succeeded"] * 4
    assert home.value("select count(distinct variant) from layer_weights") == 4
    assert home.value("select count(distinct value) from metrics where name = 'loss'") == 4


def test_what_was_adjusted_is_counted_stored_and_printed(home, tiny_bert):
    long = {
        "text": "the cat " * 100 + "\u200b",
        "targets": [{"span1": [150, 151], "span2": [200, 201], "label": "New"}],
    }
    train, test = write_jsonl(home.cwd / "a.jsonl", planted_records(40, 0)), write_jsonl(home.cwd / "b.jsonl", [long])
    home.run("data", "add", "mine", "--task", "relations", "--train", train, "--test", test)
    done = home.run(
        "submit",
        "edge-probe",
        "--model",
        tiny_bert,
        "--max-steps",
        3,
        "--limit",
        20,
        "--lr",
        1e-3,
        "--lr",
        1e38,
        status=1,
    )
    for remark in (
        "overlapping windows",
        "unknown token",
        "never occur in train",
        "keeps 20 of the 34",
        "2 failed: Training diverged",
    ):
        assert remark in done.stderr
    assert home.sql(
        "select name, value from metrics where name in ('windowed_sentences', 'unknown_words') order by 1"
    ) == [
        ("unknown_words", 1),
        ("windowed_sentences", 1),
    ]
    assert home.sql("select label, correct from example_scores where split = 'test'") == [("New", 0)]
