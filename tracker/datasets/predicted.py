"""The stored examples that imported predictions are of: a registered data set's, or a set made from the rows."""

from collections import Counter
from collections.abc import Sequence
from itertools import groupby
from typing import Any

import sqlalchemy as sa

from tracker.datasets import registry
from tracker.datasets.formats.predictions import Prediction, Predictions
from tracker.datasets.registry import Dataset
from tracker.datasets.staging import Staged
from tracker.datasets.tasks import TASKS
from tracker.errors import excerpt
from tracker.schema.datasets import stored_examples, stored_targets


def own_dataset(connection: sa.Connection, found: Predictions) -> Dataset:
    """Files with the same examples and labels share one, whatever the order of their rows."""
    rows, sha256 = found.rows, found.sha256("label", "text", "group")
    name = f"imported-{sha256[:8]}"
    if (known := registry.newest(connection, name)) and known.sha256 == sha256:
        return known
    examples = [_example(found, list(some)) for _, some in groupby(rows, lambda row: row[:2])]
    sizes, labelled = Counter(each.split for each in examples), Counter(r.split for r in rows if r.label is not None)
    details = {
        "splits": {split: {"examples": size, "targets": labelled[split]} for split, size in sizes.items()},
        "labels": len({row.label for row in rows if row.label}),
        "source": "The examples of imported predictions.",
        "files": [],
        "notes": [],
        "imported": True,
    }
    return registry.register(connection, name, "classification", sha256, details, examples)[0]


def _example(found: Predictions, rows: Sequence[Prediction]) -> Staged:
    first = rows[0]
    for row in rows[1:]:
        if row.group != first.group:
            raise found.refusal(row.line, f"the example {excerpt(row.example)} has another group on line {first.line}.")
    return Staged(first.split, first.example, first.text, [], (first.label or "") * (len(rows) == 1), (first.group,))


def own_ids(connection: sa.Connection, dataset: Dataset, found: Predictions) -> list[int]:
    """For each row, its example in the data set that was made of such rows."""
    query = sa.select(*stored_examples.c["split", "example", "id"]).where(stored_examples.c.dataset_id == dataset.id)
    stored = {(split, key): number for split, key, number in connection.execute(query).all()}
    return [stored[row.split, row.example] for row in found.rows]


def matched_ids(connection: sa.Connection, dataset: Dataset, found: Predictions) -> list[int]:
    """For each row, its example. One that the data set does not have, or has with another label, is refused."""
    columns = stored_examples.c
    wanted = columns.dataset_id == dataset.id, columns.split.in_({row.split for row in found.rows})
    query: sa.Select[*tuple[Any, ...]]
    if TASKS[dataset.task].parts:
        query = sa.select(columns.split, columns.example, sa.literal(0), columns.id, columns.label)
    else:
        query = sa.select(columns.split, columns.example, stored_targets.c.target, columns.id, stored_targets.c.label)
        query = query.join_from(stored_examples, stored_targets, stored_targets.c.example_id == columns.id)
    stored = {(split, key, n): (id_, label) for split, key, n, id_, label in connection.execute(query.where(*wanted))}
    ids = []
    for row in found.rows:
        number, label = stored.get((row.split, row.example, row.target), (None, ""))
        if number is None or (label or "") != (row.label or ""):
            what = f"example {excerpt(row.example)}" + f" with a target {row.target}" * bool(row.target)
            has = f"no {what}" if number is None else f"the {what} as {excerpt(label)}, not {excerpt(row.label)}"
            raise found.refusal(row.line, f"the {row.split} split of '{dataset.name}' has {has}.")
        ids.append(number)
    return ids
