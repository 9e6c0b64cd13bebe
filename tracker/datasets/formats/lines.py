"""The one place where a data file becomes text."""

import gzip
import re
import unicodedata
import zlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from tracker.errors import FileError

MAX_LINE_CHARACTERS = 4_000_000
# Bytes that are not UTF-8 arrive as lone surrogates, and PostgreSQL cannot store a NUL.
NOT_TEXT = re.compile("[\0\ud800-\udfff]")


def numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Each line with its number, composed (NFC) and without its ending. A name ending in .gz is unpacked."""
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig", errors="surrogateescape") as file:
            for number, line in enumerate(iter(partial(file.readline, MAX_LINE_CHARACTERS + 1), ""), 1):
                if "\0" in line or not line.isascii():
                    if NOT_TEXT.search(line):
                        raise FileError(path, number, "this is not UTF-8 text. Save the file as UTF-8.")
                    # Files joined with `cat` keep a byte-order mark at each joint.
                    text = unicodedata.normalize("NFC", line.removeprefix("\ufeff"))
                else:
                    text = line
                if len(line) > MAX_LINE_CHARACTERS:
                    raise FileError(path, number, f"the line is longer than {MAX_LINE_CHARACTERS:,} characters.")
                yield number, text.rstrip("\n")
    except (OSError, EOFError, zlib.error) as error:
        raise FileError(path, None, f"cannot be read ({getattr(error, 'strerror', None) or error}).") from error
