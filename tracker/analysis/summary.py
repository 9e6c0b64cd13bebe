"""Mean and spread over seeds."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

import sqlalchemy as sa

from tracker.analysis.differences import differences
from tracker.analysis.groups import Group, chosen_runs, grouped
from tracker.analysis.table import Listing
from tracker.errors import UserError, suggest
from tracker.runs.marks import marks_text, marks_where
from tracker.schema.results import metrics
from tracker.schema.runs import runs
from tracker.storage.database import Database

_DESCRIBING = ("kind", "model", "dataset", "dataset_version", "options")
_MEASURED = ("split", "metric", "mean", "sd", "n", "runs", "marks")
# By split and name, a value a seed.
Samples = dict[tuple[str, str], list[float]]


class Moments(NamedTuple):
    mean: float
    # The sample standard deviation, if there are several.
    sd: float | None
    n: int


@dataclass(frozen=True)
class Summary:
    groups: list[Group]
    # One for each group: the values that tell it from the others, its metrics, and its marks.
    apart: list[dict[str, Any]]
    samples: list[Samples]
    marks: list[str]

    @property
    def differing(self) -> list[str]:
        return list(dict.fromkeys(name for each in self.apart for name in each))

    @property
    def columns(self) -> list[str]:
        return [*_DESCRIBING, *self.differing, *_MEASURED]

    @property
    def brief_columns(self) -> list[str]:
        """Without what would be empty throughout, or the same on every line and seldom of interest."""
        described = self._described()
        filled = (name for name in self._telling_columns if any(each[name] not in (None, "") for each in described))
        needed = {"sd": any(len(group.run_ids) > 1 for group in self.groups), "marks": any(self.marks)}
        return [*filled, *(name for name in _MEASURED if needed.get(name, True))]

    def records(self) -> list[dict[str, Any]]:
        columns = self.columns
        return [dict(zip(columns, row, strict=True)) for row in self.rows(columns)]

    def rows(self, columns: Sequence[str]) -> Iterator[tuple[Any, ...]]:
        """One for each setting and metric, given `columns` or `brief_columns`."""
        describing = columns[: columns.index("split")]
        chosen = attrgetter(*(name for name in Moments._fields if name in columns))
        for described, group, samples, marks in self._settings():
            setting, run_ids = tuple(map(described.get, describing)), ",".join(map(str, group.run_ids))
            origin = (run_ids, marks) if "marks" in columns else (run_ids,)
            for metric in sorted(samples):
                yield setting + metric + chosen(moments(samples[metric])) + origin

    def table(self, every_metric: bool = False) -> Listing:
        """For a paper: a row a setting and split. By default it has only the metrics that listings of runs show."""
        held = dict.fromkeys(name for samples in self.samples for _, name in sorted(samples))
        headline = dict.fromkeys(name for group in self.groups for name in group.headline or held if name in held)
        names, telling = list(held if every_metric else headline or held), self._telling_columns
        models = {group.model or "" for group in self.groups}
        short_names_differ = len({Path(model).name for model in models}) == len(models)
        rows = []
        for described, group, samples, marks in self._settings():
            described["model"] = Path(group.model or "").name if short_names_differ else group.model
            counted = {"n": len(group.run_ids), "runs": ",".join(map(str, group.run_ids)), "marks": marks}
            for split in sorted({split for split, name in samples if name in names}):
                row = {name: described[name] for name in telling} | {"split": split}
                for name in names:
                    row[f"metric_{name}" if name in row | counted else name] = _as_text(samples.get((split, name)))
                rows.append(row | counted)
        if not rows:
            raise UserError("There are no succeeded runs to summarise.")
        filled = [name for name in rows[0] if any(row[name] not in (None, "") for row in rows)]
        records = [{name: row[name] for name in filled} for row in rows]
        return Listing("Mean ± standard deviation over n seeds.", records).explained()

    def _settings(self) -> Iterator[tuple[dict[str, Any], Group, Samples, str]]:
        return zip(self._described(), self.groups, self.samples, self.marks, strict=True)

    @property
    def _telling_columns(self) -> list[str]:
        versions = {(group.dataset, group.dataset_version) for group in self.groups}
        has_versions = len(versions) > len({name for name, _ in versions})
        has_kinds = len({group.kind for group in self.groups}) > 1
        # With several kinds, a column for each of their parameters would be mostly empty.
        apart = [name for name in self.differing if not (has_kinds and _is_in_options(name, self.groups, self.apart))]
        return [
            *["kind"] * has_kinds,
            "model",
            "dataset",
            *["dataset_version"] * has_versions,
            *["options"] * has_kinds,
            *apart,
        ]

    def _described(self) -> list[dict[str, Any]]:
        empty = dict.fromkeys(self.differing)
        return [
            {name: getattr(group, name) for name in _DESCRIBING} | empty | apart
            for group, apart in zip(self.groups, self.apart, strict=True)
        ]


def summarise(
    db: Database,
    experiment: str | None = None,
    splits: Sequence[str] = (),
    names: Sequence[str] = (),
    run_ids: Sequence[int] = (),
) -> Summary:
    """Only succeeded runs count, and only the seed may differ between those that are averaged."""
    counted = chosen_runs(db, experiment, run_ids)
    groups = grouped(db, counted)
    samples: list[Samples] = [defaultdict(list) for _ in groups]
    samples_of = {run_id: own for group, own in zip(groups, samples, strict=True) for run_id in group.run_ids}

    wanted = sa.select(metrics)
    if experiment or run_ids:
        wanted = wanted.where(metrics.c.run_id.in_(sa.select(runs.c.id).where(counted)))
    for column, chosen, what in ((metrics.c.split, splits, "split"), (metrics.c.name, names, "metric")):
        if chosen:
            _check_known(db, column, chosen, what)
            wanted = wanted.where(column.in_(chosen))
    for run_id, split, name, value in db.plain_rows(wanted):
        # Not a run that was replaced, or that finished between the two queries.
        if run_id in samples_of:
            samples_of[run_id][split, name].append(value)
    marks = marks_where(db, counted)
    texts = [marks_text(marks, group.run_ids) for group in groups]
    return Summary(groups, differences(groups, taken=(*_DESCRIBING, *_MEASURED)), samples, texts)


def moments(sample: list[float]) -> Moments:
    n = len(sample)
    mean = math.fsum(sample) / n
    return Moments(mean, math.dist(sample, [mean] * n) / math.sqrt(n - 1) if n > 1 else None, n)


def _is_in_options(name: str, groups: Sequence[Group], apart: Sequence[dict[str, Any]]) -> bool:
    return any(f" {name}=" in f" {group.options}" for group, own in zip(groups, apart, strict=True) if name in own)


def _as_text(sample: list[float] | None) -> str | None:
    if not sample:
        return None
    mean, sd, _ = moments(sample)
    if mean > 1 and mean.is_integer() and not sd:
        return f"{mean:.0f}"
    form = ".2f" if abs(mean) > 1 else ".2g" if 0 < abs(mean) < 1e-3 else ".4f"
    return f"{mean:{form}}" if sd is None else f"{mean:{form}} ± {sd:{form}}"


def _check_known(db: Database, column: sa.ColumnElement[str], chosen: Sequence[str], what: str) -> None:
    for value in chosen:
        if not db.rows(sa.select(column).where(column == value).limit(1)):
            known = [name for (name,) in db.rows(sa.select(column).distinct())]
            raise UserError(f"No run has the {what} '{value}'. {suggest(value, known)}")
