"""Training a decoder and drawing with it, through the command."""

import shutil
from io import BytesIO
from itertools import product

import numpy as np
import pytest
from PIL import Image
from safetensors.torch import load_file
from skimage.metrics import mean_squared_error, structural_similarity

from tests.support.docs import code_blocks
from tests.support.homes import Home
from tests.support.imaging import BOXES, PAINTS, save_sentence_encoder, write_shapes
from tests.support.servers import wait_until
from tracker.errors import UserError
from tracker.models import folders
from tracker.models.pinning import resolve_model
from tracker.runs.submit import Job, preview
from workers.imaging.decoder import Decoder

pytestmark = pytest.mark.xdist_group("images")
TRAIN = ("submit", "image-train", "--dataset", "shapes", "--precision", "float32", "--hold-out", 1)
HOSTILE = "<b>$\\frac$ [SEP] =1"


def add_shapes(home):
    table = write_shapes(home.cwd / "pictures")
    home.run("data", "add", "shapes", "--task", "captions", "--train", table, "--caption", "a {colour} {object}")
    shutil.rmtree(table.parent)


@pytest.fixture(scope="module")
def study(tmp_path_factory, empty_mlflow):
    """Run 1 has an encoder, 2 is the control, and 3 and 4 draw with 1."""
    home = Home(tmp_path_factory.mktemp("study"))
    shutil.copytree(empty_mlflow, home.folder / "mlflow")
    add_shapes(home)
    save_sentence_encoder(home.cwd / "tiny")
    (home.cwd / "prompts.txt").write_text(f"a red cat\n{HOSTILE}\n")
    home.run(*TRAIN, "--model", "./tiny", "--epochs", 12, "--detach")
    home.run(*TRAIN, "--model", "one-hot", "--epochs", 1, "--detach")
    asked = ("--prompt", "a pink fish", "--prompt", "a red cat", "--prompts", "prompts.txt", "--degree", "pale, deep")
    home.run("submit", "image-generate", "--from-run", 1, "--sheet", *asked, "--detach")
    home.run("submit", "image-generate", "--from-run", 1, "--degree", "dark", "--object", "BIRD")
    home.run("wait", 1, 2, 3)
    yield home
    home.close()


def picture(home, run, name):
    return np.asarray(
        Image.open(
            BytesIO(home.value(f"select content from stored_artifacts where run_id = {run} and name = '{name}'"))
        )
    )


def test_every_picture_is_a_row_whose_scores_are_the_librarys(study):
    rows = study.sql("select split, example, artifact, mse, ssim, seen from images where run_id = 1")
    assert sorted(row[0] for row in rows) == ["held-out"] * 3 + ["train"] * 5
    for split, example, artifact, mse, ssim, seen in rows:
        png = study.value(
            f"select png from stored_pictures join stored_examples on id = example_id where example = '{example}'"
        )
        rgba = np.asarray(Image.open(BytesIO(png))) / 255
        real, drawn = rgba[..., :3] * rgba[..., 3:] + 1 - rgba[..., 3:], picture(study, 1, artifact) / 255
        assert mse == pytest.approx(mean_squared_error(real, drawn), abs=1e-4)
        assert ssim == pytest.approx(structural_similarity(real, drawn, channel_axis=2, data_range=1), abs=1e-3)
        assert seen == (split == "train")
    metrics = study.json("show", 1)[0]["metrics"]
    for split, mse, right in study.sql(
        "select split, avg(mse), avg(object_correct) from images where run_id = 1 group by 1"
    ):
        assert (metrics[split]["mse"], metrics[split]["object_accuracy"]) == pytest.approx((mse, right))
    losses = [
        value
        for (value,) in study.sql("select value from metric_history where run_id = 1 and name = 'loss' order by step")
    ]
    assert len(losses) == 12 and losses[-1] < losses[0] / 4
    held_out = "select caption from images where split = 'held-out' and run_id = {} order by 1"
    assert study.sql(held_out.format(1)) == study.sql(held_out.format(2))


def test_the_saved_decoder_and_the_librarys_vectors_give_the_same_pictures(study):
    from sentence_transformers import SentenceTransformer

    study.run("artifacts", 1, "model", "--out", "decoder")
    decoder = Decoder(24).eval()
    decoder.load_state_dict(load_file(study.cwd / "decoder" / "decoder.safetensors"))
    rows = study.sql(
        "select run_id, caption, artifact from images where run_id <> 2 and caption in ('a red cat', 'a pink fish')"
    )
    vectors = SentenceTransformer(str(study.cwd / "tiny")).encode([row[1] for row in rows], convert_to_tensor=True)
    assert len(rows) >= 4
    for (run, _, artifact), expected in zip(
        rows, decoder.plain(vectors.cpu().clone()).detach().clamp(0, 1), strict=True
    ):
        assert abs(picture(study, run, artifact) - 255 * expected.numpy()).max() < 0.55


