"""Backing a database up, restoring it, and copying a laptop's into a lab's."""

import logging
import os
import shutil
import subprocess
from contextlib import closing, suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from tracker.errors import TrackerError, UserError, redact
from tracker.files import replacing
from tracker.runs.lifecycle import QUEUEING, UNFINISHED
from tracker.schema import metadata
from tracker.schema.columns import Now
from tracker.schema.datasets import datasets
from tracker.schema.runs import runs
from tracker.schema.workers import runners, workers
from tracker.storage import sqlite_file, store
from tracker.storage.database import Database, bulk_insert

log = logging.getLogger(__name__)


def back_up(db: Database, out: Path | None) -> Path:
    """Write a consistent copy while runs go on: a SQLite file, or an archive for pg_restore."""
    name = f"tracker-{datetime.now(UTC):%Y%m%d-%H%M%S-%f}.{'db' if db.is_sqlite else 'dump'}"
    path = db.settings.home.resolve() / "backups" / name if out is None else out / name if out.is_dir() else out
    if path.exists():
        raise UserError(f"{path} exists, and a backup replaces nothing. Choose another --out.")
    if db.is_sqlite:
        if not db.path.exists():
            raise UserError(f"There is no database at {db} to back up.")
        store.back_up_sqlite(db, path)
    else:
        with replacing(path) as draft:
            _run_client(db, "No backup was made.", "pg_dump", "--format=custom", f"--file={draft}")
    return path


def restore(db: Database, backup: Path) -> Path | None:
    """Put a backup in the database's place, whole or not at all. Returns where a SQLite file's old contents went."""
    if not backup.is_file():
        raise UserError(f"There is no file {backup}.")
    if not db.is_sqlite:
        with db.read() as connection:
            if sa.inspect(connection).has_table(runs.name):
                raise UserError(f"The database at {db} is in use already. Restore into a new, empty one.")
        _run_client(db, "Nothing was restored.", "pg_restore", "--single-transaction", str(backup.absolute()))
        return None
    db.check_writable()
    if _has_live_runner(db):
        raise UserError("Runs are going on, so nothing was restored. Wait for them or cancel them.")
    folder = db.path.parent.resolve() / "backups" / f"before-restore-{datetime.now(UTC):%Y%m%d-%H%M%S-%f}"
    with replacing(db.path) as draft:
        with closing(Database(replace(db.settings, database_url=store.sqlite_url(backup)))) as source:
            with source.read() as connection:
                if not store.checked_revision(source, connection):
                    raise UserError(f"{backup} is no backup of a tracker's SQLite database. Nothing was restored.")
            store.back_up_sqlite(source, draft)
        db.close()
        # As they are, since they may be damaged. A log that stayed behind would be applied to the backup.
        return sqlite_file.move_with_log(db.path, folder) if db.path.exists() else None


def _has_live_runner(db: Database) -> bool:
    with suppress(TrackerError):
        return db.path.exists() and bool(db.rows(sa.select(runners).where(runners.c.lease_expires_at > Now())))
    return False


def _run_client(db: Database, outcome: str, program: str, *arguments: str) -> None:
    if not shutil.which(program):
        raise TrackerError(f"This needs {program}. Install the PostgreSQL client of the server's version.")
    # The password goes in the environment, since any user can read a command line.
    password = db.url.password or db.url.query.get("password")
    url = db.url.set(drivername="postgresql")._replace(password=None).difference_update_query(["password"])
    environment = os.environ | ({"PGPASSWORD": str(password)} if password else {})
    command = [program, "--no-owner", "--no-password", f"--dbname={url}", *arguments]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise TrackerError(f"{outcome} {redact(' '.join(done.stderr.split()))}")


def copy_rows(source: Database, target: Database) -> int:
    """Copy every row in one transaction, keeping ids, and return the number of runs. The source is only read.

    A target that an earlier copy has filled is left as it is, so that the command can be run again.
    """
    if not source.is_sqlite:
        raise UserError(
            f"`db copy` copies from SQLite, but the database in use is {source}. Unset TRACKER_DATABASE_URL for it."
        )
    if target.is_sqlite:
        raise UserError("`db copy` takes a postgresql:// URL. For a copy as a file, use `tracker db backup`.")
    if unfinished := source.rows(sa.select(runs.c.id).where(runs.c.status.in_(UNFINISHED)).limit(1)):
        raise UserError(f"Run {unfinished[0].id} has not finished. Wait for it or cancel it, then copy.")
    store.open_database(target.settings).close()
    tables = [table for table in metadata.sorted_tables if table not in (workers, runners)]
    with closing(sqlite_file.connect(source.path)) as reader, target.write(lock=QUEUEING) as writer:
        writer.exec_driver_sql("LOCK TABLE runs, datasets IN EXCLUSIVE MODE")
        reader.execute("BEGIN")

        def rows_of(query: sa.Select[*tuple[Any, ...]]) -> Any:
            # As SQLite holds them: its text for dates and JSON is what PostgreSQL's COPY reads.
            return reader.execute(str(query.compile(source.engine)))

        if any(writer.execute(sa.select(sa.true()).select_from(table).limit(1)).first() for table in tables):
            keys = sa.select(runs.c.id, runs.c.uuid), sa.select(datasets.c.id, datasets.c.sha256)
            held = [set(rows_of(query)) for query in keys]
            if any(held) and held == [set(map(tuple, writer.execute(query))) for query in keys]:
                log.info("The database at %s holds these runs already, so no row was copied again.", target)
                return len(held[0])
            raise UserError(f"The database at {target} is not empty, so nothing was copied. Give a new one.")
        # The highest number that each table has given out, which a deleted row may have had.
        given_out = dict(reader.execute("SELECT name, seq FROM sqlite_sequence"))
        for table in tables:
            bulk_insert(writer, table, rows_of(sa.select(table)))
            if (serial := table.autoincrement_column) is not None:
                sequence = sa.func.pg_get_serial_sequence(table.name, serial.name)
                highest = sa.func.greatest(sa.func.max(serial), given_out.get(table.name) or None)
                writer.execute(sa.select(sa.func.setval(sequence, highest)))
            writer.exec_driver_sql(f"ANALYZE {table.name}")
        return writer.scalar(sa.select(sa.func.count()).select_from(runs)) or 0
