"""Writing users' text so that it stays text: on a terminal, in a spreadsheet, in Markdown and in LaTeX."""

import csv
import logging
import re
import sys
from collections.abc import Iterable, Sequence
from types import SimpleNamespace

from tracker.errors import redact

# Control characters, and those that reverse the direction of what follows.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
# Also behind apostrophes of its own, or a reader could not tell those from the one that is added.
_FORMULA = re.compile(r"'*+([\t\r]|\s*(=|[-+@](?!\d*\.?\d*$)))")
_MARKDOWN = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])")
_LATEX = str.maketrans(
    {
        **{mark: "\\" + mark for mark in "&%$#_{}"},
        **{mark: "{" + mark + "}" for mark in "[]*"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "†": r"\dag{}",
        "‡": r"\ddag{}",
        "§": r"\S{}",
        "±": r"$\pm$",
    }
)


def printable(text: str, keep: str = "") -> str:
    if text.isprintable():
        return text
    return _UNSAFE.sub(lambda found: found[0] if found[0] in keep else found[0].encode("unicode_escape").decode(), text)


def say(text: str) -> None:
    print(printable(redact(text)), file=sys.stderr, flush=True)


class _Remarks(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage())


def show_remarks() -> None:
    """What was cut, skipped or chosen is logged, and this puts it on stderr."""
    remarks = logging.getLogger("tracker")
    remarks.handlers, remarks.propagate = [_Remarks()], False
    remarks.setLevel(logging.INFO)


def spreadsheet_text(text: str) -> str:
    """With a mark before whatever would be run as a formula."""
    return "'" + text if _FORMULA.match(text) else text


def from_spreadsheet_text(cell: str) -> str:
    """The text that `spreadsheet_text` was given."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def markdown_text(text: str) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", printable(text))


def latex_text(text: str) -> str:
    return printable(text).translate(_LATEX)


def csv_text(rows: Iterable[Sequence[object]]) -> str:
    """Lines that end in LF. They are written with CRLF, or Python 3.11 would not quote a cell for a CR in it."""
    lines: list[str] = []
    csv.writer(SimpleNamespace(write=lines.append)).writerows(rows)
    return "".join([line[:-2] + "\n" for line in lines])


def csv_bytes(rows: Iterable[Sequence[object]]) -> bytes:
    cells = ([spreadsheet_text(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
    return csv_text(cells).encode()