def test_prompts_sheet_and_series(study):
    of_run = "select {} from images where run_id = 3 and split = '{}'".format
    assert sorted(study.sql(of_run("caption, example", "prompt"))) == [
        (HOSTILE, None),
        ("a pink fish", None),
        ("a red cat", "red cat.png"),
    ]
    trained = {caption for (caption,) in study.sql("select caption from images where run_id = 1 and split = 'train'")}
    captions = [f"a {colour} {name}" for colour, name in product(PAINTS, BOXES)]
    assert dict(study.sql(of_run("caption, seen", "sheet"))) == {each: int(each in trained) for each in captions}
    assert study.sql(of_run("caption", "sheet") + " and mse is null") == [("a green bird",)]
    assert {row[0] for row in study.sql(of_run("caption", "degree") + " and colour = 'red'")} == {
        f"a {word}red cat" for word in ("", "pale ", "deep ")
    }
    table = {row["word"]: row["lightness_change"] for row in study.json("table", "degrees")}
    assert table == pytest.approx(
        {
            word: change
            for word, change, _ in study.sql(code_blocks("images.md", "sql")[1].replace("a.run_id = 2", "a.run_id > 2"))
        }
    )
    assert list(table) == ["pale", "deep", "dark"]
    assert len(study.sql(code_blocks("images.md", "sql")[0])) == 3


def test_tables_figures_and_mlflow(study):
    rows = study.json("table", "images")
    assert [row["drawn_by"] for row in rows] == ["decoder", "nearest caption", "same object", "mean picture"] * 2
    assert rows[2]["mse"] == rows[6]["mse"] and rows[2]["object_accuracy"] == 1
    counts = dict(study.sql("select colour, count(*) from images where run_id = 1 and split = 'train' group by 1"))
    assert all(row["train_count"] == counts[row["colour"]] for row in study.json("table", "colours", 1))
    for name in ("colour-error", "degrees"):
        study.run("figure", name, "--out", f"{name}.svg")
    assert "pale" in (study.cwd / "degrees.svg").read_text()
    assert study.value("select count(distinct cluster) from caption_map where run_id = 1") == 3
    study.run("sync")
    names = [name for (name,) in study.sql("select name from artifacts where name <> 'model'")]
    assert {"loss.png", "map.png", "epoch_0001.png", "epoch_0012.png", "sheet.png", "degrees.png"} < set(names)
    assert sorted(path.name for path in study.folder.rglob("*.png")) == sorted(names)


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("image-train", {"dataset": "shapes", "limit": 1, "model": "one-hot"}, "two pictures or more"),
        ("image-train", {"dataset": "shapes", "batch_size": 1}, "--batch-size is 1"),
        ("image-generate", {"prompt": "x"}, "needs a trained image-train run"),
        ("image-generate", {"from_run": 3}, "builds on image-train"),
        ("image-generate", {"from_run": 1, "prompt": " "}, "--prompt: a caption must have"),
        ("image-generate", {"from_run": 1, "prompts": "/no/such"}, "cannot be read"),
        ("image-generate", {"from_run": 1, "degree": "pale", "object": "dgo"}, "Did you mean 'dog'"),
    ],
)
def test_mistakes_are_caught_at_submit(study, kind, options, message):
    with pytest.raises(UserError, match=message):
        preview(study.db, [Job(kind, {name: [value] for name, value in options.items()})], False)


def test_an_encoders_own_layers_are_pinned_and_carried(study, db, tmp_path):
    folder = shutil.copytree(study.cwd / "tiny", tmp_path / "tiny")
    pinned = resolve_model(str(folder), tmp_path)[0].weights
    folders.carry(db, pinned)
    dense = folder / "2_Dense" / "model.safetensors"
    original = dense.read_bytes()
    dense.write_bytes(original[:-1] + b"!")
    assert resolve_model(str(folder), tmp_path)[0].weights != pinned
    carried = folders.on_this_machine(db, pinned).source
    assert (tmp_path / carried / "2_Dense" / "model.safetensors").read_bytes() == original


def test_japanese_run_killed_half_way_resumes_and_ends_the_same(home, postgres):
    home.environment |= {"TRACKER_DATABASE_URL": postgres.new_database(), "TRACKER_HEARTBEAT_SECONDS": "0.5"}
    command = ("submit", "image-train", "--dataset", "sample-vehicles-ja", "--limit", 6, "--epochs", 12)
    assert "multilingual-minilm" in home.run(*command, "--detach").stderr
    wait_until(lambda: home.value("select step from checkpoints"), 180)
    for process in home.processes():
        process.kill()
    home.wait_until_quiet()
    step = home.value("select step from checkpoints")
    assert home.value("select count(*) from artifacts") and not home.value("select count(*) from images")
    home.run(*command, "--detach")
    home.run(*command, "--force", "--detach")
    home.run("submit", "image-generate", "--from-run", 1, "--prompt", "ピンクのバス", "--degree", "薄い", "--detach")
    home.run("wait", 1, 2, 3)
    assert f"Resuming from step {step}." in home.log(1) and "unknown token" not in home.log(1)
    for query in ("caption, mse from images", "name, step, value from metric_history", "name, bytes from artifacts"):
        resumed, whole = (sorted(home.sql(f"select {query} where run_id = {run}")) for run in (1, 2))
        assert resumed == whole != []
    assert home.value("select count(*) from images where run_id = 3 and caption like '薄い%の%'") >= 2
