"""Which workers are alive, and what the queues hold for them."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from typing import Any

import sqlalchemy as sa

from tracker.runs.estimates import seconds_left_by_queue
from tracker.runs.lifecycle import UNFINISHED
from tracker.runs.queues import ANY_WORKER, GPU_WORKERS
from tracker.runs.runner_lease import abandoned_runs, stalled_runs
from tracker.schema.columns import Now, one_of
from tracker.schema.runs import runs
from tracker.schema.workers import workers
from tracker.storage.database import Database

_FORGOTTEN_AFTER_SECONDS = 24 * 3600


@dataclass(frozen=True)
class WorkerSlot:
    name: str
    device: str
    queues: Sequence[str]
    jobs: Mapping[str, int]
    mlflow_server: str | None


def sign_in(db: Database, slots: Sequence[WorkerSlot]) -> None:
    """Say that these slots are alive, for one lease."""
    with db.write() as connection:
        connection.execute(workers.delete().where(workers.c.name.in_([slot.name for slot in slots])))
        insert = workers.insert().values(lease_expires_at=Now(db.settings.lease_seconds))
        connection.execute(insert, [asdict(slot) for slot in slots])


def sign_out(db: Database, slots: Sequence[WorkerSlot]) -> None:
    long_dead = workers.c.lease_expires_at < Now(-_FORGOTTEN_AFTER_SECONDS)
    with db.write() as connection:
        connection.execute(workers.delete().where(workers.c.name.in_([slot.name for slot in slots]) | long_dead))


def live_slots(db: Database) -> list[WorkerSlot]:
    columns = (workers.c[field.name] for field in fields(WorkerSlot))
    alive = sa.select(*columns).where(workers.c.lease_expires_at >= Now()).order_by(workers.c.name)
    return [WorkerSlot(*row) for row in db.rows(alive)]


def unserved(db: Database, run_ids: Sequence[int] | None = None) -> list[str]:
    """A remark for each group of queued runs that no live worker would take."""
    group = (runs.c.queue, runs.c.kind, runs.c.job_version)
    waiting = sa.select(*group).where(runs.c.status == "queued", runs.c.queue.in_((ANY_WORKER, GPU_WORKERS)))
    if run_ids is not None:
        waiting = waiting.where(one_of(runs.c.id, run_ids))
    slots, remarks = live_slots(db), []
    # A command that waits for runs starts the runner itself.
    if run_ids is None and (stalled := stalled_runs(db)):
        remarks.append(
            f"No runner is alive for {len(stalled):,} unfinished run(s) of this home. "
            f"`tracker wait {stalled[0]}-{stalled[-1]}` resumes them."
        )
    for queue, kind, version in db.rows(waiting.distinct().order_by(*group)):
        serving = [slot for slot in slots if queue in slot.queues]
        if not serving:
            where = " on a machine with a GPU" if queue == GPU_WORKERS else ""
            remarks.append(
                f"No live worker serves the queue '{queue}', so its runs wait. Start `tracker worker`{where}."
            )
        elif not any(slot.jobs.get(kind) == version for slot in serving):
            remarks.append(
                f"No live worker has version {version} of {kind}, so those runs wait. "
                "Start one of the release that submitted them."
            )
    return list(dict.fromkeys(remarks))


def queue_lengths(db: Database) -> list[dict[str, Any]]:
    """Each queue's runs, and about how long its slots will take over them."""
    is_running = _is_running(db)
    counts = sa.func.count().filter(~is_running).label("queued"), sa.func.count().filter(is_running).label("running")
    unfinished = sa.select(runs.c.queue.label("name"), *counts).where(runs.c.status.in_(UNFINISHED))
    records = [row._asdict() for row in db.rows(unfinished.group_by(runs.c.queue).order_by(runs.c.queue))]
    work, slots = seconds_left_by_queue(db), live_slots(db)
    for record in records:
        serving = sum(record["name"] in slot.queues for slot in slots)
        at_once = max(1, min(serving, record["queued"] + record["running"]))
        record["seconds_left"] = work[record["name"]] / at_once if record["name"] in work else None
    return records


def _is_running(db: Database) -> sa.ColumnElement[bool]:
    return (runs.c.status == "running") & ~one_of(runs.c.id, abandoned_runs(db))


def activity(db: Database) -> list[dict[str, Any]]:
    """Each live slot and what it does; then any other running run, such as that of a home's runner."""
    shown = ("worker", "kind", "model", "dataset", "phase", "done", "total", "seconds_left")
    query = sa.select(runs.c.id.label("run"), *runs.c[shown]).where(_is_running(db)).order_by(runs.c.id)
    running = [row._asdict() for row in db.rows(query)]
    records = []
    for slot in live_slots(db):
        own = next((run for run in running if run["worker"] == slot.name), None)
        if own:
            running.remove(own)
        state = {"status": "busy" if own else "idle", "queues": ", ".join(slot.queues)}
        records.append({"name": slot.name, "device": slot.device, **state, **(own or {})})
    return records + [{"name": run["worker"], "status": "busy", **run} for run in running]
