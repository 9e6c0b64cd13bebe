"""The one table reader: separators, quoting, headers, and sentences written a word a row."""

import csv
import re
from collections.abc import Collection, Iterator, Mapping
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path

from tracker.datasets.formats.lines import MAX_LINE_CHARACTERS, numbered_lines
from tracker.errors import FileError
from tracker.text import from_spreadsheet_text

# None stands for runs of spaces.
Separator = str | None
SEPARATORS = ("\t", ";", ",")
LINES_TO_TELL = 50
MAX_SENTENCE_ROWS = 100_000
_BLANK = " \t,;"
Line = tuple[int, str]
_IGNORED_IN_NAMES = re.compile(r"[\s._-]")
_QUOTED = re.compile(r'"((?:[^"]|"")+)"')


def cells(line: str, separator: Separator) -> list[str]:
    """One line's cells. Between tabs a quotation mark is text, unless the cell is quoted as spreadsheets do it."""
    if separator is None:
        return [cell for cell in line.split(" ") if cell]
    if '"' not in line:
        return [cell.strip(" ") for cell in line.split(separator)] if " " in line else line.split(separator)
    if separator == "\t":
        return [_unquoted(cell.strip(" ")) for cell in line.split("\t")]
    csv.field_size_limit(MAX_LINE_CHARACTERS)
    return [cell.strip(" ") for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]


def word_cells(line: str) -> list[str]:
    """The cells of a format that parts them by tabs or else by spaces, without any empty ones at the end."""
    line = line.strip(" \t")
    return cells(line, "\t" if "\t" in line else None)


def is_blank(line: str) -> bool:
    return not line.strip(_BLANK)


def sentences(path: Path) -> Iterator[list[Line]]:
    """Each run of lines between blank ones."""
    block: list[Line] = []
    for number, line in chain(numbered_lines(path), [(0, "")]):
        if line.strip(_BLANK):
            block.append((number, line))
            if len(block) > MAX_SENTENCE_ROWS:
                cause = f"more than {MAX_SENTENCE_ROWS:,} rows follow with no empty line to end the sentence."
                raise FileError(path, block[0][0], cause)
        elif block:
            yield block
            block = []


@lru_cache(maxsize=256)
def _bare(written: str) -> str:
    return _IGNORED_IN_NAMES.sub("", written).lower()


def column_name(written: str, aliases: Mapping[str, str]) -> str:
    name = _bare(written)
    return aliases.get(name, name)


def header_in(line: str, required: Collection[str], aliases: Mapping[str, str]) -> tuple[str, list[str]] | None:
    """The separator and the columns' names, if this line is a header that has the required ones."""
    for separator in SEPARATORS:
        names = [column_name(cell, aliases) for cell in cells(line, separator)]
        if all(name in names for name in required):
            return separator, names
    return None


def has_header(path: Path, required: Collection[str], aliases: Mapping[str, str]) -> bool:
    """For files that may be a table or a plain list."""
    return any(header_in(line, required, aliases) for _, line in islice(numbered_lines(path), LINES_TO_TELL))


def named_rows(
    path: Path, required: Collection[str], optional: Collection[str] = (), aliases: Mapping[str, str] | None = None
) -> Iterator[tuple[int, dict[str, str]]]:
    """The rows under the header, by column name. Names are in lower case, without spaces, dots, _ or -."""
    lines = numbered_lines(path)
    for header_line, line in islice(lines, LINES_TO_TELL):  # noqa: B007
        if header := header_in(line, required, aliases or {}):
            break
    else:
        raise FileError(path, None, f"found no header with the columns {', '.join(required)}.")
    separator, names = header
    places = {name: names.index(name) for name in (*required, *optional) if name in names}
    if twice := [name for name in places if names.count(name) > 1]:
        raise FileError(path, header_line, f"two columns mean '{twice[0]}'. Rename or remove one.")
    least = 1 + max(places[name] for name in required)
    initials = {cell[:1].lower() for cell in cells(line, separator)}
    # Between tabs, an apostrophe and then a space is a tokenised corpus's quotation mark, not our guard.
    quotes = ("' ", "'' ") if separator == "\t" and len(names) > 1 else ()
    for number, row in _rows(path, lines, separator, header_line):
        if not any(row):
            continue
        if len(row) != len(names):
            if len(row) < least or any(row[len(names) :]):
                cause = f"expected {len(names)} columns, found {len(row)}."
                raise FileError(path, number, f"{cause} A cell that holds {separator!r} needs quotation marks.")
            row += [""] * len(names)
        if row[0][:1].lower() in initials and row[least - 1][:1].lower() in initials:
            # Files joined with `cat` repeat their header.
            as_names = [column_name(cell, aliases or {}) for cell in row[: len(names)]]
            if as_names == names:
                continue
            if len(places.keys() & as_names) > 2:
                cause = f"this is a header, with other columns than that on line {header_line}."
                raise FileError(path, number, f"{cause} Give the joined files the same columns, in one order.")
        found = {name: row[place] for name, place in places.items()}
        if "'" in "".join(row):
            found |= {name: from_spreadsheet_text(cell) for name, cell in found.items() if not cell.startswith(quotes)}
        yield number, found


def _rows(path: Path, lines: Iterator[Line], separator: str, above: int) -> Iterator[tuple[int, list[str]]]:
    if separator == "\t":
        yield from ((n, ["" if cell == '""' else cell for cell in cells(line, "\t")]) for n, line in lines)
        return
    csv.field_size_limit(MAX_LINE_CHARACTERS)
    reader = csv.reader((line + "\n" for _, line in lines), delimiter=separator, skipinitialspace=True, strict=True)
    number = above + 1
    try:
        for row in reader:
            yield number, [cell.strip(" ") for cell in row]
            number = above + reader.line_num + 1
    except csv.Error as error:
        cause = f"its quotation marks do not pair up ({error}). Inside a quoted cell, write each one twice."
        raise FileError(path, number, cause) from None


def _unquoted(cell: str) -> str:
    found = _QUOTED.fullmatch(cell) if cell.startswith('"') else None
    return found[1].replace('""', '"') if found else cell
