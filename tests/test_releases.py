"""What each release stored opens whole."""

import lzma
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import tracker
from tests.test_schema import CONTRACT
from tracker.analysis import papers
from tracker.analysis.paired.comparison import compare
from tracker.analysis.report.page import write_report
from tracker.runs.artifacts import export_artifact
from tracker.settings import Settings
from tracker.storage import transfer
from tracker.storage.query import read_only_query
from tracker.storage.store import open_database

RELEASES = sorted(Path(__file__).with_name("releases").glob("*.db.xz"))
ALSO_DOCUMENTED = ("targets", "problems", "pattern_pairs", "layer_metrics", "run_notes", "run_provenance")


def comparable(rows):
    """PostgreSQL gives times as objects, and works out some floats to other last digits."""
    cells = (
        [f"{each:.5g}" if isinstance(each, float) else str(each).removesuffix(".000000") for each in row]
        for row in rows
    )
    return sorted(cells)


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_every_result_is_there_and_can_be_used(release, tmp_path, database_url):
    (tmp_path / "tracker.db").write_bytes(lzma.decompress(release.read_bytes()))
    stored = {}
    with closing(sqlite3.connect(tmp_path / "tracker.db")) as old:
        for name in (*CONTRACT, *ALSO_DOCUMENTED):
            cursor = old.execute(f"select {CONTRACT.get(name, '*')} from {name}")
            stored[f"select {', '.join(each[0] for each in cursor.description)} from {name}"] = cursor.fetchall()
        kinds = old.execute("select kind, group_concat(id) from runs where status = 'succeeded' group by 1").fetchall()
    db = open_database(Settings(tmp_path))
    if database_url:
        transfer.copy_rows(db, db := open_database(Settings(tmp_path, database_url)))

    for query, rows in stored.items():
        with read_only_query(db, query) as (_, found):
            assert comparable(found) == comparable(rows) != [], query
    made = {name for kind, ids in kinds for name in papers.across_runs(db, kind, list(map(int, ids.split(","))))[0]}
    assert made >= {"probing", "layers", "entailment", "winograd", "name-effects", "influence", "images", "degrees"}
    assert compare(db, [1], [2]).metrics()[0]["n"] == 24
    assert export_artifact(db, 1, "layer_weights.png", tmp_path).read_bytes().startswith(b"\x89PNG")
    write_report(db, tmp_path / "report.html")
    db.close()


def test_this_release_has_one():
    assert f"{tracker.__version__}.db.xz" in [path.name for path in RELEASES]
