"""A user's own SQL: streamed, and unable to change or write anything."""

import re
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

import sqlalchemy as sa

from tracker.errors import UserError, first_line, suggest
from tracker.storage import dialect, sqlite_file
from tracker.storage.database import Database

Result = tuple[list[str], Iterable[Sequence[Any]]]

_READ_ONLY = "`tracker sql` only reads: give it one SELECT."
_SQLITE_READS = {sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE}
_SQLITE_PRAGMAS = {"table_info", "table_xinfo", "table_list", "index_list", "index_info", "foreign_key_list"}
_HARMLESS_VOLATILE = re.compile(r"random(_normal)?|gen_random_uuid|clock_timestamp|timeofday|pg_sleep|pg_\w+_size")
_UNKNOWN_NAME = re.compile(r'no such (table|column): (.+)|(relation|column) "?([^"]+?)"? does not exist')
_EXPLAIN = re.compile(r"\s*explain\b", re.IGNORECASE)
_ROWS_A_FETCH = 5000


@contextmanager
def read_only_query(db: Database, query: str) -> Iterator[Result]:
    """Give the column names and the rows, which can be read until the block ends."""
    if not query.strip(" \t\r\n;"):
        raise UserError('The query is empty. Try: tracker sql "select * from runs"')
    with (_on_sqlite if db.is_sqlite else _on_postgresql)(db, query) as result:
        yield result


@contextmanager
def _on_sqlite(db: Database, query: str) -> Iterator[Result]:
    refused = False
    faults: list[Exception] = []

    # Read-only mode alone would still let ATTACH and VACUUM INTO write files.
    def authorise(action: int, subject: str | None, *_: object) -> int:
        nonlocal refused
        if action in _SQLITE_READS or (action == sqlite3.SQLITE_PRAGMA and str(subject).lower() in _SQLITE_PRAGMAS):
            return sqlite3.SQLITE_OK
        # SQLite asks this of itself when a query first uses a table-valued function such as json_each.
        if action == sqlite3.SQLITE_UPDATE and subject == "sqlite_master":
            return sqlite3.SQLITE_IGNORE
        refused = True
        return sqlite3.SQLITE_DENY

    with db.explaining_errors(), closing(sqlite_file.connect(db.path, "ro", timeout=60)) as reader:
        dialect.extend_sqlite(reader, query, faults)
        reader.set_authorizer(authorise)
        # Gives Python a turn during a long query, so that Ctrl-C ends it.
        reader.set_progress_handler(lambda: 0, 1_000_000)
        try:
            if (strict := dialect.with_strict_names(query)) != query:
                # Compiled only. It cannot be run instead, since its columns would get other names.
                reader.execute(strict if _EXPLAIN.match(strict) else f"EXPLAIN {strict}")
            cursor = reader.execute(dialect.for_sqlite(query))
            if cursor.description is None:
                raise UserError(_READ_ONLY)
            yield [dialect.as_written(column[0]) for column in cursor.description], cursor
        except sqlite3.Error as error:
            if error.args == ("interrupted",):
                raise KeyboardInterrupt from None
            raise UserError(_READ_ONLY) if refused else _explained(db, query, faults[0] if faults else error) from None


@contextmanager
def _on_postgresql(db: Database, query: str) -> Iterator[Result]:
    import psycopg

    with db.read() as connection:
        connection.exec_driver_sql("SET TRANSACTION READ ONLY")
        # The rows may go to a pager that a person reads slowly.
        connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 0")
        connection.exec_driver_sql("SET LOCAL cursor_tuple_fraction = 1")
        _refuse_side_effects(connection, query)
        driver: Any = connection.connection.driver_connection
        try:
            # A server-side cursor streams, and admits nothing but a single SELECT.
            with driver.cursor(name="users_query") as cursor:
                cursor.itersize = _ROWS_A_FETCH
                cursor.execute(dialect.for_postgresql(query))
                yield [column.name for column in cursor.description or ()], cursor
        except psycopg.Error as error:
            if isinstance(error, psycopg.OperationalError) and driver.closed:
                raise sa.exc.OperationalError(None, None, error) from None
            raise _explained(db, query, error) from None
        finally:
            connection.rollback()


def _refuse_side_effects(connection: sa.Connection, query: str) -> None:
    """A read-only transaction still runs functions that write files or end sessions. All of those are volatile."""
    volatile = connection.exec_driver_sql(
        "SELECT DISTINCT lower(proname) FROM pg_proc "
        "WHERE provolatile = 'v' AND NOT 'internal'::regtype = ANY (proargtypes)"
    ).scalars()
    words = set(re.findall(r"[^\W\d][\w$]*", query.lower()))
    if named := sorted(name for name in volatile if name in words and not _HARMLESS_VOLATILE.fullmatch(name)):
        raise UserError(f"The function {named[0]} can change things. {_READ_ONLY}")
    if 'u&"' in query.lower():
        raise UserError('Write names plainly, not as U&"...".')


def _explained(db: Database, query: str, error: Exception) -> UserError:
    cause = first_line(error).rstrip(".")
    unknown = _UNKNOWN_NAME.search(cause)
    if not unknown:
        return UserError(f"The query failed: {cause}. {_READ_ONLY}")
    kind, name = (group for group in unknown.groups() if group)
    with db.read() as connection:
        inspector = sa.inspect(connection)
        names = inspector.get_table_names() + inspector.get_view_names()
        if kind == "column":
            names = list({column["name"] for table in names for column in inspector.get_columns(table)})
    if (name := name.rpartition(".")[2]) in names:
        return UserError(f"The query failed: {cause}. It is in another table: see docs/sql.md.")
    quotes = " Double quotes name a column, and text goes in single ones." if f'"{name}"' in query else ""
    return UserError(f"The query failed: {cause}. {suggest(name, names)}{quotes if kind == 'column' else ''}")
