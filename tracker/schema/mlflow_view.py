"""What MLflow's copy holds besides the runs themselves."""

import sqlalchemy as sa

from tracker.schema.columns import TEXT, metadata

# The MLflow run under which the seeds of a setting, or the settings of a sweep, are nested.
mlflow_parents = sa.Table(
    "mlflow_parents",
    metadata,
    sa.Column("family", TEXT, primary_key=True),
    sa.Column("mlflow_run_id", TEXT),
)

# Deleted runs, and parents left without children, that MLflow may still show.
mlflow_removals = sa.Table(
    "mlflow_removals",
    metadata,
    sa.Column("uuid", TEXT, primary_key=True),
    sa.Column("experiment", TEXT, nullable=False),
    sa.Column("copy_error", TEXT),
)
