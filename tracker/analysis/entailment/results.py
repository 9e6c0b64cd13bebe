"""Entailment runs, with the best rate and number of epochs for each model and format, chosen on dev alone."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import sqlalchemy as sa

from tracker.analysis.entailment.measures import Scored
from tracker.analysis.groups import chosen_runs
from tracker.analysis.paired.grouping import Groups, pattern_groups
from tracker.errors import UserError
from tracker.jobs.entailment import TUNED
from tracker.methods.patterns import INPUT_FORMATS
from tracker.runs.marks import describe_marks, marks_where
from tracker.runs.queries import scores_of
from tracker.schema.results import metrics
from tracker.schema.runs import runs
from tracker.storage.database import Database

_ORDER = (None, *INPUT_FORMATS)
_SHOWN_APART = {"input_format", "from_run", *TUNED}


@dataclass
class Contender:
    """One setting's runs, by seed."""

    runs: list[Any]
    metrics: list[dict[tuple[str, str], float]]
    marks_by_run: list[list[str]]
    # How many settings it was chosen from.
    tried: int = 1

    @property
    def params(self) -> dict[str, Any]:
        return dict(self.runs[0].request["params"])

    @property
    def model(self) -> str:
        run = self.runs[0]
        options = [each for each in run.options.split() if each.partition("=")[0] not in _SHOWN_APART]
        return " ".join([Path(run.model).name, *options, *[f"of run {run.parent_id}"] * bool(run.parent_id)])

    @property
    def title(self) -> str:
        return f"{self.model} {self.params.get('input_format', '')}".rstrip()

    @property
    def split(self) -> str:
        return "test" if ("test", "f1") in self.metrics[0] else "dev"

    @property
    def marks(self) -> str:
        return describe_marks(self.marks_by_run)

    def sample(self, name: str, split: str | None = None) -> list[float]:
        key = split or self.split, name
        return [each[key] for each in self.metrics if key in each]

    def on_dev(self, select: str) -> float:
        return fmean(self.sample(select, "dev") or [-1])


class Contenders:
    def __init__(
        self,
        db: Database,
        experiment: str | None,
        run_ids: Sequence[int],
        select: str | None = None,
        against: Sequence[int] = (),
    ) -> None:
        self._db = db
        settings = self._settings(chosen_runs(db, experiment, run_ids))
        if not settings:
            raise UserError("There is no succeeded entailment run with labelled results among these.")
        asked = [run for each in settings for run in each.runs if run.request["params"].get("select")]
        self.select = select or (max(asked, key=lambda run: run.id).request["params"]["select"] if asked else "f1")
        rivals = defaultdict(list)
        for setting in settings:
            rivals[_apart_from_tuning(setting.runs[0])].append(setting)
        self.best = [self._best_of(some) for some in rivals.values()]
        self.best.sort(key=lambda each: (each.runs[0].dataset_id, _ORDER.index(each.params.get("input_format"))))
        self.against = [self._reference(run_id) for run_id in dict.fromkeys(against)] or self._best_on_dev()

    def scores(self, run: Any, split: str) -> tuple[list[int], Scored]:
        """With the ids of its examples."""
        rows = [row for row in scores_of(self._db, run.id, split) if row.label]
        return [row.example_id for row in rows], Scored.from_rows(rows)

    def groups(self, example_ids: Sequence[int]) -> Groups:
        return pattern_groups(self._db, np.array(example_ids))

    def _settings(self, chosen: sa.ColumnElement[bool]) -> list[Contender]:
        chosen &= runs.c.kind == "entailment"
        measured: dict[int, dict[tuple[str, str], float]] = defaultdict(dict)
        of_these = sa.select(metrics).where(metrics.c.run_id.in_(sa.select(runs.c.id).where(chosen)))
        for run_id, split, name, value in self._db.rows(of_these.where(metrics.c.split != "train")):
            measured[run_id][split, name] = value
        marks = marks_where(self._db, chosen)
        settings: dict[str, Contender] = {}
        for run in self._db.rows(sa.select(runs).where(chosen).order_by(runs.c.seed, runs.c.id)):
            if {("dev", "f1"), ("test", "f1")} & measured[run.id].keys():
                setting = settings.setdefault(run.setting, Contender([], [], []))
                setting.runs.append(run)
                setting.metrics.append(measured[run.id])
                setting.marks_by_run.append(marks.get(run.id, []))
        return list(settings.values())

    def _best_of(self, rivals: list[Contender]) -> Contender:
        """A tie goes to fewer epochs and then to the lower rate."""
        if len(rivals) > 1 and not rivals[0].sample(self.select, "dev"):
            raise UserError(f"These runs have no dev {self.select} to choose a setting by. Name the runs of one.")
        rivals.sort(key=lambda each: (each.params.get("epochs"), each.params.get("lr")) if len(rivals) > 1 else ())
        best = max(rivals, key=lambda each: each.on_dev(self.select))
        best.tried = len(rivals)
        return best

    def _reference(self, run_id: int) -> Contender:
        if not (found := self._settings(chosen_runs(self._db, None, [run_id]))):
            raise UserError(f"Run {run_id} is not an entailment run with labelled results, so it cannot be --against.")
        return found[0]

    def _best_on_dev(self) -> list[Contender]:
        """Where there is one data set and more than one row."""
        if len(self.best) < 2 or len({each.runs[0].dataset_id for each in self.best}) > 1:
            return []
        return [self._reference(max(self.best, key=lambda each: each.on_dev(self.select)).runs[0].id)]


def _apart_from_tuning(run: Any) -> str:
    """Runs that only score another's model are never chosen between, since that would be choosing on other data."""
    params = {name: value for name, value in run.request["params"].items() if name not in (*TUNED, "seed", "select")}
    own = run.setting if run.parent_id else None
    return json.dumps([run.job_version, run.dataset_id, run.request["model"], params, own], sort_keys=True)
