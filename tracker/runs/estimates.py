"""How long runs will take, from those that have ended and from the progress of those that run."""

from collections import defaultdict
from collections.abc import Collection
from statistics import median

import sqlalchemy as sa

from tracker.schema.columns import Now
from tracker.schema.runs import runs
from tracker.storage.database import Database

_RUNS_CONSULTED = 200


class Durations:
    """The seconds that the newest runs of some kinds took."""

    def __init__(self, db: Database, kinds: Collection[str]) -> None:
        self._seconds: dict[tuple[str | None, ...], list[float]] = defaultdict(list)
        # A run that was resumed has its waiting in its times.
        ended = sa.select(*runs.c["setting", "model", "dataset", "started_at", "finished_at"]).where(
            runs.c.status == "succeeded", runs.c.attempts == 1
        )
        for kind in set(kinds):
            newest = ended.where(runs.c.kind == kind).order_by(runs.c.id.desc()).limit(_RUNS_CONSULTED)
            for setting, model, dataset, started, finished in db.rows(newest):
                for key in ((setting,), (kind, model, dataset)):
                    self._seconds[key].append((finished - started).total_seconds())

    def of(self, setting: str, kind: str, model: str | None, dataset: str | None) -> float | None:
        """Return the median of a setting's runs, or else of those with its model and data."""
        seconds = self._seconds.get((setting,)) or self._seconds.get((kind, model, dataset))
        return median(seconds) if seconds else None


def seconds_left_by_queue(db: Database) -> dict[str, float]:
    """Return each queue's remaining work, as if it had one slot. One with a run of which nothing is known has none."""
    described = runs.c["setting", "kind", "model", "dataset"]
    queued = sa.select(runs.c.queue, sa.func.count(), *described).where(runs.c.status == "queued")
    waiting = db.rows(queued.group_by(runs.c.queue, *described))
    progress = sa.select(runs.c.queue, runs.c.started_at, Now(), runs.c.seconds_left, *described)
    running = db.rows(progress.where(runs.c.status == "running"))
    durations = Durations(db, [run.kind for run in (*waiting, *running)])
    parts: dict[str, list[float | None]] = defaultdict(list)
    projected: dict[tuple[str, ...], float] = {}
    for queue, started, now, in_phase, *run in running:
        elapsed, usual = (now - started).total_seconds(), durations.of(*run)
        left = in_phase if usual is None else max(usual - elapsed, in_phase or 0.0)
        parts[queue].append(left)
        projected |= {} if left is None else {tuple(run[1:]): elapsed + left}
    for queue, count, *run in waiting:
        each = durations.of(*run) or projected.get(tuple(run[1:]))
        parts[queue].append(each and each * count)
    return {queue: sum(filter(None, some)) for queue, some in parts.items() if None not in some}


def duration_text(seconds: float) -> str:
    if seconds < 90:
        return f"{max(1, round(seconds))} s"
    return f"{round(seconds / 60)} min" if seconds < 90 * 60 else f"{seconds / 3600:,.1f} h"
