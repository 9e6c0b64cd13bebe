"""Registering data sets, versioned by their contents, and finding them again."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import sqlalchemy as sa

from tracker.datasets.formats.reading import ReadOptions
from tracker.datasets.records import Example, Target, split_labels, text_hash
from tracker.datasets.side_by_side import stage_tasks
from tracker.datasets.sources import find_sources
from tracker.datasets.staging import DEV_SHARE, Staged
from tracker.datasets.tasks import TASKS, task_named
from tracker.errors import UserError, excerpt
from tracker.schema.columns import Now, metadata
from tracker.schema.datasets import datasets, stored_examples, stored_groups, stored_targets
from tracker.schema.runs import runs
from tracker.storage.database import Database, bulk_insert

_NAME = re.compile(r"\w[\w.+ /-]{0,99}(?<! )")
_EXAMPLES_AT_ONCE = 2000
# The lock of transactions that add or remove data sets.
DATASETS = "datasets"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Dataset:
    id: int
    name: str
    version: int
    task: str
    sha256: str
    synthetic: int
    details: dict[str, Any]

    @property
    def is_imported(self) -> bool:
        """Made from imported predictions."""
        return bool(self.details.get("imported"))

    @property
    def run_columns(self) -> dict[str, Any]:
        """How a row of `runs` refers to it."""
        return {"dataset": self.name, "dataset_id": self.id, "dataset_version": self.version, "task": self.task}

    def size(self, split: str, unit: str = "examples") -> int:
        return int(self.details["splits"].get(split, {}).get(unit, 0))


_SELECT = sa.select(*(datasets.c[field.name] for field in fields(Dataset))).order_by(
    datasets.c.name, datasets.c.version
)


def add_datasets(
    db: Database,
    name: str,
    tasks: Sequence[str],
    files: Mapping[str, Sequence[Path]],
    options: ReadOptions | None = None,
    credit: Mapping[str, str] | None = None,
    synthetic: bool = False,
    dev_share: float = DEV_SHARE,
) -> list[tuple[Dataset, bool]]:
    """Import the files once a task, whole or not at all. Each data set comes with whether it is a new version."""
    if not _NAME.fullmatch(name):
        raise UserError(f"{excerpt(name)} cannot name a data set. Use up to 100 letters, digits and . _ + / -")
    if not any(files.values()):
        raise UserError("No files were given. Name at least one with --train, --dev or --test.")
    chosen = list(dict.fromkeys(task_named(task).name for task in tasks))
    db.check_writable()
    with TemporaryDirectory(".staging", ".", db.settings.home) as scratch:
        try:
            options = options or ReadOptions()
            if (options.positive or options.premise_first) and chosen != ["entailment"]:
                raise UserError("--positive and --premise-first are for --task entailment.")
            of_captions = options.caption is not None or options.where or options.colour_column or options.object_column
            if of_captions and chosen != ["captions"]:
                raise UserError("--caption, --where, --colour-column and --object-column are for --task captions.")
            sources, notes = find_sources(files, chosen, options.reader)
            staged = stage_tasks(Path(scratch), sources, options, notes, dev_share)
        except UserError as error:
            raise UserError(f"{error} Nothing was imported.") from error
        with db.write(lock=DATASETS) as connection:
            return [
                register(
                    connection,
                    name if len(staged) == 1 else f"{name}/{task}",
                    task,
                    staging.sha256,
                    {**staging.details, **(credit or {})},
                    staging,
                    synthetic,
                )
                for task, staging in staged.items()
            ]


def announce(added: Sequence[tuple[Dataset, bool]]) -> list[str]:
    """Log what the readers remarked on. Returns each data set as NAME@VERSION."""
    for dataset, is_new in added:
        for remark in dataset.details["notes"] if is_new else [f"unchanged, so it stays at version {dataset.version}."]:
            log.info("%s: %s", dataset.name, remark)
    return [f"{dataset.name}@{dataset.version}" for dataset, _ in added]


def newest(connection: sa.Connection, name: str) -> Dataset | None:
    versions = connection.execute(_SELECT.where(datasets.c.name == name)).all()
    return Dataset(*versions[-1]) if versions else None


def register(
    connection: sa.Connection,
    name: str,
    task: str,
    sha256: str,
    details: dict[str, Any],
    examples: Iterable[Staged],
    synthetic: bool = False,
) -> tuple[Dataset, bool]:
    """Needs the lock DATASETS. `examples` is gone through twice."""
    before = newest(connection, name)
    if before and before.sha256 == sha256:
        return before, False
    values: dict[str, Any] = {
        "name": name,
        "version": before.version + 1 if before else 1,
        "task": task,
        "sha256": sha256,
        "synthetic": int(synthetic),
        "details": details,
    }
    dataset_id = connection.execute(
        datasets.insert().values(**values, created_at=Now()).returning(datasets.c.id)
    ).scalar_one()
    first_id = (connection.scalar(sa.select(sa.func.max(stored_examples.c.id))) or 0) + 1
    example_rows = (
        (example_id, dataset_id, split, key, text, label, text_hash(f"{key} {text}"))
        for example_id, (split, key, text, _, label, _) in enumerate(examples, first_id)
    )
    bulk_insert(connection, stored_examples, example_rows)
    numbered = enumerate(examples, first_id)
    if parts := TASKS[task].parts:
        bulk_insert(connection, metadata.tables[parts], ((example_id, *each.parts) for example_id, each in numbered))
    else:
        target_rows = (
            (example_id, number, *sum(spans, ()), label)
            for example_id, example in numbered
            for number, (spans, label) in enumerate(example.targets)
        )
        # SQLite's driver takes longer over a None than over the rest of a row.
        bulk_insert(connection, stored_targets, target_rows, ("start2", "end2") if details["spans"] == 1 else ())
    return Dataset(id=dataset_id, **values), True


def remove_if_imported_and_unused(db: Database, connection: sa.Connection, dataset_id: int) -> None:
    """Examples that came with imported predictions go with the last run of them."""
    dataset = Dataset(*connection.execute(_SELECT.where(datasets.c.id == dataset_id)).one())
    if not dataset.is_imported:
        return
    db.take_lock(connection, DATASETS)
    if connection.scalar(sa.select(runs.c.id).where(runs.c.dataset_id == dataset_id).limit(1)):
        return
    for table, which in imported_rows(connection.execute(id_range(dataset_id)).one()):
        connection.execute(table.delete().where(which))
    connection.execute(datasets.delete().where(datasets.c.id == dataset.id))


def id_range(dataset_id: int) -> sa.Select[int, int]:
    """Select the first and last id of a data set's examples, which are one unbroken range. With none it is empty."""
    first, last = sa.func.min(stored_examples.c.id), sa.func.max(stored_examples.c.id)
    ends = sa.select(sa.func.coalesce(first, 1), sa.func.coalesce(last, 0))
    return ends.where(stored_examples.c.dataset_id == dataset_id)


