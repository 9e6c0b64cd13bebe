"""Edge-probing results across runs: laid out by model and task, and averaged over seeds."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import sqlalchemy as sa

from tracker.analysis.groups import Group, chosen_runs, grouped
from tracker.datasets.records import split_labels
from tracker.datasets.tasks import PROBING_TASKS
from tracker.errors import UserError
from tracker.runs.marks import MARKS, describe_marks, marks_in
from tracker.schema.datasets import stored_examples
from tracker.schema.results import layer_metrics, metrics, stored_layer_weights, stored_scores
from tracker.schema.runs import run_provenance, runs
from tracker.storage.database import Database

# How many targets have these gold labels and these predicted ones.
Outcomes = Counter[tuple[tuple[str, ...], tuple[str, ...]]]


class Place(NamedTuple):
    model: str
    task: str


class Probes:
    """Each setting has a place of its own, so nothing but seeds is ever averaged."""

    def __init__(self, db: Database, experiment: str | None, run_ids: Sequence[int]) -> None:
        self._db = db
        chosen = chosen_runs(db, experiment, run_ids) & (runs.c.kind == "edge-probe")
        groups = grouped(db, chosen)
        if not groups:
            raise UserError("There is no succeeded edge-probe run among these. `tracker runs` lists the runs.")
        self.places = _laid_out(groups)
        by_task = sorted(self.places, key=lambda place: list(PROBING_TASKS).index(self.places[place].task or ""))
        self.tasks = list(dict.fromkeys(place.task for place in by_task))
        self._metrics: dict[int, dict[str, dict[str, float]]] = defaultdict(lambda: defaultdict(dict))
        of_these = metrics.c.run_id.in_(sa.select(runs.c.id).where(chosen))
        for run_id, split, name, value in db.rows(sa.select(metrics).where(of_these)):
            self._metrics[run_id][split][name] = value
        facts = run_provenance.c
        held = sa.select(facts.run_id, facts.name).where(facts.name.in_(("decoder", "mix_norm")), facts.value == "1")
        self._facts = set(map(tuple, db.rows(held.where(facts.run_id.in_(sa.select(runs.c.id).where(chosen))))))

    def models_with(self, fact: str) -> list[str]:
        """Return the names of the models whose runs recorded `decoder`, or `mix_norm`."""
        having = (place.model for place, group in self.places.items() if (group.run_ids[0], fact) in self._facts)
        return list(dict.fromkeys(having))

    def marks(self, group: Group) -> str:
        return describe_marks([marks_in(self._metrics[run_id]["train"]) for run_id in group.run_ids])

    def layer_marks(self, group: Group) -> dict[int, str]:
        """Return the marks of each probe of --layers each or cumulative. Layers without any have ''."""
        rows = layer_metrics.c
        stored = sa.select(*rows["layer", "run_id", "name", "value"]).where(
            rows.run_id.in_(group.run_ids), rows.split == "train", rows.name.in_(MARKS)
        )
        values: dict[tuple[int, int], dict[str, float]] = defaultdict(dict)
        for layer, run_id, name, value in self._db.rows(stored):
            values[layer, run_id][name] = value
        layers = sorted({layer for layer, _ in values})
        return {layer: describe_marks([marks_in(values[layer, run]) for run in group.run_ids]) for layer in layers}

    def split(self, group: Group) -> str:
        """Test, or else dev."""
        return next(name for name in ("test", "dev", "train") if "f1" in self._metrics[group.run_ids[0]][name])

    def sample(self, group: Group, metric: str) -> list[float]:
        found = (self._metrics[run_id][self.split(group)].get(metric) for run_id in group.run_ids)
        return [value for value in found if value is not None]

    def layer_weights(self, group: Group) -> dict[int, list[float]]:
        table = stored_layer_weights
        return self._by_layer(sa.select(table.c.layer, table.c.weight).where(table.c.run_id.in_(group.run_ids)))

    def layer_f1(self, group: Group) -> dict[int, list[float]]:
        """Empty unless the runs had --layers each or cumulative."""
        table = layer_metrics
        wanted = table.c.run_id.in_(group.run_ids) & (table.c.split == self.split(group)) & (table.c.name == "f1")
        return self._by_layer(sa.select(table.c.layer, table.c.value).where(wanted))

    def outcomes(self, group: Group) -> list[Outcomes]:
        """One for each run."""
        kinds = stored_scores.c["run_id", "label", "prediction"]
        counted = (
            sa.select(*kinds, sa.func.count())
            .join(stored_examples, stored_examples.c.id == stored_scores.c.example_id)
            .where(stored_scores.c.run_id.in_(group.run_ids), stored_examples.c.split == self.split(group))
            .group_by(*kinds)
        )
        by_run: dict[int, Outcomes] = defaultdict(Counter)
        for run_id, label, prediction, count in self._db.rows(counted):
            by_run[run_id][split_labels(label), split_labels(prediction)] = count
        return list(by_run.values())

    def _by_layer(self, query: sa.Select[int, float]) -> dict[int, list[float]]:
        values = defaultdict(list)
        for layer, value in sorted(map(tuple, self._db.rows(query))):
            values[layer].append(value)
        return values


def _laid_out(groups: Sequence[Group]) -> dict[Place, Group]:
    """The shortest names that tell models and data sets apart."""
    models = {group.model or "" for group in groups}
    short_names = Counter(Path(model).name for model in models)
    data = {(group.task, group.dataset, group.dataset_version) for group in groups}
    tasks, names = Counter(task for task, _, _ in data), Counter(name for _, name, _ in data)
    places: dict[Place, Group] = {}
    for group in groups:
        short = Path(group.model or "").name
        model = f"{short if short_names[short] == 1 else group.model} {group.options}".rstrip()
        task = str(group.task)
        if tasks[task] > 1:
            version = f"@{group.dataset_version}" if names[group.dataset] > 1 else ""
            task += f" ({str(group.dataset).removesuffix('/' + task)}{version})"
        # The same name can stand for other weights, or for another version of the job.
        if Place(model, task) in places:
            model += f" (run {group.run_ids[0]})"
        places[Place(model, task)] = group
    return places
