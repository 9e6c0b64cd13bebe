"""Runs that repeat each other, as `--force` makes them. An older one counts until a newer one has succeeded."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import sqlalchemy as sa

from tracker.runs import experiments, lifecycle
from tracker.runs.lifecycle import Attempt
from tracker.runs.parameters import digest
from tracker.runs.queries import IMPORTED
from tracker.schema.columns import one_of
from tracker.schema.runs import runs
from tracker.storage.database import Database

_parents = runs.alias("parents")


@contextmanager
def succeeding(db: Database, attempt: Attempt, headline: dict[str, float]) -> Iterator[sa.Connection]:
    """The transaction for a run's results, in which it also takes the place of those that it repeats."""
    with lifecycle.succeeding(db, attempt, headline) as connection:
        replicate = connection.execute(sa.select(runs.c.replicate).where(runs.c.id == attempt.run_id)).scalar_one()
        others = sa.select(runs.c.id).where(runs.c.replicate == replicate, runs.c.id != attempt.run_id)
        if repeats := connection.scalar(others.limit(1)):
            db.take_lock(connection, lifecycle.QUEUEING)
        yield connection
        if repeats:
            settle(connection, [replicate], succeeding=attempt.run_id)


def settle(connection: sa.Connection, replicates: Collection[str], succeeding: int | None = None) -> None:
    """Work out anew which run of each replicate counts, and which is reused. Needs the QUEUEING lock."""
    columns = runs.c["id", "kind", "status", "setting", "seed", "identity", "replicate", "replaced_by"]
    query = sa.select(*columns, _parents.c.uuid.label("parent")).outerjoin(_parents, _parents.c.id == runs.c.parent_id)
    members = defaultdict(list)
    for run in connection.execute(query.where(one_of(runs.c.replicate, replicates)).order_by(runs.c.id)):
        members[run.replicate].append(run)
    heirs: dict[int, int] = {}
    for some in members.values():
        succeeded = [run for run in some if run.status == "succeeded" or run.id == succeeding]
        for run in some:
            replaced_by = succeeded[-1].id if succeeded and run.id < succeeded[-1].id else None
            if replaced_by != run.replaced_by:
                _update(connection, run.id, replaced_by=replaced_by)
                heirs |= {run.id: replaced_by} if replaced_by else {}
        _pass_identities(connection, some, succeeded)
    experiments.inherit(connection, heirs)


def _pass_identities(connection: sa.Connection, members: Sequence[Any], succeeded: Sequence[Any]) -> None:
    """Under each parent, the identity is the newest succeeded run's, or else the newest run's."""
    holders = {run.parent: run for run in (*members, *succeeded)}
    for run in members:
        if run.identity and holders[run.parent] is not run:
            _update(connection, run.id, identity=None)
    for run in holders.values():
        if not run.identity:
            key = [run.setting, run.seed] if run.kind == IMPORTED else [run.setting, run.seed, run.parent]
            _update(connection, run.id, identity=digest(key))


def _update(connection: sa.Connection, run_id: int, **values: Any) -> None:
    """A run that MLflow has is copied again, which brings its parent's mean up to date."""
    changes = sa.case((runs.c.changes > 0, runs.c.changes + 1), else_=0)
    connection.execute(runs.update().where(runs.c.id == run_id).values(changes=changes, **values))
