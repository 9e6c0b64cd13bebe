"""Records to stdout, remarks to stderr. Users' text stays text in each format."""

import json
import math
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from decimal import Decimal
from enum import StrEnum
from itertools import chain, islice
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from tracker.text import csv_text, printable, say, spreadsheet_text

if TYPE_CHECKING:
    from tracker.analysis.table import Table

# The first so many set a table's widths.
_ROWS_AT_ONCE = 2000
_WIDEST_PADDING = 80
T = TypeVar("T")


class Format(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"


class PaperFormat(StrEnum):
    table = "table"
    markdown = "markdown"
    latex = "latex"
    csv = "csv"
    json = "json"


FormatOption = Annotated[Format, typer.Option("--format", case_sensitive=False, help="How to print the records.")]


def command_group(add_completion: bool = False, **options: Any) -> typer.Typer:
    return typer.Typer(
        rich_markup_mode=None,
        add_completion=add_completion,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
        **options,
    )


def print_records(
    records: Sequence[Mapping[str, Any]], form: Format, columns: Sequence[str], brief: Sequence[str] | None = None
) -> None:
    """`brief` names the columns of a table, which people read; those that are empty throughout are left out."""
    if form is Format.table and brief is not None:
        columns = [name for name in brief if not records or any(r.get(name) not in (None, "") for r in records)]
    print_rows(columns, (list(map(record.get, columns)) for record in records), form)


def print_rows(columns: Sequence[str], rows: Iterable[Sequence[Any]], form: Format) -> None:
    """Streams: no more than the first rows are ever held."""
    rows = iter(rows)
    # Read before anything is printed, so that a query that fails at once leaves stdout empty.
    first = list(islice(rows, _ROWS_AT_ONCE))
    batches = chain([first] * bool(first), iter(lambda: list(islice(rows, _ROWS_AT_ONCE)), []))
    if form is Format.table:
        _print_table(columns, first, batches)
    elif form is Format.csv:
        cell = _csv_cell_for_terminal if sys.stdout.isatty() else _csv_cell
        for batch in chain([[columns]], batches):
            sys.stdout.write(csv_text(_converted(cell, batch)))
    else:
        encode = _json_encoder()
        shape = ", ".join(f"{encode(key).replace('%', '%%')}: %s" for key in _distinct(columns)).join("{}")
        texts = (_converted(lambda value: encode(_plain(value)), batch) for batch in batches)
        _print_json_list(",\n".join(map(shape.__mod__, batch)) for batch in texts)


def print_for_paper(table: "Table", form: PaperFormat) -> None:
    say(table.caption)
    print(*(table.as_markdown() if form is PaperFormat.markdown else table.as_latex()), sep="\n")


def print_json(objects: Iterable[Mapping[str, Any]]) -> None:
    _print_json_list(map(_json_encoder(), objects))


def _print_json_list(items: Iterable[str]) -> None:
    separator = "[\n"
    for each in items:
        sys.stdout.write(separator + each)
        separator = ",\n"
    print("[]" if separator == "[\n" else "\n]")


def _json_encoder() -> Callable[[Any], str]:
    return json.JSONEncoder(default=_plain, ensure_ascii=not _is_utf8_pipe()).encode


def _is_utf8_pipe() -> bool:
    return not sys.stdout.isatty() and str(sys.stdout.encoding).lower() == "utf-8"


def _distinct(columns: Sequence[str]) -> list[str]:
    """A join can give two columns one name, and an object would keep only the last."""
    keys: list[str] = []
    for name in columns:
        key, number = name, 1
        while key in keys or (number > 1 and key in columns):
            number += 1
            key = f"{name}_{number}"
        keys.append(key)
    return keys


def _plain(value: Any) -> Any:
    """The same JSON value, whichever database gave it."""
    kind = type(value)
    if kind is str or kind is int or value is None or kind is list or kind is dict:
        return value
    if kind is float:
        return value if math.isfinite(value) else None
    if kind is bool:
        return int(value)
    if isinstance(value, Decimal):
        return int(value) if value.as_tuple().exponent == 0 else _plain(float(value))
    if isinstance(value, datetime):
        return value.isoformat(" ", "microseconds")
    return value.hex() if isinstance(value, bytes | memoryview) else str(value)


def _csv_cell(value: Any) -> Any:
    value = _plain(value)
    if type(value) is str:
        return spreadsheet_text(value)
    return json.dumps(value) if type(value) in (list, dict) else value


def _csv_cell_for_terminal(value: Any) -> Any:
    value = _csv_cell(value)
    return printable(value) if type(value) is str else value


def table_cell(value: Any) -> str:
    if isinstance(value, datetime):
        return value.isoformat(" ", "seconds")
    value = _plain(value)
    if type(value) is float:
        return f"{value:.0f}" if value.is_integer() and abs(value) < 1e15 else _rounded(value)
    return "" if value is None else printable(str(value))


def _rounded(value: float) -> str:
    return f"{value:.4f}" if 1e-3 <= abs(value) < 1e15 else f"{value:.3g}"


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def _print_table(columns: Sequence[str], first: list[Sequence[Any]], batches: Iterable[list[Sequence[Any]]]) -> None:
    """A column at a time, since most columns repeat a few values."""
    pads = [_padder(name, [row[place] for row in first]) for place, name in enumerate(columns)]
    header = [pad(name) for pad, name in zip(pads, columns, strict=True)]
    print("  ".join(header).rstrip(), "  ".join("-" * _width(cell) for cell in header), sep="\n")
    for rows in batches:
        padded = (_each(pad, values) for pad, values in zip(pads, zip(*rows, strict=True), strict=True))
        print("\n".join(map(str.rstrip, map("  ".join, zip(*padded, strict=True)))))


def _padder(name: str, values: Sequence[Any]) -> Callable[[Any], str]:
    width = min(_WIDEST_PADDING, max(_each(lambda value: _width(table_cell(value)), [name, *values])))
    is_numeric = any(issubclass(kind, int | float | Decimal) for kind in set(map(type, values)))

    def pad(value: Any) -> str:
        room = " " * (width - _width(cell := table_cell(value)))
        return room + cell if is_numeric else cell + room

    return pad


def _converted(convert: Callable[[Any], Any], rows: Sequence[Sequence[Any]]) -> Iterator[tuple[Any, ...]]:
    """A column at a time. Finite numbers may be left as they are, since `str` spells them for every format."""

    def column(values: Sequence[Any]) -> Iterable[Any]:
        kinds = set(map(type, values))
        if kinds <= {int, float} and math.isfinite(sum(values)):
            return values
        return _each(convert, values) if kinds <= {str, type(None)} else map(convert, values)

    return zip(*map(column, zip(*rows, strict=True)), strict=True)


def _each(convert: Callable[[Any], T], values: Sequence[Any]) -> Iterator[T]:
    """Converts each different value once. PostgreSQL's arrays cannot be looked up."""
    try:
        return map({value: convert(value) for value in set(values)}.__getitem__, values)
    except TypeError:
        return map(convert, values)