def imported_rows(ids: Sequence[int]) -> list[tuple[sa.Table, sa.ColumnElement[bool]]]:
    """Return the tables that hold an imported data set with this range of ids, and which of their rows do."""
    return [
        (column.table, column.between(ids[0], ids[1])) for column in (stored_groups.c.example_id, stored_examples.c.id)
    ]


def count_characters(db: Database, dataset: Dataset) -> int:
    total = sa.select(sa.func.sum(sa.func.length(stored_examples.c.text)))
    return int(db.rows(total.where(stored_examples.c.dataset_id == dataset.id))[0][0] or 0)


def all_versions(db: Database) -> list[Dataset]:
    return [Dataset(*row) for row in db.rows(_SELECT)]


def newest_versions(db: Database) -> dict[str, Dataset]:
    return {dataset.name: dataset for dataset in all_versions(db)}


def dataset_by_id(db: Database, dataset_id: int) -> Dataset:
    return Dataset(*db.rows(_SELECT.where(datasets.c.id == dataset_id))[0])


def matching(db: Database, reference: str) -> list[Dataset]:
    """What NAME or NAME@VERSION refers to: that data set, or else each NAME/TASK. Empty for an unknown name."""
    name, pinned, version = reference.partition("@")
    everything = all_versions(db)
    named = [each for each in everything if each.name == name] or [
        each for each in everything if each.name == f"{name}/{each.task}"
    ]
    chosen = {each.name: each for each in named if not pinned or str(each.version) == version}
    if named and not chosen:
        raise UserError(f"'{name}' has no version {excerpt(version)}. Its newest is {named[-1].version}.")
    return list(chosen.values())


