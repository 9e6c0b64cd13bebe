"""MLflow runs that stand for several of ours: the seeds of a setting, and above those the settings of a sweep."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import sqlalchemy as sa

from tracker.analysis.groups import chosen_runs
from tracker.analysis.summary import Summary, moments, summarise
from tracker.mlflow_view import contents, copy_state
from tracker.mlflow_view.store import MlflowStore, Series, by_key, milliseconds
from tracker.runs.lifecycle import CHANGED, UNFINISHED
from tracker.runs.marks import marks_of, marks_text
from tracker.runs.parameters import digest, param_text
from tracker.schema.columns import Now, one_of
from tracker.schema.mlflow_view import mlflow_parents
from tracker.schema.results import stored_layer_weights
from tracker.schema.runs import runs
from tracker.storage.database import Database
from tracker.text import csv_bytes

if TYPE_CHECKING:
    from mlflow.entities import Run

PARENT_TAG = "mlflow.parentRunId"
# A hash of the runs that a parent's results are of.
_COUNTED_TAG = "tracker.counted"
# Drawing more would hold up the copy of other runs.
_MOST_SETTINGS_DRAWN = 48


@dataclass(frozen=True)
class Family:
    db: Database
    experiment: str
    # "setting" or "sweep", and the members' value in that column.
    column: str
    value: str

    @classmethod
    def all_of(cls, db: Database, run: Any) -> list["Family"]:
        """Those that a row of `runs` would belong to."""
        return [cls(db, run["experiment"], column, run[column]) for column in ("setting", "sweep") if run[column]]

    @property
    def uuid(self) -> str:
        return digest([self.experiment, self.column, self.value])

    @property
    def members(self) -> sa.ColumnElement[bool]:
        return (runs.c[self.column] == self.value) & (runs.c.experiment == self.experiment)

    @cached_property
    def first_two(self) -> Sequence[Any]:
        return [row._mapping for row in self.db.rows(sa.select(runs).where(self.members).order_by(runs.c.id).limit(2))]

    @property
    def above(self) -> "Family | None":
        first = self.first_two[0]
        return (
            Family(self.db, self.experiment, "sweep", first["sweep"])
            if self.column != "sweep" and first["sweep"]
            else None
        )

    def goes_on(self) -> bool:
        return bool(self.db.rows(sa.select(runs.c.id).where(self.members, runs.c.status.in_(UNFINISHED)).limit(1)))

    def name(self) -> str:
        first = self.first_two[0]
        if self.column == "setting":
            return f"{contents.setting_name(first)[:200]} (seeds)"
        asked = self.db.rows(sa.select(runs.c.model, runs.c.dataset).where(self.members).order_by(runs.c.id))
        models, data = ([Path(name).name for name in dict.fromkeys(some) if name] for some in zip(*asked, strict=True))
        listed = [
            ", ".join(some) if len(some) < 4 else f"{len(some)} {what}"
            for some, what in ((models, "models"), (data, "data sets"))
            if some
        ]
        return f"{first['kind']} sweep from #{first['id']}: {' on '.join(listed)}".removesuffix(": ")


class Parents:
    def __init__(self, db: Database, store: MlflowStore) -> None:
        self._db, self._store = db, store

    def of_run(self, run: Any, copy: "Run") -> str:
        """The id of the run's parent, or '' for a run on its own. Its parents are brought up to date."""
        seeds, *sweep = Family.all_of(self._db, run)
        has_seeds = len(seeds.first_two) > 1 or copy_state.parent_id(self._db, seeds.uuid)
        family = seeds if has_seeds else next(iter(sweep), None)
        if family is None:
            return ""
        known = copy_state.parent_id(self._db, family.uuid)
        if known and copy.data.tags.get(PARENT_TAG) == known and family.goes_on():
            return known
        parent_id = self._updated(family, run["id"])
        # A run whose seeds began in an earlier sweep is nested there, but it still counts in its own.
        if has_seeds and sweep and sweep[0] != seeds.above:
            self._updated(sweep[0], run["id"])
        return parent_id

    def _updated(self, family: Family, run_id: int) -> str:
        db, store, first = self._db, self._store, family.first_two[0]
        known = copy_state.parent_id(db, family.uuid)
        parent = store.find_or_create(
            family.experiment,
            family.uuid,
            family.name,
            first["started_at"] or first["created_at"],
            known,
            lambda new: copy_state.adopt_parent(db, family.uuid, known, new, family.members & (runs.c.id != run_id)),
        )
        parent_id = str(parent.info.run_id)
        tags = {
            "tracker.kind": first["kind"],
            PARENT_TAG: self._updated(above, run_id) if (above := family.above) else "",
        }
        store.log(parent, {}, _shared_params(family), tags)
        if family.column == "setting":
            contents.log_dataset(db, store, parent, first["dataset_id"])
        if family.goes_on():
            if parent.info.status != "RUNNING":
                store.client.update_run(parent_id, "RUNNING")
            return parent_id
        counted = [
            row.id for row in db.rows(sa.select(runs.c.id).where(family.members, chosen_runs(db)).order_by(runs.c.id))
        ]
        is_stale = parent.data.tags.get(_COUNTED_TAG) != digest(counted)
        # MLflow can take back neither a point of a curve nor an sd that no longer applies.
        cannot_follow = contents.LAYER_CURVE in parent.data.metrics or (family.column == "setting" and len(counted) < 2)
        if is_stale and cannot_follow and _COUNTED_TAG in parent.data.tags:
            store.retire(parent)
            return self._updated(family, run_id)
        if is_stale or parent.info.status == "RUNNING":
            self._conclude(family, parent, counted, is_stale)
        return parent_id

    def _conclude(self, family: Family, parent: "Run", counted: list[int], is_stale: bool) -> None:
        store = self._store
        ended = self._db.rows(sa.select(sa.func.max(runs.c.finished_at)).where(family.members))[0][0]
        if counted and is_stale:
            summary = summarise(self._db, run_ids=counted)
            for name, content in _files(self._db, summary, counted):
                store.put_file(parent, name, content)
            note = _as_note(summary) if any(summary.samples) else ""
            means = self._means(summary, counted) if family.column == "setting" else {}
            store.log(parent, means, {}, {"mlflow.note.content": note})
        marks = marks_text(marks_of(self._db, counted), counted)
        store.log(parent, {}, {}, contents.mark_tags(parent, marks) | {_COUNTED_TAG: digest(counted)})
        store.client.set_terminated(parent.info.run_id, "FINISHED" if counted else "FAILED", milliseconds(ended))

    def _means(self, summary: Summary, counted: list[int]) -> dict[str, Series]:
        """A mean has the name of the seeds' own metric, so that both stand in one column and on one chart."""
        at = milliseconds(self._db.rows(sa.select(Now()))[0][0])
        keyed = by_key({f"{split}_{name}": sample for (split, name), sample in summary.samples[0].items()})
        samples = {(name, 0): sample for name, sample in keyed.items()}
        weights = stored_layer_weights.c
        of_counted = sa.select(weights.layer, weights.weight).where(one_of(weights.run_id, counted))
        for layer, weight in self._db.rows(of_counted):
            samples.setdefault((contents.LAYER_CURVE, layer), []).append(weight)
        series: dict[str, Series] = defaultdict(dict, seeds={0: (len(counted), at)})
        for (name, step), sample in samples.items():
            mean, sd, _ = moments(sample)
            series[name][step] = mean, at
            if sd is not None:
                series[f"{name}_sd"][step] = sd, at
        return series


