"""Pairs of patterns as JSON lines or as a table, with any word classes, noun pairs and label."""

import ast
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tracker.datasets.formats import json_lines, table, triples
from tracker.datasets.formats.reading import Reading
from tracker.datasets.records import Record, split_named
from tracker.errors import FileError, excerpt
from tracker.methods.patterns import PatternPair, filled, has_variables

TASKS = ("entailment",)
MAX_PATTERN_CHARACTERS = 2000
MAX_NOUN_PAIRS = 100
_REQUIRED = ("premise", "hypothesis")
_OPTIONAL = ("id", "classes", "nouns", "label", "split")
_ALIASES = {"example": "id", "nounpairs": "nouns"}
_LABELS = {"1": "1", "true": "1", "0": "0", "false": "0"}
_NUMBERED_CLASS = re.compile(r"[cC]?(\d+)")


def recognises_json(line: str) -> bool:
    return line.lstrip().startswith("{") and re.search(r'"\s*(premise|hypothesis)\s*"\s*:', line, re.I) is not None


def recognises_table(line: str) -> bool:
    return table.header_in(line, _REQUIRED, _ALIASES) is not None


def read_json(path: Path, reading: Reading) -> Iterator[Record]:
    def convert(number: int, parsed: object) -> Record:
        return _record(number, json_lines.columns_of(parsed, _REQUIRED, _ALIASES), reading)

    return json_lines.read(path, convert)


def read_table(path: Path, reading: Reading) -> Iterator[Record]:
    return _records(path, table.named_rows(path, _REQUIRED, _OPTIONAL, _ALIASES), reading)


def read_levy_holt(path: Path, reading: Reading) -> Iterator[Record]:
    return _records(path, triples.rows(path, reading), reading, as_triples=True)


def _records(
    path: Path, rows: Iterator[tuple[int, dict[str, str]]], reading: Reading, as_triples: bool = False
) -> Iterator[Record]:
    for number, row in rows:
        try:
            yield _record(number, row, reading, as_triples)
        except ValueError as error:
            raise FileError(path, number, str(error)) from None


def _record(number: int, row: dict[str, Any], reading: Reading, as_triples: bool = False) -> Record:
    premise, hypothesis = (_text(name, row[name]) for name in _REQUIRED)
    nouns = _nouns(row.get("nouns"))
    if as_triples or (not nouns and triples.is_triple(premise) and not has_variables(premise)):
        premise, hypothesis, nouns = triples.as_patterns(premise, hypothesis, reading.remarks)
    premise, hypothesis = filled(premise, "XY"), filled(hypothesis, "XY")
    pair = PatternPair(premise, hypothesis, _classes(row.get("classes")), nouns)
    key, split = (json_lines.as_cell(name, row.get(name)) for name in ("id", "split"))
    label = _label(row.get("label"), reading)
    text = f"{premise} → {hypothesis}"
    return Record(number, key or None, text, (), split_named(split), label, pair.parts, pair.family)


def _text(what: str, value: object) -> str:
    text = " ".join(json_lines.as_cell(what, value).split())
    if not 0 < len(text) <= MAX_PATTERN_CHARACTERS:
        raise ValueError(f"the {what} must have 1 to {MAX_PATTERN_CHARACTERS:,} characters, found {excerpt(text)}.")
    return text


def _label(value: object, reading: Reading) -> str:
    def plain(label: str) -> str:
        return re.sub(r"^(\d+)[.,]0+$", r"\1", label.strip().casefold())

    label = plain(str(value) if isinstance(value, bool) else json_lines.as_cell("label", value))
    if not label:
        return ""
    if reading.options.positive:
        is_positive = label in map(plain, reading.options.positive)
        reading.remarks[f"examples are {'positive' if is_positive else 'negative'} by --positive"] += 1
        return str(int(is_positive))
    if label not in _LABELS:
        raise ValueError(
            f"the label must be 1, 0, true or false, found {excerpt(value)}. "
            "Name those that mean entailment with --positive."
        )
    return _LABELS[label]


def _classes(value: object) -> list[str]:
    names = _as_list("classes", value, r"[\s,;|/]+")
    if names and len(names) != 2:
        raise ValueError(f'classes must name that of X and that of Y, as ["C100", "C200"], found {excerpt(value)}.')
    texts = [_text("class", name) for name in names]
    return [f"C{int(found[1])}" if (found := _NUMBERED_CLASS.fullmatch(text)) else text for text in texts]


def _nouns(value: object) -> list[list[str]]:
    pairs = _as_list("nouns", value, r"[;|\n]")
    if pairs and isinstance(pairs[0], str):
        is_typed = isinstance(value, str) and not value.lstrip().startswith("[")
        pairs = [re.split("/" if "/" in pair else ",", pair) for pair in pairs] if is_typed else [pairs]
    if len(pairs) > MAX_NOUN_PAIRS or not all(isinstance(pair, list) and len(pair) == 2 for pair in pairs):
        raise ValueError(
            f'nouns must be up to {MAX_NOUN_PAIRS} pairs, as [["Tokyo", "Japan"]] or Tokyo/Japan; Paris/France, '
            f"found {excerpt(value)}."
        )
    return [[_text("noun", noun) for noun in pair] for pair in pairs]


def _as_list(what: str, value: object, separator: str) -> list[Any]:
    """A cell holds JSON, a list as Python prints it, or items parted by `separator`."""
    if isinstance(value, str):
        if not value.lstrip().startswith("["):
            return [item for item in re.split(separator, value) if item.strip()]
        try:
            value = json.loads(value) if "'" not in value else json.loads(json.dumps(ast.literal_eval(value.strip())))
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            raise ValueError(f"{what} starts as a list, but {excerpt(value)} is not one.") from None
    if not isinstance(value, list | None):
        raise ValueError(f"{what} must be a list, found {excerpt(value)}.")
    return value or []
