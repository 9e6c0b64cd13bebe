"""The plain records that readers give and jobs take."""

import hashlib
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from tracker.errors import excerpt

SPLITS = ("train", "dev", "test")
LABEL_SEPARATOR = "|"
MAX_NAME_CHARACTERS = 200
# Where a Winograd problem's options go.
BLANK = "_"
# Where the names go in a problem's stored template. Unicode sets these two aside for a program's own use.
CORRECT_SLOT, WRONG_SLOT = "\ufdd0", "\ufdd1"
_SPLIT_NAMES = {
    "training": "train",
    "testing": "test",
    **dict.fromkeys(("development", "validation", "valid", "val"), "dev"),
}
_WHOLE_NUMBER = re.compile(r"(-?\d+)(\.0+|,0)")

Span = tuple[int, int]


class Target(NamedTuple):
    """One or two half-open ranges of characters, and their labels in sorted order."""

    spans: tuple[Span, ...]
    labels: tuple[str, ...]


class Record(NamedTuple):
    """A sentence as a reader found it. `key` and `split` are the file's own, where it has them."""

    line: int
    key: str | None
    text: str
    targets: tuple[Target, ...]
    split: str | None = None
    # Of a task without targets: the record's own label, if known, and the values of its task's `parts` table.
    label: str = ""
    parts: tuple[Any, ...] = ()
    # Records of one family stay in one split. By default, a family is the records with one text.
    family: str | None = None


class Example(NamedTuple):
    """A sentence as it is stored."""

    id: int
    key: str
    text: str
    targets: tuple[Target, ...]
    label: str = ""
    parts: tuple[Any, ...] = ()


def split_named(cell: str) -> str | None:
    split = _SPLIT_NAMES.get(cell.lower(), cell.lower())
    if split and split not in SPLITS:
        raise ValueError(f"expected train, dev or test as the split, found {excerpt(cell)}.")
    return split or None


def text_hash(text: str) -> int:
    """63 bits that are the same on every machine, whatever the seed."""
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest()) >> 1


def checked_label(cell: str) -> str:
    """As results hold it, however a spreadsheet or pandas spelt a whole number."""
    labels = {label.strip() for label in cell.split(LABEL_SEPARATOR)} - {""}
    return join_labels({found[1] if (found := _WHOLE_NUMBER.fullmatch(label)) else label for label in labels})


def join_labels(labels: Iterable[str]) -> str:
    return LABEL_SEPARATOR.join(sorted(labels))


def split_labels(joined: str) -> tuple[str, ...]:
    return tuple(joined.split(LABEL_SEPARATOR)) if joined else ()
