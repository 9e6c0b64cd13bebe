"""A run's place in line: by priority first, and within a priority, experiments take turns."""

from collections import defaultdict
from collections.abc import Sequence

import sqlalchemy as sa

from tracker.runs.queues import rivals_of
from tracker.schema.columns import one_of
from tracker.schema.runs import runs

# The order of the index that claims read, so that a claim costs the same however long the queue is.
IN_LINE = (runs.c.priority.desc(), runs.c.turn, runs.c.id)
# A new run's turn until `line_up`. PostgreSQL keeps that index entry until it vacuums, so it must not be at the head.
UNNUMBERED = 2**62


def line_up(connection: sa.Connection, run_ids: Sequence[int], can_start: sa.ColumnElement[bool]) -> None:
    """Number these queued runs' turns. An experiment's go on from its last, or else from the round that is under way.

    Needs the QUEUEING lock.
    """
    joining = one_of(runs.c.id, run_ids)
    lines = defaultdict(list)
    queued = sa.select(*runs.c["id", "queue", "priority", "experiment"]).where(joining, runs.c.status == "queued")
    for run_id, *line in connection.execute(queued.order_by(runs.c.id)):
        lines[tuple(line)].append(run_id)
    numbered = []
    for (queue, priority, experiment), members in lines.items():
        others = runs.c.queue.in_(rivals_of(queue)) & (runs.c.priority == priority) & ~joining
        own = others & runs.c.status.in_(("queued", "running")) & (runs.c.experiment == experiment)
        last = connection.scalar(sa.select(sa.func.max(runs.c.turn)).where(own))
        first = _current_round(connection, others, can_start)
        first = first if last is None else max(first, last + 1)
        numbered += [{"run": run_id, "place": turn} for turn, run_id in enumerate(members, first)]
    if numbered:
        numbering = runs.update().where(runs.c.id == sa.bindparam("run")).values(turn=sa.bindparam("place"))
        connection.execute(numbering, numbered)


def _current_round(connection: sa.Connection, line: sa.ColumnElement[bool], can_start: sa.ColumnElement[bool]) -> int:
    head = connection.scalar(sa.select(sa.func.min(runs.c.turn)).where(line, can_start))
    running = connection.scalar(sa.select(sa.func.max(runs.c.turn)).where(line, runs.c.status == "running"))
    if head is None:
        return running or 0
    # Not the running run's own round, which may be long past.
    return int(head - 1 if running is not None and running < head else head)
