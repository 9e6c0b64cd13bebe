"""Marks: reasons not to take a run's numbers at face value. They are shown wherever the numbers are.

A job stores each as a metric of the split `train`: 1 if the run has the mark, and 0 if not.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import sqlalchemy as sa

from tracker.schema.columns import one_of
from tracker.schema.results import metrics
from tracker.schema.runs import runs
from tracker.storage.database import Database


class Mark(NamedTuple):
    phrase: str
    meaning: str


# By the name of the metric.
MARKS = {
    "at_baseline": Mark(
        "at baseline",
        "the probe's F1 cannot be told from guessing by the labels' frequencies, so it has no centre of gravity",
    ),
    "at_chance": Mark("at chance", "the model's answers cannot be told from guessing"),
    "still_improving": Mark("still improving", "training reached --max-steps while dev F1 was rising"),
}


def marks_of(db: Database, run_ids: Sequence[int]) -> dict[int, list[str]]:
    """Return each run's marks as short phrases. Runs without any are left out."""
    return marks_where(db, one_of(runs.c.id, run_ids))


def marks_where(db: Database, chosen: sa.ColumnElement[bool]) -> dict[int, list[str]]:
    """Return the marks of the runs that meet a condition on `runs`."""
    is_mark = (metrics.c.split == "train") & metrics.c.name.in_(MARKS) & (metrics.c.value != 0)
    of_chosen = metrics.c.run_id.in_(sa.select(runs.c.id).where(chosen))
    marks: dict[int, list[str]] = {}
    for run_id, name in sorted(db.plain_rows(sa.select(metrics.c.run_id, metrics.c.name).where(of_chosen, is_mark))):
        marks.setdefault(run_id, []).append(MARKS[name].phrase)
    return marks


def marks_in(values: Mapping[str, float]) -> list[str]:
    """Return the marks among one run's, or one layer's, metrics of the split `train`."""
    return [mark.phrase for name, mark in MARKS.items() if values.get(name)]


def describe_marks(by_run: Sequence[Iterable[str]]) -> str:
    """Word the marks of a number: "at chance" if it is one run's, and "at chance in 2 of 3 runs" if it is a mean."""
    if len(by_run) == 1:
        return ", ".join(by_run[0])
    counts = Counter(phrase for phrases in by_run for phrase in phrases)
    return ", ".join(f"{phrase} in {count} of {len(by_run)} runs" for phrase, count in sorted(counts.items()))


def marks_text(marks: Mapping[int, Sequence[str]], run_ids: Iterable[int]) -> str:
    """Word the marks of some of the runs that `marks_of` was given."""
    return describe_marks([marks.get(run_id, ()) for run_id in run_ids]) if marks else ""


def marks_by_place(texts: Mapping[str, str], kind: str) -> str:
    """Word the marks of a row or a curve. Where its places differ, name them: "at baseline (layer 0, 1)"."""
    places = defaultdict(list)
    for place, text in texts.items():
        places[text].append(place)
    if len(places) == 1:
        return next(iter(places))
    return "; ".join(f"{text} ({kind} {', '.join(some)})" for text, some in places.items() if text)


def marked(title: str, text: str) -> str:
    return f"{title} [{text}]" if text else title


def explain_marks(texts: Iterable[str]) -> str:
    """Return a sentence for each mark that these wordings hold."""
    held = " ".join(set(texts))
    return " ".join(f"{phrase.capitalize()}: {meaning}." for phrase, meaning in MARKS.values() if phrase in held)
