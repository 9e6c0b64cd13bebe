"""Which runs MLflow is behind on, and who is copying them. Needs no MLflow import."""

from collections.abc import Sequence

import sqlalchemy as sa

from tracker.database import Database
from tracker.schema.columns import Now
from tracker.schema.runs import runs

BEHIND = runs.c.changes > runs.c.copied_changes
_UNLOCKED = runs.c.copy_locked_until.is_(None) | (runs.c.copy_locked_until < Now())


def lease_seconds(db: Database) -> float:
    return max(db.settings.lease_seconds, 15)


def pending(db: Database, failed_too: bool = False) -> list[int]:
    """Runs to copy, those that have not failed before coming first."""
    query = sa.select(runs.c.id).where(BEHIND, _UNLOCKED).order_by(runs.c.copy_error.is_not(None), runs.c.id)
    return [row.id for row in db.rows(query if failed_too else query.where(runs.c.copy_error.is_(None)))]


def lock(db: Database, run_id: int, holder: str) -> int | None:
    """Take a run's copy for one lease. Gives the count of changes that it will cover, or None if it is taken."""
    with db.write() as connection:
        taking = runs.update().where(runs.c.id == run_id, BEHIND, _UNLOCKED)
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
    failed = sa.select(runs.c.id).where(BEHIND if run_ids is None else runs.c.id.in_(run_ids))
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
        for start in range(0, len(run_ids), 10_000):
            lost = runs.c.id.in_(run_ids[start : start + 10_000])
            connection.execute(runs.update().where(lost).values(changes=runs.c.changes + 1, copy_error=None))
