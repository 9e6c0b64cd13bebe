"""A fair queue, a forced run that replaces another only by succeeding, runners' leases, and where models were sent."""

import hashlib
import json
from collections import defaultdict
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"

TEXT = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    op.add_column("runs", sa.Column("replicate", TEXT, nullable=False, server_default=""))
    op.add_column("runs", sa.Column("replaced_by", sa.Integer))
    op.add_column("runs", sa.Column("priority", sa.Integer, nullable=False, server_default="0"))
    op.add_column("runs", sa.Column("turn", sa.BigInteger, nullable=False, server_default="0"))
    op.add_column("runs", sa.Column("time_limit", sa.Double))
    op.add_column("runs", sa.Column("environment", TEXT))
    op.add_column("runs", sa.Column("seconds_left", sa.Double))
    op.create_index("ix_runs_replicate", "runs", ["replicate"])
    op.drop_index("ix_runs_status_queue_id", "runs")
    op.create_index("ix_runs_in_line", "runs", ["status", "queue", sa.text("priority DESC"), "turn", "id"])
    op.create_table(
        "runners",
        sa.Column("queue", TEXT, nullable=False),
        sa.Column("name", TEXT, nullable=False),
        sa.Column("lease_expires_at", sa.DateTime, nullable=False),
        sa.PrimaryKeyConstraint("queue", name="pk_runners"),
    )
    op.create_table(
        "uploads",
        sa.Column("location", TEXT, nullable=False),
        sa.Column("experiment_id", TEXT, nullable=False),
        sa.PrimaryKeyConstraint("location", name="pk_uploads"),
    )
    settle_replicates()
    execute("UPDATE runs SET turn = id WHERE status IN ('queued', 'running')")


def settle_replicates() -> None:
    """A run counts again if the forced run that took its place has not succeeded, and so do the runs built on it."""
    runs = execute("SELECT id, status, setting, seed, parent_id, identity FROM runs ORDER BY id").all()
    replicates: dict[int | None, str | None] = {None: None}
    members = defaultdict(list)
    for run in runs:
        key = json.dumps([run.setting, run.seed, replicates[run.parent_id]])
        replicates[run.id] = hashlib.sha256(key.encode()).hexdigest()
        members[replicates[run.id]].append(run)
    if runs:
        values = [{"id": run.id, "replicate": replicates[run.id]} for run in runs]
        op.get_bind().execute(sa.text("UPDATE runs SET replicate = :replicate WHERE id = :id"), values)
    for replicate, some in members.items():
        succeeded = [run for run in some if run.status == "succeeded"]
        if len(some) > 1 and succeeded:
            replace = "UPDATE runs SET replaced_by = :id WHERE replicate = :replicate AND id < :id"
            execute(replace, id=succeeded[-1].id, replicate=replicate)
        for holder in (run for run in some if run.identity and run.status != "succeeded"):
            for earlier in [run for run in succeeded if run.parent_id == holder.parent_id][-1:]:
                execute("UPDATE runs SET identity = NULL WHERE id = :id", id=holder.id)
                restore = "UPDATE runs SET identity = :identity, changes = changes + 1 WHERE id = :id"
                execute(restore, identity=holder.identity, id=earlier.id)


def execute(statement: str, **values: Any) -> Any:
    return op.get_bind().execute(sa.text(statement), values)
