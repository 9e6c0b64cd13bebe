"""Reading runs' example scores in one order, and refusing runs that were scored on different examples."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
import sqlalchemy as sa

from tracker.analysis.paired.grouping import Groups, among, example_groups, picture_groups
from tracker.analysis.paired.measures import Outcomes
from tracker.analysis.paired.resampling import Counts, Floats
from tracker.datasets.records import SPLITS
from tracker.errors import UserError, excerpt
from tracker.schema.datasets import stored_examples, stored_pictures
from tracker.schema.imaging import stored_images
from tracker.schema.results import stored_scores
from tracker.storage.database import Database

_PICTURE_MEASURES = {
    **{name: name for name in ("mse", "ssim", "delta_e")},
    **{f"{part}_accuracy": f"{part}_correct" for part in ("colour", "object")},
}


class Scored(NamedTuple):
    run: Any
    example_ids: Counts
    targets: Counts
    outcomes: Outcomes

    def at(self, rows: Counts) -> "Scored":
        return Scored(self.run, self.example_ids[rows], self.targets[rows], self.outcomes.at(rows))


@dataclass(frozen=True)
class Paired:
    split: str
    # Row n is the same target in each.
    scored: list[Scored]
    groups: Groups


def paired_scores(db: Database, runs: Sequence[Any], split: str | None) -> Paired:
    """On the split asked for, or else on test, or else on dev."""
    for name in [split] if split else ["test", "dev"]:
        if all(_has_scores(db, run, name) for run in runs):
            # A server can work on one run while another is being read.
            with ThreadPoolExecutor(1 if db.is_sqlite else 2) as readers:
                first, *others = readers.map(_scored, repeat(db), runs, repeat(name))
            scored = [first, *(_in_order_of(db, first, each, name) for each in others)]
            by_data = {each.run.dataset_id: each for each in scored}
            groupings = [example_groups(db, each.run, each.example_ids, each.outcomes) for each in by_data.values()]
            return Paired(name, scored, min(groupings, key=lambda groups: groups.count))
    held = {run.id: [name for name in SPLITS if _has_scores(db, run, name)] for run in runs}
    for run in runs:
        if not held[run.id]:
            raise UserError(f"Run {run.id} ({run.kind}) has no example scores with answers, so it cannot be compared.")
    each_has = "; ".join(f"run {run_id} has {' and '.join(names)}" for run_id, names in held.items())
    raise UserError(f"The runs have no {split or 'test or dev'} scores in common: {each_has}.")


def paired_pictures(
    db: Database, runs: Sequence[Any], split: str | None
) -> tuple[str, list[dict[str, Floats]], Groups]:
    """Return the split, each run's measures of each real picture, and the pictures' groups."""
    real = stored_pictures.c.sha256
    measured = (
        sa.select(stored_examples.c.text, real, *stored_images.c[tuple(_PICTURE_MEASURES.values())])
        .join_from(stored_images, stored_examples, stored_examples.c.id == stored_images.c.example_id)
        .join(stored_pictures, stored_pictures.c.example_id == stored_images.c.example_id)
        .order_by(real, stored_examples.c.text)
    )
    for name in [split] if split else ["test", "held-out", "dev"]:
        found = [
            db.columns(measured.where(stored_images.c.run_id == run.id, stored_images.c.split == name)) for run in runs
        ]
        if all(columns[0] for columns in found):
            for run, columns in zip(runs, found, strict=True):
                if columns[:2] != found[0][:2]:
                    raise UserError(f"Runs {runs[0].id} and {run.id} were scored on different {name} pictures.")
            values = np.array([columns[2:] for columns in found], np.float64)
            known = [
                (place, metric) for place, metric in enumerate(_PICTURE_MEASURES) if np.isfinite(values[:, place]).all()
            ]
            return (
                name,
                [{metric: own[place] for place, metric in known} for own in values],
                picture_groups(found[0][0]),
            )
    raise UserError(f"The runs have no {split or 'test, held-out or dev'} pictures in common to be compared on.")


def _of_split(run: Any, split: str) -> sa.Select[*tuple[Any, ...]]:
    columns = stored_scores.c
    rows = sa.select(*columns["example_id", "target", "label", "prediction", "score"])
    rows = rows.join_from(stored_scores, stored_examples, stored_examples.c.id == columns.example_id)
    return rows.where(columns.run_id == run.id, stored_examples.c.split == split, columns.correct.is_not(None))


def _has_scores(db: Database, run: Any, split: str) -> bool:
    return bool(db.rows(_of_split(run, split).limit(1)))


def _scored(db: Database, run: Any, split: str) -> Scored:
    ids, targets, *rest = db.columns(_of_split(run, split).order_by(*stored_scores.primary_key))
    return Scored(run, np.fromiter(ids, np.int64), np.fromiter(targets, np.int64), Outcomes.of(*rest))


def _in_order_of(db: Database, first: Scored, other: Scored, split: str) -> Scored:
    def refusal(cause: str) -> UserError:
        return UserError(f"Runs {first.run.id} and {other.run.id} were scored on different {split} examples: {cause}.")

    ids = other.example_ids
    if first.run.dataset_id != other.run.dataset_id:
        known, own = (_examples(db, each, split) for each in (first, other))
        number_of = {}
        for key, (number, text) in own.items():
            number_of[number], first_text = known.get(key, (-number, ""))
            if text and first_text and text != first_text and _bare(text) != _bare(first_text):
                raise refusal(f"{excerpt(key)} is {excerpt(first_text)} in one and {excerpt(text)} in the other")
        ids = np.array([number_of[number] for number in ids.tolist()])
    width = 1 + max(first.targets.max(), other.targets.max())
    wanted, found = first.example_ids * width + first.targets, ids * width + other.targets
    if not np.array_equal(wanted, found):
        for has, extra in ((first, ~np.isin(wanted, found)), (other, ~np.isin(found, wanted))):
            if extra.any():
                key = _key_at(db, has, int(extra.argmax()))
                raise refusal(f"only run {has.run.id} has {extra.sum():,} of its {len(extra):,} rows, such as {key}")
        other = other.at(found.argsort())
    labels: dict[str, int] = {}
    mine, theirs = (
        np.array([labels.setdefault(label, len(labels)) for label, _ in each.pairs])[each.codes]
        for each in (first.outcomes, other.outcomes)
    )
    if (differing := mine != theirs).any():
        row = int(differing.argmax())
        both = " and ".join(excerpt(each.pairs[each.codes[row]][0]) for each in (first.outcomes, other.outcomes))
        raise refusal(f"{differing.sum():,} labels differ, such as {both} for {_key_at(db, first, row)}")
    return other


def _examples(db: Database, scored: Scored, split: str) -> dict[str, tuple[int, str]]:
    columns = stored_examples.c
    query = sa.select(columns.example, columns.id, columns.text).where(among(scored.example_ids, columns.id))
    keys, *rest = db.columns(query.where(columns.split == split))
    return dict(zip(keys, zip(*rest, strict=True), strict=True))


def _bare(text: str) -> str:
    """Another tool may have tokenised it."""
    return "".join(text.split()).casefold()


def _key_at(db: Database, scored: Scored, row: int) -> str:
    named = sa.select(stored_examples.c.example).where(stored_examples.c.id == int(scored.example_ids[row]))
    return excerpt(db.rows(named)[0].example)
