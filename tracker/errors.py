"""Failures that are told in one line, with no traceback."""

import difflib
import re
from collections.abc import Iterable
from pathlib import Path

from tracker.anchors import with_real_paths

_URL_PASSWORD = re.compile(r"(://[^\s:/@]*:)(?!\d+(?:[/?\s]|$))\S{1,1000}@")
_KEYWORD_PASSWORD = re.compile(r"(password=)[^\s&]+", re.IGNORECASE)
_CHOICES_SHOWN = 12
# The HTTP answers after which the same request may work.
BUSY_STATUSES = (408, 429, 500, 502, 503, 504)
HOW_TO_MAKE_ROOM = "`tracker cache --clear`, `tracker delete` and `tracker db compact` make room."


class TrackerError(Exception):
    """A run or the system failed."""

    exit_status = 1

    def __str__(self) -> str:
        return with_real_paths(super().__str__())


class Unreachable(TrackerError):
    """A server does not answer. The same call may work later."""


class DiskFull(TrackerError):
    """There was no room for a write, which was undone."""


class UserError(TrackerError):
    """The user's input was wrong."""

    exit_status = 2


class FileError(UserError):
    def __init__(self, path: Path, line: int | None, cause: str) -> None:
        super().__init__(f"{path}, line {line}: {cause}" if line else f"{path}: {cause}")


def suggest(given: str, known: Iterable[str]) -> str:
    """One sentence with the nearest known name, or else the known names."""
    names = sorted(known)
    by_lower_case = {name.lower(): name for name in names}
    if near := difflib.get_close_matches(given.lower(), by_lower_case, n=1):
        return f"Did you mean '{by_lower_case[near[0]]}'?"
    if not names:
        return "There are none."
    return f"Choose from: {', '.join(names[:_CHOICES_SHOWN])}{', ...' if len(names) > _CHOICES_SHOWN else '.'}"


def redact(text: str) -> str:
    """Prepare text that is about to be printed or stored: no URL's password, and the home's real path."""
    return _KEYWORD_PASSWORD.sub(r"\1***", _URL_PASSWORD.sub(r"\1***@", with_real_paths(text)))


def first_line(error: BaseException) -> str:
    lines = str(error).strip().splitlines()
    return redact(lines[0].strip()) if lines else type(error).__name__


def excerpt(text: object, width: int = 60) -> str:
    """Quote a piece of the user's input for a message."""
    quoted = repr(text)
    return quoted if len(quoted) <= width else quoted[: width - 3] + "..."
