"""Sweeps, groups of examples, predictions without a score, and what MLflow's copy has to follow."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"

TEXT = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
BIG_ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.add_column("runs", sa.Column("sweep", TEXT))
    for column in ("sweep", "setting"):
        op.create_index(f"ix_runs_{column}", "runs", [column])
    op.create_table(
        "stored_groups",
        sa.Column("example_id", BIG_ID, autoincrement=False, nullable=False),
        sa.Column("name", TEXT, nullable=False),
        sa.PrimaryKeyConstraint("example_id", name="pk_stored_groups"),
    )
    op.create_table(
        "mlflow_parents",
        sa.Column("family", TEXT, nullable=False),
        sa.Column("mlflow_run_id", TEXT),
        sa.PrimaryKeyConstraint("family", name="pk_mlflow_parents"),
    )
    op.create_table(
        "mlflow_removals",
        *(sa.Column(name, TEXT, nullable=False) for name in ("uuid", "experiment")),
        sa.Column("copy_error", TEXT),
        sa.PrimaryKeyConstraint("uuid", name="pk_mlflow_removals"),
    )
    allow_missing_scores()


def allow_missing_scores() -> None:
    """SQLite alters a column by copying its table, which the view over it must not see."""
    connection = op.get_bind()
    if connection.dialect.name != "sqlite":
        op.alter_column("stored_scores", "score", nullable=True)
        return
    view = sa.inspect(connection).get_view_definition("example_scores")
    op.execute("DROP VIEW example_scores")
    with op.batch_alter_table("stored_scores", table_kwargs={"sqlite_with_rowid": False}) as table:
        table.alter_column("score", nullable=True)
    op.execute(view)
