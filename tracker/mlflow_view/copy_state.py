"""Which runs MLflow is behind on, and who is copying them. Needs no MLflow import."""

from collections.abc import Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from tracker.schema.columns import Now, one_of
from tracker.schema.mlflow_view import mlflow_parents, mlflow_removals
from tracker.schema.runs import runs
from tracker.storage.database import Database

BEHIND = runs.c.changes > runs.c.copied_changes
UNLOCKED = runs.c.copy_locked_until.is_(None) | (runs.c.copy_locked_until < Now())


def lease_seconds(db: Database) -> float:
    return max(db.settings.lease_seconds, 15)


def pending(db: Database, failed_too: bool = False) -> list[int]:
    """Runs to copy, those that have not failed before coming first."""
    query = sa.select(runs.c.id).where(BEHIND, UNLOCKED).order_by(runs.c.copy_error.is_not(None), runs.c.id)
    return [row.id for row in db.rows(query if failed_too else query.where(runs.c.copy_error.is_(None)))]


def lock(db: Database, run_id: int, holder: str) -> int | None:
    """Take a run's copy for one lease. Gives the count of changes that it will cover, or None if it is taken."""
    with db.write() as connection:
        taking = runs.update().where(runs.c.id == run_id, BEHIND, UNLOCKED)
        until = Now(lease_seconds(db))
        held = taking.values(copy_locked_by=holder, copy_locked_until=until)
        changes: int | None = connection.scalar(held.returning(runs.c.changes))
        return changes


def unlock(db: Database, run_id: int, holder: str, copied: int | None) -> None:
    """Let go of a run's copy; `copied` is what `lock` returned, if the copy was made."""
    freed = {"copy_locked_by": None, "copy_locked_until": None}
    with db.write() as connection:
        held = runs.update().where(runs.c.id == run_id, runs.c.copy_locked_by == holder)
        made = {} if copied is None else {"copied_changes": copied, "copy_error": None}
        if not connection.execute(held.values(**freed, **made)).rowcount:
            # The lease ran out, so what this holder wrote may have gone over a newer copy.
            connection.execute(runs.update().where(runs.c.id == run_id).values(changes=runs.c.changes + 1))


def unlock_all(db: Database, dead_holder: str) -> None:
    held = runs.c.copy_locked_by == dead_holder
    if db.rows(sa.select(runs.c.id).where(held).limit(1)):
        with db.write() as connection:
            connection.execute(runs.update().where(held).values(copy_locked_by=None, copy_locked_until=None))


def record_failure(db: Database, cause: str, run_ids: Sequence[int] | None = None) -> None:
    """Note why these runs, or all that are behind, could not be copied."""
    failed = sa.select(runs.c.id).where(BEHIND if run_ids is None else one_of(runs.c.id, run_ids))
    with db.write() as connection:
        unlocked = failed.with_for_update(skip_locked=True, key_share=True)
        connection.execute(runs.update().where(runs.c.id.in_(unlocked)).values(copy_error=cause))


def adopt(db: Database, run_id: int, expected: str | None, mlflow_run_id: str) -> str:
    """Record a run's MLflow id, unless another copier was faster. Returns the id that stands."""
    with db.write() as connection:
        unchanged = runs.update().where(runs.c.id == run_id, runs.c.mlflow_run_id.is_not_distinct_from(expected))
        connection.execute(unchanged.values(mlflow_run_id=mlflow_run_id))
        return str(connection.scalar(sa.select(runs.c.mlflow_run_id).where(runs.c.id == run_id)))


def mark_behind(db: Database, run_ids: Sequence[int]) -> None:
    """For runs that MLflow has lost."""
    with db.write() as connection:
        lost = runs.update().where(one_of(runs.c.id, run_ids))
        connection.execute(lost.values(changes=runs.c.changes + 1, copy_error=None))


def parent_id(db: Database, family: str) -> str | None:
    known = db.rows(sa.select(mlflow_parents.c.mlflow_run_id).where(mlflow_parents.c.family == family))
    return known[0].mlflow_run_id if known else None


def adopt_parent(
    db: Database, family: str, expected: str | None, mlflow_run_id: str, members: sa.ColumnElement[bool]
) -> str:
    """Like `adopt`. The members that were copied before have to be copied again, to go under it."""
    own = mlflow_parents.c.family == family
    with db.write(lock=f"parent {family}") as connection:
        standing: str | None = connection.scalar(sa.select(mlflow_parents.c.mlflow_run_id).where(own))
        if standing and standing != expected:
            return standing
        connection.execute(mlflow_parents.delete().where(own))
        connection.execute(mlflow_parents.insert().values(family=family, mlflow_run_id=mlflow_run_id))
        copied = sa.select(runs.c.id).where(members, runs.c.mlflow_run_id.is_not(None))
        # One that is locked is being changed, and so will be copied again anyway.
        unlocked = copied.with_for_update(skip_locked=True, key_share=True)
        connection.execute(runs.update().where(runs.c.id.in_(unlocked)).values(changes=runs.c.changes + 1))
    return mlflow_run_id


def order_removals(connection: sa.Connection, experiments: Mapping[str, str]) -> None:
    """`experiments` has that of each copy that is to go, by its uuid."""
    connection.execute(mlflow_removals.delete().where(one_of(mlflow_removals.c.uuid, experiments)))
    for uuid, experiment in experiments.items():
        connection.execute(mlflow_removals.insert().values(uuid=uuid, experiment=experiment))


def removals(db: Database, failed_too: bool = False) -> Sequence[Any]:
    return db.rows(
        sa.select(mlflow_removals).where(sa.true() if failed_too else mlflow_removals.c.copy_error.is_(None))
    )


def record_failed_removals(db: Database, cause: str) -> None:
    with db.write() as connection:
        connection.execute(mlflow_removals.update().values(copy_error=cause))


def forget_removal(db: Database, uuid: str) -> None:
    with db.write() as connection:
        connection.execute(mlflow_removals.delete().where(mlflow_removals.c.uuid == uuid))
