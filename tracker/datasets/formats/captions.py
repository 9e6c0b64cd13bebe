"""Pictures with captions or attributes: a table or JSON lines, such as a Hugging Face image folder's metadata."""

import re
import unicodedata
from collections.abc import Iterator, Mapping
from pathlib import Path

from tracker.datasets.formats import json_lines, table
from tracker.datasets.formats.reading import Reading, ReadOptions
from tracker.datasets.records import Record, split_named
from tracker.errors import FileError, UserError, excerpt

TASKS = ("captions",)
MAX_PICTURES = 20_000
MAX_CAPTION_CHARACTERS = 2000
_FIELD = re.compile(r"\{([^{}]+)\}")
_ALIASES = {"filename": "file", "filepath": "file", "imagepath": "file", "color": "colour"}
# In the order in which they are looked for.
_CAPTION_COLUMNS = ("caption", "text", "prompt")
_OF_ATTRIBUTES = "{colour} {object}"

Row = Mapping[str, str]


def read_table(path: Path, reading: Reading) -> Iterator[Record]:
    columns = _Columns(reading.options)
    return _records(path, table.named_rows(path, columns.required, columns.optional, _ALIASES), columns, reading)


def read_json(path: Path, reading: Reading) -> Iterator[Record]:
    columns = _Columns(reading.options)

    def convert(number: int, parsed: object) -> tuple[int, Row]:
        fields = json_lines.columns_of(parsed, columns.required, _ALIASES)
        wanted = fields.keys() & {*columns.required, *columns.optional}
        return number, {name: json_lines.as_cell(name, fields[name]) for name in wanted}

    return _records(path, json_lines.read(path, convert), columns, reading)


def checked_caption(written: str) -> str:
    caption = " ".join(json_lines.checked_text(written).split())
    if not 0 < len(caption) <= MAX_CAPTION_CHARACTERS:
        raise ValueError(f"a caption must have 1 to {MAX_CAPTION_CHARACTERS:,} characters, found {excerpt(caption)}.")
    return caption


class _Columns:
    """What the options ask of a row."""

    def __init__(self, options: ReadOptions) -> None:
        self.template = options.caption
        fields = [_name(field) for field in _FIELD.findall(self.template or "")]
        if self.template is not None and not fields:
            raise UserError(f"--caption must name a column in braces, as in {_OF_ATTRIBUTES!r}.")
        self.colour, self.object = _name(options.colour_column or "colour"), _name(options.object_column or "object")
        self.where: dict[str, set[str]] = {}
        for name, is_pair, value in (text.partition("=") for text in options.where):
            if not is_pair:
                raise UserError(f"--where takes COLUMN=VALUE, such as style=border, not {excerpt(name)}.")
            self.where.setdefault(_name(name), set()).add(_folded(value))
        # Whatever their columns are called, a template may call the attributes by these names.
        self.roles = {"colour": self.colour, "object": self.object}
        named = (_name(column) for column in (options.colour_column, options.object_column) if column)
        self.required = tuple(dict.fromkeys(["file", *(self.roles.get(n, n) for n in fields), *self.where, *named]))
        self.optional = ("id", "split", self.colour, self.object, *_CAPTION_COLUMNS)

    def chooses(self, row: Row) -> bool:
        return all(_folded(row[name]) in values for name, values in self.where.items())

    def caption(self, row: Row, reading: Reading) -> str:
        def cell(field: re.Match[str]) -> str:
            name = self.roles.get(_name(field[1]), _name(field[1]))
            if not row[name]:
                raise ValueError(f"the {name} is empty, and the caption needs it.")
            return row[name]

        if self.template is None:
            if own := [row[name] for name in _CAPTION_COLUMNS if name in row]:
                return checked_caption(own[0])
            if not row.keys() >= {self.colour, self.object}:
                raise ValueError('there is no caption column. Name columns to make one of, as in --caption "{title}".')
            reading.remarks[f"captions are made as {_OF_ATTRIBUTES!r}, which --caption can change"] += 1
        return checked_caption(_FIELD.sub(cell, self.template or _OF_ATTRIBUTES))


def _records(path: Path, rows: Iterator[tuple[int, Row]], columns: _Columns, reading: Reading) -> Iterator[Record]:
    from tracker.datasets.pictures import read_picture

    chosen: list[tuple[int, dict[str, str]]] = []
    for number, row in rows:
        if not columns.chooses(row):
            reading.remarks["rows are left out by --where"] += 1
        elif len(chosen) < MAX_PICTURES:
            chosen.append((number, dict(row)))
        else:
            raise FileError(path, number, f"a table holds at most {MAX_PICTURES:,} pictures. Pick some with --where.")
    if columns.where and not chosen:
        raise FileError(path, None, "no row meets --where.")
    for number, row in chosen:
        try:
            for name in row.keys() & {columns.colour, columns.object}:
                row[name] = reading.spellings.setdefault((name, _folded(row[name])), " ".join(row[name].split()))
            caption, split = columns.caption(row, reading), split_named(row.get("split", ""))
        except ValueError as error:
            raise FileError(path, number, str(error)) from None
        try:
            picture = read_picture(_located(path.parent, row["file"]))
        except ValueError as error:
            raise FileError(path, number, f"the file {excerpt(row['file'], 200)} {error}") from None
        parts = row.get(columns.colour, ""), row.get(columns.object, ""), *picture
        yield Record(number, row.get("id") or row["file"].replace("\\", "/")[-200:], caption, (), split, parts=parts)


def _located(folder: Path, written: str) -> Path:
    """Windows writes backslashes, and macOS decomposes the letters of file names."""
    try:
        for name in (written, written.replace("\\", "/")):
            for path in (folder / name, folder / unicodedata.normalize("NFD", name)):
                if path.is_file():
                    return path
    except OSError as error:
        raise ValueError(f"cannot be read ({error.strerror}).") from None
    raise ValueError(f"is not in {folder.resolve()}. A path counts from the table's own folder.")


def _name(written: str) -> str:
    return table.column_name(unicodedata.normalize("NFC", written), _ALIASES)


def _folded(cell: str) -> str:
    return " ".join(unicodedata.normalize("NFC", cell).casefold().split())
