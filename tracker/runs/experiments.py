"""The experiments that a run belongs to."""

from collections.abc import Mapping, Sequence

import sqlalchemy as sa

from tracker.errors import UserError, excerpt
from tracker.runs import lifecycle
from tracker.schema.columns import one_of
from tracker.schema.runs import run_experiments, runs
from tracker.storage.database import bulk_insert

MAX_CHARACTERS = 200


def check_names(names: Sequence[str]) -> None:
    for name in names:
        if not name.strip() or len(name) > MAX_CHARACTERS or not name.replace("\u3000", " ").isprintable():
            raise UserError(
                f"{excerpt(name)} cannot name an experiment. Use 1 to {MAX_CHARACTERS} printable characters."
            )


def join(connection: sa.Connection, run_ids: Sequence[int], experiments: Sequence[str]) -> None:
    members = sa.select(run_experiments).where(one_of(run_experiments.c.run_id, run_ids))
    present = {tuple(row) for row in connection.execute(members)}
    joining = [(run_id, name) for run_id in run_ids for name in experiments if (run_id, name) not in present]
    bulk_insert(connection, run_experiments, joining)
    copied_before = one_of(runs.c.id, {run_id for run_id, _ in joining}) & (runs.c.changes > 0)
    connection.execute(runs.update().where(copied_before).values(**lifecycle.CHANGED))


def inherit(connection: sa.Connection, successors: Mapping[int, int]) -> None:
    """A forced run stands in for the old one in every experiment, or their summaries would lose a seed."""
    heirs: dict[str, list[int]] = {}
    memberships = sa.select(run_experiments).where(one_of(run_experiments.c.run_id, successors))
    for run_id, name in connection.execute(memberships):
        heirs.setdefault(name, []).append(successors[run_id])
    for name, run_ids in heirs.items():
        join(connection, run_ids, [name])
