"""Which rows depend on each other, and so are resampled together; and whether that leaves enough groups."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import sqlalchemy as sa
from numpy.typing import NDArray

from tracker.analysis.paired.measures import Outcomes
from tracker.analysis.paired.resampling import LEAST_GROUPS, LEAST_GROUPS_TO_SWAP, Counts
from tracker.errors import excerpt
from tracker.methods.patterns import PatternPair
from tracker.runs.queries import IMPORTED
from tracker.schema.datasets import stored_examples, stored_groups, stored_options, stored_patterns
from tracker.storage.database import Database

_MORE_DATA = "Score the runs on more data."


@dataclass(frozen=True)
class Groups:
    # Each row's independent group, numbered from 0.
    numbers: Counts
    # What makes rows one group, and how to get more groups.
    advice: str

    @cached_property
    def sizes(self) -> Counts:
        return np.bincount(self.numbers)

    @property
    def count(self) -> int:
        return len(self.sizes)

    @property
    def effective(self) -> float:
        """Kish's count: how many groups of one size would be as informative."""
        return float(len(self.numbers) ** 2 / (self.sizes @ self.sizes))

    @property
    def allow_interval(self) -> bool:
        return self.effective >= LEAST_GROUPS

    @property
    def allow_swapping(self) -> bool:
        """Swapping is an exact test however few the groups, but p = 0.5 from two would read as no difference."""
        return self.count == len(self.numbers) or self.effective >= LEAST_GROUPS_TO_SWAP

    def are_independent(self, rows: NDArray[np.bool_]) -> bool:
        """Return whether no two of the flagged rows are in one group."""
        return bool(np.bincount(self.numbers, rows).max() <= 1)

    def shortage(self) -> str:
        """Say why these groups are too few for an interval, and what to do."""
        rows, needed = len(self.numbers), f"an interval needs {LEAST_GROUPS}"
        if self.count == rows:
            return f"there are only {rows} rows, and {needed}. {_MORE_DATA}"
        if self.count < LEAST_GROUPS:
            return f"the {rows:,} rows are too few groups, only {self.count}, and {needed}. {self.advice}"
        return (
            f"the {self.count:,} groups are too unequal. The largest has {self.sizes.max():,} of the {rows:,} rows, "
            f"so they count as {int(self.effective)} groups, and {needed}. {self.advice}"
        )


def picture_groups(captions: Sequence[str]) -> Groups:
    """The model draws one picture for a caption, which each real picture with that caption is held against."""
    numbers = _numbered(np.arange(len(captions)), dict(enumerate(captions)))
    return Groups(numbers, "Pictures with one caption are a group. Score the runs on more captions.")


def pattern_groups(db: Database, example_ids: Counts) -> Groups:
    """Group rows of an entailment data set by their pair of patterns, whichever way round it stands."""
    patterns = _stored(db, example_ids, *stored_patterns.c["premise", "hypothesis"])
    families = {number: PatternPair(premise, hypothesis).family for number, premise, hypothesis in patterns}
    advice = f"A pair of patterns, its repeats and its reverse are a group. {_MORE_DATA}"
    return Groups(_numbered(example_ids, families), advice)


def example_groups(db: Database, run: Any, example_ids: Counts, outcomes: Outcomes) -> Groups:
    """Group a run's rows, which are in the order of `example_ids`. An example's rows always stay together."""
    if run.task == "entailment":
        return pattern_groups(db, example_ids)
    if run.task == "winograd":
        twins = dict(_stored(db, example_ids, stored_options.c.twins))
        return Groups(_numbered(example_ids, twins), f"Twins are a group. {_MORE_DATA}")
    if names := dict(_stored(db, example_ids, stored_groups.c.name)):
        return Groups(_numbered(example_ids, names), _advice_on_column(names.values()))
    by_text = _numbered(example_ids, dict(_stored(db, example_ids, stored_examples.c.text)))
    if run.kind == IMPORTED and run.task == "classification" and not _answered_alike(by_text, outcomes):
        return Groups(_numbered(example_ids, {}), f"Rows with one `example` are a group. {_MORE_DATA}")
    return Groups(by_text, f"Rows of one example, or with one text, are a group. {_MORE_DATA}")


def among(example_ids: Counts, column: sa.ColumnElement[int]) -> sa.ColumnElement[bool]:
    """A data set's ids are one unbroken range."""
    return column.between(int(example_ids.min()), int(example_ids.max()))


def _stored(db: Database, example_ids: Counts, *columns: sa.Column[Any]) -> Sequence[tuple[Any, ...]]:
    """Return the id and these columns of each example whose first column is not empty."""
    (example_id,) = columns[0].table.primary_key
    return db.plain_rows(sa.select(example_id, *columns).where(among(example_ids, example_id), columns[0] != ""))


def _numbered(example_ids: Counts, keys: Mapping[int, str]) -> Counts:
    """Number each row's group. An example without a key is a group by itself."""
    first, leaders = example_ids.min(), dict[str, int]()
    leader_of = np.arange(first, example_ids.max() + 1)
    members = np.fromiter(keys, np.int64)
    leader_of[members - first] = np.fromiter(map(leaders.setdefault, keys.values(), keys), np.int64)
    numbers: Counts = np.unique(leader_of[example_ids - first], return_inverse=True)[1]
    return numbers


def _answered_alike(groups: Counts, outcomes: Outcomes) -> bool:
    """If one text has several predictions, then the file's `text` is not all that the model was given."""
    predictions = np.unique([prediction for _, prediction in outcomes.pairs], return_inverse=True)[1][outcomes.codes]
    of_group = np.empty(groups.max() + 1, np.int64)
    of_group[groups] = predictions
    return np.array_equal(of_group[groups], predictions)


def _advice_on_column(names: Iterable[str]) -> str:
    largest = " and ".join(excerpt(name) for name, _ in Counter(names).most_common(2))
    return (
        f"The groups, such as {largest}, come from the column `group`, which is for rows that depend on each other, "
        "as a document's sentences do. If it holds a category, rename the column and import or add the files again."
    )
