"""Making a user's query mean the same on SQLite and PostgreSQL, where the two would differ without an error."""

import fnmatch
import glob
import re
import sqlite3
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from math import sqrt

from tracker.errors import excerpt

_TOKEN = re.compile(
    r"""--[^\n]* | /\*.*?(?:\*/|\Z)
    | '(?:[^']|'')*' | "(?:[^"]|"")*" | `[^`]*` | \[[^][]*\]
    | (?<=\s)[eE]'(?:[^'\\]|\\.|'')*' | (\$\w*\$).*?\1
    | \w+ | \S""",
    re.VERBOSE | re.DOTALL,
)
_AFTER_SORT_KEY = {",", ")", ";", "limit", "offset", "fetch", "for"}
_WINDOW_FRAMES = {"rows", "range", "groups"}
# What is added to a query stands between these, so that it can be taken out of the columns' names.
_ADDED = "/*added*/ {} /*end*/"
_ADDITION = re.compile(r"/\*added\*/.*?/\*end\*/")
# By type: a function to put around the value, and a word that gives the type the right affinity in SQLite.
_CASTS = {
    **dict.fromkeys(("int", "integer", "smallint", "bigint", "int2", "int4", "int8"), ("as_integer", "")),
    **dict.fromkeys(("real", "float", "double", "float4", "float8"), ("as_real", "")),
    **dict.fromkeys(("numeric", "decimal"), ("as_real", "real")),
    "date": ("date", "text"),
}
_LIKE_PART = re.compile(r"\\?(.)", re.DOTALL)

# A place in the query, and the text to add there.
Addition = tuple[int, str]


def for_postgresql(query: str) -> str:
    return _with(query, list(_nulls_last(_tokens(query), "desc")))


def for_sqlite(query: str) -> str:
    """Needs a connection that `extend_sqlite` has been given."""
    tokens = _tokens(query)
    return _with(query, [*_casts(tokens), *_nulls_last(tokens, "asc")])


def as_written(column: str) -> str:
    """SQLite names a column by its expression, additions and all."""
    return _ADDITION.sub("", column)


def with_strict_names(query: str) -> str:
    """SQLite takes a name in double quotes for a string if no column has it, but never a name in backticks."""

    def strict(token: re.Match[str]) -> str:
        is_name = len(token[0]) > 1 and token[0].startswith('"')
        return "`" + token[0][1:-1].replace('""', '"').replace("`", "``") + "`" if is_name else token[0]

    return _TOKEN.sub(strict, query)


def extend_sqlite(connection: sqlite3.Connection, query: str, faults: list[Exception]) -> None:
    """Add PostgreSQL's functions and rules. SQLite drops a function's own error, so its cause goes into `faults`."""

    def cast(convert: Callable[[str | float], float], kind: str) -> Callable[[str | float | None], float | None]:
        def checked(value: str | float | None) -> float | None:
            try:
                return None if value is None else convert(value)
            except (ValueError, OverflowError):
                faults.append(ValueError(f"{excerpt(value)} cannot be cast to {kind}"))
                raise

        return checked

    for name in ("stddev", "stddev_samp"):
        connection.create_aggregate(name, 1, _SampleDeviation)  # type: ignore[arg-type]
    connection.create_function("as_integer", 1, cast(_integer, "an integer"), deterministic=True)
    connection.create_function("as_real", 1, cast(float, "a number"), deterministic=True)
    connection.execute("PRAGMA case_sensitive_like = ON")
    # SQLite's own `like` is far quicker, but has no escape character unless it is told one.
    if "\\" in query:
        connection.create_function("like", 2, _like, deterministic=True)


def _tokens(query: str) -> list[re.Match[str]]:
    return [token for token in _TOKEN.finditer(query) if not token[0].startswith(("--", "/*"))]


def _with(query: str, additions: list[Addition]) -> str:
    pieces, start = [], 0
    for place, text in sorted(additions, key=lambda addition: addition[0]):
        pieces += [query[start:place], _ADDED.format(text)]
        start = place
    return "".join([*pieces, query[start:]])


def _nulls_last(tokens: list[re.Match[str]], direction: str) -> Iterator[Addition]:
    """For the sort keys that go in `direction`, the one in which a database would put nulls first."""
    words = [*(token[0].lower() for token in tokens), ";"]
    # For each open bracket, whether the keys of an ORDER BY are being listed in it.
    sorting = [False]
    for place, word in enumerate(words):
        previous = words[place - 1]
        # A column may be named as a frame is, but it follows no other value.
        starts_frame = word in _WINDOW_FRAMES and len(sorting) > 1 and previous not in ("by", ",", ".")
        if sorting[-1] and (word in _AFTER_SORT_KEY or starts_frame):
            if words[place - 2] != "nulls" and (previous == "desc") == (direction == "desc"):
                yield tokens[place - 1].end(), "NULLS LAST"
            sorting[-1] = word == ","
        if word == "(":
            sorting.append(False)
        elif word == ")" and len(sorting) > 1:
            sorting.pop()
        elif (previous, word) == ("order", "by"):
            sorting[-1] = True


def _casts(tokens: list[re.Match[str]]) -> Iterator[Addition]:
    """SQLite cuts a fraction off, reads any text as a number, and takes `numeric` and `date` for integers."""
    words = [token[0].lower() for token in tokens]
    opened: list[int] = []
    for place, word in enumerate(words[:-1]):
        if word == "(":
            opened.append(place)
        elif word == ")" and opened:
            opened.pop()
        elif word == "as" and opened and words[opened[-1] - 1] == "cast" and words[place + 1] in _CASTS:
            function, affinity = _CASTS[words[place + 1]]
            before, after = f"{function}(", ")"
            if scale := re.match(r"\(\d+(?:,(\d+))?\)", "".join(words[place + 2 : place + 7]) if affinity else ""):
                before, after = f"round({before}", f"), {scale[1] or 0})"
            yield tokens[opened[-1]].end(), before
            yield tokens[place].start(), after
            yield tokens[place].end(), affinity


def _integer(value: str | float) -> int:
    return round(value) if isinstance(value, float) else int(value)


def _like(pattern: object, text: object) -> bool | None:
    return None if pattern is None or text is None else fnmatch.fnmatchcase(str(text), _as_glob(str(pattern)))


@lru_cache(maxsize=256)
def _as_glob(pattern: str) -> str:
    return _LIKE_PART.sub(lambda part: {"%": "*", "_": "?"}.get(part[0]) or glob.escape(part[1]), pattern)


@dataclass
class _SampleDeviation:
    """PostgreSQL's `stddev`, which SQLite lacks, by Welford's method."""

    count: int = 0
    mean: float = 0.0
    squares: float = 0.0

    def step(self, value: float | None) -> None:
        if value is not None:
            self.count += 1
            gap = value - self.mean
            self.mean += gap / self.count
            self.squares += gap * (value - self.mean)

    def finalize(self) -> float | None:
        return sqrt(self.squares / (self.count - 1)) if self.count > 1 else None
