"""Every change of a run's status.

queued -> running -> succeeded, failed or cancelled. A running run goes back to queued when its process is lost, and
a failed or cancelled one when it is retried. A queued run fails when its parent does, and is retried with it.
`attempts` only rises, so it tells a live attempt from a lost one.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from tracker.errors import redact
from tracker.runs import turns
from tracker.runs.logs import append_log
from tracker.runs.queues import DEVICES, Terms, queue_for
from tracker.schema.columns import Now, one_of
from tracker.schema.runs import runs
from tracker.settings import Settings
from tracker.storage.database import Database

STATUSES = ("queued", "running", "succeeded", "failed", "cancelled")
UNFINISHED = ("queued", "running")
MAX_CRASHES = 3
# The lock of transactions that put runs in a queue, or that act on a parent's status.
QUEUEING = "queueing"

# Set beside any change that MLflow's copy should follow.
CHANGED: dict[str, Any] = {"changes": runs.c.changes + 1, "copy_error": None}
_AT_REST: dict[str, Any] = CHANGED | dict.fromkeys(("lease_expires_at", "phase", "done", "total", "seconds_left"))
_STOPPED = ("failed", "cancelled")
_parents = runs.alias("parents")
_PARENT_STATUS = sa.select(_parents.c.status).where(_parents.c.id == runs.c.parent_id).scalar_subquery()
_IS_READY = (runs.c.status == "queued") & (runs.c.parent_id.is_(None) | (_PARENT_STATUS == "succeeded"))


@dataclass(frozen=True)
class Attempt:
    run_id: int
    number: int

    @property
    def is_live(self) -> sa.ColumnElement[bool]:
        return (runs.c.id == self.run_id) & (runs.c.attempts == self.number) & (runs.c.status == "running")


class AttemptLost(BaseException):
    """The run was cancelled or taken back. Not an Exception, so that a job's own handlers let it through."""


def claimable(
    db: Database,
    queues: Sequence[str],
    jobs: Mapping[str, int] | None = None,
    among: sa.ColumnElement[bool] | None = None,
    limit: int | None = None,
) -> list[tuple[int, str]]:
    """Runs that could start now, in turn, each with its queue. `jobs` keeps only these versions of these kinds."""
    found: list[tuple[Any, ...]] = []
    with db.read() as connection:
        # A queue at a time, since only that reads no more of the index than it returns.
        for queue in queues:
            query = sa.select(-runs.c.priority, *runs.c["turn", "id", "queue"]).where(_claimable([queue], jobs))
            query = query.where(sa.true() if among is None else among).order_by(*turns.IN_LINE).limit(limit)
            found += map(tuple, connection.execute(query))
    return [(run_id, queue) for *_, run_id, queue in sorted(found)[:limit]]


def has_work(db: Database, queue: str) -> bool:
    """Whether a run of the queue can start now or after an outage's pause, or is running and may need taking back."""
    running = (runs.c.status == "running") & (runs.c.queue == queue)
    return any(db.rows(sa.select(runs.c.id).where(which).limit(1)) for which in (_waiting_in([queue]), running))


def claim(
    db: Database, run_id: int, worker: str, queues: Sequence[str], jobs: Mapping[str, int] | None = None
) -> Attempt | None:
    """Take a queued run, or return None if another worker got there first."""
    with db.write() as connection:
        number = connection.scalar(
            runs.update()
            .where(runs.c.id == run_id, _claimable(queues, jobs))
            .values(
                **CHANGED,
                status="running",
                attempts=runs.c.attempts + 1,
                worker=worker,
                phase="starting",
                started_at=sa.func.coalesce(runs.c.started_at, Now()),
                lease_expires_at=Now(db.settings.lease_seconds),
            )
            .returning(runs.c.attempts)
        )
        if number is None:
            return None
        append_log(connection, [run_id], f"Attempt {number} started on {worker}.")
        _end_earlier_transactions(connection, run_id)
    return Attempt(run_id, number)


def is_live(db: Database, attempt: Attempt) -> bool:
    return bool(db.rows(sa.select(runs.c.id).where(attempt.is_live)))


def is_lost(db: Database, attempt: Attempt) -> bool:
    """Whether the run was cancelled or taken from this attempt, as against going on or ended by the job itself."""
    ours = (runs.c.id == attempt.run_id) & (runs.c.attempts == attempt.number)
    return not db.rows(sa.select(runs.c.id).where(ours, runs.c.status.not_in(("queued", "cancelled"))))


def may_succeed(attempt: Attempt) -> sa.ColumnElement[bool]:
    """Of the attempt's run: it succeeded by this attempt, or nothing has yet ruled that out."""
    return (runs.c.attempts == attempt.number) & runs.c.status.in_(("running", "succeeded"))


