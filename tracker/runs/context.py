"""What a job reads its inputs from and writes its results through."""

import errno
import math
import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import sqlalchemy as sa

from tracker.datasets import registry
from tracker.datasets.records import Example, join_labels
from tracker.datasets.registry import Dataset
from tracker.errors import TrackerError, Unreachable, excerpt, first_line
from tracker.jobs.registry import spec_class
from tracker.models import folders
from tracker.models.pinning import Checkpoint, Model
from tracker.runs import lifecycle, replacement
from tracker.runs.artifact_store import MODEL_FILE, ArtifactStore, run_folder
from tracker.runs.artifacts import MODEL_DROPPED, export_artifact, pack
from tracker.runs.held_rows import HeldRows, checked_rows
from tracker.runs.lifecycle import Attempt, AttemptLost
from tracker.runs.marks import marks_in
from tracker.runs.queries import rows_of, scores_of
from tracker.schema import results
from tracker.schema.columns import Now
from tracker.schema.runs import checkpoints, run_notes, run_provenance, runs
from tracker.storage.database import Database, bulk_insert, refresh_statistics
from tracker.storage.stored_files import load_input

_PROGRESS_SECONDS = 0.5
# A rate says little before a phase has lasted this long.
_LEAST_SECONDS_FOR_A_RATE = 1.5
# Listings show a metric of the last of these that has it.
_HEADLINE_SPLITS = ("train", "dev", "test", "pool", "held-out", "generated")
_ARTIFACT_NAME = re.compile(r"\w[\w.-]{0,199}")
# PostgreSQL takes 1 GB in a value, and is sent twice the bytes.
_MAX_FILE_BYTES = 500 * 10**6
_PASSING_ERRORS = (errno.EIO, errno.ENOSPC, errno.ENOMEM, errno.EMFILE, errno.ESTALE)


class Score(NamedTuple):
    example_id: int
    target: int
    # One label or several. None where the answer is not known.
    labels: str | Sequence[str] | None
    predicted: str | Sequence[str]
    score: float


class LayerWeight(NamedTuple):
    name: str
    weight: float
    mean_norm: float


class Ancestor(NamedTuple):
    """A run that this one builds on, directly or not."""

    id: int
    uuid: str
    kind: str
    params: dict[str, Any]
    dataset: Dataset | None
    saved_a_model: bool


class StartAgain(BaseException):
    """The checkpoint was set aside. Not an Exception, so that a job's own handlers let it through."""


