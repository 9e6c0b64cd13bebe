"""Another tool's predictions, a row an example or a target: a table, JSON lines, or a program's own records."""

import hashlib
import json
import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache, partial
from itertools import islice
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

from tracker.datasets.formats import holds_json_lines, json_lines, labels, table
from tracker.datasets.records import split_labels, split_named
from tracker.datasets.spool import Row, Spool
from tracker.errors import FileError, UserError, excerpt

MAX_ROWS = 10_000_000
# Some tools give the sentence itself. PostgreSQL indexes no longer text.
MAX_ID_CHARACTERS = 600
_REQUIRED = ("example", "label", "prediction")
_OPTIONAL = ("score", "target", "text", "group", "split")
_ALIASES = {
    **dict.fromkeys(("id", "exampleid"), "example"),
    **dict.fromkeys(("gold", "goldlabel", "truelabel", "ytrue"), "label"),
    **dict.fromkeys(("predicted", "predictedlabel", "pred", "ypred"), "prediction"),
    **dict.fromkeys(("probability", "prob", "confidence"), "score"),
    "sentence": "text",
}
_WHOLE = re.compile(r"(\d+)[.,]0")
_ROWS_HASHED_AT_ONCE = 10_000
_NO_SCORE = ("", "na", "n/a", "nan", "null", "none")


class Prediction(NamedTuple):
    split: str
    example: str
    target: int
    # Several labels are sorted and joined. None where the answer is not known.
    label: str | None
    prediction: str
    score: float | None
    text: str
    group: str
    line: int


class PredictionRows:
    """In the order of split, example and target. They are read from disk each time."""

    def __init__(self, rows: Iterable[Row] = ()) -> None:
        self._spool = Spool(rows)

    def __iter__(self) -> Iterator[Prediction]:
        return map(partial(tuple.__new__, Prediction), self._spool)


@dataclass
class _Written:
    """What the labels mean is settled from all the different cells, as they were written."""

    # How many rows have each label, by split.
    labels: Counter[tuple[str, str]] = field(default_factory=Counter)
    # The first line that has each.
    label_lines: dict[str, int] = field(default_factory=dict)
    prediction_lines: dict[str, int] = field(default_factory=dict)
    ids_are_whole: bool = True
    scores_outside: int = 0


class Predictions(NamedTuple):
    rows: PredictionRows
    # That of the rows which name none.
    split: str
    notes: list[str]
    # The error for a cause, at a line or of the whole.
    refusal: Callable[[int | None, str], UserError]
    # Whether a row may have several labels, or none.
    is_multi_label: bool = False

    def sha256(self, *columns: str) -> str:
        """Of which targets the rows are, and of these columns."""
        whole, cells = hashlib.sha256(), attrgetter("split", "example", "target", *columns)
        rows = map(cells, self.rows)
        while some := list(islice(rows, _ROWS_HASHED_AT_ONCE)):
            whole.update(json.dumps(some).encode())
        return whole.hexdigest()


def read(path: Path, split: str = "test") -> Predictions:
    def refusal(line: int | None, cause: str) -> UserError:
        return FileError(path, line, cause)

    if not holds_json_lines(path):
        return _checked(table.named_rows(path, _REQUIRED, _OPTIONAL, _ALIASES), refusal, split)
    return _checked(json_lines.read(path, lambda number, value: (number, _as_cells(value))), refusal, split)


def from_records(records: Any, split: str = "test") -> Predictions:
    """From dicts, or from a data frame."""
    records = (
        records.astype(object).where(records.notna(), None).to_dict("records") if hasattr(records, "notna") else records
    )

    def refusal(row: int | None, cause: str) -> UserError:
        return UserError(f"Row {row}: {cause}" if row else f"The rows cannot be recorded: {cause}")

    def numbered() -> Iterator[tuple[int, dict[str, Any]]]:
        for number, record in enumerate(records, 1):
            try:
                if not isinstance(record, Mapping):
                    raise ValueError(f"expected a dict, found {excerpt(record)}.")
                yield number, _as_cells({str(name): _plain(value) for name, value in record.items()})
            except ValueError as error:
                raise refusal(number, str(error)) from None

    return _checked(numbered(), refusal, split)


