"""Opening a database: set up on first use, upgraded when old, refused when too new."""

import logging
import re
import sqlite3
from contextlib import closing, suppress
from datetime import UTC, datetime
from pathlib import Path

import sqlalchemy as sa

from tracker.errors import TrackerError, UserError
from tracker.files import locked, replacing
from tracker.settings import Settings
from tracker.storage.database import Database

MIGRATIONS = Path(__file__).resolve().parents[2] / "migrations"
_NETWORK_FILE_SYSTEMS = re.compile(r"nfs\d?|cifs|smb3|lustre|gpfs|beegfs|ceph|9p|afs|fuse\.(sshfs|glusterfs)")

log = logging.getLogger(__name__)


def open_database(settings: Settings | None = None) -> Database:
    db = Database(settings or Settings.from_environment())
    if db.is_sqlite:
        _set_journal_mode(db)
    with db.read() as connection:
        found = _checked_revision(db, connection)
    if found == revisions()[-1]:
        return db
    if found and not db.is_sqlite:
        raise TrackerError(
            f"The database at {db} is from an older release. Back it up, stop its workers and run `tracker db upgrade`."
        )
    upgrade(db)
    return db


def revisions() -> list[str]:
    """Every schema revision, oldest first. Read from file names, since importing Alembic would slow each command."""
    return sorted(path.name.partition("_")[0] for path in (MIGRATIONS / "versions").glob("[0-9]*.py"))


def upgrade(db: Database) -> bool:
    """Bring the schema to the newest revision in one transaction. False if it was there already."""
    from alembic import command
    from alembic.config import Config

    config = Config()
    config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    with db.write(lock="schema") as connection:
        found = _checked_revision(db, connection)
        if found == revisions()[-1]:
            return False
        if found and db.is_sqlite:
            copy = db.path.parent / "backups" / f"{db.path.stem}-{found}-{datetime.now(UTC):%Y%m%d-%H%M%S}.db"
            back_up_sqlite(db, copy)
            log.info("Upgrading the database. A copy of it as it was is in %s", copy)
        config.attributes["connection"] = connection
        command.upgrade(config, "head")
    return True


def back_up_sqlite(db: Database, path: Path) -> None:
    with (
        replacing(path) as draft,
        closing(sqlite3.connect(db.path)) as source,
        closing(sqlite3.connect(draft)) as copy,
    ):
        source.backup(copy)


def _checked_revision(db: Database, connection: sa.Connection) -> str | None:
    # SQLAlchemy's inspector would add a twentieth of a second to every command.
    in_postgresql = "SELECT tablename FROM pg_tables WHERE schemaname = ANY (current_schemas(false))"
    tables = (
        connection.exec_driver_sql("SELECT name FROM sqlite_master" if db.is_sqlite else in_postgresql).scalars().all()
    )
    found = None
    if "alembic_version" in tables:
        found = connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()
    if ("runs" in tables and not found) or "latest_metrics" in tables:
        raise UserError(f"The database at {db} belongs to another program. Give tracker a database of its own.")
    if found and found not in revisions():
        raise TrackerError(
            f"The database at {db} is from a newer release (schema {found}; this one knows up to {revisions()[-1]}). "
            "Upgrade tracker to open it. Nothing was changed."
        )
    return found


def _set_journal_mode(db: Database) -> None:
    # A write-ahead log lets readers and a writer overlap, but needs memory shared on one machine.
    wanted = "delete" if _on_network_disk(db.path) else "wal"
    try:
        db.path.parent.mkdir(parents=True, exist_ok=True)
        # A change of mode does not wait for a busy database, so processes take turns.
        with locked(db.path.with_name(db.path.name + ".lock")), closing(db.engine.raw_connection()) as connection:
            connection.cursor().execute(f"PRAGMA journal_mode = {wanted}")
    except (sqlite3.Error, OSError) as error:
        raise TrackerError(f"Cannot open the database at {db}: {error}.") from error


def _on_network_disk(path: Path) -> bool:
    with suppress(OSError):
        mounts = (line.split()[1:3] for line in Path("/proc/mounts").read_text(errors="replace").splitlines())
        holding = {point: kind for point, kind in mounts if path.is_relative_to(point)}
        return bool(holding and _NETWORK_FILE_SYSTEMS.fullmatch(holding[max(holding, key=len)]))
    return False
