"""Writes this release's database: python -m tests.releases.make"""

import lzma
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import tracker
from tests.support.data import write_jsonl
from tests.support.entailment import add_pairs, planted_pairs
from tests.support.homes import Home
from tests.support.imaging import write_shapes
from tests.support.winograd import add_planted, save_model

STUDY = """
experiment = "release"
defaults = { model = "tiny" }
job = [
  { kind = "edge-probe", dataset = "sample-relations", max-steps = 20, layers = "cumulative", seed = [0, 1] },
  { kind = "entailment", dataset = "pairs", epochs = 2, lr = 0.003, name = "pairs" },
  { kind = "entailment-mine", from-run = "pairs", precision-target = 0.3 },
  { kind = "winograd", dataset = "planted", epochs = 1, ner = "none", name = "tuned" },
  { kind = "perturb", from-run = "tuned", names = "pool.csv", problem = ["p0-1", "p1-2"], name = "grids" },
  { kind = "influence", from-run = "grids", queries = 2 },
  { kind = "image-train", dataset = "shapes", model = "one-hot", hold-out = 1, epochs = 1, name = "decoder" },
  { kind = "image-generate", from-run = "decoder", degree = "pale" },
]
"""


def fill(home):
    save_model(home.cwd / "tiny", max_position_embeddings=128)
    add_planted(home, 20, 5)
    add_pairs(home, "pairs", train=planted_pairs(60, 0), dev=planted_pairs(30, 1), test=planted_pairs(30, 2))
    home.run("data", "add", "shapes", "--task", "captions", "--train", write_shapes(home.cwd / "shapes"))
    (home.cwd / "pool.csv").write_text("name,group\nAnn,f\nMary,f\nTom,m\nEric,m\n")
    (home.cwd / "study.toml").write_text(STUDY)
    home.run("submit", "--file", "study.toml")
    home.run("import", write_jsonl(home.cwd / "theirs.jsonl", [{"id": 1, "label": "a", "pred": "a", "group": "g"}]))
    home.run("submit", "count", "--fault", "raise", status=1)
    home.wait_until_quiet()


def anonymised(source, copy, folder):
    """Without this machine's name and paths."""
    with closing(sqlite3.connect(source)) as original, closing(sqlite3.connect(copy, isolation_level=None)) as db:
        original.backup(db)
        for table, column in (
            ("runs", "model"),
            ("runs", "request"),
            ("run_params", "value"),
            ("run_provenance", "value"),
        ):
            db.execute(f"UPDATE {table} SET {column} = replace({column}, ?, '/project')", [str(folder)])
        db.executescript("""
            UPDATE runs SET worker = 'host' WHERE worker IS NOT NULL;
            UPDATE runs SET error = substr(error, 1, instr(error, char(10)) - 1) WHERE error IS NOT NULL;
            UPDATE run_provenance SET value = 'host' WHERE name = 'host';
            DELETE FROM run_logs WHERE text LIKE '%Traceback%' OR text LIKE 'Attempt%';
            PRAGMA journal_mode = DELETE; VACUUM;
        """)
    return copy.read_bytes()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, closing(Home(folder)) as home:
        fill(home)
        content = anonymised(home.db.path, home.cwd / "copy.db", home.cwd)
        with Path(__file__).with_name(f"{tracker.__version__}.db.xz").open("xb") as file:
            file.write(lzma.compress(content))
