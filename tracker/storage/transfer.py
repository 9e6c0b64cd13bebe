"""Backing a database up, and copying a laptop's into a lab's."""

import os
import shutil
import sqlite3
import subprocess
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import sqlalchemy as sa

from tracker.errors import TrackerError, UserError, redact
from tracker.files import replacing
from tracker.runs.lifecycle import QUEUEING, UNFINISHED
from tracker.schema import metadata
from tracker.schema.runs import runs
from tracker.schema.workers import workers
from tracker.storage import store
from tracker.storage.database import Database, bulk_insert


def back_up(db: Database, out: Path | None) -> Path:
    """Write a consistent copy while runs go on: a SQLite file, or an archive for pg_restore."""
    name = f"tracker-{datetime.now(UTC):%Y%m%d-%H%M%S-%f}.{'db' if db.is_sqlite else 'dump'}"
    path = db.settings.home / "backups" / name if out is None else out / name if out.is_dir() else out
    if path.exists():
        raise UserError(f"{path} exists, and a backup replaces nothing. Choose another --out.")
    if db.is_sqlite:
        if not db.path.exists():
            raise UserError(f"There is no database at {db} to back up.")
        store.back_up_sqlite(db, path)
    else:
        _dump(db, path)
    return path


def _dump(db: Database, path: Path) -> None:
    if not shutil.which("pg_dump"):
        raise TrackerError(
            "Backing up PostgreSQL needs pg_dump. Install the PostgreSQL client of the server's version."
        )
    # The password goes in the environment, since any user can read a command line.
    password = db.url.password or db.url.query.get("password")
    url = db.url.set(drivername="postgresql")._replace(password=None).difference_update_query(["password"])
    environment = os.environ | ({"PGPASSWORD": str(password)} if password else {})
    with replacing(path) as draft:
        command = ["pg_dump", "--format=custom", "--no-owner", "--no-password", f"--file={draft}", f"--dbname={url}"]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        if done.returncode:
            raise TrackerError(f"No backup was made. {redact(' '.join(done.stderr.split()))}")


def copy_rows(source: Database, target: Database) -> int:
    """Copy every row in one transaction, keeping ids, and return the number of runs. The source is only read."""
    if not source.is_sqlite:
        raise UserError(
            f"`db copy` copies from SQLite, but the database in use is {source}. Unset TRACKER_DATABASE_URL for it."
        )
    if target.is_sqlite:
        raise UserError("`db copy` takes a postgresql:// URL. For a copy as a file, use `tracker db backup`.")
    if unfinished := source.rows(sa.select(runs.c.id).where(runs.c.status.in_(UNFINISHED)).limit(1)):
        raise UserError(f"Run {unfinished[0].id} has not finished. Wait for it or cancel it, then copy.")
    store.open_database(target.settings).close()
    tables = [table for table in metadata.sorted_tables if table is not workers]
    with closing(sqlite3.connect(source.path)) as reader, target.write(lock=QUEUEING) as writer:
        writer.exec_driver_sql("LOCK TABLE runs, datasets IN EXCLUSIVE MODE")
        if any(writer.execute(sa.select(sa.true()).select_from(table).limit(1)).first() for table in tables):
            raise UserError(f"The database at {target} is not empty, so nothing was copied. Give a new one.")
        reader.execute("BEGIN")
        for table in tables:
            # As SQLite holds them: its text for dates and JSON is what PostgreSQL's COPY reads.
            bulk_insert(writer, table, reader.execute(str(sa.select(table).compile(source.engine))))
            if (serial := table.autoincrement_column) is not None:
                sequence = sa.func.pg_get_serial_sequence(table.name, serial.name)
                writer.execute(sa.select(sa.func.setval(sequence, sa.func.max(serial))))
            writer.exec_driver_sql(f"ANALYZE {table.name}")
        return writer.scalar(sa.select(sa.func.count()).select_from(runs)) or 0