class RunContext:
    """Progress, curves, checkpoints and chunks are stored at once. The `add_` methods hold theirs until `finish`."""

    def __init__(self, db: Database, attempt: Attempt) -> None:
        self._db, self._attempt, self._run_id = db, attempt, attempt.run_id
        run = db.rows(sa.select(runs).where(runs.c.id == attempt.run_id))[0]
        job = spec_class(run.kind)
        if job.version != run.job_version:
            raise TrackerError(
                f"The run was queued for version {run.job_version} of {run.kind}, and this is version {job.version}. "
                "Submit it again."
            )
        self.spec = job.model_validate(run.request["params"])
        self.model = Model.from_json(run.request["model"]) if run.request["model"] else None
        self.dataset = registry.dataset_by_id(db, run.dataset_id) if run.dataset_id else None
        self.device: str = run.device
        self.settings = db.settings
        self._store = ArtifactStore(db, run.experiment)
        self._folder = run_folder(run.id, run.uuid)
        self._rows = HeldRows()
        # Those added so far, by split and name.
        self.metrics: dict[tuple[str, str], float] = {}
        self._notes: list[str] = []
        self._chunked: set[sa.Table] = set()
        # That of the checkpoint which `last_checkpoint` gave.
        self.resumed_step = 0
        self._phase, self._next_progress = "", 0.0
        # When the phase was first seen, and how much of it was done then.
        self._phase_start = 0.0, 0
        self._has_gone_on = False
        self._next_checkpoint = time.monotonic() + db.settings.lease_seconds
        self._checkpoint: Any = next(iter(db.rows(checkpoints.select().where(checkpoints.c.run_id == run.id))), None)
        self._forget_curves_after(self._checkpoint.step if self._checkpoint else None)

    def examples(self, split: str) -> Iterator[Example]:
        """The split, within `--limit`. Empty if the data set lacks it."""
        assert self.dataset is not None
        limit, size = self.spec.limit, self.dataset.size(split)
        if limit and limit < size:
            self.note(f"--limit keeps {limit:,} of the {size:,} {split} examples.")
        return self.examples_of(self.dataset, split, limit)

    def examples_of(
        self, dataset: Dataset, split: str, limit: int | None = None, keys: Sequence[str] | None = None
    ) -> Iterator[Example]:
        """Of any data set, whatever the run's own `--limit`."""
        return registry.load_examples(self._db, dataset, split, limit, keys)

    @cached_property
    def ancestors(self) -> list[Ancestor]:
        """The --from-run run, then its own parent, and so on."""
        found, run_id = [], self.spec.from_run
        while run_id:
            run = self._db.rows(sa.select(runs).where(runs.c.id == run_id))[0]
            dataset = registry.dataset_by_id(self._db, run.dataset_id) if run.dataset_id else None
            model = rows_of(self._db, results.stored_artifacts, run_id=run_id, name="model")
            model = model or rows_of(self._db, run_provenance, run_id=run_id, name=MODEL_DROPPED)
            found.append(Ancestor(run_id, run.uuid, run.kind, run.request["params"], dataset, bool(model)))
            run_id = run.parent_id
        return found

    @property
    def trainer(self) -> Ancestor | None:
        """The nearest ancestor that saved a model."""
        return next((ancestor for ancestor in self.ancestors if ancestor.saved_a_model), None)

    def loadable_model(self) -> Model:
        """The run's model, with any folder brought to this machine."""
        assert self.model is not None
        return replace(
            self.model, weights=self.loadable(self.model.weights), tokenizer=self.loadable(self.model.tokenizer)
        )

    def loadable(self, checkpoint: Checkpoint) -> Checkpoint:
        return folders.on_this_machine(self._db, checkpoint)

    @contextmanager
    def parent_model(self) -> Iterator[Path]:
        """The folder that the trainer saved as its model, readable until the block ends."""
        if self.trainer is None:
            raise TrackerError(f"Run {self.spec.from_run} saved no model to build on.")
        with TemporaryDirectory(prefix="tracker-") as folder:
            yield export_artifact(self._db, self.trainer.id, "model", Path(folder))

    def input_file(self, sha256: str) -> bytes:
        content = load_input(self._db, sha256)
        if content is None:
            raise TrackerError(f"The database has no input file {sha256}. Submit the run again.")
        return content

    def progress(self, phase: str, done: int | None = None, total: int | None = None) -> None:
        """Cheap enough to call at every step."""
        now = time.monotonic()
        if phase == self._phase and now < self._next_progress:
            return
        done, total = (None if count is None else int(count) for count in (done, total))
        if phase != self._phase or (done or 0) < self._phase_start[1]:
            self._phase_start = now, done or 0
        elapsed, advanced = now - self._phase_start[0], (done or 0) - self._phase_start[1]
        has_rate = advanced > 0 and elapsed >= _LEAST_SECONDS_FOR_A_RATE
        left = max(0, total - done) * elapsed / advanced if total and done and has_rate else None
        state = {"phase": _storable(phase), "done": done, "total": total, "seconds_left": left}
        with suppress(Unreachable):
            if not lifecycle.update(self._db, self._attempt, **state):
                raise AttemptLost
        self._phase, self._next_progress = phase, time.monotonic() + _PROGRESS_SECONDS

    def note(self, text: str) -> None:
        """Tell the user of something cut, skipped or chosen for them. It is logged, stored and printed."""
        if (text := _storable(text)) not in self._notes:
            self._notes.append(text)
            print(text)

    def record(self, facts: Mapping[str, object]) -> None:
        """Add to the run's provenance."""
        rows = [(self._run_id, name, _storable(fact)) for name, fact in facts.items()]
        with lifecycle.fenced(self._db, self._attempt) as connection:
            of_run = run_provenance.c.run_id == self._run_id
            connection.execute(run_provenance.delete().where(of_run, run_provenance.c.name.in_(facts)))
            bulk_insert(connection, run_provenance, checked_rows(run_provenance, rows))

    def log_curves(self, step: int, values: Mapping[str, Mapping[str, float]]) -> None:
        """Store a point of each curve; `values` is by split, then by name."""
        points = [
            {"split": split, "name": name, "value": _finite(f"{split} {name} at step {step}", value)}
            for split, named in values.items()
            for name, value in named.items()
        ]
        if not points:
            return
        self._has_gone_on = True
        # The same checks as a metric's names get.
        checked_rows(results.metrics, [(self._run_id, *point.values()) for point in points])
        with lifecycle.fenced(self._db, self._attempt) as connection:
            insert = results.metric_history.insert().values(run_id=self._run_id, step=int(step), logged_at=Now())
            connection.execute(insert, points)

    @property
    def has_checkpoint(self) -> bool:
        return self._checkpoint is not None

    def checkpoint_due(self) -> bool:
        self._has_gone_on = True
        return time.monotonic() >= self._next_checkpoint

    def save_checkpoint(self, step: int, write: Callable[[Path], None]) -> None:
        """Replace the checkpoint with the file that `write` makes. Curves logged up to `step` survive a resume."""
        began, self._has_gone_on = time.monotonic(), True
        location = f"{self._folder}/{self._attempt.number}/checkpoint-{step}"
        self._store.put(location, write)
        with lifecycle.fenced(self._db, self._attempt, crashes=0) as connection:
            connection.execute(checkpoints.delete().where(checkpoints.c.run_id == self._run_id))
            insert = checkpoints.insert().values(run_id=self._run_id, step=step, location=location)
            older, self._checkpoint = self._checkpoint, connection.execute(insert.returning(checkpoints)).one()
        if older and older.location != location:
            self._store.remove(older.location)
        now = time.monotonic()
        self._next_checkpoint = now + max(self.settings.lease_seconds, 20 * (now - began))

    @contextmanager
    def last_checkpoint(self) -> Iterator[Path | None]:
        """The file to resume from, readable until the block ends, or None to start from the beginning.

        If the block fails before the job has gone on, the file is set aside and the job is started again.
        """
        if self._checkpoint is None:
            yield None
            return
        with self._store.fetched(self._checkpoint.location) as path:
            if path is None:
                print("The checkpoint is out of this machine's reach, so the run starts from the beginning.")
                self._forget_curves_after(None)
            else:
                self.resumed_step = self._checkpoint.step
                print(f"Resuming from step {self.resumed_step:,}.")
            self._has_gone_on = False
            try:
                yield path
            except Exception as error:
                if path is None or self._has_gone_on or _is_of_the_machine(error):
                    raise
                raise self._set_checkpoint_aside(error) from error

    def commit_chunk(self, rows: Mapping[sa.Table, Iterable[Sequence[object]]]) -> None:
        """Store a finished piece of work now, whole or not at all, to outlive this attempt. Rows leave out `run_id`."""
        with lifecycle.fenced(self._db, self._attempt, crashes=0) as connection:
            for table, some in rows.items():
                bulk_insert(connection, table, self._of_this_run(some))
        self._chunked.update(rows)

    def committed(self, table: sa.Table, **values: object) -> Sequence[Any]:
        """This run's rows that have these values, or with `run_id` an ancestor's, in the order of the table's key."""
        return rows_of(self._db, table, **{"run_id": self._run_id, **values})

    def scores_of(self, run_id: int, split: str) -> Sequence[Any]:
        return scores_of(self._db, run_id, split)

    def add_rows(self, table: sa.Table, rows: Iterable[Sequence[object]]) -> None:
        """Rows of a study's own table, without `run_id`."""
        self._add(table, self._of_this_run(rows))

    def add_metrics(self, split: str, values: Mapping[str, float]) -> None:
        rows = [(self._run_id, split, name, _finite(f"{split} {name}", value)) for name, value in values.items()]
        self.metrics |= {(split, name): value for _, split, name, value in checked_rows(results.metrics, rows)}

    @property
    def marks(self) -> str:
        """The marks among the metrics added so far, for the titles of the run's own figures."""
        return ", ".join(marks_in({name: value for (split, name), value in self.metrics.items() if split == "train"}))

    def add_label_metrics(self, split: str, by_label: Mapping[str, Mapping[str, float]]) -> None:
        rows = [
            (self._run_id, split, label, name, _finite(f"{name} of {label}", value))
            for label, values in by_label.items()
            for name, value in values.items()
        ]
        self._add(results.label_metrics, rows)

    def add_layer_weights(self, variant: str, layers: Mapping[int, LayerWeight]) -> None:
        rows = [
            (self._run_id, number, name, variant, _finite("layer weight", weight), _finite("layer norm", norm))
            for number, (name, weight, norm) in layers.items()
        ]
        self._add(results.stored_layer_weights, rows)

    def add_layer_metrics(self, split: str, layers: Sequence[tuple[str, Mapping[str, float]]]) -> None:
        """Each layer's name and metrics, from layer 0."""
        rows = [
            (self._run_id, split, number, name, layer_name, _finite(f"{name} at {layer_name}", value))
            for number, (layer_name, values) in enumerate(layers)
            for name, value in values.items()
        ]
        self._add(results.layer_metrics, rows)

    def add_scores(self, scores: Iterable[Score]) -> None:
        """One a target."""
        first, last = self._example_ids

        def rows() -> Iterator[Sequence[object]]:
            for example_id, target, labels, predicted, score in scores:
                if isinstance(example_id, str) or not first <= example_id <= last:
                    raise TrackerError(
                        f"The job scored {excerpt(example_id)}, which is the `id` of none of its examples."
                    )
                label, prediction = _joined(labels), _joined(predicted)
                correct = None if labels is None else int(label == prediction)
                yield self._run_id, example_id, target, label, prediction, _finite("score", score), correct

        self._add(results.stored_scores, rows())

    def add_file(self, name: str, content: bytes) -> None:
        """A figure or another small file. It is kept in the database, and shows in MLflow."""
        self._check_new_name(name)
        self.add_rows(results.stored_artifacts, [_file_row(name, content)])

    def commit_file(self, name: str, content: bytes) -> None:
        """Like `add_file`, but stored at once. One that an earlier attempt stored is kept."""
        if not self.committed(results.stored_artifacts, name=name):
            self._check_new_name(name)
            self.commit_chunk({results.stored_artifacts: [_file_row(name, content)]})

    def add_model(self, write: Callable[[Path], None]) -> None:
        """The trained model, which `write` saves into the folder that it is given."""
        self._check_new_name("model")
        location = f"{self._folder}/{self._attempt.number}/{MODEL_FILE}"
        with TemporaryDirectory(prefix="tracker-") as folder:
            write(Path(folder))
            size = self._store.put(location, lambda archive: pack(Path(folder), archive))
        self._add(results.stored_artifacts, [(self._run_id, "model", size, location, None)])

    def finish(self) -> None:
        """Store every result and mark the run succeeded, in one transaction."""
        headline = {
            name: self.metrics[split, name]
            for split in _HEADLINE_SPLITS
            for name in self.spec.headline
            if (split, name) in self.metrics
        }
        refresh_statistics(self._db, self._chunked)
        with replacement.succeeding(self._db, self._attempt, headline) as connection:
            bulk_insert(connection, results.metrics, self._of_this_run((*key, n) for key, n in self.metrics.items()))
            bulk_insert(connection, run_notes, self._of_this_run(enumerate(self._notes)))
            for table, rows in self._rows.by_table():
                bulk_insert(connection, table, rows)
            connection.execute(checkpoints.delete().where(checkpoints.c.run_id == self._run_id))
        if self._checkpoint:
            self._store.remove(self._checkpoint.location)
        for earlier in range(1, self._attempt.number):
            self._store.remove(f"{self._folder}/{earlier}")

    def _add(self, table: sa.Table, rows: Iterable[Sequence[object]]) -> None:
        self._rows.add(table, rows)

    @cached_property
    def _example_ids(self) -> tuple[int, int]:
        first, last = self._db.rows(registry.id_range(self.dataset.id if self.dataset else 0))[0]
        return first, last

    def _check_new_name(self, name: str) -> None:
        if not (isinstance(name, str) and _ARTIFACT_NAME.fullmatch(name)):
            raise TrackerError(f"{excerpt(name)} cannot name an artifact. Use letters, digits and . _ -")
        table = results.stored_artifacts
        may_be_stored = self._attempt.number > 1 or table in self._chunked
        if self._rows.has(table, "name", name) or (may_be_stored and self.committed(table, name=name)):
            raise TrackerError(f"The job added two artifacts named {excerpt(name)}. Give each a name of its own.")

    def _set_checkpoint_aside(self, error: Exception) -> StartAgain:
        """The file stays until the run has succeeded."""
        with lifecycle.fenced(self._db, self._attempt) as connection:
            connection.execute(checkpoints.delete().where(checkpoints.c.run_id == self._run_id))
        return StartAgain(
            f"The checkpoint of step {self._checkpoint.step:,} could not be read ({type(error).__name__}: "
            f"{first_line(error)[:200].rstrip('.')}), so it was set aside and the run started again."
        )

    def _of_this_run(self, rows: Iterable[Sequence[object]]) -> Iterator[Sequence[object]]:
        return map((self._run_id,).__add__, map(tuple, rows))

    def _forget_curves_after(self, step: int | None) -> None:
        if self._attempt.number == 1:
            return
        history = results.metric_history
        later = history.delete().where(history.c.run_id == self._run_id)
        with lifecycle.fenced(self._db, self._attempt) as connection:
            connection.execute(later if step is None else later.where(history.c.step > step))


