"""Rows of plain values that wait in a temporary file, so that memory does not grow with them."""

import heapq
import marshal
import os
import weakref
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from tempfile import TemporaryFile, gettempdir
from typing import Any

from tracker.errors import DiskFull

_ROWS_A_CHUNK, _ROWS_SORTED_AT_ONCE = 250, 50_000

Row = tuple[Any, ...]
# Where a chunk starts in the file, and its bytes.
Chunk = tuple[int, int]


class Spool:
    """It can be gone through any number of times, also at once."""

    def __init__(self, rows: Iterable[Row], sort: bool = False) -> None:
        self._file = TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        rows = iter(rows)
        if sort:
            self._runs = list(iter(lambda: self._written(iter(sorted(islice(rows, _ROWS_SORTED_AT_ONCE)))), []))
        else:
            self._runs = [self._written(rows)]

    def __iter__(self) -> Iterator[Row]:
        runs = [chain.from_iterable(map(self._read, chunks)) for chunks in self._runs]
        return runs[0] if len(runs) == 1 else iter(heapq.merge(*runs))

    def _written(self, rows: Iterator[Row]) -> list[Chunk]:
        chunks = []
        while some := list(islice(rows, _ROWS_A_CHUNK)):
            try:
                chunks.append((self._file.tell(), self._file.write(marshal.dumps(some))))
                self._file.flush()
            except OSError as error:
                raise DiskFull(f"The rows cannot be held in {gettempdir()}: {error.strerror}. Set TMPDIR.") from None
        return chunks

    def _read(self, chunk: Chunk) -> Any:
        start, size = chunk
        return marshal.loads(os.pread(self._file.fileno(), size, start))
