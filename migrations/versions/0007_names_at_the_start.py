"""A name's count of pieces at the start of a sentence."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.add_column("stored_names", sa.Column("pieces_at_start", sa.Integer))
    op.execute("DROP VIEW name_pools")
    op.execute(
        "CREATE VIEW name_pools AS SELECT run_id, name, name_group, pieces, neutral_margin, pieces_at_start "
        "FROM stored_names"
    )
