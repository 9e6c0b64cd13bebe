"""Files that reach other machines through the database."""

import sqlalchemy as sa

from tracker.schema.columns import TEXT, metadata

stored_files = sa.Table(
    "stored_files",
    metadata,
    sa.Column("name", TEXT, primary_key=True),
    sa.Column("part", sa.Integer, primary_key=True),
    sa.Column("content", sa.LargeBinary, nullable=False),
)

# The MLflow experiment under which a model or a checkpoint was uploaded. Earlier releases put them under none.
uploads = sa.Table(
    "uploads",
    metadata,
    sa.Column("location", TEXT, primary_key=True),
    sa.Column("experiment_id", TEXT, nullable=False),
)
