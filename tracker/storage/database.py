"""Connections and transactions, alike on SQLite and PostgreSQL."""

import re
import sqlite3
import zlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import chain, islice
from operator import itemgetter
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from sqlalchemy.exc import ArgumentError, DBAPIError, DisconnectionError, OperationalError

from tracker.errors import HOW_TO_MAKE_ROOM, DiskFull, TrackerError, Unreachable, UserError, first_line, redact
from tracker.settings import Settings, check_writable
from tracker.storage import sqlite_file

_LONGEST_LOG_BYTES = 32 << 20
_POSTGRESQL_CONNECT_SECONDS = 5
_ROWS_A_STATEMENT = 100
# Connection faults, shutdowns, too many connections, and the end of an idle transaction.
_PASSING_SQLSTATES = ("08", "57P", "53300", "25P03")
_DISK_FULL_SQLSTATE = "53100"
# What PostgreSQL and PgBouncer answer to a wrong URL. The driver gives no code for a refused connection.
_REFUSED = re.compile(
    r"authentication failed|no password supplied|no pg_hba\.conf entry|(database|role) \S+ does not exist"
    r"|no such (database|user)|not permitted to log in|permission denied for database|unsupported startup parameter"
    r"|in statement pooling mode|invalid connection option|certificate verify failed|does not match host name"
)


class Database:
    """A database and the settings that led to it. `open_database` gives one whose schema is current."""

    def __init__(self, settings: Settings, private_copy: Path | None = None) -> None:
        """`private_copy` is read in place of a read-only SQLite file that cannot be opened where it is."""
        self.settings = settings
        self._named = _url(settings)
        self.url = self._named.set(database=str(private_copy)) if private_copy else self._named
        self.is_sqlite = self.url.get_backend_name() == "sqlite"
        self.engine = _sqlite_engine(self.url) if self.is_sqlite else _postgresql_engine(self.url)

    def __str__(self) -> str:
        return redact(str(self._named.database if self.is_sqlite else self.url.set(drivername="postgresql")))

    @property
    def path(self) -> Path:
        """The SQLite file."""
        return Path(str(self.url.database))

    def read(self) -> AbstractContextManager[sa.Connection]:
        return self._transaction("BEGIN")

    @contextmanager
    def write(self, lock: str | None = None) -> Iterator[sa.Connection]:
        """A transaction that writes. Those that name the same `lock` run one after the other."""
        self.check_writable()
        try:
            with self._transaction("BEGIN IMMEDIATE") as connection:
                if not self.is_sqlite:
                    # A frozen process keeps its locks until the server ends its transaction. A pooler would refuse
                    # this for the whole session.
                    patience = max(int(self.settings.lease_seconds * 1000), 5000)
                    connection.exec_driver_sql(f"SET LOCAL idle_in_transaction_session_timeout = {patience}")
                if lock:
                    self.take_lock(connection, lock)
                yield connection
        finally:
            if self.is_sqlite and sqlite_file.log_bytes(self.path) > _LONGEST_LOG_BYTES:
                sqlite_file.empty_log(self.path, timeout=0)

    def check_writable(self) -> None:
        if self.is_sqlite and (path := Path(str(self._named.database))).exists():
            check_writable(path.parent)
            check_writable(path)

    def spare_room(self) -> AbstractContextManager[None]:
        """For the few writes that have to work on a full disk."""
        return sqlite_file.spare_room(self.path) if self.is_sqlite else nullcontext()

    def take_lock(self, connection: sa.Connection, name: str) -> None:
        """Until the writing transaction ends. SQLite has one writer at a time anyway."""
        if not self.is_sqlite:
            connection.execute(sa.select(sa.func.pg_advisory_xact_lock(zlib.crc32(name.encode()))))

    def rows(self, query: sa.Executable) -> Sequence[sa.Row[*tuple[Any, ...]]]:
        with self.read() as connection:
            return connection.execute(query).all()

    def plain_rows(self, query: sa.Select[*tuple[Any, ...]]) -> Sequence[Any]:
        """For many rows of numbers and text. They come as the driver gives them, which takes half the time."""
        with self.read() as connection:
            return connection.execute(query).cursor.fetchall()

    def columns(self, query: sa.Select[*tuple[Any, ...]]) -> list[tuple[Any, ...]]:
        rows = self.plain_rows(query)
        return [tuple(map(itemgetter(place), rows)) for place in range(len(query.selected_columns))]

    def close(self) -> None:
        self.engine.dispose()

    @contextmanager
    def explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except (DBAPIError, sqlite3.Error) as error:
            original = getattr(error, "orig", None) or error
            cause = first_line(original).rstrip(".")
            if self._is_full(original):
                if self.is_sqlite:
                    sqlite_file.empty_log(self.path, timeout=2)
                raise DiskFull(f"The disk of the database at {self} is full. {HOW_TO_MAKE_ROOM}") from None
            if not self.is_sqlite and isinstance(error, DBAPIError):
                if _REFUSED.search(cause):
                    raise TrackerError(
                        f"The database at {self} refuses the connection: {cause}. Correct TRACKER_DATABASE_URL."
                    ) from None
                if _may_pass(error):
                    raise Unreachable(
                        f"Cannot reach the database at {self}: {cause}. Check the server and TRACKER_DATABASE_URL."
                    ) from None
            raise TrackerError(f"The database at {self} failed: {cause}.") from error

    def _is_full(self, error: BaseException) -> bool:
        if self.is_sqlite:
            is_plain = getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL
            return is_plain or (sqlite_file.cannot_write(error) and sqlite_file.is_disk_full(self.path))
        return getattr(error, "sqlstate", None) == _DISK_FULL_SQLSTATE

    @contextmanager
    def _transaction(self, sqlite_begin: str) -> Iterator[sa.Connection]:
        with self.explaining_errors(), self.engine.begin() as connection:
            if self.is_sqlite:
                connection.exec_driver_sql(sqlite_begin)
            yield connection


