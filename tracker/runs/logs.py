"""A run's log: what its process printed, and what became of it."""

from collections.abc import Sequence

import sqlalchemy as sa

from tracker.errors import redact
from tracker.schema.columns import Now
from tracker.schema.runs import run_logs
from tracker.storage.database import Database


def append_log(connection: sa.Connection, run_ids: Sequence[int], text: str) -> None:
    if run_ids:
        entry = run_logs.insert().values(created_at=Now(), text=redact(text).replace("\0", "\\0"))
        connection.execute(entry, [{"run_id": run_id} for run_id in run_ids])


def append_log_once(db: Database, run_id: int, text: str) -> bool:
    if db.rows(sa.select(run_logs.c.id).where(run_logs.c.run_id == run_id, run_logs.c.text == text)):
        return False
    with db.write() as connection:
        append_log(connection, [run_id], text)
    return True


def read_log(db: Database, run_id: int, after: int = 0) -> list[tuple[int, str]]:
    """Entries as (id, one or more lines), from the one that follows the id `after`."""
    entries = sa.select(run_logs.c.id, run_logs.c.text).where(run_logs.c.run_id == run_id, run_logs.c.id > after)
    return [(row.id, row.text) for row in db.rows(entries.order_by(run_logs.c.id))]
