"""Records to stdout, remarks to stderr. Users' text stays text in each format."""

import csv
import json
import math
import sys
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from decimal import Decimal
from enum import StrEnum
from itertools import chain, islice
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tracker.text import printable, say, spreadsheet_text

if TYPE_CHECKING:
    from tracker.analysis.table import Table

_ROWS_THAT_SET_WIDTHS = 2000
_WIDEST_PADDING = 80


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
    print_rows(columns, ([record.get(name) for name in columns] for record in records), form)


def print_rows(columns: Sequence[str], rows: Iterable[Sequence[Any]], form: Format) -> None:
    """Streams: no more than the first rows are ever held."""
    rows = iter(rows)
    # Read before anything is printed, so that a query that fails at once leaves stdout empty.
    first = list(islice(rows, _ROWS_THAT_SET_WIDTHS))
    if form is Format.table:
        _print_table(columns, first, rows)
    elif form is Format.csv:
        writer = csv.writer(sys.stdout, lineterminator="\n")
        cell = _csv_cell_for_terminal if sys.stdout.isatty() else _csv_cell
        writer.writerows(map(cell, row) for row in chain([columns], first, rows))
    else:
        keys = _distinct(columns)
        print_json(dict(zip(keys, map(_plain, row), strict=True)) for row in chain(first, rows))


def print_for_paper(table: "Table", form: PaperFormat) -> None:
    say(table.caption)
    print(*(table.as_markdown() if form is PaperFormat.markdown else table.as_latex()), sep="\n")


def print_json(objects: Iterable[Mapping[str, Any]]) -> None:
    encode = json.JSONEncoder(default=_plain, ensure_ascii=not _is_utf8_pipe()).encode
    separator = "[\n"
    for each in objects:
        sys.stdout.write(separator + encode(each))
        separator = ",\n"
    print("[]" if separator == "[\n" else "\n]")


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


def _print_table(columns: Sequence[str], first: list[Sequence[Any]], rest: Iterable[Sequence[Any]]) -> None:
    lines = [[table_cell(value) for value in row] for row in (columns, *first)]
    widths = [min(_WIDEST_PADDING, max(map(_width, column))) for column in zip(*lines, strict=True)]
    numeric = [any(isinstance(row[n], int | float | Decimal) for row in first) for n in range(len(columns))]
    lines.insert(1, ["-" * width for width in widths])
    for cells in chain(lines, ([table_cell(value) for value in row] for row in rest)):
        padded = (
            " " * (width - _width(cell)) + cell if right else cell + " " * (width - _width(cell))
            for cell, width, right in zip(cells, widths, numeric, strict=True)
        )
        sys.stdout.write("  ".join(padded).rstrip() + "\n")
