"""Another tool's predictions, a row an example or a target: a table, JSON lines, or a program's own records."""

import hashlib
import json
import math
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import lru_cache
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

from tracker.datasets.formats import holds_json_lines, json_lines, labels, table
from tracker.datasets.records import split_labels, split_named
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


class Predictions(NamedTuple):
    # In the order of split, example and target.
    rows: list[Prediction]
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
        for start in range(0, len(self.rows), _ROWS_HASHED_AT_ONCE):
            whole.update(json.dumps(list(map(cells, self.rows[start : start + _ROWS_HASHED_AT_ONCE]))).encode())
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
    rows: list[Prediction] = []
    try:
        split = _split(split)
    except ValueError as error:
        raise UserError(f"--split: {error}") from None
    for line, row in numbered:
        try:
            rows.append(_prediction(line, row, split))
        except ValueError as error:
            raise refusal(line, str(error)) from None
        if len(rows) > MAX_ROWS:
            raise refusal(line, f"there are more than {MAX_ROWS:,} rows.")
    if not rows:
        raise refusal(None, "there are no rows.")
    if all(_WHOLE.fullmatch(row.example) for row in rows):
        rows = [row._replace(example=row.example[:-2]) for row in rows]
    found = Predictions(rows, split, [], refusal)
    _refuse_repeats(found)
    # So that the order of a file's rows changes nothing.
    rows.sort()
    found = _with_classes(found)
    if outside := sum(not 0 <= row.score <= 1 for row in rows if row.score is not None):
        found.notes.append(f"{outside:,} scores are not between 0 and 1, and are stored as they stand.")
    return found


def _as_cells(value: object) -> dict[str, str]:
    row = json_lines.columns_of(value, _REQUIRED, _ALIASES)
    cells = {name: json_lines.as_cell(name, row.get(name)) for name in ("example", "target", "text", "group", "split")}
    cells |= {name: json_lines.as_label(name, row[name]) for name in ("label", "prediction")}
    return cells | {"score": "" if row.get("score") is None else str(row["score"])}


def _prediction(line: int, row: Mapping[str, str], split: str) -> Prediction:
    example = row["example"]
    if not 0 < len(example) <= MAX_ID_CHARACTERS:
        raise ValueError(f"the example needs an id of 1 to {MAX_ID_CHARACTERS} characters.")
    split, target = _split(row.get("split") or split), _target(row.get("target", ""))
    label, prediction, score = sys.intern(row["label"]), sys.intern(row["prediction"]), _score(row.get("score", ""))
    return Prediction(split, example, target, label, prediction, score, row.get("text", ""), row.get("group", ""), line)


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


def _refuse_repeats(found: Predictions) -> None:
    first: dict[tuple[str, str, int], int] = {}
    for row in found.rows:
        if (earlier := first.setdefault((row.split, row.example, row.target), row.line)) != row.line:
            raise found.refusal(
                row.line,
                f"the example {excerpt(row.example)} is there already, from line {earlier}. "
                "If these are several targets of one sentence, number them in a `target` column.",
            )


def _with_classes(found: Predictions) -> Predictions:
    """Turn labels and predictions, as they were written, into sets of classes."""
    rows, notes = found.rows, found.notes
    written = Counter(map(attrgetter("label"), rows))
    answers = dict.fromkeys(map(attrgetter("prediction"), rows))
    if not any(map(labels.items, written)):
        raise found.refusal(None, "no row has a label, so nothing can be scored.")
    try:
        are_vectors = _are_vectors(written, answers)
        if not are_vectors:
            labels.refuse_sequences(written, "Give each word a row, and number a sentence's rows in a `target` column.")
            labels.refuse_real_values(written, answers)
    except labels.NotClasses as error:
        line = min(row.line for row in rows if error.cell in (row.label, row.prediction))
        raise found.refusal(line, str(error)) from None
    classes_of = labels.marked_places if are_vectors else labels.as_set
    gold: dict[str, str | None] = {cell: classes_of(cell) for cell in written}
    predicted = {cell: classes_of(cell) for cell in answers}
    if are_vectors:
        notes.append(f"{len(rows) - written['']:,} {labels.OF_VECTORS}.")
        # A vector of zeros says that no label applies, and no vector says nothing.
        gold |= {cell: None for cell in written if not labels.items(cell)}
    else:
        gold |= dict.fromkeys(_placeholders(found, written, set(predicted.values())))
        predicted = _spelt_as_labels(found, set(filter(None, gold.values())), predicted)
    has_several = any(len(split_labels(label or "")) > 1 for label in gold.values())
    empty = sum(written[cell] for cell, label in gold.items() if label == "")
    if empty and (has_several or are_vectors):
        notes.append(f"Rows have several labels, so in the {empty:,} with an empty one, no label applies.")
    elif empty:
        notes.append(f"{empty:,} rows have no label, so they count in no metric.")
        gold = {cell: label or None for cell, label in gold.items()}
        # One with no prediction either, such as a row of totals, is no example.
        rows[:] = (row for row in rows if row.label or row.prediction)
    for place, row in enumerate(rows):
        label, prediction = gold[row.label or ""], predicted[row.prediction]
        if label != row.label or prediction != row.prediction:
            rows[place] = row._replace(label=label, prediction=prediction)
    sets = (split_labels(label) for label in (*gold.values(), *predicted.values()) if label is not None)
    return found._replace(is_multi_label=are_vectors and any(len(some) != 1 for some in sets))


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


def _placeholders(found: Predictions, written: Counter[str], predicted: set[str]) -> list[str]:
    """The labels, as they were written, that stand for an unknown answer."""
    if all(map(labels.is_plain, written)):
        return []
    by_split = defaultdict(set)
    for split, cell in set(map(attrgetter("split", "label"), found.rows)):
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
