"""A word a row, with spans in IOB1, IOB2, BIOES or BILOU tags."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from tracker.datasets.formats import table
from tracker.datasets.formats.reading import Reading
from tracker.datasets.formats.words import WordTarget, word_record
from tracker.datasets.records import Record
from tracker.errors import FileError, excerpt

TASKS = ("entities", "spans")
_TAG = re.compile(r"O|([BIESLU])[-_](\S.*)", re.IGNORECASE)
_SENTENCE_ID = re.compile(r"#\s*(?:sent_)?id\s*=\s*(\S.*)")
_HEADING = re.compile("tag|label|entit|class|^(ner?|bio|iob)", re.IGNORECASE)
# WikiANN writes its language before every word, as in en:Oslo or zh-min-nan:Oslo.
_LANGUAGE = re.compile(r"([a-z]{2,3}|simple)(-[a-z]+)*:(?!//)")
_ROWS_TO_TELL = 2000


class _Layout(NamedTuple):
    separator: table.Separator
    word: int
    tag: int
    names_language: bool

    def is_word(self, row: list[str]) -> bool:
        return len(row) > self.tag and _is_tag(row[self.tag])


def recognises(line: str) -> bool:
    # Spaces part the words of a title too, so there only a last cell counts.
    rows = (table.cells(line, separator)[1:] for separator in table.SEPARATORS)
    return any(_TAG.fullmatch(cell) for row in (*rows, table.cells(line, None)[1:][-1:]) for cell in row)


def read(path: Path, reading: Reading) -> Iterator[Record]:
    layout, started = _layout(path, reading), False
    for block in table.sentences(path):
        key, words, tags = None, [], []
        for number, line in block:
            row = table.cells(line, layout.separator)
            if layout.is_word(row) and not _is_comment(line):
                started = True
                word = row[layout.word]
                if layout.names_language and (language := _LANGUAGE.match(word)):
                    reading.remarks[f"words begin with the language code {language[0]!r}, which is left out"] += 1
                    word = word[language.end() :]
                if not word.strip():
                    raise FileError(path, number, "the word is empty.")
                if word != "-DOCSTART-":
                    words.append(word)
                    tags.append(row[layout.tag])
            elif found := _SENTENCE_ID.match(line):
                key = found[1].strip()
            elif line.startswith("-DOCSTART-") or (line.startswith("#") and not words):
                continue
            elif started or not _is_title(row, block, layout):
                cause = f"expected a tag such as O or B-PER in column {layout.tag + 1}, found {excerpt(line)}."
                raise FileError(path, number, cause)
        if words:
            yield word_record(block[0][0], key, words, spans_of(tags))


def spans_of(tags: Sequence[str]) -> Iterator[WordTarget]:
    """As the CoNLL scorer reads them: an I- tag that continues nothing begins a span."""
    start, label = 0, None
    for place, tag in enumerate([*tags, "O"]):
        mark, kind = tag[0].upper(), tag[2:]
        if label is not None and (mark not in "IEL" or kind != label):
            yield ((start, place),), label
            label = None
        if label is None and mark != "O":
            start, label = place, kind
        if label is not None and mark in "ELSU":
            yield ((start, place + 1),), label
            label = None


def _is_title(row: list[str], block: list[table.Line], layout: _Layout) -> bool:
    """Of a line above the first word. A first word whose tag is mistyped must not pass for one."""
    cell = row[layout.tag] if len(row) > layout.tag else ""
    stands_apart = not any(layout.is_word(table.cells(line, layout.separator)) for _, line in block)
    return stands_apart or not cell or bool(_HEADING.search(cell))


def _is_comment(line: str) -> bool:
    """A row that begins with # may as well be a hashtag."""
    return bool(re.match(r"# ?[\w ]{1,40} = ", line))


def _layout(path: Path, reading: Reading) -> _Layout:
    lines = (line for block in table.sentences(path) for _, line in block)
    sample = list(islice((line for line in lines if not line.startswith(("#", "-DOCSTART-"))), _ROWS_TO_TELL))
    for separator in (*table.SEPARATORS, None):
        rows = [table.cells(line, separator) for line in sample]
        rows = [row for row in rows if any(map(_TAG.fullmatch, row[1:]))]
        if 2 * len(rows) >= len(sample) > 0:
            break
    else:
        raise FileError(path, None, "found no column of tags such as O, B-PER and I-PER.")
    width = max(map(len, rows))
    columns = [[row[number] for row in rows if len(row) > number] for number in range(min(width, 100))]
    tagged = [n for n, column in enumerate(columns) if n and 2 * sum(map(_is_tag, column)) > len(rows)]
    if asked := reading.options.tag_column:
        if asked - 1 not in tagged:
            raise FileError(path, None, f"column {asked} holds no tags such as O and B-PER. Check --tag-column.")
        tagged = [asked - 1]
    # CoNLL-2003 has syntactic chunks before its entities.
    elif reading.task == "entities":
        tagged = [number for number in tagged if not {"B-NP", "I-NP"}.intersection(columns[number])] or tagged
    if len(tagged) != 1:
        cause = f"columns {' and '.join(str(number + 1) for number in tagged)} all hold tags" if tagged else ""
        raise FileError(path, None, f"{cause or 'the tags are not in one column'}. Name it with --tag-column.")
    word = next((n for n in range(tagged[0]) if not all(map(str.isdecimal, columns[n]))), tagged[0] - 1)
    with_language = sum(bool(_LANGUAGE.match(cell)) for cell in columns[word])
    return _Layout(separator, word, tagged[0], with_language > max(1, len(rows) / 2))


def _is_tag(cell: str) -> bool:
    return bool(_TAG.fullmatch(cell))
