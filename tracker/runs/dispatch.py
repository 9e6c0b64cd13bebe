"""Seeing that something executes queued runs: the home's runner, or Celery workers."""

import logging
from collections.abc import Sequence

import sqlalchemy as sa

from tracker.errors import TrackerError, Unreachable
from tracker.models import folders
from tracker.models.pinning import Model
from tracker.runs import lifecycle, local, roster
from tracker.runs.queues import ANY_WORKER, GPU_WORKERS, Terms
from tracker.schema.columns import one_of
from tracker.schema.runs import runs
from tracker.storage.database import Database

log = logging.getLogger(__name__)


def announce(db: Database, run_ids: Sequence[int]) -> None:
    """Set newly queued runs going. They are recorded already, so a broker that is down only delays them."""
    if not db.settings.broker_url:
        local.offer_environment(db.settings)
        local.ensure_runner(db)
        return
    for remark in roster.unserved(db, run_ids):
        log.info("%s", remark)
    if ready := lifecycle.claimable(db, [ANY_WORKER, GPU_WORKERS], among=one_of(runs.c.id, run_ids)):
        from tracker.runs.broker import Broker

        try:
            Broker(db.settings).publish(ready)
        except TrackerError as error:
            when = "when it is back" if isinstance(error, Unreachable) else "on any worker that can reach it"
            log.info("%s The runs are recorded, and start %s.", error, when)


def keep_going(db: Database) -> None:
    """What a command that waits does between looks. Workers look after themselves; a dead runner cannot."""
    if db.settings.broker_url:
        lifecycle.take_back(db)
    else:
        local.ensure_runner(db)


def environment_key(db: Database) -> str | None:
    """A worker's runs get the worker's own environment."""
    db.check_writable()
    return None if db.settings.broker_url else local.hand_over_environment(db.settings)


def retry(db: Database, run_ids: Sequence[int], terms: Terms | None = None) -> list[int]:
    """Queue failed and cancelled runs again, with the runs that failed only for want of them. Returns all of those."""
    if db.settings.broker_url:
        stopped = sa.select(runs.c.request).where(one_of(runs.c.id, run_ids), runs.c.status != "succeeded")
        for model in {Model.from_json(row.request["model"]) for row in db.rows(stopped) if row.request["model"]}:
            folders.carry(db, model.weights)
    environment = environment_key(db)
    with db.write(lock=lifecycle.QUEUEING) as connection:
        return lifecycle.requeue(connection, db.settings, run_ids, terms or Terms(), environment)
