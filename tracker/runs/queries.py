"""Reading runs back."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from tracker.errors import UserError, suggest
from tracker.runs.lifecycle import STATUSES
from tracker.runs.marks import marks_in, marks_where
from tracker.runs.runner_lease import abandoned_runs
from tracker.schema.columns import one_of
from tracker.schema.datasets import stored_examples
from tracker.schema.results import metrics, stored_artifacts, stored_layer_weights, stored_scores
from tracker.schema.runs import run_experiments, run_notes, run_params, run_provenance, runs
from tracker.storage.database import Database

# The kind of a run that no job made.
IMPORTED = "import"
_IDS_SHOWN = 20
LISTED = (
    *("id", "kind", "experiment", "status", "model", "dataset", "dataset_version", "task", "seed", "options"),
    *("parent_id", "attempts", "error", "mlflow_run_id", "created_at", "started_at", "finished_at"),
    *("replaced_by", "priority"),
)


@dataclass(frozen=True)
class RunDetails:
    run: dict[str, Any]
    experiments: list[str]
    params: dict[str, str]
    provenance: dict[str, str]
    metrics: dict[str, dict[str, float]]
    layer_weights: list[dict[str, Any]]
    artifacts: dict[str, int]
    notes: list[str]
    marks: str


def check_runs(db: Database, run_ids: Sequence[int]) -> None:
    possible = [run_id for run_id in run_ids if 0 < run_id < 2**31]
    known = {row.id for row in db.rows(sa.select(runs.c.id).where(one_of(runs.c.id, possible)))}
    if unknown := [run_id for run_id in run_ids if run_id not in known]:
        raise UserError(f"There is no run {unknown[0]}. `tracker runs` lists them.")


def listed_ids(run_ids: Sequence[object]) -> str:
    """For a message."""
    more = len(run_ids) - _IDS_SHOWN
    return ", ".join(map(str, run_ids[:_IDS_SHOWN])) + (f" and {more:,} more" if more > 0 else "")


def rows_of(db: Database, table: sa.Table, **values: object) -> Sequence[Any]:
    """Those with these values, in the order of the table's key."""
    return db.rows(sa.select(table).filter_by(**values).order_by(*table.primary_key))


def scores_of(db: Database, run_id: int, split: str) -> Sequence[Any]:
    """Rows of stored_scores, in the order of the examples."""
    in_split = sa.select(stored_scores).join(stored_examples, stored_examples.c.id == stored_scores.c.example_id)
    wanted = in_split.where(stored_scores.c.run_id == run_id, stored_examples.c.split == split)
    return db.rows(wanted.order_by(*stored_scores.primary_key))


def in_experiment(db: Database, experiment: str | None) -> sa.ColumnElement[bool]:
    if experiment is None:
        return sa.true()
    known = [row.experiment for row in db.rows(sa.select(run_experiments.c.experiment).distinct())]
    if experiment not in known:
        raise UserError(f"Unknown experiment '{experiment}'. {suggest(experiment, known)}")
    return runs.c.id.in_(sa.select(run_experiments.c.run_id).where(run_experiments.c.experiment == experiment))


def list_runs(
    db: Database, run_ids: Sequence[int] | None = None, status: str | None = None, experiment: str | None = None
) -> list[dict[str, Any]]:
    """Runs, oldest first, each with its headline metrics and its marks. One that nothing runs shows as queued."""
    shown = sa.case(
        (one_of(runs.c.id, abandoned_runs(db)) & (runs.c.status == "running"), "queued"), else_=runs.c.status
    )
    chosen = in_experiment(db, experiment)
    if run_ids is not None:
        chosen &= one_of(runs.c.id, run_ids)
    if status is not None:
        if status.lower() not in STATUSES:
            raise UserError(f"Unknown status '{status}'. {suggest(status, STATUSES)}")
        chosen &= shown == status.lower()
    columns = (shown if name == "status" else runs.c[name] for name in LISTED)
    rows = db.rows(sa.select(runs.c.headline, *columns).where(chosen).order_by(runs.c.id))
    # Read second, so that a run that ends meanwhile never shows its numbers without its marks.
    marks = marks_where(db, chosen)
    return [
        {**(headline or {}), **dict(zip(LISTED, values, strict=True)), "marks": ", ".join(marks.get(values[0], ()))}
        for headline, *values in rows
    ]


def failed_runs(db: Database, experiment: str | None = None, cancelled_too: bool = False) -> list[int]:
    """Failed runs, but for those that a newer run repeats."""
    newer = runs.alias("newer")
    is_repeated = sa.exists().where(newer.c.replicate == runs.c.replicate, newer.c.id > runs.c.id)
    failed = (
        runs.c.status.in_(("failed", "cancelled") if cancelled_too else ("failed",))
        & ~is_repeated
        & in_experiment(db, experiment)
    )
    return [row.id for row in db.rows(sa.select(runs.c.id).where(failed).order_by(runs.c.id))]


def run_details(db: Database, run_id: int) -> RunDetails:
    check_runs(db, [run_id])
    with db.read() as connection:

        def of_run(table: sa.Table, *columns: str) -> Sequence[Any]:
            ordered = sa.select(*table.c[columns]).where(table.c.run_id == run_id).order_by(*table.primary_key)
            return connection.execute(ordered).all()

        # The run is read first: results never change once it says succeeded.
        run = connection.execute(sa.select(runs).where(runs.c.id == run_id)).one()._asdict()
        by_split: dict[str, dict[str, float]] = {}
        for split, name, value in of_run(metrics, "split", "name", "value"):
            by_split.setdefault(split, {})[name] = value
        layers = of_run(stored_layer_weights, "layer", "layer_name", "variant", "weight", "mean_norm")
        return RunDetails(
            run=run,
            experiments=[name for (name,) in of_run(run_experiments, "experiment")],
            params=dict(of_run(run_params, "name", "value")),
            provenance=dict(of_run(run_provenance, "name", "value")),
            metrics=by_split,
            layer_weights=[layer._asdict() for layer in layers],
            artifacts=dict(of_run(stored_artifacts, "name", "bytes")),
            notes=[text for (text,) in of_run(run_notes, "text")],
            marks=", ".join(marks_in(by_split.get("train", {}))),
        )


def shown_details(db: Database, run_id: int) -> RunDetails:
    """With the status that listings show."""
    details = run_details(db, run_id)
    if details.run["status"] == "running" and run_id in abandoned_runs(db):
        details.run["status"] = "queued"
    return details


def notes_of(db: Database, run_ids: Sequence[int]) -> dict[str, list[int]]:
    """What these runs cut, skipped or chose, each remark with the runs that made it."""
    notes: dict[str, list[int]] = {}
    of_these = sa.select(run_notes).where(one_of(run_notes.c.run_id, run_ids))
    for row in db.rows(of_these.order_by(*run_notes.primary_key)):
        notes.setdefault(row.text, []).append(row.run_id)
    return notes
