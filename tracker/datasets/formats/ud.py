"""CoNLL-U. Multiword ranges and empty nodes are not words of the basic tree, and are skipped."""

from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from tracker.datasets.formats import table
from tracker.datasets.formats.reading import Reading
from tracker.datasets.formats.words import WordTarget, tag_targets, word_record
from tracker.datasets.records import Record
from tracker.errors import FileError, excerpt

TASKS = ("pos", "dependencies")
_COLUMNS = 10
_FORM, _UPOS, _XPOS, _HEAD, _RELATION = 1, 3, 4, 6, 7
_EMPTY = ("_", "")
_UNANNOTATED = "words have no annotation for this task, so they are not targets"


class Sentence(NamedTuple):
    key: str | None
    lines: list[int]
    rows: list[list[str]]

    @property
    def words(self) -> list[str]:
        return [row[_FORM] for row in self.rows]


def recognises(line: str) -> bool:
    row = table.word_cells(line)
    return len(row) == _COLUMNS and row[0].isdecimal() and (row[_HEAD].isdecimal() or row[_HEAD] == "_")


def read(path: Path, reading: Reading) -> Iterator[Record]:
    column = None
    for sentence in read_sentences(path):
        if reading.task == "dependencies":
            targets = list(_arcs(path, sentence))
        else:
            column = column or _tag_column(path, reading)
            targets = list(tag_targets([row[column] for row in sentence.rows]))
        labelled = [target for target in targets if target[1] not in _EMPTY]
        reading.remarks[_UNANNOTATED] += len(sentence.rows) - len(labelled)
        yield word_record(sentence.lines[0], sentence.key, sentence.words, labelled)


def read_sentences(path: Path) -> Iterator[Sentence]:
    from conllu.parser import parse_comment_line

    started = False
    for block in table.sentences(path):
        key, lines = None, []
        rows: list[list[str]] = []
        for number, line in block:
            if "#" in line and line.lstrip(' "').startswith("#"):
                if "sent_id" in line:
                    key = dict(parse_comment_line(line.strip(' "\t'))).get("sent_id") or key
                continue
            row = table.word_cells(line)
            # Lines above the first word are a title.
            started = started or (len(row) > _COLUMNS // 2 and _parsed_id(row[0]) is not None)
            if not started:
                continue
            if len(row) != _COLUMNS:
                raise FileError(path, number, f"expected {_COLUMNS} tab-separated columns, found {len(row)}.")
            word = _parsed_id(row[0])
            if isinstance(word, tuple):
                continue
            if word != len(rows) + 1:
                cause = f"expected word {len(rows) + 1}, found {excerpt(row[0])}."
                raise FileError(path, number, f"{cause} Words count from 1, and an empty line ends a sentence.")
            if not row[_FORM].strip():
                raise FileError(path, number, "the word is empty.")
            lines.append(number)
            rows.append(row)
        if rows:
            yield Sentence(key, lines, rows)


@lru_cache(maxsize=4096)
def _parsed_id(cell: str) -> object:
    from conllu.exceptions import ParseException
    from conllu.parser import parse_id_value

    try:
        return parse_id_value(cell)
    except (ParseException, ValueError):
        return None


def _tag_column(path: Path, reading: Reading) -> int:
    """One tag set for the whole file."""
    if reading.options.upos:
        return _UPOS
    if any(row[_XPOS] not in _EMPTY for sentence in read_sentences(path) for row in sentence.rows):
        return _XPOS
    reading.remarks["file(s) have no XPOS tags, so their UPOS tags are the labels"] += 1
    return _UPOS


def _arcs(path: Path, sentence: Sentence) -> Iterator[WordTarget]:
    for place, (number, row) in enumerate(zip(sentence.lines, sentence.rows, strict=True)):
        if row[_HEAD] in _EMPTY:
            continue
        head = 0 if row[_HEAD] == "0" else _parsed_id(row[_HEAD])
        if not isinstance(head, int) or head > len(sentence.rows):
            raise FileError(
                path, number, f"the head is {excerpt(row[_HEAD])}, in a sentence of {len(sentence.rows)} words."
            )
        # The root points to itself.
        head = head - 1 if head else place
        yield ((place, place + 1), (head, head + 1)), row[_RELATION]
