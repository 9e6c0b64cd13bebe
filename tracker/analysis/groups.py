"""Choosing succeeded runs, and grouping those that differ only in their seed."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from tracker.errors import UserError
from tracker.runs.queries import check_runs, in_experiment
from tracker.runs.selection import replaced_among
from tracker.schema.columns import one_of
from tracker.schema.runs import runs
from tracker.storage.database import Database


@dataclass
class Group:
    """Runs of one setting, described by the first."""

    kind: str
    model: str | None
    dataset: str | None
    dataset_version: int | None
    task: str | None
    options: str
    job_version: int
    request: dict[str, Any]
    # The metrics that listings show, by name.
    headline: dict[str, float] | None
    run_ids: list[int]
    parent_ids: list[int]


def chosen_runs(db: Database, experiment: str | None = None, run_ids: Sequence[int] = ()) -> sa.ColumnElement[bool]:
    """The runs named, or else the succeeded ones that no newer run has replaced."""
    if not run_ids:
        return in_experiment(db, experiment) & (runs.c.status == "succeeded") & runs.c.replaced_by.is_(None)
    if experiment is not None:
        raise UserError("Name runs or an experiment, not both.")
    check_runs(db, run_ids)
    named = one_of(runs.c.id, run_ids)
    for run in db.rows(sa.select(runs.c.id, runs.c.status).where(named, runs.c.status != "succeeded")):
        raise UserError(f"Run {run.id} has no results: its status is {run.status}.")
    return named & ~replaced_among(run_ids)


def grouped(db: Database, chosen: sa.ColumnElement[bool]) -> list[Group]:
    members: dict[str, tuple[list[int], list[int]]] = {}
    numbered = sa.select(*runs.c["id", "setting", "parent_id"]).where(chosen).order_by(runs.c.id)
    for run_id, setting, parent_id in db.plain_rows(numbered):
        run_ids, parent_ids = members.setdefault(setting, ([], []))
        run_ids.append(run_id)
        parent_ids += [parent_id] if parent_id else []
    firsts = sa.select(sa.func.min(runs.c.id)).where(chosen).group_by(runs.c.setting)
    described = runs.c["kind", "model", "dataset", "dataset_version", "task", "options", "job_version", "request"]
    query = sa.select(runs.c.setting, *described, runs.c.headline).where(runs.c.id.in_(firsts)).order_by(runs.c.id)
    # A run may have finished between the two queries.
    return [Group(*(row[1:] + members[row.setting])) for row in db.rows(query) if row.setting in members]
