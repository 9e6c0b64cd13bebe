"""One reader a file format, and telling which one a file needs."""

from collections.abc import Callable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from tracker.datasets.formats import (
    bio,
    captions,
    conll2012,
    jiant,
    labelled_texts,
    ontogum,
    pattern_pairs,
    penn,
    semeval,
    span_table,
    spr2,
    triples,
    ud,
    winogrande,
    wsc,
)
from tracker.datasets.formats.lines import numbered_lines
from tracker.datasets.formats.reading import Reading
from tracker.datasets.formats.table import LINES_TO_TELL
from tracker.datasets.records import Record
from tracker.datasets.tasks import PROBING_TASKS
from tracker.errors import FileError, UserError, suggest


class Reader(NamedTuple):
    recognises: Callable[[str], bool]
    read: Callable[[Path, Reading], Iterator[Record]]
    tasks: tuple[str, ...] = tuple(PROBING_TASKS)


# Where a line could be of two formats, the first has the stricter test.
READERS = {
    "winogrande": Reader(winogrande.recognises_json, winogrande.read_json, winogrande.TASKS),
    "winograd-table": Reader(winogrande.recognises_table, winogrande.read_table, winogrande.TASKS),
    "wsc": Reader(wsc.recognises, wsc.read, winogrande.TASKS),
    "wsc273": Reader(lambda line: False, wsc.read_first_273, winogrande.TASKS),
    "pairs": Reader(pattern_pairs.recognises_json, pattern_pairs.read_json, pattern_pairs.TASKS),
    "pairs-table": Reader(pattern_pairs.recognises_table, pattern_pairs.read_table, pattern_pairs.TASKS),
    "jiant": Reader(jiant.recognises, jiant.read),
    "spr2": Reader(spr2.recognises, spr2.read, spr2.TASKS),
    "table": Reader(span_table.recognises, span_table.read),
    "semeval": Reader(semeval.recognises, semeval.read),
    "conllu": Reader(ud.recognises, ud.read, ud.TASKS),
    "ontogum": Reader(ontogum.recognises, ontogum.read, ontogum.TASKS),
    "conll2012": Reader(conll2012.recognises, conll2012.read, conll2012.TASKS),
    "bio": Reader(bio.recognises, bio.read, bio.TASKS),
    "ptb": Reader(penn.recognises, penn.read, penn.TASKS),
    "levy-holt": Reader(triples.recognises, pattern_pairs.read_levy_holt, pattern_pairs.TASKS),
    # Nearly any columns will do for these, so it is the task that chooses them.
    "captions": Reader(lambda line: False, captions.read_json, captions.TASKS),
    "captions-table": Reader(lambda line: False, captions.read_table, captions.TASKS),
    "texts": Reader(lambda line: False, labelled_texts.read_json, labelled_texts.TASKS),
    "texts-table": Reader(lambda line: False, labelled_texts.read_table, labelled_texts.TASKS),
}
_CHOSEN_BY_TASK = {"captions": "captions", "classification": "texts"}


def choose_reader(path: Path, asked: str | None, task: str = "") -> str:
    if asked:
        if asked.lower() not in READERS:
            raise UserError(f"Unknown reader '{asked}'. {suggest(asked, READERS)}")
        return asked.lower()
    if task in _CHOSEN_BY_TASK:
        return _CHOSEN_BY_TASK[task] + ("" if holds_json_lines(path) else "-table")
    # Line by line, since XML names its own encoding and need not be UTF-8 further down.
    for line in islice(_written_lines(path), LINES_TO_TELL):
        for name, reader in READERS.items():
            if reader.recognises(line):
                return name
    advice = (
        "A table needs the columns text, span1 and label; or sentence, option1 and option2; or premise and hypothesis."
    )
    raise FileError(path, None, f"cannot tell its format. {advice} Or name it with --reader ({', '.join(READERS)}).")


def holds_json_lines(path: Path) -> bool:
    """Also under a title, so that the error is of the title and not of a missing header."""
    first, *second = (line.strip() for line in islice(_written_lines(path), 2))
    return (
        first == "["
        or first.startswith(("{", "[{"))
        or any(line.startswith('{"') and line.endswith("}") for line in second)
    )


def _written_lines(path: Path) -> Iterator[str]:
    # A comment can hold anything.
    written = (line for _, line in numbered_lines(path) if line.strip() and not line.startswith("# "))
    if (first := next(written, None)) is None:
        raise FileError(path, None, "the file is empty.")
    return chain([first], written)
