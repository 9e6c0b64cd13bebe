"""Alembic's entry point, for both `tracker` and the `alembic` command."""

from alembic import context
from sqlalchemy import Connection

from tracker.schema import metadata
from tracker.settings import Settings
from tracker.storage.database import Database


def migrate(connection: Connection) -> None:
    context.configure(connection=connection, target_metadata=metadata, render_as_batch=True, transactional_ddl=True)
    context.run_migrations()


if given := context.config.attributes.get("connection"):
    migrate(given)
else:
    with Database(Settings.from_environment()).write(lock="schema") as opened:
        migrate(opened)
