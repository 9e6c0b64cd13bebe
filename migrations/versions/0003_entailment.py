"""Pattern pairs, and those that mining accepted."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

TEXT = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
BIG_ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")

VIEWS = {
    "pattern_pairs": """
        SELECT d.name AS dataset, d.version, e.split, e.example, p.premise, p.hypothesis, p.classes, p.nouns, e.label
        FROM stored_patterns p
        JOIN stored_examples e ON e.id = p.example_id
        JOIN datasets d ON d.id = e.dataset_id
    """,
    "mined_pairs": """
        SELECT m.run_id, e.split, e.example, p.premise, p.hypothesis, p.classes, p.nouns, m.score
        FROM stored_mined_pairs m
        JOIN stored_examples e ON e.id = m.example_id
        JOIN stored_patterns p ON p.example_id = m.example_id
    """,
}


def upgrade() -> None:
    op.create_table(
        "stored_patterns",
        sa.Column("example_id", BIG_ID, autoincrement=False, nullable=False),
        *(sa.Column(name, TEXT, nullable=False) for name in ("premise", "hypothesis", "classes", "nouns")),
        sa.PrimaryKeyConstraint("example_id", name="pk_stored_patterns"),
    )
    op.create_table(
        "stored_mined_pairs",
        sa.Column("run_id", sa.Integer(), nullable=False),
        sa.Column("example_id", sa.BigInteger(), nullable=False),
        sa.Column("score", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("run_id", "example_id", name="pk_stored_mined_pairs"),
        sqlite_with_rowid=False,
    )
    counts = ("pairs", "accepted", "too_long", "dropped_noun_pairs", "unknown_classes")
    op.create_table(
        "mined_chunks",
        *(sa.Column(name, sa.Integer(), nullable=False) for name in ("run_id", "chunk", *counts)),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name="fk_mined_chunks_run_id", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("run_id", "chunk", name="pk_mined_chunks"),
    )
    for name, query in VIEWS.items():
        op.execute(f"CREATE VIEW {name} AS {query}")
