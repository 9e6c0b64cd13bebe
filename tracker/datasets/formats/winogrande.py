"""WinoGrande's fields as JSON lines or as a table, with the answers in the rows or in a file beside them."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, zip_longest
from pathlib import Path

from tracker.datasets.formats import json_lines, table
from tracker.datasets.formats.lines import numbered_lines
from tracker.datasets.formats.reading import Reading
from tracker.datasets.records import BLANK, CORRECT_SLOT, WRONG_SLOT, Record, split_named
from tracker.errors import FileError, excerpt

TASKS = ("winograd",)
MAX_SENTENCE_CHARACTERS = 20_000
_REQUIRED = ("sentence", "option1", "option2")
_OPTIONAL = ("id", "answer", "split")
_ALIASES = {"qid": "id", "example": "id", "problem": "id", "text": "sentence", "label": "answer"}
_ANSWER = re.compile(r"([12])([.,]0+)?|([ab])\.?", re.IGNORECASE)
_ANSWERS_FILE = re.compile(r"(.*?)[-_. ]?(labels|answers)\.\w+(\.gz)?|(.*)\.lst(\.gz)?", re.IGNORECASE)
_TWIN_ID = re.compile(r"(.+)-[12]")
_AS_TYPED = str.maketrans("＿\xa0", f"{BLANK} ")
_BLANKS = re.compile(f"{BLANK}+")

Row = tuple[int, dict[str, str]]


def recognises_json(line: str) -> bool:
    return line.lstrip().startswith("{") and re.search(r'"\s*option[ _-]?[12]\s*"\s*:', line, re.IGNORECASE) is not None


def recognises_table(line: str) -> bool:
    return table.header_in(line, _REQUIRED, _ALIASES) is not None


def read_json(path: Path, reading: Reading) -> Iterator[Record]:
    return problems(path, _with_answers(path, json_lines.read(path, _json_row), reading))


def read_table(path: Path, reading: Reading) -> Iterator[Record]:
    return problems(path, _with_answers(path, table.named_rows(path, _REQUIRED, _OPTIONAL, _ALIASES), reading))


def problems(path: Path, rows: Iterable[Row]) -> Iterator[Record]:
    """Twins have the same options, and ids that differ in a final -1 and -2, or else stand one after the other."""
    awaiting_twin: tuple[list[str], str] | None = None
    for number, row in rows:
        try:
            text, options = _sentence(row["sentence"]), _options(row)
            answer, split = _answer(row.get("answer", ""), options), split_named(row.get("split", ""))
        except ValueError as error:
            raise FileError(path, number, str(error)) from None
        key, pair = row.get("id") or None, sorted(option.casefold() for option in options)
        if found := _TWIN_ID.fullmatch(key or ""):
            twins, awaiting_twin = found[1], None
        elif awaiting_twin and awaiting_twin[0] == pair:
            twins, awaiting_twin = awaiting_twin[1], None
        else:
            twins = key or text
            awaiting_twin = pair, twins
        yield Record(number, key, text, (), split, answer, (*options, twins), family=twins)


def paired_answers(paths: Sequence[Path]) -> dict[Path, Path]:
    """Among one split's files, the file of answers that goes with each file of problems."""
    answers = [path for path in paths if _ANSWERS_FILE.fullmatch(path.name) and not _holds_problems(path)]
    rest, paired = [path for path in paths if path not in answers], {}
    for file in answers:
        owners = rest if len(rest) == 1 else [path for path in rest if _answers_to(path, file)]
        if len(owners) != 1 or owners[0] in paired:
            cause = "holds answers, but no one file of problems goes with it."
            raise FileError(file, None, f"{cause} Give both for the split, named as dev.jsonl and dev-labels.lst are.")
        paired[owners[0]] = file
    return paired


def _holds_problems(path: Path) -> bool:
    lines = (line for _, line in islice(numbered_lines(path), table.LINES_TO_TELL))
    return any(recognises_json(line) or recognises_table(line) for line in lines)


def _answers_to(problems_file: Path, file: Path) -> bool:
    found = _ANSWERS_FILE.fullmatch(file.name)
    stem = Path(problems_file.name.removesuffix(".gz")).stem
    return found is not None and file != problems_file and stem == (found[1] or found[4])


def _json_row(number: int, parsed: object) -> Row:
    row = json_lines.columns_of(parsed, _REQUIRED, _ALIASES)
    return number, {name: json_lines.as_cell(name, row[name]) for name in (*_REQUIRED, *_OPTIONAL) if name in row}


def _with_answers(path: Path, rows: Iterator[Row], reading: Reading) -> Iterator[Row]:
    """A file of answers that was not given is used if it stands beside rows that have none."""
    if (first := next(rows, None)) is None:
        return
    file = reading.answers
    if file is None and not first[1].get("answer"):
        beside = (each for each in sorted(path.parent.iterdir()) if _answers_to(path, each) and each.is_file())
        file = next((each for each in beside if not _holds_problems(each)), None)
    if file is None:
        yield first
        yield from rows
        return
    answers = ((number, line.strip(' \t,;"')) for number, line in numbered_lines(file) if not table.is_blank(line))
    for row, answer in zip_longest(chain([first], rows), answers):
        if row is None or answer is None:
            raise FileError(file, None, f"it has {'more' if answer else 'fewer'} answers than {path.name} has rows.")
        number, fields = row
        try:
            own, given = (_answer(cell, _options(fields)) for cell in (fields.get("answer", ""), answer[1]))
        except ValueError as error:
            raise FileError(file, answer[0], f"with line {number} of {path.name}, {error}") from None
        if own not in ("", given):
            raise FileError(file, answer[0], f"the answer is {given}, but line {number} of {path.name} says {own}.")
        reading.remarks[f"answers come from {file.name.encode(errors='replace').decode()}"] += 1
        yield number, fields | {"answer": given}


def _sentence(text: str) -> str:
    if len(text) > MAX_SENTENCE_CHARACTERS:
        raise ValueError(f"the sentence is longer than {MAX_SENTENCE_CHARACTERS:,} characters.")
    if CORRECT_SLOT in text or WRONG_SLOT in text:
        raise ValueError("the sentence holds U+FDD0 or U+FDD1, which are not characters of text. Remove them.")
    text, blanks = _BLANKS.subn(BLANK, text.translate(_AS_TYPED).strip())
    if blanks != 1:
        raise ValueError(f"the sentence must have one {BLANK} where the options go, but {excerpt(text)} has {blanks}.")
    return text


def _options(row: dict[str, str]) -> tuple[str, str]:
    first, second = (row[name].translate(_AS_TYPED).strip() for name in ("option1", "option2"))
    if not (first and second) or first == second:
        raise ValueError(f"the options must be two different texts, found {excerpt(first)} and {excerpt(second)}.")
    if len(first) + len(second) > MAX_SENTENCE_CHARACTERS:
        raise ValueError(f"the options are longer than {MAX_SENTENCE_CHARACTERS:,} characters.")
    return first, second


def _answer(cell: str, options: tuple[str, str]) -> str:
    if cell in ("", "1", "2"):
        return cell
    named = [number for number, option in zip("12", options, strict=True) if option.casefold() == cell.casefold()]
    if len(named) == 1:
        return named[0]
    if found := _ANSWER.fullmatch(cell):
        return found[1] or "12"["ab".index(found[3].lower())]
    raise ValueError(f"the answer must be 1 or 2, A or B, or one of the options, found {excerpt(cell)}.")
