"""Opening a database: set up on first use, upgraded when old, refused when too new."""

import atexit
import logging
import re
import shutil
import sqlite3
import tempfile
from contextlib import closing, suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import quote

import sqlalchemy as sa

from tracker.errors import TrackerError, UserError
from tracker.files import locked, replacing
from tracker.settings import Settings
from tracker.storage import sqlite_file
from tracker.storage.database import Database

MIGRATIONS = Path(__file__).resolve().parents[2] / "migrations"
_NETWORK_FILE_SYSTEMS = re.compile(r"nfs\d?|cifs|smb3|lustre|gpfs|beegfs|ceph|9p|afs|fuse\.(sshfs|glusterfs)")

log = logging.getLogger(__name__)


def open_database(settings: Settings | None = None) -> Database:
    db = Database(settings or Settings.from_environment())
    if db.is_sqlite and sqlite_file.is_read_only(db.path):
        return _read_only(db)
    if db.is_sqlite:
        _prepare_file(db)
    with db.read() as connection:
        found = checked_revision(db, connection)
    if found == revisions()[-1]:
        return db
    if found and not db.is_sqlite:
        raise TrackerError(
            f"The database at {db} is from an older release. Back it up, stop its workers and run `tracker db upgrade`."
        )
    upgrade(db)
    return db


def as_it_is(settings: Settings) -> Database:
    """Open a database without upgrading it, unless it is read-only and has to be read through a copy."""
    db = Database(settings)
    return _read_only(db) if db.is_sqlite and sqlite_file.is_read_only(db.path) else db


def _read_only(db: Database) -> Database:
    """A file of an earlier release, or one archived with a bare log, is read through a copy that this process makes."""
    with suppress(TrackerError), db.read() as connection:
        if checked_revision(db, connection) == revisions()[-1]:
            return db
    folder = Path(tempfile.mkdtemp(prefix="tracker-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    path = sqlite_file.copy_with_log(db.path, folder)
    copy = Database(db.settings, path)
    with copy.read() as connection:
        checked_revision(copy, connection)
    with closing(Database(replace(db.settings, database_url=sqlite_url(path)))) as writable:
        upgrade(writable, back_up=False)
    log.info("The database at %s is read-only and has to be brought up to date, so a temporary copy is read.", db)
    return copy


def sqlite_url(path: Path) -> str:
    return f"sqlite:///{quote(str(path))}"


def revisions() -> list[str]:
    """Every schema revision, oldest first. Read from file names, since importing Alembic would slow each command."""
    return sorted(path.name.partition("_")[0] for path in (MIGRATIONS / "versions").glob("[0-9]*.py"))


def upgrade(db: Database, back_up: bool = True) -> bool:
    """Bring the schema to the newest revision in one transaction. False if it was there already."""
    from alembic import command
    from alembic.config import Config

    config = Config()
    config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    with db.write(lock="schema") as connection:
        found = checked_revision(db, connection)
        if found == revisions()[-1]:
            return False
        if found and db.is_sqlite and back_up:
            copy = db.path.parent / "backups" / f"{db.path.stem}-{found}-{datetime.now(UTC):%Y%m%d-%H%M%S}.db"
            back_up_sqlite(db, copy)
            log.info("Upgrading the database. A copy of it as it was is in %s", copy)
        config.attributes["connection"] = connection
        command.upgrade(config, "head")
    return True


def back_up_sqlite(db: Database, path: Path) -> None:
    with (
        db.explaining_errors(),
        replacing(path) as draft,
        closing(sqlite_file.connect(db.path)) as source,
        closing(sqlite3.connect(draft)) as copy,
    ):
        source.backup(copy)


def checked_revision(db: Database, connection: sa.Connection) -> str | None:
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


def _prepare_file(db: Database) -> None:
    # A write-ahead log lets readers and a writer overlap, but needs memory shared on one machine.
    wanted = "delete" if _on_network_disk(db.path.resolve()) else "wal"
    try:
        db.path.parent.mkdir(parents=True, exist_ok=True)
        # A change of mode does not wait for a busy database, so processes take turns.
        with locked(db.path.with_name(db.path.name + ".lock")), closing(sqlite_file.connect(db.path)) as connection:
            if not connection.is_snapshot:
                if not db.path.stat().st_size:
                    # So that it can shrink without being rewritten, which a full disk has no room for.
                    connection.execute("PRAGMA auto_vacuum = INCREMENTAL")
                connection.execute(f"PRAGMA journal_mode = {wanted}")
    except (sqlite3.Error, OSError) as error:
        raise TrackerError(f"Cannot open the database at {db}: {error}.") from error
    if not sqlite_file.is_disk_full(db.path):
        sqlite_file.keep_reserve(db.path)


def _on_network_disk(path: Path) -> bool:
    with suppress(OSError):
        mounts = (line.split()[1:3] for line in Path("/proc/mounts").read_text(errors="replace").splitlines())
        holding = {point: kind for point, kind in mounts if path.is_relative_to(point)}
        return bool(holding and _NETWORK_FILE_SYSTEMS.fullmatch(holding[max(holding, key=len)]))
    return False
