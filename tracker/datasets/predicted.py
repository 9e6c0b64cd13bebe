"""The stored examples that imported predictions are of: a registered data set's, or a set made from the rows."""

from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import Any

import sqlalchemy as sa

from tracker.datasets import registry
from tracker.datasets.formats.predictions import Prediction, Predictions
from tracker.datasets.records import split_labels
from tracker.datasets.registry import Dataset
from tracker.datasets.spool import Row, Spool
from tracker.datasets.staging import Staged
from tracker.datasets.tasks import TASKS
from tracker.errors import excerpt
from tracker.schema.datasets import stored_examples, stored_targets

_EXAMPLE = itemgetter(0, 1)


def own_dataset(connection: sa.Connection, found: Predictions) -> Dataset:
    """Files with the same examples and labels share one, whatever the order of their rows."""
    sha256 = found.sha256("label", "text", "group")
    name = f"imported-{sha256[:8]}"
    if (known := registry.newest(connection, name)) and known.sha256 == sha256:
        return known
    sizes, labelled, labels = Counter[str](), Counter[str](), set()

    def examples() -> Iterator[Row]:
        for (split, key), grouped in groupby(found.rows, _EXAMPLE):
            first, *others = rows = list(grouped)
            text = _shared_text(found, rows) if others else first.text
            sizes[split] += 1
            for row in rows:
                labelled[split] += row.label is not None
                labels.add(row.label)
            yield split, key, text, [], "" if others else first.label or "", (first.group,)

    staged = _Examples(Spool(examples()))
    details = {
        "splits": {split: {"examples": size, "targets": labelled[split]} for split, size in sizes.items()},
        "labels": len({label for joined in labels for label in split_labels(joined or "")}),
        "spans": 0,
        "files": [],
        "notes": [],
        "imported": True,
    }
    return registry.register(connection, name, "classification", sha256, details, staged)[0]


@dataclass(frozen=True)
class _Examples:
    spool: Spool

    def __iter__(self) -> Iterator[Staged]:
        return map(partial(tuple.__new__, Staged), self.spool)


def _shared_text(found: Predictions, rows: Sequence[Prediction]) -> str:
    """An example has one text and one group, whatever its number of rows."""
    first = rows[0]
    for row in rows:
        if row.group != first.group:
            raise found.refusal(row.line, f"the example {excerpt(row.example)} has another group on line {first.line}.")
        if row.text and not first.text:
            first = row
        elif row.text not in ("", first.text):
            cause = f"the example {excerpt(row.example)} has another text on line {first.line}."
            raise found.refusal(row.line, f"{cause} Give each text an id of its own, and related ones one `group`.")
    return first.text


def own_ids(connection: sa.Connection, dataset: Dataset, found: Predictions) -> Iterable[int]:
    """For each row, its example in the data set that was made of such rows, and numbered in their order."""
    first, _ = connection.execute(registry.id_range(dataset.id)).one()
    return (number for number, (_, rows) in enumerate(groupby(found.rows, _EXAMPLE), first) for _ in rows)


def matched_ids(connection: sa.Connection, dataset: Dataset, found: Predictions) -> Iterable[int]:
    """For each row, its example. One that the data set does not have, or has with another label, is refused."""
    columns = stored_examples.c
    wanted = columns.dataset_id == dataset.id
    query: sa.Select[*tuple[Any, ...]]
    if TASKS[dataset.task].parts:
        query = sa.select(columns.split, columns.example, sa.literal(0), columns.id, columns.label)
    else:
        query = sa.select(columns.split, columns.example, stored_targets.c.target, columns.id, stored_targets.c.label)
        query = query.join_from(stored_examples, stored_targets, stored_targets.c.example_id == columns.id)
    # Both are in one order, so neither has to be held.
    in_order = query.where(wanted).order_by(columns.split, columns.example).execution_options(yield_per=10_000)
    in_order = in_order if TASKS[dataset.task].parts else in_order.order_by(stored_targets.c.target)
    stored = Spool(map(tuple, connection.execute(in_order)))
    candidates, ids = iter(stored), array("q")
    candidate = next(candidates, ())
    for row in found.rows:
        while candidate and candidate[:3] < row[:3]:
            candidate = next(candidates, ())
        number, label = candidate[3:] if candidate[:3] == row[:3] else (None, "")
        if number is None or (label or "") != (row.label or ""):
            what = f"example {excerpt(row.example)}" + (f" with a target {row.target}" if row.target else "")
            stored_label, own = (excerpt(each) if each else "unlabelled" for each in (label, row.label))
            has = f"no {what}" if number is None else f"the {what} as {stored_label}, not {own}"
            raise found.refusal(row.line, f"the {row.split} split of '{dataset.name}' has {has}.")
        ids.append(number)
    return ids
