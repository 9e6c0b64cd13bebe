"""The SQLite file where it is awkward: moved while open, not ours to write, or on a full disk."""

import os
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

BUSY_SECONDS = 600
# Even deleting needs room, for its log. So this much is held back in a file beside the database.
RESERVE_BYTES = 2 << 20
_CANNOT_WRITE = (sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_READONLY, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_FULL)
_PAGE_BYTES = 4096


class Connection(sqlite3.Connection):
    # Where the file was when it was opened.
    opened_at: Path
    # It reads the file without locks, and would miss later changes.
    is_snapshot: bool


def connect(path: Path, mode: str = "rwc", timeout: float = BUSY_SECONDS) -> Connection:
    """Open the file, or a snapshot of it if the side files of a write-ahead log cannot be made."""
    real = path.resolve()
    # Side files that a reader made would lock the owner out.
    if os.access(real.parent, os.W_OK) and is_read_only(real) and not _side_file(real, "-wal").exists():
        return _open(real, "ro", timeout, is_snapshot=True)
    try:
        return _open(real, mode, timeout, is_snapshot=False)
    except sqlite3.OperationalError as error:
        if path.resolve() != real:
            return connect(path, mode, timeout)
        if not (cannot_write(error) and real.is_file()) or log_bytes(real):
            raise
    return _open(real, "ro", timeout, is_snapshot=True)


def is_read_only(path: Path) -> bool:
    return path.exists() and not (os.access(path, os.W_OK) and os.access(path.parent, os.W_OK))


def cannot_write(error: BaseException | None) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF in _CANNOT_WRITE


def is_disk_full(path: Path) -> bool:
    with suppress(OSError):
        return shutil.disk_usage(path.parent).free < RESERVE_BYTES
    return False


def log_bytes(path: Path) -> int:
    with suppress(OSError):
        return _side_file(path, "-wal").stat().st_size
    return 0


def empty_log(path: Path, timeout: float) -> None:
    """Give back the room of the write-ahead log, unless somebody is reading from it."""
    with spare_room(path), suppress(sqlite3.Error), closing(connect(path, timeout=timeout)) as connection:
        connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")


def give_back_pages(path: Path) -> None:
    """Shrink the file by its unused pages, in steps that need no more room than there is."""
    with closing(connect(path)) as connection:
        is_incremental = connection.execute("PRAGMA auto_vacuum").fetchone() == (2,)
        while is_incremental and connection.execute("PRAGMA freelist_count").fetchone()[0]:
            empty_log(path, timeout=1)
            pages = min(25_000, max(16, shutil.disk_usage(path.parent).free // _PAGE_BYTES // 4))
            connection.executescript(f"PRAGMA incremental_vacuum({pages})")
    empty_log(path, timeout=1)


def copy_with_log(path: Path, folder: Path) -> Path:
    for suffix in ("", "-wal"):
        with suppress(FileNotFoundError):
            shutil.copyfile(_side_file(path, suffix), _side_file(folder / path.name, suffix))
    return folder / path.name


def move_with_log(path: Path, folder: Path) -> Path:
    folder.mkdir(parents=True)
    for suffix in ("-shm", "-wal", "-journal", ""):
        with suppress(FileNotFoundError):
            _side_file(path, suffix).rename(_side_file(folder / path.name, suffix))
    return folder / path.name


def keep_reserve(path: Path) -> None:
    reserve = _side_file(path, ".reserve")
    with suppress(OSError):
        if (reserve.stat().st_size if reserve.exists() else 0) < RESERVE_BYTES:
            # Not zeros, which some file systems store in no room at all.
            reserve.write_bytes(os.urandom(RESERVE_BYTES))


@contextmanager
def spare_room(path: Path) -> Iterator[None]:
    """On a full disk, the reserve's room is free until the block ends."""
    reserve = _side_file(path, ".reserve")
    if not (is_disk_full(path) and reserve.exists()):
        yield
        return
    with suppress(OSError):
        reserve.unlink()
    try:
        yield
    finally:
        keep_reserve(path)


def _open(path: Path, mode: str, timeout: float, is_snapshot: bool) -> Connection:
    uri = f"{path.as_uri()}?mode={mode}&immutable={int(is_snapshot)}"
    # Transactions are begun by hand, so that a writer takes its lock before it reads.
    connection = sqlite3.connect(
        uri, timeout, isolation_level=None, check_same_thread=False, factory=Connection, uri=True
    )
    connection.opened_at, connection.is_snapshot = path, is_snapshot
    try:
        # The first read opens the side files. Some builds overwrite deleted rows, which takes as much room as they do.
        connection.executescript("PRAGMA schema_version; PRAGMA foreign_keys = ON; PRAGMA secure_delete = OFF")
    except sqlite3.Error:
        connection.close()
        raise
    return connection


def _side_file(path: Path, suffix: str) -> Path:
    return path.with_name(path.name + suffix)
