"""One home with all four studies on hostile text: its report in a browser, comparisons, and commands that repeat."""

import shlex
import shutil

import pytest

from cli.main import run as run_command
from tests.support.data import planted_records, write_jsonl
from tests.support.entailment import add_pairs, planted_pairs
from tests.support.homes import Home
from tests.support.imaging import write_shapes
from tests.support.winograd import planted_rows, save_model
from tracker.analysis.paired.comparison import compare
from tracker.runs.queries import run_details

pytestmark = pytest.mark.xdist_group("report")
HOSTILE = "<script>alert(1)</script><img src=//127.0.0.1:9 onerror=alert(1)>"
NAME = '<b>"Zed"</b>'
STUDY = """
experiment = "<i>all</i>"
defaults = { model = "tiny", seed = [0, 1] }
job = [
  { kind = "edge-probe", dataset = "spans", max-steps = 20, lr = 0.01 },
  { kind = "entailment", dataset = "pairs", epochs = 1, lr = 0.003 },
  { kind = "winograd", dataset = "schemas", epochs = 1, ner = "none" },
  { kind = "image-train", dataset = "shapes", model = "one-hot", hold-out = 1, epochs = 1 },
]
"""


@pytest.fixture(scope="module")
def home(tmp_path_factory, empty_mlflow):
    """Two seeds of each study, then 9 to 11: grids, influence and prompts. Run 12 is imported."""
    home = Home(tmp_path_factory.mktemp("report"))
    shutil.copytree(empty_mlflow, home.folder / "mlflow")
    save_model(home.cwd / "tiny", more_tokens='<>"/', max_position_embeddings=128)
    (home.cwd / "names.txt").write_text(f"Ann\nTom\n{NAME}\n")
    (home.cwd / "study.toml").write_text(STUDY)
    (home.cwd / "theirs.csv").write_text("example,label,prediction\n1,a,a\n")
    spans = [each | {"targets": each["targets"] * 2} for each in planted_records(60, 0)]
    spans[0]["targets"][0]["label"] = "$\\x --> \x1b"
    schemas = [row | {"sentence": f"{row['sentence']} {HOSTILE}"} for row in planted_rows(20, 0)]
    files = {"spans": spans, "schemas": schemas}
    for name, task in (("spans", "spans"), ("schemas", "winograd")):
        path = write_jsonl(home.cwd / name, files[name])
        home.run("data", "add", name, "--task", task, "--train", path, "--dev", path)
    add_pairs(home, "pairs", train=planted_pairs(100, 0), test=planted_pairs(100, 1))
    caption = ("--caption", "{colour} {object} " + HOSTILE)
    home.run("data", "add", "shapes", "--task", "captions", "--train", write_shapes(home.cwd / "shapes"), *caption)
    home.run("submit", "--file", "study.toml", "--detach")
    problems = ("--names", "names.txt", "--problem", "p0-1", "--problem", "p1-2")
    home.run("submit", "perturb", "--from-run", 5, *problems, "--detach")
    home.run("submit", "influence", "--from-run", 9, "--queries", 2, "--detach")
    home.run("submit", "image-generate", "--from-run", 7, "--degree", "pale")
    home.run("wait", f"1-{home.value('select max(id) from runs')}")
    home.run("import", "theirs.csv", "--model", HOSTILE, "--param", f"{HOSTILE[:8]}={HOSTILE}")
    yield home
    home.close()


def test_report_shows_every_study_offline_and_text_stays_text(home, page):
    home.run("report", "--out", "report.html")
    page.on("dialog", lambda dialog: page.errors.append(dialog.message))
    page.goto(address := (home.cwd / "report.html").as_uri())
    assert page.locator("h2").all_inner_texts() == [
        *("Edge probing", "Entailment between patterns", "Names in Winograd schemas", "Images from sentence vectors"),
        *("Runs of import", "Data", "Runs"),
    ]
    for study in ("probing", "entailment", "winograd", "images"):
        assert page.locator(f"#{study} table.rows").count() and page.locator(f"#{study} img.drawing").count()
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0 && image.src.startsWith('data:'))")
    for place in ("#winograd h3", "#winograd td", ".gallery figcaption", "#run-12"):
        assert any(HOSTILE in text for text in page.locator(place).all_text_contents()), place
    assert page.locator("script, i, .heatmap b, [onerror]").count() == 0

    heatmap = page.locator(".block", has=page.locator(".heatmap"), has_text="problem p0-1")
    pair = f"correct_name = '{NAME}' and wrong_name = 'Ann' and problem = 'p0-1'"
    told = f"{NAME} correct, Ann wrong: {home.value(f'select score from name_pair_scores where {pair}'):.3f}"
    square = heatmap.get_by_title(told, exact=True)
    shown = "square => getComputedStyle(square, '::after').content"
    assert square.evaluate(shown) == "none"
    square.hover()
    assert square.evaluate(shown).replace("\\", "").strip('"') == told

    f1 = home.value("select avg(value) from metrics where run_id < 3 and split = 'dev' and name = 'f1'")
    assert f"{100 * f1:.2f} (" in page.locator("#probing table").first.inner_text()
    assert page.locator("details.run pre").count() == 12
    assert (page.errors, [url for url in page.requested if not url.startswith("data:")]) == ([], [address])


def test_every_kind_reaches_mlflow_with_its_studys_tables_and_figures(home):
    home.run("sync")
    assert home.sql("select id from runs where copy_error is not null or mlflow_run_id is null") == []
    names = {path.name for path in (home.folder / "mlflow/artifacts").rglob("*")}
    assert names > {"layer-weights.png", "precision-recall.png", "winograd.csv", "images.csv", "sensitivity.png"}


def test_each_runs_command_asks_for_that_run(home, monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TRACKER_HOME", str(home.folder))
    monkeypatch.setenv("TRACKER_DATA_MIRROR", home.environment["TRACKER_DATA_MIRROR"])
    for run_id, command in home.sql("select run_id, value from run_provenance where name = 'command'"):
        assert run_command([*shlex.split(command)[1:], "--format", "csv"]) == 0
        assert [line.split(",")[:3] for line in capsys.readouterr().out.splitlines()[1:]] == [
            [str(run_id), "succeeded", "1"]
        ]


@pytest.mark.parametrize(
    ("first", "metrics", "together"),
    [
        (1, "accuracy f1 precision recall", True),
        (3, "accuracy f1 precision recall average_precision", True),
        (5, "accuracy", True),
        (7, "mse ssim delta_e colour_accuracy object_accuracy", False),
    ],
)
def test_compare_gives_each_kinds_stored_metrics(home, first, metrics, together):
    records = compare(home.db, [first], [first + 1]).metrics()
    assert [record["metric"] for record in records] == metrics.split()
    for record in records:
        stored = [run_details(home.db, run).metrics[record["split"]][record["metric"]] for run in (first, first + 1)]
        assert [record["a"], record["b"]] == pytest.approx(stored, abs=1e-6)
        assert (record["groups"] < record["n"]) == together


def test_exported_scores_compare_as_equal_to_their_run(home):
    query = "select example, target, split, label, prediction, score from example_scores where run_id = 1"
    (home.cwd / "out.csv").write_text(home.run("sql", query, "--format", "csv").stdout)
    (imported,) = home.json("import", "out.csv")
    assert {(each["difference"], each["p_value"]) for each in home.json("compare", 1, imported["id"])} == {(0, 1)}
    home.run("delete", imported["id"])
