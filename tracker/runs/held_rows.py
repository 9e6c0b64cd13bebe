"""A job's rows until it finishes. They are checked as they are added, and wait on disk."""

import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from math import isfinite
from numbers import Integral, Real
from typing import Any

import sqlalchemy as sa

from tracker.errors import DiskFull, TrackerError, excerpt

# PostgreSQL indexes keys of up to 2,704 bytes, and a key has at most three texts.
MAX_KEY_BYTES = 800
_ROWS_AT_ONCE = 5000

Row = Sequence[Any]


class HeldRows:
    def __init__(self) -> None:
        # A database with no name is a temporary file, which even a kill does not leave behind.
        self._scratch = sqlite3.connect("", isolation_level=None, check_same_thread=False)
        self._scratch.execute("PRAGMA synchronous = OFF")
        self._tables: list[sa.Table] = []

    def add(self, table: sa.Table, rows: Iterable[Row]) -> None:
        """All of them or none."""
        if table not in self._tables:
            names, key = (", ".join(f'"{each.name}"' for each in some) for some in (table.columns, table.primary_key))
            self._scratch.execute(f"CREATE TABLE {table.name} ({names}, PRIMARY KEY ({key})) WITHOUT ROWID")
            self._tables.append(table)
        rows = iter(rows)
        try:
            with self._scratch:
                self._scratch.execute("BEGIN")
                while some := list(islice(rows, _ROWS_AT_ONCE)):
                    self._insert(table, checked_rows(table, some))
        except sqlite3.OperationalError as error:
            raise DiskFull(f"The job's results cannot be held in the temporary folder: {error}. Set TMPDIR.") from error

    def has(self, table: sa.Table, column: str, value: object) -> bool:
        query = f"SELECT 1 FROM {table.name} WHERE {column} = ?"
        return table in self._tables and bool(self._scratch.execute(query, [value]).fetchone())

    def by_table(self) -> Iterator[tuple[sa.Table, Iterator[Row]]]:
        return ((table, self._scratch.execute(f"SELECT * FROM {table.name}")) for table in self._tables)

    def _insert(self, table: sa.Table, rows: list[Row]) -> None:
        before = self._scratch.total_changes
        try:
            self._scratch.executemany(f"INSERT INTO {table.name} VALUES ({', '.join('?' * len(rows[0]))})", rows)
        except sqlite3.IntegrityError:
            row = dict(zip(table.c.keys(), rows[self._scratch.total_changes - before], strict=True))
            key = [f"{each.name} {excerpt(row[each.name])}" for each in table.primary_key if each.name != "run_id"]
            raise TrackerError(f"The job added {', '.join(key)} to its {_title(table)} twice.") from None


def checked_rows(table: sa.Table, rows: Sequence[Row]) -> list[Row]:
    """Return the rows with plain Python values, or refuse what either database would."""
    if not rows:
        return []
    if set(map(len, rows)) != {len(table.columns)}:
        raise TrackerError(f"A row of the job's {_title(table)} needs {len(table.columns) - 1} values.")
    columns = (_checked_column(*each) for each in zip(table.columns, zip(*rows, strict=True), strict=True))
    return list(zip(*columns, strict=True))


def _checked_column(column: sa.Column[Any], values: Sequence[Any]) -> Sequence[Any]:
    if _are_plain(column, values):
        return values
    try:
        return [_checked(column, value) for value in values]
    except ValueError as error:
        raise TrackerError(f"In the job's {_title(column.table)}, the {column.name} {error}.") from None


def _are_plain(column: sa.Column[Any], values: Sequence[Any]) -> bool:
    """The usual case, told without a call for each value."""
    kind = column.type.python_type
    if set(map(type, values)) != {kind}:
        return False
    if kind is str:
        text = "".join(values)
        return (
            text.isascii() and "\0" not in text and (not column.primary_key or max(map(len, values)) <= MAX_KEY_BYTES)
        )
    if kind is int:
        return bool(max(map(abs, values)) < _bound(column))
    return kind is not float or isfinite(sum(values))


def _checked(column: sa.Column[Any], value: Any) -> Any:
    kind = column.type.python_type
    value = value.item() if hasattr(value, "item") and getattr(value, "ndim", 0) == 0 else value
    if value is None and column.nullable:
        return None
    if kind is str and isinstance(value, str | int):
        return _checked_text(str(value), column.primary_key)
    if kind is int and isinstance(value, Integral) and abs(int(value)) < _bound(column):
        return int(value)
    if kind is float and isinstance(value, Real) and isfinite(value):
        return float(value)
    if kind is bytes and isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    wanted = {str: "text", int: f"a whole number under {_bound(column):,}", float: "a finite number", bytes: "bytes"}
    raise ValueError(f"is {excerpt(value)}, but it must be {wanted[kind]}")


def _checked_text(text: str, is_key: bool) -> str:
    encoded = text.encode(errors="replace")
    if "\0" in text or encoded.decode() != text:
        raise ValueError(f"{excerpt(text)} holds a NUL or half a surrogate pair, which is not text")
    if is_key and len(encoded) > MAX_KEY_BYTES:
        raise ValueError(f"{excerpt(text)} takes {len(encoded):,} bytes, and at most {MAX_KEY_BYTES} are stored")
    return text


def _bound(column: sa.Column[Any]) -> int:
    return 1 << (
        63 if isinstance(column.type, sa.BigInteger) else 15 if isinstance(column.type, sa.SmallInteger) else 31
    )


def _title(table: sa.Table) -> str:
    return table.name.removeprefix("stored_").removeprefix("run_").replace("_", " ")
