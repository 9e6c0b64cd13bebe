"""Waiting for runs."""

import logging
import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from tracker.errors import Unreachable
from tracker.mlflow_view import copy_state
from tracker.runs import dispatch, roster
from tracker.runs.lifecycle import UNFINISHED
from tracker.schema.columns import one_of
from tracker.schema.mlflow_view import mlflow_removals
from tracker.schema.runs import runs
from tracker.storage.database import Database

_POLL_SECONDS = 0.2
_COPY_PATIENCE_SECONDS = 20
_OUTAGE_PATIENCE_SECONDS = 600

log = logging.getLogger(__name__)


class RunState(NamedTuple):
    id: int
    status: str
    phase: str | None
    done: int | None
    total: int | None
    seconds_left: float | None


def watch(db: Database, run_ids: Sequence[int]) -> Iterator[list[RunState]]:
    """Give the unfinished runs several times a second, until there are none. A runner that dies is started again."""
    down_since = None
    while True:
        waiting = sa.select(*runs.c[RunState._fields]).where(one_of(runs.c.id, run_ids), runs.c.status.in_(UNFINISHED))
        try:
            states = [RunState(*row) for row in db.rows(waiting.order_by(runs.c.id))]
            if states:
                dispatch.keep_going(db)
        except Unreachable as error:
            if down_since is None:
                down_since = time.monotonic()
                log.info("%s Waiting for it.", error)
            elif time.monotonic() - down_since > _OUTAGE_PATIENCE_SECONDS:
                raise
            time.sleep(1)
            continue
        down_since = None
        yield states
        if not states:
            return
        run_ids = [state.id for state in states]
        time.sleep(_POLL_SECONDS + len(states) / 1000)


def wait_for_copies(db: Database, run_ids: Sequence[int]) -> str | None:
    """Give the copy to MLflow a moment to catch up. Returns why it has not, if so."""
    return _wait_for_mlflow(db, sa.select(runs.c.copy_error).where(one_of(runs.c.id, run_ids), copy_state.BEHIND))


def wait_for_removals(db: Database) -> str | None:
    return _wait_for_mlflow(db, sa.select(mlflow_removals.c.copy_error))


def _wait_for_mlflow(db: Database, left_to_do: sa.Select[Any]) -> str | None:
    deadline = time.monotonic() + _COPY_PATIENCE_SECONDS
    while behind := db.rows(left_to_do):
        if cause := next((row.copy_error for row in behind if row.copy_error), None):
            return str(cause)
        if time.monotonic() > deadline:
            return "the copy is still under way"
        if db.settings.broker_url and not roster.live_slots(db):
            return "no worker is alive to copy them"
        dispatch.keep_going(db)
        time.sleep(0.05)
    return None
