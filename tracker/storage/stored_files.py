"""Files kept in the database, in parts, so that none has to fit in memory. A file never changes once it is stored."""

import hashlib
from collections.abc import Iterator
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import IO

import sqlalchemy as sa

from tracker.schema.files import stored_files
from tracker.storage.database import Database

PART_BYTES = 8 << 20


def names_under(db: Database, name: str) -> list[str]:
    """The file of this name, or those in the folder of this name."""
    query = sa.select(stored_files.c.name).where(at_or_under(stored_files.c.name, name), stored_files.c.part == 0)
    return [row.name for row in db.rows(query.order_by(stored_files.c.name))]


def put(db: Database, files: dict[str, Path | bytes]) -> None:
    """Store all of them or none. Those already there are left alone."""
    with db.write(lock=f"file {min(files)}") as connection:
        for name, source in files.items():
            if connection.scalar(sa.select(stored_files.c.name).where(stored_files.c.name == name).limit(1)):
                continue
            with BytesIO(source) if isinstance(source, bytes) else source.open("rb") as file:
                for part, content in enumerate(_parts_of(file)):
                    connection.execute(stored_files.insert(), {"name": name, "part": part, "content": content})


def parts(db: Database, name: str) -> Iterator[bytes]:
    of_file = sa.select(stored_files.c.part).where(stored_files.c.name == name).order_by(stored_files.c.part)
    for (part,) in db.rows(of_file):
        # None is left if the file was removed meanwhile.
        content = of_file.with_only_columns(stored_files.c.content).where(stored_files.c.part == part)
        yield from (row.content for row in db.rows(content))


def write_out(db: Database, name: str, path: Path) -> None:
    with path.open("wb") as file:
        file.writelines(parts(db, name))


def remove(db: Database, name: str) -> None:
    if names_under(db, name):
        with db.write() as connection:
            connection.execute(stored_files.delete().where(at_or_under(stored_files.c.name, name)))


def store_input(db: Database, content: bytes) -> str:
    """Carry a small input file to workers, under its sha256."""
    sha256 = hashlib.sha256(content).hexdigest()
    put(db, {f"inputs/{sha256}": content})
    return sha256


def load_input(db: Database, sha256: str) -> bytes | None:
    found = list(parts(db, f"inputs/{sha256}"))
    return b"".join(found) if found else None


def _parts_of(file: IO[bytes]) -> Iterator[bytes]:
    # An empty file has one part too.
    yield file.read(PART_BYTES)
    yield from iter(partial(file.read, PART_BYTES), b"")


def at_or_under(column: sa.ColumnElement[str], name: str) -> sa.ColumnElement[bool]:
    # "0" is the character after "/", and a range can use the index.
    return (column == name) | (column > f"{name}/") & (column < f"{name}0")
