"""From words and ranges of words to records. The text is the words joined by spaces, in every language."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, combinations

from tracker.datasets.records import LABEL_SEPARATOR, Record, Span, Target

# Half-open ranges of words, and their label.
WordTarget = tuple[tuple[Span, ...], str]
MAX_MENTIONS = 500
_ESCAPES = {
    "-LRB-": "(",
    "-RRB-": ")",
    "-LSB-": "[",
    "-RSB-": "]",
    "-LCB-": "{",
    "-RCB-": "}",
    r"\/": "/",
    r"\*": "*",
}
_ESCAPE = re.compile("|".join(map(re.escape, _ESCAPES)))


def word_starts(words: Sequence[str]) -> list[int]:
    return list(accumulate((len(word) + 1 for word in words), initial=0))


def word_record(line: int, key: str | None, words: Sequence[str], targets: Iterable[WordTarget]) -> Record:
    starts = word_starts(words)
    converted = [
        # Some treebanks' tags hold the mark that joins labels in results.
        Target(tuple([(starts[a], starts[b] - 1) for a, b in spans]), (label.replace(LABEL_SEPARATOR, "/"),))
        for spans, label in targets
    ]
    return Record(line, key, " ".join(words), tuple(converted))


def tag_targets(tags: Sequence[str]) -> Iterator[WordTarget]:
    return ((((number, number + 1),), tag) for number, tag in enumerate(tags))


def phrase_targets(phrases: Iterable[tuple[Span, str]]) -> list[WordTarget]:
    """Without function tags and indices. A unary chain gives a target for each different label."""
    bare = ((span, re.split(r"(?<=.)[-=|]", label)[0]) for span, label in phrases)
    return [((span,), label) for span, label in sorted(set(bare), key=lambda each: (each[0][0], -each[0][1], each[1]))]


def mention_pairs(chains_of: Mapping[Span, set[str]]) -> Iterator[WordTarget]:
    if len(chains_of) > MAX_MENTIONS:
        raise ValueError(f"the sentence has more than {MAX_MENTIONS} mentions. Part sentences with empty lines.")
    for first, second in combinations(sorted(chains_of), 2):
        yield (first, second), "1" if chains_of[first] & chains_of[second] else "0"


def unescaped(word: str) -> str:
    """The word as it was written, where the Penn Treebank spells it otherwise."""
    return _ESCAPE.sub(lambda found: _ESCAPES[found[0]], word) if "-" in word or "\\" in word else word


def is_spaced_letter(character: str) -> bool:
    """Whether it belongs to a script that puts spaces between words: Latin, Greek or Cyrillic."""
    return character.isalpha() and character < "\u0530"