def bulk_insert(
    connection: sa.Connection, table: sa.Table, rows: Iterable[Sequence[object]], without: Collection[str] = ()
) -> None:
    """Stream rows, given in the order of the table's columns, by the fastest route that the database has."""
    given = [column for column in table.columns if column.name not in without]
    columns = ", ".join(f'"{column.name}"' for column in given)
    cursor: Any = connection.connection.cursor()
    driver_error = connection.dialect.loaded_dbapi.Error
    try:
        if connection.dialect.name == "sqlite":
            holds_files = any(isinstance(column.type, sa.LargeBinary) for column in given)
            insert, marks = f"INSERT INTO {table.name} ({columns}) VALUES", f"({', '.join('?' * len(given))})"
            rows = iter(rows)
            while some := list(islice(rows, 1 if holds_files else _ROWS_A_STATEMENT)):
                if set(map(len, some)) != {len(given)}:
                    raise ValueError(f"A row of {table.name} needs {len(given)} values.")
                cursor.execute(f"{insert} {', '.join([marks] * len(some))}", list(chain.from_iterable(some)))
        else:
            with cursor.copy(f"COPY {table.name} ({columns}) FROM STDIN") as copy:
                for row in rows:
                    copy.write_row(row)
    except driver_error as error:
        raise DBAPIError.instance(None, None, error, driver_error, dialect=connection.dialect) from error
    finally:
        cursor.close()


def refresh_statistics(db: Database, tables: Collection[sa.Table]) -> None:
    """PostgreSQL plans joins badly until it has counted new rows, and by itself it overlooks small tables."""
    if tables and not db.is_sqlite:
        with db.write() as connection:
            connection.exec_driver_sql(f"ANALYZE (SKIP_LOCKED) {', '.join(sorted(table.name for table in tables))}")


def _may_pass(error: DBAPIError) -> bool:
    sqlstate = getattr(error.orig, "sqlstate", None)
    if sqlstate is None:
        return error.connection_invalidated or isinstance(error, OperationalError)
    return bool(sqlstate.startswith(_PASSING_SQLSTATES))


def _url(settings: Settings) -> sa.URL:
    if not settings.database_url:
        return sa.URL.create("sqlite", database=str(settings.home / "tracker.db"))
    advice = "Use postgresql://USER:PASSWORD@HOST/DATABASE (with @ in a password written %40) or sqlite:///PATH."
    try:
        url = sa.make_url(settings.database_url)
    except (ArgumentError, ValueError):
        raise UserError(f"The database URL (TRACKER_DATABASE_URL) cannot be read. {advice}") from None
    if url.get_backend_name() in ("postgresql", "postgres") and "@" not in (url.host or ""):
        return url.set(drivername="postgresql+psycopg")
    if url.get_backend_name() == "sqlite" and url.database not in (None, "", ":memory:"):
        return sa.URL.create("sqlite", database=str(Path(str(url.database)).expanduser().resolve()))
    raise UserError(f"The database URL (TRACKER_DATABASE_URL) names neither PostgreSQL nor a SQLite file. {advice}")


def _sqlite_engine(url: sa.URL) -> sa.Engine:
    path = Path(str(url.database))
    engine = sa.create_engine(url, creator=lambda: sqlite_file.connect(path), hide_parameters=True)

    @sa.event.listens_for(engine, "checkout")
    def renew_if_stale(connection: sqlite_file.Connection, record: Any, _proxy: object) -> None:
        if record.info.get("used") and (connection.is_snapshot or connection.opened_at != path.resolve()):
            raise DisconnectionError
        record.info["used"] = True

    return engine


def _postgresql_engine(url: sa.URL) -> sa.Engine:
    defaults = {
        "connect_timeout": str(_POSTGRESQL_CONNECT_SECONDS),
        "client_encoding": "utf8",
        "keepalives_idle": "20",
        "keepalives_interval": "5",
        "tcp_user_timeout": "60000",
    }
    # Behind a pooler each transaction may get another session, which lacks what was prepared in the last.
    unprepared = {"prepare_threshold": None}
    return sa.create_engine(
        url.set(query={**defaults, **url.query}),
        connect_args=unprepared,
        pool_pre_ping=True,
        pool_size=2,
        hide_parameters=True,
    )
