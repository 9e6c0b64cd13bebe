"""Imported runs are seeds of one setting only if they are of the same rows, however their parameters were written.

So a run that a file of another split replaced gets its place back, and one of part of a split is set apart.
"""

import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any
from uuid import uuid4

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"

NAMES = ("id", "model", "seed", "experiment", "dataset_id", "identity", "setting", "options", "uuid", "mlflow_run_id")
runs = sa.table("runs", *map(sa.column, (*NAMES, "kind", "changes")), sa.column("request", sa.JSON))
datasets = sa.table("datasets", *map(sa.column, ("id", "task", "sha256")), sa.column("details", sa.JSON))
SCORED = """
    SELECT e.split, e.example, s.target, s.label FROM stored_scores s JOIN stored_examples e ON e.id = s.example_id
    WHERE s.run_id = :run ORDER BY 1, 2, 3
"""
WITHOUT_SPANS = ("winograd", "entailment", "captions", "classification")
NUMBER = re.compile(r"-?(((0|[1-9]\d{0,99})(\.\d*)?|\.\d+)([eE][-+]\d{1,3})?|\d\d?(\.\d*)?[eE]\d\d?)", re.ASCII)
MAY_BE_VERSION = re.compile(r"\d+\.[1-9]0", re.ASCII)


def upgrade() -> None:
    described = sa.select(runs, datasets.c.task, datasets.c.sha256, datasets.c.details)
    query = described.where(runs.c.kind == "import", runs.c.dataset_id == datasets.c.id).order_by(runs.c.id)
    imported = op.get_bind().execute(query).all()
    settings = {run.id: describe_anew(run) for run in imported}
    left = {run.setting for run in imported if settings[run.id] != run.setting}
    affected = left | {settings[run.id] for run in imported if run.setting in left}
    by_identity = defaultdict(list)
    for run in imported:
        if settings[run.id] in affected:
            update(run.id, identity=None, setting=settings[run.id], changes=runs.c.changes + 1)
            by_identity[digest([settings[run.id], run.seed])].append(run.id)
    for identity, (*replaced, newest) in by_identity.items():
        update(newest, identity=identity)
        inherit_experiments(newest, replaced)
    # MLflow's parents of these have means over the wrong runs. They are made again when their members are copied.
    for experiment, setting in {(run.experiment, run.setting) for run in imported if run.setting in left}:
        family = digest([experiment, "setting", setting])
        if execute("DELETE FROM mlflow_parents WHERE family = :family", family=family).rowcount:
            remove_from_mlflow(family, experiment)


def describe_anew(run: Any) -> str:
    """Store the run's parameters as they are now written, and return its setting."""
    own = {name: value for name, value in run.request["params"].items() if name in ("model", "seed")}
    params = {name: plain_value(value) for name, value in run.request["params"].items() if name not in own}
    covered = {} if run.details.get("imported") else covered_by(run)
    parts = {split: part for split, part in covered.items() if part}
    shown = params | {f"part_of_{split}": f"{rows}/{size}" for split, (rows, size, _) in parts.items()}
    update(run.id, options=options_text(shown), request=run.request | {"params": own | shown})
    for name, value in shown.items():
        execute("DELETE FROM run_params WHERE run_id = :run AND name = :name", run=run.id, name=name)
        execute("INSERT INTO run_params VALUES (:run, :name, :value)", run=run.id, name=name, value=param_text(value))
    for split in parts:
        execute("UPDATE metrics SET split = split || '-part' WHERE run_id = :run AND split = :s", run=run.id, s=split)
    if parts and run.mlflow_run_id:
        # MLflow cannot take back a metric, so the run gets a new copy.
        remove_from_mlflow(run.uuid, run.experiment)
        update(run.id, uuid=uuid4().hex, mlflow_run_id=None)
    rows = [] if covered in ({}, {"test": None}) else [covered]
    return digest(["import", run.sha256, own.get("model") or [run.model, run.request["contents"]], params, *rows])


def covered_by(run: Any) -> dict[str, tuple[int, int, str] | None]:
    answered: dict[str, list[tuple[str, int]]] = {}
    for split, example, target, label in execute(SCORED, run=run.id):
        keys = answered.setdefault(split, [])
        if label or run.task not in WITHOUT_SPANS:
            keys.append((example, target))
    sizes = {split: run.details["splits"][split]["targets"] for split in answered}
    return {
        split: (len(keys), sizes[split], digest(keys)) if len(keys) < sizes[split] else None
        for split, keys in answered.items()
    }


def inherit_experiments(heir: int, replaced: Sequence[int]) -> None:
    for run_id in replaced:
        theirs = "SELECT :heir, experiment FROM run_experiments WHERE run_id = :run"
        execute(f"INSERT INTO run_experiments {theirs} ON CONFLICT DO NOTHING", heir=heir, run=run_id)


def remove_from_mlflow(uuid: str, experiment: str) -> None:
    insert = "INSERT INTO mlflow_removals (uuid, experiment) VALUES (:uuid, :experiment) ON CONFLICT DO NOTHING"
    execute(insert, uuid=uuid, experiment=experiment)


def update(run_id: int, **values: Any) -> None:
    op.get_bind().execute(runs.update().where(runs.c.id == run_id).values(**values))


def execute(statement: str, **values: Any) -> Any:
    return op.get_bind().execute(sa.text(statement), values)


# The rest is how parameters were written at this revision, so that a later change cannot alter what it does.


def plain_value(value: object) -> object:
    text = str(value).lower()
    if isinstance(value, str) and text in ("true", "false"):
        return text == "true"
    if not isinstance(value, str | float) or not NUMBER.fullmatch(text) or MAY_BE_VERSION.fullmatch(text):
        return value
    if (number := Decimal(text)) == int(number):
        return int(number)
    return float(text) if Decimal(repr(float(text))) == number else value


def param_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def options_text(options: Mapping[str, object]) -> str:
    return " ".join(f"{name}={param_text(value)}" for name, value in options.items())


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