def note_departures(db: Database, connection: sa.Connection, left: Sequence[Any]) -> None:
    """See that MLflow follows when these rows of `runs` have left their families."""
    for family in {family for run in left for family in Family.all_of(db, run)}:
        # Copying any one member brings the family's parent up to date.
        if member := connection.scalar(sa.select(sa.func.max(runs.c.id)).where(family.members)):
            connection.execute(runs.update().where(runs.c.id == member, runs.c.changes > 0).values(**CHANGED))
        elif connection.execute(mlflow_parents.delete().where(mlflow_parents.c.family == family.uuid)).rowcount:
            copy_state.order_removals(connection, {family.uuid: family.experiment})


def _shared_params(family: Family) -> dict[str, str]:
    if family.column == "sweep":
        return {}
    params = family.first_two[0]["request"]["params"]
    return {name: param_text(value) for name, value in params.items() if name not in ("seed", "from_run")}


def _as_note(summary: Summary) -> str:
    """MLflow sets a table's cells without padding."""
    header, rule, *rows = summary.table().as_markdown()
    header, *rows = (line.replace(" | ", " | &emsp;") for line in (header, *rows))
    return "\n".join([header, rule, *rows])


def _files(db: Database, summary: Summary, run_ids: list[int]) -> Iterator[tuple[str, bytes]]:
    """The summary, and the study's tables and figures across these runs."""
    from tracker.analysis.papers import across_runs

    yield "summary.csv", csv_bytes([summary.columns, *summary.rows(summary.columns)])
    if len(summary.groups) > _MOST_SETTINGS_DRAWN:
        return
    tables, figures = across_runs(db, summary.groups[0].kind, run_ids)
    for name, table in tables.items():
        yield f"{name}.csv", csv_bytes(table.as_numbers())
    for name, figure in figures.items():
        from tracker.analysis.pictures import png

        yield f"{name}.png", png(figure)
