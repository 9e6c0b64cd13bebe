"""Each target's likeliest label, and the best layer of `--layers each` under its own name."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"

TEXT = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")

EXAMPLE_SCORES = """
    SELECT s.run_id, e.split, e.example, s.target, e.text,
           substr(e.text, t.start1 + 1, t.end1 - t.start1) AS span1,
           substr(e.text, t.start2 + 1, t.end2 - t.start2) AS span2,
           s.label, s.prediction, s.score, s.correct,
           CASE WHEN s.prediction <> '' AND replace(s.prediction, '|', '') = s.prediction THEN s.prediction ELSE (
               SELECT l.label FROM stored_likeliest l
               WHERE l.run_id = s.run_id AND l.example_id = s.example_id AND l.target = s.target
           ) END AS likeliest
    FROM stored_scores s
    JOIN stored_examples e ON e.id = s.example_id
    LEFT JOIN stored_targets t ON t.example_id = s.example_id AND t.target = s.target
"""
OF_EACH_LAYER = """
    SELECT r.id FROM runs r JOIN run_params p ON p.run_id = r.id
    WHERE r.kind = 'edge-probe' AND p.name = 'layers' AND p.value = 'each'
"""


def upgrade() -> None:
    op.create_table(
        "stored_likeliest",
        sa.Column("run_id", sa.Integer(), nullable=False),
        sa.Column("example_id", sa.BigInteger(), nullable=False),
        sa.Column("target", sa.Integer(), nullable=False),
        sa.Column("label", TEXT, nullable=False),
        sa.PrimaryKeyConstraint("run_id", "example_id", "target", name="pk_stored_likeliest"),
        sqlite_with_rowid=False,
    )
    op.execute("DROP VIEW example_scores")
    op.execute(f"CREATE VIEW example_scores AS {EXAMPLE_SCORES}")
    rename_best_layers()


def rename_best_layers() -> None:
    """Such a run stored the number of its best layer as a centre of gravity."""
    op.execute(
        f"UPDATE metrics SET name = 'best_layer' WHERE name = 'center_of_gravity' AND run_id IN ({OF_EACH_LAYER})"
    )
    renamed = "replace(CAST(headline AS TEXT), 'center_of_gravity', 'best_layer')"
    if op.get_bind().dialect.name != "sqlite":
        renamed = f"CAST({renamed} AS JSON)"
    op.execute(f"UPDATE runs SET headline = {renamed} WHERE id IN ({OF_EACH_LAYER})")
