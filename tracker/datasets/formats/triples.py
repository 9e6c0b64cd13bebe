"""Levy/Holt's rows: two sides written `argument,predicate,argument`, the hypothesis first, and then a label."""

import re
from collections import Counter
from collections.abc import Iterator
from difflib import SequenceMatcher
from functools import lru_cache
from pathlib import Path

from tracker.datasets.formats import table
from tracker.datasets.formats.lines import numbered_lines
from tracker.datasets.formats.reading import Reading
from tracker.errors import FileError, excerpt

# Of the two arguments' likeness from 0 to 1 each, how much more one order must have than the other.
_CLEAR_LEAD = 0.25
_LEAST_LIKENESS = 0.6
# Under 1, so that the very same argument always wins.
_OF_SAME_WORDS = 0.7
_DETERMINERS = re.compile(r"^(?:(?:the|an?|this|that|these|those|some|all|any|both|most|more|such|no|each|every) )+")


def recognises(line: str) -> bool:
    return _separator_of(line) is not None


def is_triple(side: str) -> bool:
    return len(_parts(side)) == 3


def rows(path: Path, reading: Reading) -> Iterator[tuple[int, dict[str, str]]]:
    names = ("premise", "hypothesis", "label") if reading.options.premise_first else ("hypothesis", "premise", "label")
    separator = None
    for number, line in numbered_lines(path):
        if table.is_blank(line):
            continue
        separator = separator or _separator_of(line)
        if separator is None and number <= table.LINES_TO_TELL and line.strip(" \t,;").count(",") < 3:
            reading.remarks["lines above the first pair are taken for a title"] += 1
        elif separator is None or len(cells := table.cells(line, separator)) < 2:
            raise FileError(path, number, f"expected two sides and a label, parted by tabs, found {excerpt(line)}.")
        else:
            yield number, dict(zip(names, cells, strict=False))


def as_patterns(premise: str, hypothesis: str, remarks: Counter[str]) -> tuple[str, str, list[list[str]]]:
    """X is the premise's first argument. The nouns are spelt as the premise has them."""
    for side in (premise, hypothesis):
        if not is_triple(side):
            raise ValueError(f"a side must be argument,predicate,argument, found {excerpt(side)}.")
    (x, first_predicate, y), (left, second_predicate, right) = _parts(premise), _parts(hypothesis)
    lead = _likeness(x, left) + _likeness(y, right) - _likeness(x, right) - _likeness(y, left)
    if abs(lead) < _CLEAR_LEAD:
        remarks["rows have arguments that cannot be matched between the sides, so their written order is kept"] += 1
    first, second = "YX" if lead <= -_CLEAR_LEAD else "XY"
    return f"X {_plain(first_predicate)} Y", f"{first} {_plain(second_predicate)} {second}", [[x, y]]


def _separator_of(line: str) -> str | None:
    return next((each for each in table.SEPARATORS if sum(map(is_triple, table.cells(line, each)[:2])) == 2), None)


def _parts(side: str) -> list[str]:
    parts = side.split(",")
    if len(parts) > 3:
        # Not those of "Washington, D.C." or "1,000".
        parts = re.split(r",(?! )(?!(?<=\d,)\d{3})", side)
    return [part.strip() for part in parts if part.strip()]


def _plain(predicate: str) -> str:
    """A letter of its own, as in "has a Y chromosome from", must not pass for a variable."""
    return re.sub(r"\b[XY]\b", lambda found: found[0].lower(), predicate)


@lru_cache(maxsize=1 << 14)
def _likeness(first: str, second: str) -> float:
    """1 for the same argument. Otherwise the share of words in common, counting a word's other forms in part."""
    first, second = (_DETERMINERS.sub("", each.casefold()) for each in (first, second))
    if first == second:
        return 1.0
    shorter, longer = sorted((first.split(), second.split()), key=len)
    shared = sum(max(_word_likeness(word, other) for other in longer[-8:]) for word in shorter[-8:])
    return _OF_SAME_WORDS * 2 * shared / (len(shorter) + len(longer))


def _word_likeness(first: str, second: str) -> float:
    """Forms of one word differ at the end: "wolves" is "wolf", but "workers" are not "labourers"."""
    ratio = SequenceMatcher(None, first, second).ratio() if first[0] == second[0] else 0
    return ratio if ratio >= _LEAST_LIKENESS else 0
