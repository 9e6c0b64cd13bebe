"""Column types, and the database's own clock."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any

import sqlalchemy as sa
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement

metadata = sa.MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
        "ix": "ix_%(table_name)s_%(column_0_N_name)s",
    }
)

# Byte order, as in SQLite, so that ORDER BY gives the same answer on both databases.
TEXT = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
# SQLite numbers rows by itself only in a column typed INTEGER, which is 64 bits wide there.
BIG_ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def run_key() -> sa.Column[int]:
    return sa.Column("run_id", sa.ForeignKey("runs.id", ondelete="CASCADE"), primary_key=True)


def one_of(column: sa.ColumnElement[Any], values: Iterable[object]) -> sa.ColumnElement[bool]:
    """IN, for a list of any length: a statement takes only 65,535 parameters in PostgreSQL, and 32,766 in SQLite."""
    return column.in_(sa.bindparam(None, list(values), column.type, expanding=True, literal_execute=True))


class Now(FunctionElement[datetime]):
    """UTC on the database's clock, plus some seconds: the machines of a lab disagree about the time."""

    type = sa.DateTime()
    inherit_cache = True

    def __init__(self, seconds: float = 0.0) -> None:
        super().__init__(sa.literal(float(seconds)))


@compiles(Now, "sqlite")
def _sqlite_now(element: Now, compiler: SQLCompiler, **options: Any) -> str:
    seconds = compiler.process(element.clauses, **options)
    return f"strftime('%Y-%m-%d %H:%M:%f000', 'now', printf('%f seconds', {seconds}))"


@compiles(Now, "postgresql")
def _postgresql_now(element: Now, compiler: SQLCompiler, **options: Any) -> str:
    seconds = compiler.process(element.clauses, **options)
    return f"(timezone('UTC', clock_timestamp()) + make_interval(secs => {seconds}))"