def load_examples(
    db: Database,
    dataset: Dataset,
    split: str,
    limit: int | None = None,
    keys: Sequence[str] | None = None,
    first_parts: int | None = None,
) -> Iterator[Example]:
    """A split in file order. With `limit`, a sample that no seed changes and that a higher limit includes."""
    parts = TASKS[dataset.task].parts
    for chosen in _stretches(db, dataset, split, limit, keys):
        examples = sa.select(*stored_examples.c["id", "example", "text", "label"]).where(chosen)
        examples = examples.order_by(stored_examples.c.id)
        if parts:
            example_id, *columns = metadata.tables[parts].c
            joined = examples.add_columns(*columns[:first_parts]).where(example_id == stored_examples.c.id)
            yield from (
                Example(id_, key, text, (), label, tuple(rest)) for id_, key, text, label, *rest in db.rows(joined)
            )
        else:
            rows = db.rows(examples)
            targets = _targets_of(db, [row.id for row in rows])
            yield from (Example(id_, key, text, tuple(targets[id_]), label or "") for id_, key, text, label in rows)


def _stretches(
    db: Database, dataset: Dataset, split: str, limit: int | None, keys: Sequence[str] | None
) -> Iterator[sa.ColumnElement[bool]]:
    """Conditions that each pick a few thousand of the examples, in order."""
    columns = stored_examples.c
    chosen = sa.select(columns.id).where(columns.dataset_id == dataset.id, columns.split == split)
    if keys is None and not (limit and limit < dataset.size(split)):
        # A data set's ids are one unbroken range, so no list of them has to be held.
        first, last = db.rows(chosen.with_only_columns(sa.func.min(columns.id), sa.func.max(columns.id)))[0]
        for start in range(first, last + 1, _EXAMPLES_AT_ONCE) if first else ():
            yield columns.id.between(start, min(last, start + _EXAMPLES_AT_ONCE - 1)) & (columns.split == split)
        return
    if keys is not None:
        chosen = chosen.where(columns.example.in_(keys))
    ids = sorted(row.id for row in db.rows(chosen.order_by(columns.draw, columns.id).limit(limit)))
    for start in range(0, len(ids), _EXAMPLES_AT_ONCE):
        yield columns.id.in_(ids[start : start + _EXAMPLES_AT_ONCE])


def _targets_of(db: Database, example_ids: Sequence[int]) -> dict[int, list[Target]]:
    targets: dict[int, list[Target]] = defaultdict(list)
    of_these = sa.select(stored_targets).where(stored_targets.c.example_id.in_(example_ids))
    for example_id, _, start1, end1, start2, end2, label in db.rows(of_these.order_by(*stored_targets.primary_key)):
        spans = ((start1, end1),) if start2 is None else ((start1, end1), (start2, end2))
        targets[example_id].append(Target(spans, split_labels(label)))
    return targets


def label_counts(db: Database, dataset: Dataset) -> Counter[str]:
    label = (stored_examples if TASKS[dataset.task].parts else stored_targets).c.label
    counted = sa.select(label, sa.func.count()).where(stored_examples.c.dataset_id == dataset.id)
    if label.table is stored_targets:
        counted = counted.where(stored_examples.c.id == stored_targets.c.example_id)
    counts: Counter[str] = Counter()
    for joined, count in db.rows(counted.group_by(label).order_by(label)):
        counts.update(dict.fromkeys(split_labels(joined), count))
    return counts
