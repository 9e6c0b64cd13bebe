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
    _refuse_disagreement(found)
    rows, sha256 = found.rows, found.sha256("label", "text", "group")
    name = f"imported-{sha256[:8]}"
    if (known := registry.newest(connection, name)) and known.sha256 == sha256:
        return known
    examples = [_example(list(some)) for _, some in groupby(rows, lambda row: row[:2])]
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


def _refuse_disagreement(found: Predictions) -> None:
    """An example has one text and one group, whatever its number of rows."""
    first = found.rows[0]
    for row in found.rows:
        if row.example != first.example or row.split != first.split:
            first = row
        elif row.group != first.group:
            raise found.refusal(row.line, f"the example {excerpt(row.example)} has another group on line {first.line}.")
        elif row.text and not first.text:
            first = row
        elif row.text not in ("", first.text):
            cause = f"the example {excerpt(row.example)} has another text on line {first.line}."
            raise found.refusal(row.line, f"{cause} Give each text an id of its own, and related ones one `group`.")


def _example(rows: Sequence[Prediction]) -> Staged:
    first, text = rows[0], max(row.text for row in rows)
    return Staged(first.split, first.example, text, [], (first.label or "") if len(rows) == 1 else "", (first.group,))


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
            what = f"example {excerpt(row.example)}" + (f" with a target {row.target}" if row.target else "")
            stored_label, own = (excerpt(each) if each else "unlabelled" for each in (label, row.label))
            has = f"no {what}" if number is None else f"the {what} as {stored_label}, not {own}"
            raise found.refusal(row.line, f"the {row.split} split of '{dataset.name}' has {has}.")
        ids.append(number)
    return ids
