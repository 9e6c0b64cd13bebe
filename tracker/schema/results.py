"""What a run found."""

import sqlalchemy as sa

from tracker.schema.columns import TEXT, metadata, run_key

metrics = sa.Table(
    "metrics",
    metadata,
    run_key(),
    sa.Column("split", TEXT, primary_key=True),
    sa.Column("name", TEXT, primary_key=True),
    sa.Column("value", sa.Double, nullable=False),
    sqlite_with_rowid=False,
)

label_metrics = sa.Table(
    "label_metrics",
    metadata,
    run_key(),
    sa.Column("split", TEXT, primary_key=True),
    sa.Column("label", TEXT, primary_key=True),
    sa.Column("name", TEXT, primary_key=True),
    sa.Column("value", sa.Double, nullable=False),
    sqlite_with_rowid=False,
)

layer_metrics = sa.Table(
    "layer_metrics",
    metadata,
    run_key(),
    sa.Column("split", TEXT, primary_key=True),
    sa.Column("layer", sa.Integer, primary_key=True),
    sa.Column("name", TEXT, primary_key=True),
    sa.Column("layer_name", TEXT, nullable=False),
    sa.Column("value", sa.Double, nullable=False),
    sqlite_with_rowid=False,
)

metric_history = sa.Table(
    "metric_history",
    metadata,
    run_key(),
    sa.Column("split", TEXT, primary_key=True),
    sa.Column("name", TEXT, primary_key=True),
    sa.Column("step", sa.BigInteger, primary_key=True),
    sa.Column("value", sa.Double, nullable=False),
    sa.Column("logged_at", sa.DateTime, nullable=False),
    sqlite_with_rowid=False,
)

stored_layer_weights = sa.Table(
    "stored_layer_weights",
    metadata,
    run_key(),
    sa.Column("layer", sa.Integer, primary_key=True),
    sa.Column("layer_name", TEXT, nullable=False),
    sa.Column("variant", TEXT, nullable=False),
    sa.Column("weight", sa.Double, nullable=False),
    sa.Column("mean_norm", sa.Double, nullable=False),
)

stored_scores = sa.Table(
    "stored_scores",
    metadata,
    sa.Column("run_id", sa.Integer, primary_key=True),
    sa.Column("example_id", sa.BigInteger, primary_key=True),
    sa.Column("target", sa.Integer, primary_key=True),
    sa.Column("label", TEXT, nullable=False),
    sa.Column("prediction", TEXT, nullable=False),
    # Null where an imported prediction came without one.
    sa.Column("score", sa.Double),
    # Null where the answer is not known.
    sa.Column("correct", sa.Integer),
    sqlite_with_rowid=False,
)

# Only of targets that got no label, or several: a lone predicted label is the likeliest.
stored_likeliest = sa.Table(
    "stored_likeliest",
    metadata,
    sa.Column("run_id", sa.Integer, primary_key=True),
    sa.Column("example_id", sa.BigInteger, primary_key=True),
    sa.Column("target", sa.Integer, primary_key=True),
    sa.Column("label", TEXT, nullable=False),
    sqlite_with_rowid=False,
)

# A small file is held in `content`; a model is a zipped folder at `location` in the artifact store.
stored_artifacts = sa.Table(
    "stored_artifacts",
    metadata,
    run_key(),
    sa.Column("name", TEXT, primary_key=True),
    sa.Column("bytes", sa.BigInteger, nullable=False),
    sa.Column("location", TEXT),
    sa.Column("content", sa.LargeBinary),
)
