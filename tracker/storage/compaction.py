"""Giving the room of deleted rows back to the disk."""

import logging
import shutil
import sqlite3
from contextlib import closing

import sqlalchemy as sa

from tracker.errors import DiskFull
from tracker.schema import metadata
from tracker.schema.runs import runs
from tracker.storage import sqlite_file
from tracker.storage.database import Database

_FIRST_BATCH, _LARGEST_BATCH = 200, 100_000
_BUSY = "Runs are going on, so the database was not rewritten. Compact it again when they have ended."

log = logging.getLogger(__name__)


def size_of(db: Database) -> int:
    if db.is_sqlite:
        return db.path.stat().st_size + sqlite_file.log_bytes(db.path)
    return int(db.rows(sa.select(sa.func.pg_database_size(sa.func.current_database())))[0][0])


def compact(db: Database) -> None:
    """Rewriting holds up every write, and so waits for a time when nothing runs."""
    db.check_writable()
    is_busy = bool(db.rows(sa.select(runs.c.id).where(runs.c.status == "running").limit(1)))
    if is_busy:
        log.info(_BUSY)
    with db.explaining_errors():
        if not db.is_sqlite:
            with db.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
                connection.exec_driver_sql(f"VACUUM (FULL {not is_busy}, ANALYZE) {', '.join(metadata.tables)}")
            return
        sqlite_file.give_back_pages(db.path)
        if not is_busy:
            _rewrite(db)


def delete_in_batches(db: Database, table: sa.Table, which: sa.ColumnElement[bool]) -> None:
    """For a full disk: each batch is a transaction of its own, as large as there is room for."""
    size, key = _FIRST_BATCH, list(table.primary_key)
    while db.rows(sa.select(*key).where(which).limit(1)):
        try:
            with db.write() as connection:
                connection.execute(table.delete().where(sa.tuple_(*key).in_(sa.select(*key).where(which).limit(size))))
            size = min(2 * size, _LARGEST_BATCH)
        except DiskFull:
            if not (size := size // 4):
                raise
        if db.is_sqlite:
            with db.explaining_errors():
                sqlite_file.give_back_pages(db.path)


def _rewrite(db: Database) -> None:
    """It also lets a file that an earlier release made give back pages from now on."""
    with closing(sqlite_file.connect(db.path)) as connection:
        pages, unused, page_bytes = (
            connection.execute(f"PRAGMA {name}").fetchone()[0] for name in ("page_count", "freelist_count", "page_size")
        )
        needed = (pages - unused) * page_bytes
        try:
            if shutil.disk_usage(db.path.parent).free > needed:
                connection.executescript("PRAGMA auto_vacuum = INCREMENTAL; VACUUM")
                return
        except sqlite3.OperationalError as error:
            if not sqlite_file.cannot_write(error):
                raise
        finally:
            sqlite_file.empty_log(db.path, timeout=5)
    if unused:
        raise DiskFull(f"Shrinking this database needs {needed / 1e6:,.0f} MB free, there and in the temporary folder.")
