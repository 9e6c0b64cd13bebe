"""The activation cache as files: a folder an encoder, bounded in size, and safe to delete at any time."""

import fcntl
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tracker.files import DRAFT_SUFFIX

SHARD_SUFFIX = ".states"
_NEW_DRAFT_SECONDS = 2


class Shard(NamedTuple):
    last_used: float
    size: int
    path: Path


def activation_root(cache_folder: Path) -> Path:
    return cache_folder / "activations"


def shards(root: Path) -> list[Shard]:
    """Every encoder's files, the longest unused first."""
    found = []
    for path in root.glob(f"*/*{SHARD_SUFFIX}"):
        with suppress(FileNotFoundError):
            found.append(Shard((stat := path.stat()).st_mtime, stat.st_size, path))
    return sorted(found)


def shrink(root: Path, size: int, keep: Collection[Path] = ()) -> None:
    """Delete files until at most `size` bytes are left. A job that has one mapped can still read it."""
    _remove_abandoned_drafts(root)
    present = shards(root)
    excess = sum(shard.size for shard in present) - size
    for shard in present:
        if excess > 0 and shard.path not in keep:
            shard.path.unlink(missing_ok=True)
            excess -= shard.size


def _remove_abandoned_drafts(root: Path) -> None:
    """A writer locks its draft as soon as it has made it."""
    for path in root.glob(f"*/.*{DRAFT_SUFFIX}"):
        with suppress(OSError), path.open("rb") as draft:
            if draft.read(1) or time.time() - path.stat().st_mtime > _NEW_DRAFT_SECONDS:
                fcntl.flock(draft, fcntl.LOCK_EX | fcntl.LOCK_NB)
                path.unlink()
