"""Data sets. Rows here never change."""

import sqlalchemy as sa

from tracker.schema.columns import BIG_ID, TEXT, metadata

datasets = sa.Table(
    "datasets",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("name", TEXT, nullable=False),
    sa.Column("version", sa.Integer, nullable=False),
    sa.Column("task", TEXT, nullable=False),
    sa.Column("sha256", TEXT, nullable=False),
    sa.Column("synthetic", sa.Integer, nullable=False),
    sa.Column("details", sa.JSON, nullable=False),
    sa.Column("created_at", sa.DateTime, nullable=False),
    sa.UniqueConstraint("name", "version"),
)

stored_examples = sa.Table(
    "stored_examples",
    metadata,
    sa.Column("id", BIG_ID, primary_key=True, autoincrement=False),
    sa.Column("dataset_id", sa.ForeignKey("datasets.id"), nullable=False),
    sa.Column("split", TEXT, nullable=False),
    sa.Column("example", TEXT, nullable=False),
    sa.Column("text", TEXT, nullable=False),
    sa.Column("label", TEXT),
    # A hash of the example: `--limit N` takes the N lowest.
    sa.Column("draw", sa.BigInteger, nullable=False),
    sa.UniqueConstraint("dataset_id", "split", "example"),
)

stored_options = sa.Table(
    "stored_options",
    metadata,
    sa.Column("example_id", BIG_ID, primary_key=True, autoincrement=False),
    sa.Column("option1", TEXT, nullable=False),
    sa.Column("option2", TEXT, nullable=False),
    # The same for problems that are twins.
    sa.Column("twins", TEXT, nullable=False),
)

# `classes` and `nouns` are JSON, or empty.
stored_patterns = sa.Table(
    "stored_patterns",
    metadata,
    sa.Column("example_id", BIG_ID, primary_key=True, autoincrement=False),
    *(sa.Column(name, TEXT, nullable=False) for name in ("premise", "hypothesis", "classes", "nouns")),
)

# `colour` and `object` may be empty. `sha256` is of the pixels.
stored_pictures = sa.Table(
    "stored_pictures",
    metadata,
    sa.Column("example_id", BIG_ID, primary_key=True, autoincrement=False),
    *(sa.Column(name, TEXT, nullable=False) for name in ("colour", "object", "sha256")),
    sa.Column("png", sa.LargeBinary, nullable=False),
)

# Examples with the same name here are not independent of each other. It may be empty.
stored_groups = sa.Table(
    "stored_groups",
    metadata,
    sa.Column("example_id", BIG_ID, primary_key=True, autoincrement=False),
    sa.Column("name", TEXT, nullable=False),
)

# Spans are half-open ranges of characters in the example's text. Here and in stored_scores `example_id` has no
# foreign key, whose check on every row would take PostgreSQL longer than the write itself.
stored_targets = sa.Table(
    "stored_targets",
    metadata,
    sa.Column("example_id", sa.BigInteger, primary_key=True),
    sa.Column("target", sa.Integer, primary_key=True),
    sa.Column("start1", sa.Integer, nullable=False),
    sa.Column("end1", sa.Integer, nullable=False),
    sa.Column("start2", sa.Integer),
    sa.Column("end2", sa.Integer),
    sa.Column("label", TEXT, nullable=False),
    sqlite_with_rowid=False,
)
