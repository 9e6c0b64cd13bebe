"""The slots of Celery workers and the homes' runners, each of which renews its row at every heartbeat."""

import sqlalchemy as sa

from tracker.schema.columns import TEXT, metadata

workers = sa.Table(
    "workers",
    metadata,
    # As in runs.worker.
    sa.Column("name", TEXT, primary_key=True),
    sa.Column("device", TEXT, nullable=False),
    sa.Column("queues", sa.JSON, nullable=False),
    # The version of each job kind that it runs.
    sa.Column("jobs", sa.JSON, nullable=False),
    sa.Column("mlflow_server", TEXT),
    sa.Column("lease_expires_at", sa.DateTime, nullable=False),
)

# Who serves each home's queue. Copies of a home share one, and so do two spellings of the database's address.
runners = sa.Table(
    "runners",
    metadata,
    sa.Column("queue", TEXT, primary_key=True),
    sa.Column("name", TEXT, nullable=False),
    sa.Column("lease_expires_at", sa.DateTime, nullable=False),
)
