"""Recording predictions that were made elsewhere as a succeeded run."""

import logging
import math
import shlex
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple, cast
from uuid import uuid4

import numpy as np
import sqlalchemy as sa

from tracker.analysis.paired.measures import Outcomes, tallies
from tracker.datasets import catalogue, predicted, registry
from tracker.datasets.formats import predictions
from tracker.datasets.formats.lines import NOT_TEXT
from tracker.datasets.formats.predictions import Prediction, Predictions
from tracker.datasets.records import MAX_NAME_CHARACTERS, SPLITS
from tracker.datasets.registry import Dataset
from tracker.datasets.tasks import PROBING_TASKS
from tracker.errors import UserError, excerpt
from tracker.jobs.source import git_commit
from tracker.runs import dispatch, experiments, lifecycle, replacement
from tracker.runs.parameters import MAY_BE_VERSION, digest, digest_of_list, options_text, param_text, plain_value
from tracker.runs.queries import IMPORTED
from tracker.runs.submit import Submitted
from tracker.schema.columns import Now
from tracker.schema.results import metrics, stored_scores
from tracker.schema.runs import run_notes, run_params, run_provenance, runs
from tracker.storage.database import Database, bulk_insert

_HEADLINE = ("accuracy", "f1", "macro_f1", "average_precision")
# Metrics of some of a split's rows are stored under its name and this, so that nothing takes them for the split's.
PART = "-part"
Metrics = dict[tuple[str, str], float]

log = logging.getLogger(__name__)


class _Part(NamedTuple):
    """Some of the rows of a data set's split."""

    rows: int
    of: int
    sha256: str


@dataclass(frozen=True)
class Origin:
    """What the user says of the predictions. Runs that name one model and differ only in their seed are averaged."""

    # Stands in for a model that is not named.
    title: str
    # The command that records them again.
    command: str
    model: str | None = None
    dataset: str | None = None
    seed: int = 0
    experiments: Sequence[str] = ()
    params: Mapping[str, Any] = field(default_factory=dict)
    # Of the user's own, by split and name.
    metrics: Metrics = field(default_factory=dict)

    def check(self) -> None:
        experiments.check_names(self.experiments)
        if not 0 <= self.seed < 2**63:
            raise UserError(f"The seed is {self.seed}, but it must be 0 or more, and under 2**63.")
        for name in (self.model or "model", *self.params, *(part for key in self.metrics for part in key)):
            if not (0 < len(name) <= MAX_NAME_CHARACTERS and name.isprintable()):
                raise UserError(f"{excerpt(name)} is no name. Use 1 to {MAX_NAME_CHARACTERS} printable characters.")
        for name, value in self.params.items():
            if name in ("model", "dataset", "seed", "from_run"):
                raise UserError(f"'{name}' has an option of its own, so it cannot be a parameter.")
            is_plain = isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value))
            if not is_plain or NOT_TEXT.search(str(value)):
                raise UserError(f"The parameter '{name}' must be text or a finite number, but it is {excerpt(value)}.")
        for (split, name), value in self.metrics.items():
            if not math.isfinite(value):
                raise UserError(f"The {split} {name} is {value}, which cannot be stored as a result.")


def import_predictions(
    db: Database,
    path: Path,
    split: str = "test",
    model: str | None = None,
    dataset: str | None = None,
    seed: int = 0,
    experiments: Sequence[str] = (),
    params: Mapping[str, Any] | None = None,
) -> Submitted:
    options: list[tuple[str, object]] = [
        ("model", model),
        ("dataset", dataset),
        ("seed", seed),
        ("split", split != "test" and split),
    ]
    options += [("param", f"{name}={value}") for name, value in (params or {}).items()]
    words = ["tracker", "import", str(path.absolute()), *(f"--{name}={value}" for name, value in options if value)]
    title, command = (text.encode(errors="replace").decode() for text in (path.name, shlex.join(words)))
    origin = Origin(title, command, model, dataset, seed, experiments, params or {})
    return record_predictions(db, predictions.read(path, split), origin)


def record_predictions(db: Database, found: Predictions, origin: Origin) -> Submitted:
    """Whole or not at all. The same predictions again give the same run."""
    origin = replace(origin, params={name: plain_value(value) for name, value in origin.params.items()})
    origin.check()
    for name, value in origin.params.items():
        if isinstance(value, str) and MAY_BE_VERSION.fullmatch(value):
            found.notes.append(f"{name}={value} may be a version, so it is another setting than {value[:-1]}.")
    recorded = _record(db, found, origin)
    dispatch.keep_going(db)
    return recorded