def renew(db: Database, attempt: Attempt) -> bool:
    return update(db, attempt, lease_expires_at=Now(db.settings.lease_seconds))


def update(db: Database, attempt: Attempt, **values: Any) -> bool:
    with db.write() as connection:
        return bool(connection.execute(runs.update().where(attempt.is_live).values(**values)).rowcount)


@contextmanager
def fenced(db: Database, attempt: Attempt, **values: Any) -> Iterator[sa.Connection]:
    """A transaction that commits, along with these values of the run, only if the attempt is still the live one.

    The run's row is locked last, so that a long write holds up neither the heartbeat nor a cancel.
    """
    with db.write() as connection:
        if not connection.scalar(sa.select(runs.c.id).where(attempt.is_live)):
            raise AttemptLost
        if not db.is_sqlite:
            connection.execute(sa.select(sa.func.set_config("application_name", _writer_name(attempt.run_id), True)))
        yield connection
        if not connection.execute(runs.update().where(attempt.is_live).values(CHANGED | values)).rowcount:
            raise AttemptLost


@contextmanager
def succeeding(db: Database, attempt: Attempt, headline: dict[str, float]) -> Iterator[sa.Connection]:
    """The transaction for a run's results: they appear together with its success, or not at all."""
    with fenced(db, attempt, **_AT_REST, status="succeeded", finished_at=Now(), headline=headline) as connection:
        yield connection


def fail(db: Database, attempt: Attempt, cause: str) -> None:
    cause = redact(cause).replace("\0", "").encode(errors="replace").decode()
    with db.spare_room():
        with db.write() as connection:
            _move(connection, attempt.is_live, f"Failed: {cause}", status="failed", error=cause, finished_at=Now())
        fail_orphans(db)


def hand_back(db: Database, attempt: Attempt, why: str, pause: float = 0) -> None:
    """Requeue a run that was stopped through no fault of its own."""
    with db.write() as connection:
        _move(connection, attempt.is_live, f"Back in the queue: {why}.", status="queued", not_before=Now(pause))


def record_crash(db: Database, attempt: Attempt, how: str) -> None:
    """Requeue a run whose process died, unless it keeps dying."""
    with db.write() as connection:
        counted = runs.update().where(attempt.is_live).values(crashes=runs.c.crashes + 1)
        crashes = connection.scalar(counted.returning(runs.c.crashes)) or 0
        if crashes < MAX_CRASHES:
            _move(connection, attempt.is_live, f"Back in the queue: its process {how}.", status="queued")
        else:
            cause = f"The job's process died {crashes} times with no progress between. The last time, it {how}."
            _move(connection, attempt.is_live, f"Failed: {cause}", status="failed", error=cause, finished_at=Now())
    fail_orphans(db)


def take_back(db: Database, dead_worker: str | None = None) -> list[int]:
    """Requeue the runs whose lease has run out, and those of a worker that is known to be dead."""
    # Whoever stopped a parent may have died before it got to the children.
    fail_orphans(db)
    lost = (runs.c.status == "running") & ((runs.c.lease_expires_at < Now()) | (runs.c.worker == (dead_worker or "")))
    if not db.rows(sa.select(runs.c.id).where(lost).limit(1)):
        return []
    with db.write() as connection:
        unlocked = sa.select(runs.c.id).where(lost).with_for_update(skip_locked=True, key_share=True)
        run_ids = connection.scalars(unlocked).all()
        return _move(connection, one_of(runs.c.id, run_ids), "Back in the queue: its worker is gone.", status="queued")


def cancel(db: Database, run_ids: Sequence[int]) -> list[int]:
    """Stop unfinished runs. Their checkpoints stay, so a retry resumes them."""
    with db.spare_room():
        with db.write() as connection:
            unfinished = one_of(runs.c.id, run_ids) & runs.c.status.in_(UNFINISHED)
            cancelled = _move(connection, unfinished, "Cancelled.", status="cancelled", finished_at=Now())
        fail_orphans(db)
    return cancelled


def fail_orphans(db: Database) -> None:
    """Fail the runs that wait for a parent that has failed or was cancelled."""
    if db.rows(_stopped_parents().limit(1)):
        with db.write(lock=QUEUEING) as connection:
            _fail_orphans(connection)


