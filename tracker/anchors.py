"""Paths that go on leading to a folder after it is renamed, so that a home can be moved while it is in use.

An anchor is Linux's name for an open folder. Where there is none, a folder is known only by its path.
"""

import os
import re
from contextlib import suppress
from pathlib import Path

_ANCHOR = re.compile(r"/proc/\d+/fd/\d+")
# By process, device and inode. They stay open, since any path that was made from one may still be in use.
_anchors: dict[tuple[int, int, int], Path] = {}


def anchored(folder: Path) -> Path:
    with suppress(OSError):
        stat = folder.stat()
        key = os.getpid(), stat.st_dev, stat.st_ino
        if key not in _anchors and Path("/proc/self").readlink().name == str(os.getpid()):
            _anchors[key] = Path(f"/proc/{os.getpid()}/fd/{os.open(folder, os.O_RDONLY | os.O_DIRECTORY)}")
        return _anchors.get(key, folder)
    return folder


def descriptors_of(folder: Path) -> list[int]:
    """Return what a new process has to inherit to anchor the same folder."""
    return [int(folder.name)] if _ANCHOR.fullmatch(str(folder)) else []


def with_real_paths(text: str) -> str:
    """Replace each anchor in a message by where its folder is now."""
    return _ANCHOR.sub(lambda anchor: os.path.realpath(anchor[0]), text)
