"""Captions and their attributes: which pairs to hold out, and the same caption in another colour."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple

from tracker.datasets.records import text_hash

HELD_OUT = "held-out"
# Japanese and Chinese are written without spaces.
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff\uff66-\uff9f"
_LETTER_OF_A_WORD = f"[^\\W_{_UNSPACED}]"


class Cell(NamedTuple):
    colour: str
    object: str


def held_out_cells(cells: Iterable[Cell], count: int) -> set[Cell]:
    """Up to `count` colours of each object, spread over the colours, such that every colour and object stays.

    The choice depends on nothing but the names, so that all seeds and models are scored on the same pairs.
    """
    by_object = defaultdict(list)
    for cell in sorted({cell for cell in cells if all(cell)}, key=lambda cell: text_hash(repr(tuple(cell)))):
        by_object[cell.object].append(cell)
    spare = Counter(cell.colour for some in by_object.values() for cell in some)
    taken: Counter[str] = Counter()
    held = set()
    for some in by_object.values():
        free = sorted((cell for cell in some if spare[cell.colour] > 1), key=lambda cell: taken[cell.colour])
        for cell in free[: min(count, len(some) - 1)]:
            held.add(cell)
            spare[cell.colour] -= 1
            taken[cell.colour] += 1
    return held


def recoloured(caption: str, cell: Cell, colour: str) -> str | None:
    """None if the caption does not spell its colour. One that is part of the object's name is not its colour."""
    without_object = _as_words([cell.object]).sub(lambda found: "\0" * len(found[0]), caption, count=1)
    found = _as_words([cell.colour]).search(without_object)
    return found and caption[: found.start()] + colour + caption[found.end() :]


def qualified(word: str, colour: str) -> str:
    """A colour with a word of degree: "pale blue", or "薄いブルー"."""
    return word + ("" if re.search(f"[{_UNSPACED}]$", word) else " ") + colour


class NameFinder:
    """Finds the longest of some names in a caption."""

    def __init__(self, names: Collection[str]) -> None:
        self._pattern, self._names = _as_words(names), {name.lower(): name for name in names}

    def __call__(self, caption: str) -> str:
        return self._names.get(max(self._pattern.findall(caption), key=len, default="").lower(), "")


def _as_words(names: Collection[str]) -> re.Pattern[str]:
    def bounded(name: str) -> str:
        starts, ends = (bool(re.match(_LETTER_OF_A_WORD, end)) for end in (name[:1], name[-1:]))
        return f"(?<!{_LETTER_OF_A_WORD})" * starts + re.escape(name) + f"(?!{_LETTER_OF_A_WORD})" * ends

    return re.compile("|".join(map(bounded, sorted(names, key=len, reverse=True))), re.IGNORECASE)
