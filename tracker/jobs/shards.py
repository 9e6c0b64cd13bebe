"""`--shard I/N`, which spreads one job's work over ordinary runs."""

import re
from typing import Annotated

from pydantic import AfterValidator


def _checked(written: str) -> str | None:
    found = re.fullmatch(r"\s*(\d{1,6})\s*/\s*(\d{1,6})\s*", written)
    if not found or not int(found[1]) <= int(found[2]) > 0:
        raise ValueError("it must be I/N, such as 2/8, with I at most N")
    index, count = map(int, found.groups())
    # Counting from 0 and counting from 1 both cover everything.
    return f"{index or count}/{count}" if count > 1 else None


Shard = Annotated[str, AfterValidator(_checked)]


def is_in_shard(number: int, shard: str | None) -> bool:
    """Of a piece of work counted from 0."""
    index, count = map(int, (shard or "1/1").split("/"))
    return number % count == index - 1
