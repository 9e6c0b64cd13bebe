"""Files with a JSON object a line."""

import json
import unicodedata
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

from tracker.datasets.formats.lines import NOT_TEXT, numbered_lines
from tracker.datasets.formats.table import column_name
from tracker.datasets.records import LABEL_SEPARATOR
from tracker.errors import FileError, excerpt

T = TypeVar("T")


def read(path: Path, convert: Callable[[int, object], T]) -> Iterator[T]:
    """`convert` takes a line's number and its value, and raises ValueError with the cause if it is wrong."""
    for number, line in numbered_lines(path):
        if not line.strip():
            continue
        try:
            yield convert(number, json.loads(line))
        except json.JSONDecodeError as error:
            cause = f"not valid JSON ({error.msg.removesuffix(' at')} at column {error.colno})"
            raise FileError(path, number, f"{cause}. Each line must hold one whole object.") from None
        except RecursionError:
            raise FileError(path, number, "the JSON is nested too deeply.") from None
        except ValueError as error:
            raise FileError(path, number, str(error)) from None


def fields_of(value: object, what: str, required: tuple[str, ...]) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError(f"{what} must be a JSON object, found {excerpt(value)}.")
    fields = {name.strip().lower(): field for name, field in value.items()}
    for name in required:
        if name not in fields:
            raise ValueError(f'{what} needs "{name}", but this one has only {excerpt(list(value))}.')
    return fields


def columns_of(value: object, required: tuple[str, ...], aliases: Mapping[str, str]) -> dict[str, Any]:
    """A line's fields, named as a table's columns would be."""
    given = fields_of(value, "each line", ())
    return fields_of({column_name(name, aliases): field for name, field in given.items()}, "each line", required)


def as_cell(name: str, value: Any) -> str:
    """A field as a table would hold it."""
    if value is None or isinstance(value, str):
        return checked_text(value or "").strip(" ")
    if is_whole_number(value):
        return str(int(value))
    raise ValueError(f'"{name}" must be a string or a whole number, found {excerpt(value)}.')


def as_label(name: str, value: Any) -> str:
    """Also a truth value, a fraction, or a list of several labels, which keeps its order and its repeats."""
    if isinstance(value, list | tuple | set):
        return LABEL_SEPARATOR.join(_one_label(name, each) for each in value)
    return _one_label(name, value)


def _one_label(name: str, value: Any) -> str:
    return str(value) if isinstance(value, bool | float) else as_cell(name, value)


def is_whole_number(value: Any) -> bool:
    return type(value) is int or (type(value) is float and value.is_integer())


def checked_text(value: str) -> str:
    """JSON escapes can spell what the line itself could not hold."""
    if value.isascii() and "\0" not in value:
        return value
    if found := NOT_TEXT.search(value):
        raise ValueError(f"the escape \\u{ord(found[0]):04x} is not a character of text. Remove it.")
    return unicodedata.normalize("NFC", value)
