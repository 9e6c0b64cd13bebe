"""Texts with a label each, as JSON lines or as a table."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tracker.datasets.formats import json_lines, table
from tracker.datasets.formats.reading import Reading
from tracker.datasets.records import Record, checked_label, split_named
from tracker.errors import FileError

TASKS = ("classification",)
_REQUIRED = ("text",)
_OPTIONAL = ("id", "label", "group", "split")
_ALIASES = {"example": "id", "sentence": "text"}


def read_json(path: Path, reading: Reading) -> Iterator[Record]:
    return json_lines.read(
        path, lambda number, parsed: _record(number, json_lines.columns_of(parsed, _REQUIRED, _ALIASES))
    )


def read_table(path: Path, reading: Reading) -> Iterator[Record]:
    for number, row in table.named_rows(path, _REQUIRED, _OPTIONAL, _ALIASES):
        try:
            yield _record(number, row)
        except ValueError as error:
            raise FileError(path, number, str(error)) from None


def _record(number: int, row: dict[str, Any]) -> Record:
    text, key, group, split = (json_lines.as_cell(name, row.get(name)) for name in ("text", "id", "group", "split"))
    if not text:
        raise ValueError("the text is empty.")
    label = checked_label(json_lines.as_label("label", row.get("label")))
    return Record(number, key or None, text, (), split_named(split), label, (group,), group or None)