def requeue(
    connection: sa.Connection, settings: Settings, run_ids: Sequence[int], terms: Terms, environment: str | None
) -> list[int]:
    """Queue, as these settings would, failed and cancelled runs and those that wait elsewhere. Needs the QUEUEING lock.

    Returns them and the descendants that they revive. Runs that are queued already get the new terms.
    """
    fresh = {"status": "queued", "error": None, "finished_at": None, "not_before": None, "crashes": 0}
    own_queue = sa.case({name: queue_for(settings, name) for name in DEVICES}, value=runs.c.device)
    queue = queue_for(settings, terms.device) if terms.device else own_queue
    named, given = one_of(runs.c.id, run_ids), terms.columns | {"environment": environment}
    waiting = named & (runs.c.status == "queued")
    reranked = [] if terms.priority is None else _ids(connection, waiting & (runs.c.priority != terms.priority))
    connection.execute(runs.update().where(waiting, runs.c.queue == queue).values(given))
    stopped = (named & runs.c.status.in_(_STOPPED)) | (waiting & (runs.c.queue != queue))
    generation = _move(connection, stopped, "Queued again.", **fresh, **given, queue=queue)
    given.pop("device", None)
    moved = []
    while generation:
        moved += generation
        # A child of a run that had not succeeded has never started, so it failed only for want of its parent.
        children = one_of(runs.c.parent_id, generation) & (runs.c.status == "failed") & (runs.c.attempts == 0)
        generation = _move(connection, children, "Queued again, with its parent.", **fresh, **given, queue=own_queue)
    _fail_orphans(connection)
    line_up(connection, [*moved, *reranked])
    return moved


def line_up(connection: sa.Connection, run_ids: Sequence[int]) -> None:
    """Give queued runs their turns. A parent that they wait for gets their priority, if that is higher."""
    children, joining = runs.alias("children"), list(run_ids)
    while run_ids:
        waiting = (children.c.parent_id == runs.c.id) & one_of(children.c.id, run_ids)
        highest = sa.select(sa.func.max(children.c.priority)).where(waiting).scalar_subquery()
        parents = runs.c.id.in_(sa.select(children.c.parent_id).where(one_of(children.c.id, run_ids)))
        raising = runs.update().where(parents, runs.c.status == "queued", runs.c.priority < highest)
        run_ids = connection.scalars(raising.values(priority=highest).returning(runs.c.id)).all()
        joining += run_ids
    if joining:
        turns.line_up(connection, joining, _IS_READY)


def _ids(connection: sa.Connection, which: sa.ColumnElement[bool]) -> Sequence[int]:
    return connection.scalars(sa.select(runs.c.id).where(which)).all()


def _stopped_parents() -> sa.Select[int, str]:
    """It goes from the stopped runs to their children, so that a long queue costs it nothing."""
    # The index on status would lead through the whole queue for each of them.
    has_waiting_child = sa.exists().where(runs.c.parent_id == _parents.c.id, runs.c.status.concat("") == "queued")
    return sa.select(_parents.c.id, _parents.c.status).where(_parents.c.status.in_(_STOPPED), has_waiting_child)


def _fail_orphans(connection: sa.Connection) -> None:
    while stopped := connection.execute(_stopped_parents()).all():
        for parent, status in stopped:
            fate = "failed" if status == "failed" else "was cancelled"
            cause = f"Its parent, run {parent}, {fate}. Retrying the parent revives this run."
            children = (runs.c.parent_id == parent) & (runs.c.status == "queued")
            _move(connection, children, f"Failed: {cause}", status="failed", error=cause, finished_at=Now())


def _waiting_in(queues: Sequence[str]) -> sa.ColumnElement[bool]:
    return _IS_READY & runs.c.queue.in_(queues)


def _claimable(queues: Sequence[str], jobs: Mapping[str, int] | None) -> sa.ColumnElement[bool]:
    ready = _waiting_in(queues) & (runs.c.not_before.is_(None) | (runs.c.not_before <= Now()))
    if jobs is None:
        return ready
    return ready & sa.or_(sa.false(), *((runs.c.kind == k) & (runs.c.job_version == v) for k, v in jobs.items()))


def _move(connection: sa.Connection, which: sa.ColumnElement[bool], event: str, **values: Any) -> list[int]:
    moved = sorted(connection.scalars(runs.update().where(which).values(**_AT_REST, **values).returning(runs.c.id)))
    append_log(connection, moved, event)
    return moved


def _writer_name(run_id: int) -> str:
    return f"tracker run {run_id}"


def _end_earlier_transactions(connection: sa.Connection, run_id: int) -> None:
    """A lost attempt that froze in the middle of a COPY is not idle, so no timeout would free the rows it wrote."""
    if connection.dialect.name == "postgresql":
        sessions = (
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
            "WHERE application_name = :name AND datname = current_database() AND usename = current_user"
        )
        connection.execute(sa.text(sessions), {"name": _writer_name(run_id)})
