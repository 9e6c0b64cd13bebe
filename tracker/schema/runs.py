"""A run: what was asked for, where it stands, and what it said on the way."""

from typing import Any

import sqlalchemy as sa

from tracker.schema.columns import BIG_ID, TEXT, metadata, run_key

_BEHIND: Any = sa.text("changes > copied_changes")

runs = sa.Table(
    "runs",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("kind", TEXT, nullable=False),
    sa.Column("experiment", TEXT, nullable=False),
    sa.Column("status", TEXT, nullable=False),
    sa.Column("model", TEXT),
    sa.Column("dataset", TEXT),
    sa.Column("dataset_version", sa.Integer),
    sa.Column("task", TEXT),
    sa.Column("seed", sa.BigInteger, nullable=False),
    # The parameters that differ from their defaults, for people to read.
    sa.Column("options", TEXT, nullable=False),
    sa.Column("parent_id", sa.ForeignKey("runs.id"), index=True),
    sa.Column("attempts", sa.Integer, nullable=False, server_default="0"),
    sa.Column("crashes", sa.Integer, nullable=False, server_default="0"),
    sa.Column("error", TEXT),
    sa.Column("mlflow_run_id", TEXT),
    sa.Column("created_at", sa.DateTime, nullable=False),
    sa.Column("started_at", sa.DateTime),
    sa.Column("finished_at", sa.DateTime),
    # Of runs that repeat each other, only the one that a submit would reuse has it.
    sa.Column("identity", TEXT, unique=True),
    # The identity without the seed: runs that share it may be averaged.
    sa.Column("setting", TEXT, nullable=False, index=True),
    sa.Column("uuid", TEXT, nullable=False),
    sa.Column("dataset_id", sa.ForeignKey("datasets.id")),
    sa.Column("job_version", sa.Integer, nullable=False),
    sa.Column("request", sa.JSON, nullable=False),
    sa.Column("headline", sa.JSON(none_as_null=True)),
    sa.Column("queue", TEXT, nullable=False),
    # The kind of device asked for. The one used is in run_provenance.
    sa.Column("device", TEXT, nullable=False),
    sa.Column("worker", TEXT),
    sa.Column("lease_expires_at", sa.DateTime),
    # A run that met an outage is not claimed again before this.
    sa.Column("not_before", sa.DateTime),
    sa.Column("phase", TEXT),
    sa.Column("done", sa.BigInteger),
    sa.Column("total", sa.BigInteger),
    # MLflow's copy is behind while `changes` is above `copied_changes`.
    sa.Column("changes", sa.Integer, nullable=False, server_default="0"),
    sa.Column("copied_changes", sa.Integer, nullable=False, server_default="0"),
    sa.Column("copy_error", TEXT),
    sa.Column("copy_locked_by", TEXT),
    sa.Column("copy_locked_until", sa.DateTime),
    # Shared by the runs that one job of one submit made, if they are of several settings.
    sa.Column("sweep", TEXT, index=True),
    # Shared by runs that repeat each other: one setting and seed, under parents that repeat each other too.
    sa.Column("replicate", TEXT, nullable=False, server_default="", index=True),
    # The newest succeeded run of the replicate, where that is newer than this one.
    sa.Column("replaced_by", sa.Integer),
    sa.Column("priority", sa.Integer, nullable=False, server_default="0"),
    # Within a priority, the lowest goes first.
    sa.Column("turn", sa.BigInteger, nullable=False, server_default="0"),
    # Seconds an attempt.
    sa.Column("time_limit", sa.Double),
    # Names the submitter's environment to the home's runner.
    sa.Column("environment", TEXT),
    # Of the phase, at the rate that it has had so far.
    sa.Column("seconds_left", sa.Double),
    sa.Index("ix_runs_in_line", "status", "queue", sa.desc(sa.column("priority")), "turn", "id"),
    sa.Index("ix_runs_behind", "id", **dict.fromkeys(("sqlite_where", "postgresql_where"), _BEHIND)),
    sqlite_autoincrement=True,
)

run_params = sa.Table(
    "run_params",
    metadata,
    run_key(),
    sa.Column("name", TEXT, primary_key=True),
    sa.Column("value", TEXT, nullable=False),
)

run_provenance = sa.Table(
    "run_provenance",
    metadata,
    run_key(),
    sa.Column("name", TEXT, primary_key=True),
    sa.Column("value", TEXT, nullable=False),
)

run_experiments = sa.Table(
    "run_experiments",
    metadata,
    run_key(),
    sa.Column("experiment", TEXT, primary_key=True, index=True),
)

run_notes = sa.Table(
    "run_notes",
    metadata,
    run_key(),
    sa.Column("position", sa.Integer, primary_key=True),
    sa.Column("text", TEXT, nullable=False),
)

run_logs = sa.Table(
    "run_logs",
    metadata,
    sa.Column("id", BIG_ID, primary_key=True),
    sa.Column("run_id", sa.ForeignKey("runs.id", ondelete="CASCADE"), nullable=False, index=True),
    sa.Column("created_at", sa.DateTime, nullable=False),
    sa.Column("text", TEXT, nullable=False),
)

checkpoints = sa.Table(
    "checkpoints",
    metadata,
    run_key(),
    sa.Column("step", sa.BigInteger, nullable=False),
    sa.Column("location", TEXT, nullable=False),
)
