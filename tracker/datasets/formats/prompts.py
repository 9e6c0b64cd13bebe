"""Prompts: one a line, or a table with a `prompt` or `caption` column."""

from collections.abc import Iterator
from pathlib import Path

from tracker.datasets.formats import table
from tracker.datasets.formats.captions import MAX_PICTURES, checked_caption
from tracker.datasets.formats.lines import numbered_lines
from tracker.errors import FileError

_ALIASES = dict.fromkeys(("prompts", "caption", "captions", "text"), "prompt")


def read_prompts(path: Path) -> list[str]:
    """In the file's order, without repeats."""
    prompts: dict[str, None] = {}
    for number, written in _rows(path):
        try:
            prompts[checked_caption(written)] = None
        except ValueError as error:
            raise FileError(path, number, str(error)) from None
        if len(prompts) > MAX_PICTURES:
            raise FileError(path, number, f"a run draws at most {MAX_PICTURES:,} pictures. Split the file.")
    if not prompts:
        raise FileError(path, None, "there is no prompt in it.")
    return list(prompts)


def _rows(path: Path) -> Iterator[tuple[int, str]]:
    if table.has_header(path, ["prompt"], _ALIASES):
        yield from ((number, row["prompt"]) for number, row in table.named_rows(path, ["prompt"], (), _ALIASES))
        return
    for number, line in numbered_lines(path):
        if line.strip(" \t,;\u3000\xa0") and not line.lstrip().startswith("#"):
            yield number, " ".join(table.cells(line.strip(), "\t"))
