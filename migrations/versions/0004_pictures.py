"""Captioned pictures, and those that a decoder drew."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

TEXT = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
BIG_ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")

VIEWS = {
    "captions": """
        SELECT d.name AS dataset, d.version, e.split, e.example, e.text AS caption, p.colour, p.object
        FROM stored_pictures p
        JOIN stored_examples e ON e.id = p.example_id
        JOIN datasets d ON d.id = e.dataset_id
    """,
    "images": """
        SELECT i.run_id, i.split, i.caption, i.colour, i.object, i.artifact, i.mse, i.ssim, i.delta_e, i.lightness,
            i.chroma, i.colour_correct, i.object_correct, i.nearest_colour, i.nearest_object, i.word, i.seen, e.example
        FROM stored_images i
        LEFT JOIN stored_examples e ON e.id = i.example_id
    """,
}


def upgrade() -> None:
    op.create_table(
        "stored_pictures",
        sa.Column("example_id", BIG_ID, autoincrement=False, nullable=False),
        *(sa.Column(name, TEXT, nullable=False) for name in ("colour", "object", "sha256")),
        sa.Column("png", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("example_id", name="pk_stored_pictures"),
    )
    _create_of_runs(
        "stored_images",
        *(sa.Column(name, TEXT, nullable=False) for name in ("split", "caption", "artifact")),
        sa.Column("example_id", sa.BigInteger()),
        *(sa.Column(name, TEXT) for name in ("colour", "object", "word")),
        sa.Column("seen", sa.Integer(), nullable=False),
        *(sa.Column(name, sa.Double()) for name in ("mse", "ssim", "delta_e", "lightness", "chroma")),
        *(sa.Column(name, TEXT) for name in ("nearest_colour", "nearest_object")),
        *(sa.Column(name, sa.Integer()) for name in ("colour_correct", "object_correct")),
    )
    _create_of_runs(
        "caption_map",
        sa.Column("caption", TEXT, nullable=False),
        sa.Column("cluster", sa.Integer(), nullable=False),
        *(sa.Column(name, sa.Double(), nullable=False) for name in ("x", "y")),
    )
    for name, query in VIEWS.items():
        op.execute(f"CREATE VIEW {name} AS {query}")


def _create_of_runs(table: str, *columns: sa.schema.SchemaItem) -> None:
    op.create_table(
        table,
        *(sa.Column(name, sa.Integer(), nullable=False) for name in ("run_id", "position")),
        *columns,
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name=f"fk_{table}_run_id", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("run_id", "position", name=f"pk_{table}"),
    )
