"""Pools of names: one a line, or a table with `name` and `group`. And the Census lists that give default groups."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from tracker.datasets.formats import table
from tracker.datasets.formats.lines import numbered_lines
from tracker.datasets.records import BLANK
from tracker.errors import FileError, excerpt

MAX_NAMES = 1000
MAX_NAME_CHARACTERS = 100
_ALIASES = {"names": "name", "firstname": "name", "groups": "group", "sex": "group", "gender": "group"}
# A count, share or rank beside a name, or columns lined up with spaces or bars.
_MORE_COLUMNS = re.compile(r"(^|[\s:=])\(?\d[\d.]*%?[):]?(\s|$)|\s{3}|\|")


def read_pool(path: Path) -> dict[str, str]:
    """Each name with its group, which may be empty, in the file's order."""
    pool: dict[str, str] = {}
    groups: dict[str, str] = {}
    for number, written, group in _rows(path):
        try:
            name = checked_name(written)
        except ValueError as error:
            raise FileError(path, number, str(error)) from None
        group = groups.setdefault(group.casefold(), group)
        if pool.setdefault(name, group) != group:
            raise FileError(path, number, f"{name} is in two groups, {excerpt(pool[name])} and {excerpt(group)}.")
        if len(pool) > MAX_NAMES:
            raise FileError(path, number, f"a pool holds at most {MAX_NAMES:,} names, a million pairs a problem.")
    if len(pool) < 2:
        raise FileError(path, None, f"a pool needs at least two names, and this has {len(pool)}.")
    return pool


def checked_name(written: str) -> str:
    name = " ".join(written.split())
    if not any(map(str.isalpha, name)) or len(name) > MAX_NAME_CHARACTERS or BLANK in name or not name.isprintable():
        raise ValueError(
            f"{excerpt(name)} cannot be a name. "
            f"Use up to {MAX_NAME_CHARACTERS} printable characters, with a letter and no {BLANK}."
        )
    return name


def census_sexes(lists: Sequence[bytes]) -> dict[str, str]:
    """From the female list and the male. A name in both goes to the sex of which it names the larger share."""
    shares = [
        (float(share), name.title(), sex)
        for sex, content in zip(("female", "male"), lists, strict=True)
        for name, share, *_ in map(str.split, content.decode().splitlines())
    ]
    return {name: sex for _, name, sex in sorted(shares)}


def _rows(path: Path) -> Iterator[tuple[int, str, str]]:
    if table.has_header(path, ["name"], _ALIASES):
        for number, row in table.named_rows(path, ["name"], ["group"], _ALIASES):
            yield number, row["name"], row.get("group", "").strip()
        return
    for number, line in numbered_lines(path):
        if (name := line.strip().rstrip(",;").strip()) and not name.startswith("#"):
            if any(separator in name for separator in table.SEPARATORS) or _MORE_COLUMNS.search(name):
                raise FileError(path, number, "this is not one name. Give one a line, or a header: name,group")
            yield number, table.cells(name, "\t")[0], ""
