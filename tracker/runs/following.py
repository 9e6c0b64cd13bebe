"""Submitting and waiting as a person does it: with progress, remarks, and the causes of failures."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

from tracker.runs import dispatch, lifecycle
from tracker.runs.estimates import duration_text
from tracker.runs.queries import list_runs, listed_ids, notes_of
from tracker.runs.watch import RunState, wait_for_copies, watch
from tracker.storage.database import Database

_SECONDS_BETWEEN_LINES = 30
_REMARKS_SHOWN = 20
# Takes the unfinished runs as they change, and how many there are in all.
Show = Callable[[Iterator[list[RunState]], int], None]

log = logging.getLogger(__name__)


def log_progress(updates: Iterator[list[RunState]], total: int) -> None:
    """A line when a run begins a phase, when the time that the phase has left is first known, and then now and then."""
    said: dict[int, tuple[object, float]] = {}
    # When a run was first seen to end, and how many were left then.
    first_end: tuple[float, int] | None = None
    at_first = None
    for states in updates:
        now, at_first = time.monotonic(), at_first or len(states)
        first_end = first_end or ((now, len(states)) if len(states) < at_first else None)
        in_all = ""
        if first_end and len(states) > 1 and (ended := first_end[1] - len(states)):
            in_all = f"; about {duration_text((now - first_end[0]) / ended * len(states))} left in all"
        for state in (state for state in states if state.phase):
            stage, (last, when) = (state.phase, state.seconds_left is None), said.get(state.id, (None, 0.0))
            if stage != last or now - when > _SECONDS_BETWEEN_LINES:
                said[state.id] = stage, now
                count = f" {state.done:,}/{state.total:,}" if state.total and state.done is not None else ""
                left = "" if state.seconds_left is None else f", about {duration_text(state.seconds_left)} left"
                log.info(
                    "[%d/%d] run %d: %s%s", total - len(states), total, state.id, state.phase, count + left + in_all
                )


def follow(db: Database, run_ids: Sequence[int], show: Show = log_progress, started: Sequence[int] = ()) -> None:
    """Waits for their copies too. Runs that were `started` just now may be over by the first look."""
    updates = watch(db, run_ids)
    if first := next(updates):
        show(chain([first], updates), len(run_ids))
    fresh = [*started, *(state.id for state in first)]
    if fresh and (cause := wait_for_copies(db, fresh)):
        log.info("The results are stored, but MLflow does not have them yet: %s.", cause)


def set_going(db: Database, run_ids: Sequence[int], started: Sequence[int], show: Show | None) -> None:
    """Wait for them if there is a `show`. An interrupt cancels those that were `started` just now."""
    try:
        dispatch.announce(db, run_ids)
        if show:
            follow(db, run_ids, show, started)
    except KeyboardInterrupt:
        if stopped := lifecycle.cancel(db, started):
            dispatch.keep_going(db)
            log.info("Cancelled run(s) %s. `tracker retry` resumes them.", listed_ids(stopped))
        raise


def outcomes(db: Database, run_ids: Sequence[int]) -> tuple[list[dict[str, Any]], list[str]]:
    """The runs' records, and why any failed or were cancelled. Their notes are logged."""
    by_id = {record["id"]: record for record in list_runs(db, run_ids)}
    records = [by_id[run_id] for run_id in dict.fromkeys(run_ids) if run_id in by_id]
    for remark in _some(f"{_runs(members)}: {note}" for note, members in notes_of(db, run_ids).items()):
        log.info("%s", remark)
    return records, _some(_why_stopped(each) for each in records if each["status"] in ("failed", "cancelled"))


def _why_stopped(record: dict[str, Any]) -> str:
    if record["status"] == "cancelled":
        return f"Run {record['id']} was cancelled. `tracker retry {record['id']}` resumes it."
    cause, *traceback = record["error"].splitlines()
    return f"Run {record['id']} failed: {cause}" + (f" (`tracker logs {record['id']}` has more)" if traceback else "")


def _some(remarks: Iterable[str]) -> list[str]:
    remarks = list(remarks)
    more = len(remarks) - _REMARKS_SHOWN
    return remarks[:_REMARKS_SHOWN] + [f"... and {more} more; `tracker show RUN` has each run's."] * (more > 0)


def _runs(run_ids: Sequence[int]) -> str:
    if len(run_ids) > 5:
        return f"{len(run_ids)} runs"
    return f"Run{'s' if len(run_ids) > 1 else ''} {', '.join(map(str, run_ids))}"
