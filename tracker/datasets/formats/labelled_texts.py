"""Texts with a label each, as JSON lines or as a table."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from tracker.datasets.formats import json_lines, table
from tracker.datasets.formats.classes import Classes
from tracker.datasets.formats.reading import Reading
from tracker.datasets.records import Record, split_named
from tracker.errors import FileError, excerpt

TASKS = ("classification",)
_REQUIRED = ("text",)
_OPTIONAL = ("id", "label", "group", "split")
_ALIASES = {"example": "id", "sentence": "text"}


def read_json(path: Path, reading: Reading) -> Iterator[Record]:
    def convert(number: int, parsed: object) -> Record:
        return _record(number, json_lines.columns_of(parsed, _REQUIRED, _ALIASES))

    return _with_classes(path, lambda: json_lines.read(path, convert), reading)


def read_table(path: Path, reading: Reading) -> Iterator[Record]:
    def records() -> Iterator[Record]:
        for number, row in table.named_rows(path, _REQUIRED, _OPTIONAL, _ALIASES):
            try:
                yield _record(number, row)
            except ValueError as error:
                raise FileError(path, number, str(error)) from None

    return _with_classes(path, records, reading)


def _record(number: int, row: dict[str, Any]) -> Record:
    """With its label as it was written."""
    text, key, group, split = (json_lines.as_cell(name, row.get(name)) for name in ("text", "id", "group", "split"))
    if not text:
        raise ValueError("the text is empty.")
    label = json_lines.as_label("label", row.get("label"))
    return Record(number, key or None, text, (), split_named(split), label, (group,), group or None)


def _with_classes(path: Path, records: Callable[[], Iterator[Record]], reading: Reading) -> Iterator[Record]:
    classes = Classes(path, records, reading)
    for record in records():
        if (label := classes.of(record)) is not None:
            yield record if label == record.label else record._replace(label=label)
        elif classes.is_train(record):
            reading.remarks[f"train rows are left out, since their label {excerpt(record.label)} means no answer"] += 1
        else:
            reading.remarks[f"rows have the label {excerpt(record.label)}, which means no answer"] += 1
            yield record._replace(label="")
