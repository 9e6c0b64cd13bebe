"""Writing and locking local files so that a kill at any moment leaves nothing half done."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

DRAFT_SUFFIX = ".draft"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give a draft to write. It takes the place of `path` only once all of it is on the disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid4().hex}{DRAFT_SUFFIX}")
    try:
        yield draft
        with draft.open("rb") as written:
            os.fsync(written.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Wait for a lock that the system frees when its holder dies."""
    # Someone who may only read still waits for those who write.
    may_write = os.access(path if path.exists() else path.parent, os.W_OK)
    with path.open("a" if may_write else "r") as handle:
        fcntl.flock(handle, fcntl.LOCK_EX if may_write else fcntl.LOCK_SH)
        yield