def _record(db: Database, found: Predictions, origin: Origin) -> Submitted:
    named = _named_dataset(db, origin.dataset) if origin.dataset else None
    covered = _covered(named, found) if named else {}
    parts = {split: part for split, part in covered.items() if part}
    measured = _metrics(found, named.task if named else None) | origin.metrics
    last_split = max((split for split, _ in measured), key=SPLITS.index, default="")
    headline = {name: measured[last_split, name] for name in _HEADLINE if (last_split, name) in measured}
    shown = {**origin.params, **{f"part_of_{split}": f"{part.rows}/{part.of}" for split, part in parts.items()}}
    for split, part in parts.items():
        found.notes.append(
            f"These are {part.rows:,} of the {part.of:,} rows of {split}, so their metrics are of '{split}{PART}', "
            "and are averaged only with seeds on the same rows."
        )
    contents = digest([found.sha256("label", "prediction", "score"), sorted(origin.metrics.items())])
    joined, commit = list(dict.fromkeys(origin.experiments or [IMPORTED])), git_commit()
    with db.write(lock=lifecycle.QUEUEING) as connection:
        db.take_lock(connection, registry.DATASETS)
        dataset = named or predicted.own_dataset(connection, found)
        params = {**({"model": origin.model} if origin.model else {}), "seed": origin.seed, **shown}
        # A data set made of the rows says by itself which they are. By default, those of any other are all of test.
        rows = [] if covered in ({}, {"test": None}) else [covered]
        system = origin.model or [origin.title, contents]
        setting = digest([IMPORTED, dataset.sha256, system, dict(origin.params), *rows])
        identity = digest([setting, origin.seed])
        earlier = connection.execute(sa.select(runs.c.id, runs.c.request).where(runs.c.identity == identity)).first()
        if earlier and earlier.request["contents"] == contents:
            experiments.join(connection, [earlier.id], joined)
            return Submitted(earlier.id, reused=True, started=False)
        ids = (predicted.matched_ids if named else predicted.own_ids)(connection, dataset, found)
        replicate = digest([setting, origin.seed, None])
        row = _row(origin, dataset, joined[0]) | {
            "identity": None if earlier else identity,
            "replicate": replicate,
            "setting": setting,
            "request": {"params": params, "model": None, "contents": contents},
            "headline": headline,
            "options": options_text(shown),
        }
        run_id = connection.execute(runs.insert().values(row).returning(runs.c.id)).scalar_one()
        facts = {"command": origin.command, "git_commit": commit, "dataset_sha256": dataset.sha256}
        for table, some in {
            run_params: ((name, param_text(value)) for name, value in params.items()),
            run_provenance: (facts | {"predictions_sha256": contents}).items(),
            run_notes: enumerate(found.notes),
            metrics: (
                (split + PART if split in parts else split, name, value) for (split, name), value in measured.items()
            ),
            stored_scores: _scores(ids, found.rows),
        }.items():
            bulk_insert(connection, table, ((run_id, *each) for each in some))
        experiments.join(connection, [run_id], joined)
        if earlier:
            replacement.settle(connection, [replicate])
            log.info("These take the place of run %d, of the same model, parameters, seed and rows.", earlier.id)
    return Submitted(run_id, reused=False, started=False)


def _named_dataset(db: Database, reference: str) -> Dataset:
    dataset, *others = catalogue.find_datasets(db, reference)
    if others:
        raise UserError(f"'{reference}' has several tasks. Name one, such as {dataset.name}.")
    return dataset


def _covered(dataset: Dataset, found: Predictions) -> dict[str, _Part | None]:
    """The splits that the rows are of, each with its part if they lack any of its answers."""

    def answered() -> Iterator[Prediction]:
        """A probing target with an empty label has an answer: that no label applies."""
        return (row for row in found.rows if row.label or dataset.task in PROBING_TASKS)

    counts = Counter(row.split for row in answered())
    covered: dict[str, _Part | None] = dict.fromkeys(row.split for row in found.rows)
    for split in covered:
        if counts[split] < (size := dataset.size(split, "targets")):
            keys = (row[1:3] for row in answered() if row.split == split)
            covered[split] = _Part(counts[split], size, digest_of_list(keys))
    return covered


def _metrics(found: Predictions, task: str | None) -> Metrics:
    measured: Metrics = {}
    # Vectors call for micro-F1, as a probe's labels do, even where no row has two right labels.
    tasks = [task, "spans"] if found.is_multi_label and task not in PROBING_TASKS else [task]
    for split, rows in groupby((row for row in found.rows if row.label is not None), attrgetter("split")):
        places: dict[tuple[str, str], int] = {}
        codes, scores = array("q"), array("d")
        for row in rows:
            codes.append(places.setdefault(cast("tuple[str, str]", row[3:5]), len(places)))
            scores.append(math.nan if row.score is None else row.score)
        outcomes = Outcomes(list(places), np.frombuffer(codes, np.int64), np.frombuffer(scores))
        for tally in (tally for each in tasks for tally in tallies([outcomes], np.zeros_like(outcomes.codes), each)):
            measured |= {(split, name): float(value) for name, (value,) in tally.observed().items()}
    return measured


def _scores(ids: Iterable[int], rows: Iterable[Prediction]) -> Iterator[Sequence[object]]:
    for number, (_, _, target, label, prediction, score, *_) in zip(ids, rows, strict=True):
        yield number, target, label or "", prediction, score, None if label is None else int(label == prediction)


def _row(origin: Origin, dataset: Dataset, experiment: str) -> dict[str, Any]:
    return {
        "kind": IMPORTED,
        "job_version": 2,
        "status": "succeeded",
        "experiment": experiment,
        "uuid": uuid4().hex,
        "model": origin.model or origin.title,
        "seed": origin.seed,
        **dataset.run_columns,
        **dict.fromkeys(("created_at", "started_at", "finished_at"), Now()),
        # No queue ever holds it, but MLflow's copy is behind on it.
        "queue": "",
        "device": "auto",
        "changes": 1,
    }