def _plain(value: Any) -> Any:
    """NumPy's and torch's values as Python's. NaN stands for a missing one."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple | set):
        return [each.tolist() if hasattr(each, "tolist") else each for each in value]
    return None if isinstance(value, float) and math.isnan(value) else value


def _checked(
    numbered: Iterable[tuple[int, dict[str, Any]]], refusal: Callable[[int | None, str], UserError], split: str
) -> Predictions:
    try:
        split = _split(split)
    except ValueError as error:
        raise UserError(f"--split: {error}") from None
    written = _Written()

    def rows() -> Iterator[Row]:
        for count, (line, cells) in enumerate(numbered, 1):
            try:
                row = own_split, example, _, _, label, prediction, score, _, _ = _as_written(line, cells, split)
            except ValueError as error:
                raise refusal(line, str(error)) from None
            if count > MAX_ROWS:
                raise refusal(line, f"there are more than {MAX_ROWS:,} rows.")
            written.labels[own_split, label] += 1
            written.label_lines.setdefault(label, line)
            written.prediction_lines.setdefault(prediction, line)
            written.ids_are_whole = written.ids_are_whole and bool(_WHOLE.fullmatch(example))
            written.scores_outside += score is not None and not 0 <= score <= 1
            yield row

    # Sorted, so that the order of a file's rows changes nothing.
    spool = Spool(rows(), sort=True)
    if not written.labels:
        raise refusal(None, "there are no rows.")
    found = _with_classes(Predictions(PredictionRows(), split, [], refusal), written, spool)
    if written.scores_outside:
        found.notes.append(f"{written.scores_outside:,} scores are not between 0 and 1, and are stored as they stand.")
    return found


def _as_cells(value: object) -> dict[str, str]:
    row = json_lines.columns_of(value, _REQUIRED, _ALIASES)
    cells = {name: json_lines.as_cell(name, row.get(name)) for name in ("example", "target", "text", "group", "split")}
    cells |= {name: json_lines.as_label(name, row[name]) for name in ("label", "prediction")}
    return cells | {"score": "" if row.get("score") is None else str(row["score"])}


def _as_written(line: int, row: Mapping[str, str], split: str) -> Row:
    """The line comes fourth, so that sorting looks no further."""
    example = row["example"]
    if not 0 < len(example) <= MAX_ID_CHARACTERS:
        raise ValueError(f"the example needs an id of 1 to {MAX_ID_CHARACTERS} characters.")
    split, target = _split(row.get("split") or split), _target(row.get("target", ""))
    score = _score(row.get("score", ""))
    return (
        split,
        example,
        target,
        line,
        row["label"],
        row["prediction"],
        score,
        row.get("text", ""),
        row.get("group", ""),
    )


@lru_cache(maxsize=16)
def _split(cell: str) -> str:
    return split_named(cell) or "test"


@lru_cache(maxsize=4096)
def _target(cell: str) -> int:
    if not (found := re.fullmatch(r"(\d{0,9})([.,]0+)?", cell)):
        raise ValueError(f"the target must be its number within the example, from 0, but it is {excerpt(cell)}.")
    return int(found[1] or 0)


def _score(cell: str) -> float | None:
    if cell.lower() in _NO_SCORE:
        return None
    try:
        score = float(cell.replace(",", ".").removesuffix("%")) / (100 if cell.endswith("%") else 1)
    except ValueError:
        score = math.inf
    if not math.isfinite(score):
        raise ValueError(f"the score must be a finite number, found {excerpt(cell)}.")
    return score


def _without_repeats(found: Predictions, rows: Iterable[Row], ids_are_whole: bool) -> Iterator[Row]:
    """Where every id is like 12.0, a data frame has made floats of whole numbers."""
    last: Row = ()
    for row in rows:
        row = (row[0], row[1][:-2], *row[2:]) if ids_are_whole else row
        if row[:3] == last[:3]:
            raise found.refusal(
                row[3],
                f"the example {excerpt(row[1])} is there already, from line {last[3]}. "
                "If these are several targets of one sentence, number them in a `target` column.",
            )
        yield (last := row)


def _with_classes(found: Predictions, cells: _Written, spool: Spool) -> Predictions:
    """Turn labels and predictions, as they were written, into sets of classes."""
    notes, answers, written = found.notes, cells.prediction_lines, Counter[str]()
    for (_, label), count in cells.labels.items():
        written[label] += count
    if not any(map(labels.items, written)):
        raise found.refusal(None, "no row has a label, so nothing can be scored.")
    try:
        are_vectors = _are_vectors(written, answers)
        if not are_vectors:
            labels.refuse_sequences(written, "Give each word a row, and number a sentence's rows in a `target` column.")
            labels.refuse_real_values(written, answers)
    except labels.NotClasses as error:
        line = min(lines[error.cell] for lines in (cells.label_lines, answers) if error.cell in lines)
        raise found.refusal(line, str(error)) from None
    classes_of = labels.marked_places if are_vectors else labels.as_set
    gold: dict[str, str | None] = {cell: classes_of(cell) for cell in written}
    predicted = {cell: classes_of(cell) for cell in answers}
    if are_vectors:
        notes.append(f"{written.total() - written['']:,} {labels.OF_VECTORS}.")
        # A vector of zeros says that no label applies, and no vector says nothing.
        gold |= {cell: None for cell in written if not labels.items(cell)}
    else:
        gold |= dict.fromkeys(_placeholders(found, written, cells.labels, set(predicted.values())))
        predicted = _spelt_as_labels(found, set(filter(None, gold.values())), predicted)
    has_several = any(len(split_labels(label or "")) > 1 for label in gold.values())
    empty = sum(written[cell] for cell, label in gold.items() if label == "")
    keeps_blanks = True
    if empty and (has_several or are_vectors):
        notes.append(f"Rows have several labels, so in the {empty:,} with an empty one, no label applies.")
    elif empty:
        notes.append(f"{empty:,} rows have no label, so they count in no metric.")
        gold = {cell: label or None for cell, label in gold.items()}
        # One with no prediction either, such as a row of totals, is no example.
        keeps_blanks = False
    rows = PredictionRows(
        (split, example, target, gold[label], predicted[answer], score, text, group, line)
        for split, example, target, line, label, answer, score, text, group in _without_repeats(
            found, spool, cells.ids_are_whole
        )
        if label or answer or keeps_blanks
    )
    sets = (split_labels(label) for label in (*gold.values(), *predicted.values()) if label is not None)
    return found._replace(rows=rows, is_multi_label=are_vectors and any(len(some) != 1 for some in sets))


def _are_vectors(written: Collection[str], answers: Collection[str]) -> bool:
    if labels.are_vectors([*written, *answers]) and any(map(labels.items, answers)):
        return True
    for cells, others, which in ((written, answers, "labels"), (answers, written, "predictions")):
        if labels.are_vectors(cells):
            vector = next(filter(labels.items, cells))
            odd = next((cell for cell in others if labels.items(cell) and not labels.are_vectors([vector, cell])), "")
            cause = f"the {which} are vectors of {len(labels.items(vector))} 0s and 1s, but {excerpt(odd)} is not."
            raise labels.NotClasses(odd or vector, f"{cause} Write labels and predictions alike.")
    return False


def _placeholders(
    found: Predictions, written: Counter[str], in_splits: Iterable[tuple[str, str]], predicted: set[str]
) -> list[str]:
    """The labels, as they were written, that stand for an unknown answer."""
    if all(map(labels.is_plain, written)):
        return []
    by_split = defaultdict(set)
    for split, cell in in_splits:
        by_split[split].add(labels.as_set(cell))
    unknown = labels.placeholders(by_split, predicted)
    for label in sorted(unknown):
        count = sum(rows for cell, rows in written.items() if labels.as_set(cell) == label)
        found.notes.append(f"{count:,} rows have the label {label}, which means no answer, so they count in no metric.")
    # Beside 0 it could be either. Beside 1 alone, or where it is predicted, it is plainly a class.
    if {labels.HIDDEN, "0"} <= set().union(*by_split.values()) - unknown and labels.HIDDEN not in predicted:
        found.notes.append("The label -1 counts as a class, though no row predicts it. For no answer, leave it empty.")
    return [cell for cell in written if labels.as_set(cell) in unknown]


def _spelt_as_labels(found: Predictions, known: set[str], predicted: dict[str, str]) -> dict[str, str]:
    """Labels and predictions often come from different programs, and a difference in spelling would count as wrong."""
    folded = Counter(label.casefold() for label in known)
    by_fold = {label.casefold(): label for label in known if folded[label.casefold()] == 1}
    respelt = {each: by_fold[each.casefold()] for each in set(predicted.values()) - known if each.casefold() in by_fold}
    predicted = {cell: respelt.get(each, each) for cell, each in predicted.items()}
    gold, given = ({one for joined in some for one in split_labels(joined)} for some in (known, predicted.values()))
    shown = [", ".join(map(excerpt, sorted(some)[:3])) for some in (given - gold, gold - given)]
    if gold and given and gold.isdisjoint(given) and not _may_be_all_wrong(gold, given):
        raise found.refusal(None, f"no prediction ({shown[0]}) is one of the labels ({shown[1]}). Spell them alike.")
    if all(shown):
        found.notes.append(f"No row has the label {shown[0]}, and none predicts {shown[1]}. Check their spelling.")
    if twins := sorted(label for label in known if folded[label.casefold()] > 1):
        found.notes.append(
            f"Labels such as {excerpt(twins[0])} differ from another only in case, and count as different."
        )
    if respelt:
        found.notes.append(f"Predictions such as {excerpt(min(respelt))} count as the label that differs only in case.")
    return predicted


def _may_be_all_wrong(gold: set[str], given: set[str]) -> bool:
    """Whether labels and predictions that have nothing in common could still be of one set of classes."""
    are_numbers = {label.removeprefix("-").isdecimal() for label in gold | given}
    sizes = len(gold), len(given)
    return min(sizes) == 1 if are_numbers == {True} else max(sizes) == 1 and are_numbers == {False}
