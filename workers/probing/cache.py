"""One encoder's cached states: a map on disk from a piece's 64-bit key to its row of every layer.

A shard holds its rows and then their keys, and is named by a hash of the keys. It gets that name only when it is whole
and flushed, and is never changed, so readers need no lock.
"""

import errno
import fcntl
import hashlib
import os
import shutil
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from tracker.errors import TrackerError
from tracker.files import replacing
from tracker.models import cache

Keys = NDArray[np.uint64]
# One row of bytes a piece, mapped from the file.
Rows = NDArray[np.uint8]
KEY_BYTES = 8


class StateCache:
    def __init__(self, folder: Path, row_bytes: int, limit_bytes: int) -> None:
        self._folder, self._root, self._row_bytes, self._limit = folder, folder.parent, row_bytes, limit_bytes
        self._in_use: dict[Path, int] = {}
        # Waiting for the disk overlaps with encoding the next shard.
        self._committer = ThreadPoolExecutor(1)

    def holding(self, wanted: Keys) -> Iterator[tuple[Keys, Rows]]:
        """The shards that hold any of these sorted keys."""
        for path in sorted(self._folder.glob(f"*{cache.SHARD_SUFFIX}")):
            if found := self._open(path, wanted):
                yield found

    def rows_within_limit(self) -> int:
        """How many more rows may be written, counting the room that other runs' shards can give up."""
        return max(0, self._limit - sum(self._in_use.values())) // (self._row_bytes + KEY_BYTES)

    def rows_on_free_disk(self) -> int:
        self._folder.mkdir(parents=True, exist_ok=True)
        return shutil.disk_usage(self._folder).free // (self._row_bytes + KEY_BYTES)

    def write(self, keys: Keys, batches: Iterable[torch.Tensor]) -> Rows:
        """Store the rows of these keys. `batches` is left unread if another job has just stored the same."""
        path = self._path_of(keys)
        if found := self._open(path, np.sort(keys)):
            return found[1]
        self._in_use[path] = len(keys) * (self._row_bytes + KEY_BYTES)
        unlisted = sum(size for used, size in self._in_use.items() if not used.exists())
        cache.shrink(self._root, self._limit - unlisted, keep=self._in_use)
        try:
            with ExitStack() as writing:
                file = writing.enter_context(ExitStack())
                draft = writing.enter_context(replacing(path))
                output = file.enter_context(draft.open("w+b"))
                fcntl.flock(output, fcntl.LOCK_EX)
                for batch in batches:
                    output.write(batch.view(torch.uint8).numpy().data)
                output.write(keys.data)
                output.flush()
                rows = self._mapped(output.fileno(), len(keys))
                # If the commit fails, the mapping still serves this job, and a later one encodes again.
                self._committer.submit(writing.pop_all().close)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise
            raise TrackerError(
                f"The disk is full at {self._root}. Free some space (`tracker cache --clear`) or set TRACKER_CACHE_GB "
                "below what is free, then retry."
            ) from error
        return rows

    def close(self) -> None:
        self._committer.shutdown()

    def _path_of(self, keys: Keys) -> Path:
        return self._folder / (hashlib.blake2b(keys.data, digest_size=16).hexdigest() + cache.SHARD_SUFFIX)

    def _open(self, path: Path, wanted: Keys) -> tuple[Keys, Rows] | None:
        with suppress(FileNotFoundError), path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            count, rest = divmod(size, self._row_bytes + KEY_BYTES)
            file.seek(count * self._row_bytes)
            keys = np.frombuffer(file.read(count * KEY_BYTES), np.uint64)
            if rest or self._path_of(keys) != path:
                path.unlink()
            elif (wanted.take(wanted.searchsorted(keys), mode="clip") == keys).any():
                with suppress(PermissionError):
                    os.utime(path)
                self._in_use[path] = size
                return keys, self._mapped(file.fileno(), count)
        return None

    def _mapped(self, descriptor: int, count: int) -> Rows:
        # By descriptor, since the file may have been deleted; by torch, which keeps none open as `mmap` would.
        size = count * self._row_bytes
        mapped = torch.from_file(f"/dev/fd/{descriptor}", shared=False, size=size, dtype=torch.uint8)
        return mapped.numpy().reshape(count, self._row_bytes)
