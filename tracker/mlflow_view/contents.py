"""What MLflow shows of one run."""

import json
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import sqlalchemy as sa

from tracker.datasets import registry
from tracker.mlflow_view.store import MlflowStore, Series, by_key, milliseconds
from tracker.runs.marks import marked
from tracker.runs.queries import RunDetails, rows_of
from tracker.schema import results
from tracker.storage.database import Database
from tracker.text import csv_bytes, markdown_text

if TYPE_CHECKING:
    from mlflow.entities import Run

LAYER_CURVE = "layer_weight"
_MARKS_TAG = "tracker.marks"
_MAX_RUN_NAME_CHARACTERS = 250
_TABLES = {
    "metrics.csv": results.metrics,
    "label_metrics.csv": results.label_metrics,
    "layer_metrics.csv": results.layer_metrics,
    "layer_weights.csv": results.stored_layer_weights,
}


def setting_name(run: Any) -> str:
    """Of a row of `runs`."""
    # A run that builds on another has its model, so the kind is what tells them apart.
    kind = run["kind"] if run["parent_id"] or not run["model"] else None
    return " ".join(filter(None, (kind, Path(run["model"] or "").name, run["dataset"], run["options"])))


def run_name(run: Any) -> str:
    return f"#{run['id']} {setting_name(run)[:200]} seed {run['seed']}"


def tags(details: RunDetails) -> dict[str, str]:
    run = details.run
    facts = {name: run[name] for name in ("kind", "task", "dataset_version", "attempts", "error", "replaced_by")}
    facts |= {"run_id": run["id"], "experiments": ", ".join(details.experiments), **details.provenance}
    wanted = {f"tracker.{name}": str(value or "") for name, value in facts.items()}
    return wanted | {"mlflow.note.content": "\n\n".join(map(markdown_text, details.notes))}


def mark_tags(copy: "Run", marks: str) -> dict[str, str]:
    """Return the tags that show a copy's marks. They also end its name, which MLflow prints beside every number."""
    held = copy.data.tags.get(_MARKS_TAG, "")
    if marks == held:
        return {}
    name = copy.info.run_name.removesuffix(marked("", held))[: _MAX_RUN_NAME_CHARACTERS - len(marked("", marks))]
    return {_MARKS_TAG: marks, "mlflow.runName": marked(name, marks)}


def series(db: Database, details: RunDetails) -> dict[str, Series]:
    run_id = details.run["id"]
    found: dict[str, Series] = defaultdict(dict)
    for point in rows_of(db, results.metric_history, run_id=run_id):
        found[f"curve/{point.split}_{point.name}"][point.step] = point.value, milliseconds(point.logged_at)
    if details.run["status"] == "succeeded":
        at = milliseconds(details.run["finished_at"])
        for split, values in details.metrics.items():
            found |= {f"{split}_{name}": {0: (value, at)} for name, value in values.items()}
        for layer in details.layer_weights:
            found[LAYER_CURVE][layer["layer"]] = layer["weight"], at
        for row in rows_of(db, results.layer_metrics, run_id=run_id):
            found[f"{row.split}_by_layer/{row.name}"][row.layer] = row.value, at
        for row in rows_of(db, results.label_metrics, run_id=run_id, name="f1"):
            # To MLflow a slash starts a folder, so one in a label becomes a mark that its key leaves out.
            found[f"{row.split}_label_f1/{row.label.replace('/', '|')}"] = {0: (row.value, at)}
    return by_key(found)


def files(db: Database, run_id: int) -> Iterator[tuple[str, bytes]]:
    """Of a succeeded run: its results as tables, and its own small files."""
    for name, table in _TABLES.items():
        if rows := rows_of(db, table, run_id=run_id):
            yield name, csv_bytes([table.c.keys()[1:], *(row[1:] for row in rows)])
    artifacts = results.stored_artifacts.c
    small = sa.select(artifacts.name, artifacts.content).where(artifacts.run_id == run_id, artifacts.location.is_(None))
    yield from ((row.name, row.content) for row in db.rows(small))


def log_dataset(db: Database, store: MlflowStore, copy: "Run", dataset_id: int | None) -> None:
    from mlflow.entities import Dataset, DatasetInput, InputTag

    if dataset_id is None or (copy.inputs and copy.inputs.dataset_inputs):
        return
    dataset = registry.dataset_by_id(db, dataset_id)
    name, splits = f"{dataset.name}@{dataset.version}", dataset.details["splits"]
    source = json.dumps({"tags": {"tracker.dataset": name, "sha256": dataset.sha256}})
    profile = json.dumps({"num_rows": sum(map(dataset.size, splits)), "task": dataset.task, "splits": splits})
    logged = Dataset(name, dataset.sha256[:8], "code", source, profile=profile)
    context = InputTag("mlflow.data.context", "train" if "train" in splits else "eval")
    store.client.log_inputs(copy.info.run_id, [DatasetInput(logged, [context])])
