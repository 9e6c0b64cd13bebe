"""Marks: reasons not to take a run's numbers at face value. They are shown wherever the numbers are.

A job stores each as a metric of the split `train`: 1 if the run has the mark, and 0 if not.
"""

from collections.abc import Sequence
from typing import NamedTuple

import sqlalchemy as sa

from tracker.schema.columns import one_of
from tracker.schema.results import metrics
from tracker.storage.database import Database


class Mark(NamedTuple):
    phrase: str
    meaning: str


# By the name of the metric.
MARKS = {
    "at_chance": Mark("at chance", "the model's answers cannot be told from guessing"),
    "at_baseline": Mark("at baseline", "the probe is no better than giving train's commonest labels to every target"),
    "still_improving": Mark("still improving", "training reached --max-steps while the probe was getting better"),
}


def marks_of(db: Database, run_ids: Sequence[int]) -> dict[int, list[str]]:
    """Return each run's marks as short phrases. Runs without any are left out."""
    is_mark = (metrics.c.split == "train") & metrics.c.name.in_(MARKS) & (metrics.c.value != 0)
    query = sa.select(metrics.c.run_id, metrics.c.name).where(one_of(metrics.c.run_id, run_ids), is_mark)
    marks: dict[int, list[str]] = {}
    for run_id, name in db.rows(query.order_by(metrics.c.run_id, metrics.c.name)):
        marks.setdefault(run_id, []).append(MARKS[name].phrase)
    return marks