def _file_row(name: str, content: bytes) -> Sequence[object]:
    if not isinstance(content, bytes | bytearray | memoryview) or len(content) > _MAX_FILE_BYTES:
        raise TrackerError(f"The artifact {name} must be bytes, and at most {_MAX_FILE_BYTES / 1e6:.0f} MB of them.")
    return name, len(content), None, content


def _joined(labels: Any) -> str:
    if isinstance(labels, str):
        return str(labels)
    with suppress(TypeError):
        return "" if labels is None else join_labels(labels)
    raise TrackerError(f"The job gave {excerpt(labels)} as a label, which must be text or a list of texts. Use str().")


def _storable(text: object) -> str:
    """Text for people to read is mended, where a result would be refused."""
    return str(text).replace("\0", "\\0").encode(errors="backslashreplace").decode()


def _is_of_the_machine(error: Exception) -> bool:
    """Whether the same checkpoint may load another time."""
    is_short = isinstance(error, MemoryError) or "out of memory" in str(error).lower() or "allocate" in str(error)
    return is_short or isinstance(error, Unreachable | ImportError) or getattr(error, "errno", None) in _PASSING_ERRORS


def _finite(what: str, value: float) -> float:
    """SQLite would store NaN as NULL, and in PostgreSQL it would poison every average."""
    with suppress(TypeError, ValueError):
        if math.isfinite(value):
            return float(value)
    raise TrackerError(f"The job's {what} is {str(value)[:60]}, which cannot be stored as a result.")
