"""A plain table with a target a row: its text, its one or two spans, and its label."""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from tracker.datasets.formats import table
from tracker.datasets.formats.classes import Classes
from tracker.datasets.formats.reading import Reading
from tracker.datasets.formats.words import is_spaced_letter
from tracker.datasets.records import Record, Span, Target, split_labels, split_named
from tracker.errors import FileError, excerpt

_REQUIRED = ("text", "label")
_OPTIONAL = ("id", "split", *(f"{part}{number}" for part in ("span", "start", "end") for number in "12"))
_ALIASES = {
    "sentence": "text",
    "labels": "label",
    "example": "id",
    "span": "span1",
    "start": "start1",
    "end": "end1",
    **{f"span{number}{part}": f"{part}{number}" for part in ("start", "end") for number in "12"},
}
_WORD_RANGE = re.compile(r"\[\s*(\d{1,9})\s*[,;]\s*(\d{1,9})\s*]")


def recognises(line: str) -> bool:
    return table.header_in(line, _REQUIRED, _ALIASES) is not None


def read(path: Path, reading: Reading) -> Iterator[Record]:
    """Rows with the same text, id and split make one example, wherever they stand."""
    examples: dict[tuple[str | None, str, str | None], tuple[int, list[Target]]] = {}
    classes = Classes(path, lambda: (row for row, _ in _rows(path)), reading)
    for row, spans in _rows(path):
        if (label := classes.of(row)) is None:
            reading.remarks[f"rows are left out, since their label {excerpt(row.label)} means no answer"] += 1
            continue
        reading.remarks["rows have an empty label, which means that no label applies"] += not label
        _, targets = examples.setdefault((row.key, row.text, row.split), (row.line, []))
        targets.append(Target(spans, split_labels(label)))
    for (key, text, split), (number, targets) in examples.items():
        yield Record(number, key, text, tuple(targets), split)


def _rows(path: Path) -> Iterator[tuple[Record, tuple[Span, ...]]]:
    """Each row with its label as it was written, and its spans."""
    for number, row in table.named_rows(path, _REQUIRED, _OPTIONAL, _ALIASES):
        try:
            if not row["text"].strip():
                raise ValueError("the text is empty.")
            first, second = _span(row, "1"), _span(row, "2")
            if first is None:
                raise ValueError("the row has no span. Give its words as span1, or its characters as start1 and end1.")
            split = split_named(row.get("split", ""))
        except ValueError as error:
            raise FileError(path, number, str(error)) from None
        spans = (first, second) if second else (first,)
        yield Record(number, row.get("id") or None, row["text"], (), split, row["label"]), spans


def _span(row: dict[str, str], which: str) -> Span | None:
    text, phrase = row["text"], row.get(f"span{which}", "")
    start, end = row.get(f"start{which}", ""), row.get(f"end{which}", "")
    if start or end:
        return _by_characters(text, start, end, phrase)
    if found := _WORD_RANGE.fullmatch(phrase):
        words = [word.span() for word in re.finditer(r"\S+", text)]
        first, last = map(int, found.groups())
        if not first < last <= len(words):
            raise ValueError(f"the span is {phrase}, in a text of {len(words)} words. The first word is [0, 1].")
        return words[first][0], words[last - 1][1]
    return _by_phrase(text, phrase, which) if phrase else None


def _by_characters(text: str, start_cell: str, end_cell: str, phrase: str) -> Span:
    advice = "They count characters from 0 and leave out the end; for words, write a span column such as [0, 2]."
    if not all(re.fullmatch(r"\d{1,9}([.,]0+)?", cell) for cell in (start_cell, end_cell)):
        raise ValueError(f"start and end must be whole numbers, found {excerpt(start_cell)} and {excerpt(end_cell)}.")
    start, end = (int(re.split("[.,]", cell)[0]) for cell in (start_cell, end_cell))
    inside = text[start:end]
    if end > len(text) or not inside or inside != inside.strip():
        raise ValueError(f"start {start} and end {end} give {excerpt(inside)} of {len(text)} characters. {advice}")
    # A span column that agrees shows that a cut through a word is meant.
    if inside != phrase and (phrase or _cuts_a_word(text, start, end)):
        wanted = f"not {excerpt(phrase)}" if phrase else "which cuts a word"
        raise ValueError(f"start {start} and end {end} give {excerpt(inside)}, {wanted}. {advice}")
    return start, end


def _by_phrase(text: str, phrase: str, which: str) -> Span:
    places = (found.start() for found in re.finditer(f"(?={re.escape(phrase)})", text))
    whole = list(islice((at for at in places if not _cuts_a_word(text, at, at + len(phrase))), 2))
    if len(whole) != 1:
        cause = "occurs more than once in" if whole else "is not a run of whole words of"
        raise ValueError(
            f"the span {excerpt(phrase)} {cause} the text. "
            f"Give a range of words such as [0, 2], or characters as start{which} and end{which}."
        )
    return whole[0], whole[0] + len(phrase)


def _cuts_a_word(text: str, *edges: int) -> bool:
    return any(
        0 < edge < len(text) and all(each.isdecimal() or is_spaced_letter(each) for each in text[edge - 1 : edge + 1])
        for edge in edges
    )
