"""Reading back the names among an influence run's top examples."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from tracker.analysis.groups import chosen_runs
from tracker.errors import UserError
from tracker.runs.marks import marks_of
from tracker.runs.queries import rows_of
from tracker.schema.results import metrics
from tracker.schema.runs import runs
from tracker.schema.winograd import influence_name_counts, influence_queries
from tracker.storage.database import Database

ALL_OF_TRAIN = 0


@dataclass
class TopNames:
    title: str
    # By name, whatever their split.
    metrics: dict[str, float]
    # Rows of influence_queries.
    queries: Sequence[Any]
    # Each is a query's number, a name, and its counts as the answer and as the distractor.
    count_rows: Sequence[Sequence[Any]]

    @cached_property
    def counts(self) -> dict[tuple[int, str], tuple[int, int]]:
        return {(query, name): (answers, others) for query, name, answers, others in self.count_rows}

    @property
    def names(self) -> list[str]:
        return sorted({name for _, name in self.counts})

    @property
    def verdict(self) -> str:
        if "own_name_p_value" not in self.metrics:
            return "The permutation test needs two or more name pairs."
        return (
            f"A query's own names are favoured by {self.metrics['own_name_excess']:+.1f} examples more than "
            f"other queries' are (permutation p = {self.metrics['own_name_p_value']:.2g})."
        )


def top_names(db: Database, experiment: str | None, run_ids: Sequence[int]) -> TopNames:
    found = db.rows(sa.select(runs).where(chosen_runs(db, experiment, run_ids), runs.c.kind == "influence"))
    if not found:
        raise UserError("There is no succeeded influence run among these. `tracker runs` lists the runs.")
    run = found[0]
    if len(found) > 1:
        raise UserError(f"This is of one influence run, not {len(found)}. Name one, such as {run.id}.")
    remarks = [f"run {run.id}", *marks_of(db, [run.id]).get(run.id, ())]
    return TopNames(
        f"{Path(run.model).name} ({', '.join(remarks)})",
        {row.name: row.value for row in rows_of(db, metrics, run_id=run.id)},
        rows_of(db, influence_queries, run_id=run.id),
        [row[1:] for row in rows_of(db, influence_name_counts, run_id=run.id)],
    )
