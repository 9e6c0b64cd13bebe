"""jiant's edge-probing JSON lines: spans are half-open ranges of whitespace-separated words."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tracker.datasets.formats import json_lines
from tracker.datasets.formats.json_lines import checked_text, fields_of, is_whole_number
from tracker.datasets.formats.reading import Reading
from tracker.datasets.formats.words import word_starts
from tracker.datasets.records import Record, Span, Target
from tracker.errors import excerpt

_ID_FIELDS = ("id", "sent_id", "sent-id")


def recognises(line: str) -> bool:
    return line.lstrip().startswith("{")


def read(path: Path, reading: Reading) -> Iterator[Record]:
    return json_lines.read(path, _record)


def _record(number: int, parsed: object) -> Record:
    fields = fields_of(parsed, "each line", ("text", "targets"))
    if not isinstance(fields["text"], str):
        raise ValueError(f'"text" must be a string, found {excerpt(fields["text"])}.')
    if not isinstance(fields["targets"], list):
        raise ValueError(f'"targets" must be a list, found {excerpt(fields["targets"])}.')
    words = checked_text(fields["text"]).split()
    starts = word_starts(words)
    targets = tuple(_target(target, starts) for target in fields["targets"])
    info = fields_of(fields["info"], "info", ()) if isinstance(fields.get("info"), dict) else {}
    ids: Iterator[Any] = (place.get(name) for place in (fields, info) for name in _ID_FIELDS)
    keys = (str(int(value)) if is_whole_number(value) else value for value in ids)
    key = next((checked_text(value) for value in keys if isinstance(value, str) and value), None)
    return Record(number, key, " ".join(words), targets)


def _target(value: object, starts: list[int]) -> Target:
    fields = fields_of(value, "each target", ("span1", "label"))
    names = ("span1",) if fields.get("span2") is None else ("span1", "span2")
    labels = fields["label"] if isinstance(fields["label"], list) else [fields["label"]]
    if not all(type(label) in (str, int) for label in labels):
        raise ValueError(f'"label" must be a string or a list of strings, found {excerpt(fields["label"])}.')
    cleaned = {checked_text(str(label)).strip() for label in labels} - {""}
    return Target(tuple(_span(name, fields[name], starts) for name in names), tuple(sorted(cleaned)))


def _span(name: str, value: object, starts: list[int]) -> Span:
    if not (isinstance(value, list) and len(value) == 2 and all(map(is_whole_number, value))):
        raise ValueError(f'"{name}" must be two whole numbers, such as [0, 2], found {excerpt(value)}.')
    start, end = map(int, value)
    if not 0 <= start < end < len(starts):
        raise ValueError(
            f'"{name}" is {excerpt(value)}, in a text of {len(starts) - 1} words. '
            "Spans count words from 0 and leave out their end: the first word is [0, 1]."
        )
    return starts[start], starts[end] - 1
