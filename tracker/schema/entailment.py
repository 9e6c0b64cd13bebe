"""Pairs that mining accepted."""

import sqlalchemy as sa

from tracker.schema.columns import metadata, run_key

MINING_COUNTS = ("pairs", "accepted", "too_long", "dropped_noun_pairs", "unknown_classes")

# Millions of rows a run, so with no foreign key to check.
stored_mined_pairs = sa.Table(
    "stored_mined_pairs",
    metadata,
    sa.Column("run_id", sa.Integer, primary_key=True),
    sa.Column("example_id", sa.BigInteger, primary_key=True),
    sa.Column("score", sa.Double, nullable=False),
    sqlite_with_rowid=False,
)

# A row for each finished stretch of the pool, committed with its accepted pairs.
mined_chunks = sa.Table(
    "mined_chunks",
    metadata,
    run_key(),
    sa.Column("chunk", sa.Integer, primary_key=True),
    *(sa.Column(name, sa.Integer, nullable=False) for name in MINING_COUNTS),
)
