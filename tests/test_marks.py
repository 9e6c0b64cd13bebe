"""A run's marks show wherever its numbers do. The runs are those of a stored release, with marks added by hand."""

import lzma
import shutil
from contextlib import closing
from pathlib import Path

import pytest
from matplotlib.text import Text

from cli.main import run as run_command
from tests.test_mlflow import copies, settle
from tracker import Tracker
from tracker.analysis import papers
from tracker.analysis.report.page import write_report
from tracker.mlflow_view import connection, copy_state
from tracker.runs.deletion import delete_runs
from tracker.schema.results import layer_metrics, metrics
from tracker.settings import Settings
from tracker.storage.store import open_database

# Runs 1 and 2 are seeds of a probe, and 3 to 7 are of the entailment and Winograd studies.
PROBE, MINING, PERTURB, INFLUENCE = 1, 4, 6, 7
OF_PROBES, OF_OTHERS = "at baseline in 1 of 2 runs", "at chance"
FORMATS = ("table", "csv", "json", "markdown", "latex")


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("marks")
    rows = [(PROBE, "at_baseline", 1), (2, "at_baseline", 0), *((run, "at_chance", 1) for run in range(3, 8))]
    release = Path(__file__).with_name("releases") / "0.1.0.db.xz"
    (folder / "tracker.db").write_bytes(lzma.decompress(release.read_bytes()))
    with closing(open_database(Settings(folder))) as db, db.write() as writer:
        writer.execute(metrics.delete().where(metrics.c.name == "at_chance"))
        writer.execute(metrics.insert().values([(run, "train", name, value) for run, name, value in rows]))
        writer.execute(metrics.insert().values((PROBE, "test", "expected_layer", 1.5)))
        writer.execute(layer_metrics.insert().values((PROBE, "train", 0, "at_baseline", "embeddings", 1)))
    return folder / "tracker.db"


@pytest.fixture
def db(stored, tmp_path, monkeypatch, no_runner):
    shutil.copy(stored, tmp_path)
    monkeypatch.setenv("TRACKER_HOME", str(tmp_path))
    with closing(open_database(Settings(tmp_path))) as opened:
        yield opened


@pytest.fixture
def printed(db, capsys):
    def stdout(*arguments):
        assert run_command(list(map(str, arguments))) == 0
        return capsys.readouterr().out

    return stdout


def words_in(figure):
    return " ".join(" ".join(text.get_text() for text in figure.findobj(Text)).split())


@pytest.mark.parametrize("form", FORMATS[:3])
def test_listings(printed, form):
    lines = printed("runs", "--format", form).splitlines()
    assert [sum(phrase in line for line in lines) for phrase in ("at baseline", "at chance")] == [1, 5]
    assert "at baseline" in printed("show", PROBE, "--format", form)
    assert "at baseline" not in printed("show", 2, "--format", form)
    assert "at chance" in printed("wait", MINING, "--format", form)


@pytest.mark.parametrize("form", FORMATS)
def test_summary_says_how_many_seeds_are_marked(printed, form):
    assert OF_PROBES in printed("summary", 1, 2, "--metric", "f1", "--format", form)
    assert "at baseline" not in printed("summary", 2, "--metric", "f1", "--format", form)


@pytest.mark.parametrize(
    ("name", "marks"),
    [
        *((name, OF_PROBES) for name in ("probing", "relations", "expected-layers", "confusion", "layers")),
        *((name, OF_OTHERS) for name in ("entailment", "winograd", "sensitivity", "sensitive-problems")),
        *((name, OF_OTHERS) for name in ("name-effects", "influence", "train-names")),
    ],
)
def test_tables(db, printed, name, marks):
    for form in FORMATS:
        assert marks in printed("table", name, "--format", form), form
    assert marks in Tracker(db.settings.home).table(name).to_csv()


def test_only_the_marked_layer_is_marked_and_the_caption_says_what_that_means(db):
    table = papers.make_table(db, "layers")
    assert table.as_text()[1][0].endswith(f" [{OF_PROBES} (layer 0)]")
    assert "At baseline: the probe's F1 cannot be told from" in table.caption
    assert "baseline" not in str(papers.make_table(db, "layers", run_ids=[2]).as_text())


@pytest.mark.parametrize(
    ("name", "marks"),
    [
        *((name, OF_PROBES) for name in ("layer-weights", "layers", "confusion")),
        *((name, OF_OTHERS) for name in ("precision-recall", "sensitivity", "name-effects", "influence")),
    ],
)
def test_figures(db, name, marks):
    assert marks in words_in(papers.make_figure(db, name))


def test_grids_and_frames(db, printed):
    tracker = Tracker(db.settings.home)
    assert "At chance" in words_in(tracker.grid(PERTURB)) and OF_OTHERS in printed("grid", PERTURB, "--format", "csv")
    assert tracker.runs().marks.tolist()[:3] == ["at baseline", "", "at chance"]
    assert set(tracker.summary([1, 2]).marks) == {OF_PROBES}


def test_report(db, tmp_path):
    write_report(db, tmp_path / "report.html", run_ids=[1, 2, MINING, INFLUENCE])
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "These runs are marked: 1, 4, 7." in page and "Of run 7 [at chance]" in page
    assert f"[{OF_PROBES}]</td>" in page and page.count("<b>at baseline</b>") == 1


def test_mlflow_marks_runs_and_their_parent_for_as_long_as_it_counts_them(db, empty_mlflow):
    shutil.copytree(empty_mlflow, db.settings.home / "mlflow")
    client = connection.open_client(db.settings)

    def marks():
        settle(db)
        names = {copy.info.run_name: copy.data.tags.get("tracker.marks") for copy in copies(client)}
        assert all(name.endswith(f" [{text}]") if text else "[" not in name for name, text in names.items())
        return [names[name] or "" for name in sorted(names)]

    copy_state.mark_behind(db, [1, 2])
    assert marks() == ["at baseline", "", OF_PROBES]
    delete_runs(db, [PROBE])
    assert marks() == ["", ""]
