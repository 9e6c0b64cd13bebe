"""Reading image runs back: scores beside their baselines, errors by colour, and what words of degree change."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import sqlalchemy as sa

from tracker.analysis.groups import Group, chosen_runs, grouped
from tracker.errors import UserError
from tracker.methods.captions import Cell
from tracker.schema.imaging import stored_images
from tracker.schema.results import label_metrics, metrics
from tracker.schema.runs import runs
from tracker.storage.database import Database

# By split and name, or by split, colour and name: a value a seed.
Samples = dict[tuple[str, ...], list[float]]


class Trained(NamedTuple):
    """One setting's runs."""

    group: Group
    metrics: Samples
    by_colour: Samples

    @property
    def model(self) -> str:
        return f"{Path(self.group.model or '').name} {self.group.options}".rstrip()

    @property
    def splits(self) -> list[str]:
        """Those that were not trained on, or else train."""
        return [split for split in ("held-out", "dev", "test") if (split, "mse") in self.metrics] or ["train"]

    def colours(self, split: str) -> list[str]:
        return list(dict.fromkeys(colour for own, colour, _ in self.by_colour if own == split))


class Shade(NamedTuple):
    cell: Cell
    # Empty for the colour as it is.
    word: str
    lightness: float
    chroma: float


class Change(NamedTuple):
    """What a word adds to each picture, against the same caption without it."""

    lightness: list[float]
    chroma: list[float]

    @property
    def means(self) -> dict[str, float]:
        return {"lightness_change": fmean(self.lightness), "chroma_change": fmean(self.chroma)}


def trained(db: Database, experiment: str | None, run_ids: Sequence[int]) -> list[Trained]:
    groups = grouped(db, chosen_runs(db, experiment, run_ids) & (runs.c.kind == "image-train"))
    if not groups:
        raise UserError("There is no succeeded image-train run among these.")

    def samples(table: sa.Table, group: Group) -> Samples:
        found = defaultdict(list)
        for _, *key, value in db.rows(table.select().where(table.c.run_id.in_(group.run_ids)).order_by(*table.c)):
            found[tuple(key)].append(value)
        return dict(found)

    return [Trained(group, samples(metrics, group), samples(label_metrics, group)) for group in groups]


def degree_series(db: Database, experiment: str | None, run_ids: Sequence[int]) -> dict[str, dict[str, Change]]:
    """By decoder and word. Runs that drew with one decoder are pooled, and a picture that two drew counts once."""
    drawn = sa.select(runs.c.model, runs.c.parent_id, stored_images).join_from(runs, stored_images)
    chosen = drawn.where(chosen_runs(db, experiment, run_ids), stored_images.c.split == "degree")
    shades: dict[str, list[Shade]] = defaultdict(list)
    for row in db.rows(chosen.order_by(*stored_images.primary_key)):
        shade = Shade(Cell(row.colour, row.object), row.word, row.lightness, row.chroma)
        shades[f"{Path(row.model).name}, run {row.parent_id}"].append(shade)
    if not shades:
        raise UserError("There is no succeeded image-generate run with --degree among these.")
    return {title: shade_changes(some) for title, some in shades.items()}


def shade_changes(shades: Iterable[Shade]) -> dict[str, Change]:
    different = {shade[:2]: shade for shade in shades}
    changes: dict[str, Change] = {}
    for cell, word, lightness, chroma in different.values():
        if word:
            change, plain = changes.setdefault(word, Change([], [])), different[cell, ""]
            change.lightness.append(lightness - plain.lightness)
            change.chroma.append(chroma - plain.chroma)
    return changes
