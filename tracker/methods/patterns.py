"""Patterns with the variables X and Y, and the paper's eight ways of laying a pair of them out for a model."""

import json
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Literal, NamedTuple, Self, get_args

from tracker.errors import excerpt
from tracker.methods.mentions import WORD_CHARACTER

InputFormat = Literal["pattern", "pcw", "fc", "fw", "pcw+fc", "pcw+fw", "fc+fw", "pcw+fc+fw"]
INPUT_FORMATS: tuple[str, ...] = get_args(InputFormat)

_JOINED = rf"(?:{WORD_CHARACTER}|[０-９Ａ-Ｚａ-ｚ])"
_KANJI_OR_KATAKANA = r"[\u30a1-\u30fa\u4e00-\u9fff]"
# From the surest reading to the least: X-ray and X線 are the variable only in a pattern with no plainer X.
_READINGS = [
    [
        re.compile(rf"(?<!{_JOINED})(?<!{_JOINED}-)[{upper}](?!-?{_JOINED}|{_KANJI_OR_KATAKANA})"),
        re.compile(rf"(?<!{_JOINED})[{upper}](?!{_JOINED})"),
        re.compile(rf"(?<!{_JOINED})[{upper.lower()}](?!-?{_JOINED})"),
    ]
    for upper in ("XＸ", "YＹ")
]


class Token(NamedTuple):
    """Never cut into pieces, and never confused with the same letters in a user's text."""

    name: str


SEPARATOR, WITHIN, BETWEEN = Token("[SEP]"), Token("[D]"), Token("[D']")
Piece = str | Token


class PatternPair(NamedTuple):
    premise: str
    hypothesis: str
    # Of X and of Y, or empty.
    classes: Sequence[str] = ()
    nouns: Sequence[Sequence[str]] = ()

    @classmethod
    def from_parts(cls, parts: Sequence[str]) -> Self:
        premise, hypothesis, classes, nouns = parts
        return cls(premise, hypothesis, json.loads(classes) if classes else (), json.loads(nouns) if nouns else ())

    @property
    def parts(self) -> tuple[str, ...]:
        """As they are stored."""
        lists = (json.dumps(each, ensure_ascii=False) if each else "" for each in (self.classes, self.nouns))
        return self.premise, self.hypothesis, *lists

    @property
    def family(self) -> str:
        """A key that is the same whichever way round the patterns stand, and whichever variable is called X."""
        both = self.premise.casefold(), self.hypothesis.casefold()
        swapped = (filled(pattern, "YX").casefold() for pattern in (self.premise, self.hypothesis))
        return str(min(sorted(both), sorted(swapped)))

    @property
    def wordings(self) -> tuple[str, str]:
        """The two patterns without letter case, and without which variable is which."""
        return filled(self.premise, "__").casefold(), filled(self.hypothesis, "__").casefold()


@lru_cache(maxsize=1 << 14)
def split_pattern(pattern: str) -> tuple[str | int, ...]:
    """Its runs of text, and 0 for each X and 1 for each Y. Raises ValueError if it lacks either."""
    places = []
    for variable, readings in enumerate(_READINGS):
        found = next(filter(None, (list(reading.finditer(pattern)) for reading in readings)), None)
        if not found:
            raise ValueError(f"the pattern {excerpt(pattern)} has no variable {'XY'[variable]}.")
        places += [(each.start(), variable) for each in found]
    parts: list[str | int] = []
    start = 0
    for place, variable in sorted(places):
        parts += [pattern[start:place], variable]
        start = place + 1
    return tuple(part for part in (*parts, pattern[start:]) if part != "")


def has_variables(text: str) -> bool:
    return all(any(reading.search(text) for reading in readings) for readings in _READINGS)


def filled(pattern: str, values: Sequence[str]) -> str:
    return "".join([part if isinstance(part, str) else values[part] for part in split_pattern(pattern)])


def needs_classes(input_format: str) -> bool:
    return "pcw" in input_format or "fc" in input_format


def needs_nouns(input_format: str) -> bool:
    return "pcw" in input_format or "fw" in input_format


def class_token(name: str) -> Token:
    """A class named by a word must not become that word."""
    return Token(name if re.fullmatch(r"C[\d?]+", name) else f"[C:{name}]")


def layout(pair: PatternPair, input_format: str) -> list[Piece]:
    """What stands between the model's first token and its last."""
    classes = [class_token(name) for name in pair.classes]
    parts = (_PARTS[name](pair, classes) for name in input_format.split("+"))
    return _joined(parts, SEPARATOR)


def _pattern(pair: PatternPair, classes: Sequence[Token]) -> list[Piece]:
    return [pair.premise, SEPARATOR, pair.hypothesis]


def _pattern_class_word(pair: PatternPair, classes: Sequence[Token]) -> list[Piece]:
    nouns = _joined(([first, WITHIN, second] for first, second in pair.nouns), BETWEEN)
    return [*_pattern(pair, classes), SEPARATOR, classes[0], WITHIN, classes[1], SEPARATOR, *nouns]


def _fill_class(pair: PatternPair, classes: Sequence[Token]) -> list[Piece]:
    def with_classes(pattern: str) -> list[Piece]:
        parts = (part.rstrip() if isinstance(part, str) else classes[part] for part in split_pattern(pattern))
        return [part for part in parts if part]

    return _joined(map(with_classes, pair[:2]), SEPARATOR)


def _fill_word(pair: PatternPair, classes: Sequence[Token]) -> list[Piece]:
    sentences: Iterator[list[Piece]] = (
        [filled(pair.premise, nouns), WITHIN, filled(pair.hypothesis, nouns)] for nouns in pair.nouns
    )
    return _joined(sentences, BETWEEN)


def _joined(parts: Iterator[Sequence[Piece]], between: Token) -> list[Piece]:
    return [piece for part in parts for piece in (between, *part)][1:]


_PARTS = {"pattern": _pattern, "pcw": _pattern_class_word, "fc": _fill_class, "fw": _fill_word}
