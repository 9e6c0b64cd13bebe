"""Each metric of predictions as a function of sums, which is what lets it be resampled quickly."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from tracker.analysis.paired.resampling import Counts, Floats, Tally, Values
from tracker.datasets.records import split_labels
from tracker.datasets.tasks import PROBING_TASKS

MOST_LABELS_AVERAGED = 100
# Average precision has a sum for each threshold. Beyond this many rows it is taken as linear in each of them.
MOST_ROWS_RANKED = 25_000
_TRUTH_VALUES = ({"0", "1"}, {"false", "true"})
_POSITIVE = ("1", "true")


@dataclass(frozen=True)
class Outcomes:
    """One run's rows that have an answer."""

    # Each different label with a prediction, and for each row its place among those.
    pairs: Sequence[tuple[str, str]]
    codes: Counts
    # NaN where there is none.
    scores: Floats

    @classmethod
    def of(cls, labels: Iterable[str], predictions: Iterable[str], scores: Iterable[float | None]) -> Self:
        places: dict[tuple[str, str], int] = defaultdict(count().__next__)
        codes = np.fromiter(map(places.__getitem__, zip(labels, predictions, strict=True)), np.int64)
        return cls(list(places), codes, np.array(scores, np.float64))

    def at(self, rows: Counts) -> Self:
        return type(self)(self.pairs, self.codes[rows], self.scores[rows])

    def where(self, holds: Callable[[str, str], bool]) -> NDArray[np.bool_]:
        return np.array([holds(*pair) for pair in self.pairs], bool)[self.codes]

    @cached_property
    def correct(self) -> NDArray[np.bool_]:
        return self.where(str.__eq__)

    @cached_property
    def label_sets(self) -> list[tuple[set[str], set[str]]]:
        return [(set(split_labels(label)), set(split_labels(prediction))) for label, prediction in self.pairs]

    def by_label(self) -> dict[str, list[int]]:
        """Right predictions, predictions, and rows that have the label."""
        counts: dict[str, list[int]] = {}
        for (gold, predicted), rows in zip(self.label_sets, np.bincount(self.codes).tolist(), strict=False):
            for place, labels in enumerate((gold & predicted, predicted, gold)):
                for label in labels:
                    counts.setdefault(label, [0, 0, 0])[place] += rows
        return counts


def tallies(runs: Sequence[Outcomes], groups: Counts, task: str | None) -> Iterator[Tally]:
    """The metrics that suit the task, or else the labels. `groups` numbers each row's group from 0."""
    labels = {label for label, _ in runs[0].pairs}
    is_binary = any({label.lower() for label in labels} <= values for values in _TRUTH_VALUES)
    if task in PROBING_TASKS:
        yield _micro(runs, groups, PROBING_TASKS[task].counts_in_f1)
    elif task == "winograd":
        yield _micro(runs, groups, None)
    elif is_binary:
        yield _micro(runs, groups, _is_positive)
        if all(map(_scores_the_positive, runs)):
            yield _average_precision(runs, groups)
    else:
        yield _micro(
            runs, groups, (lambda label: True) if any(len(split_labels(each)) > 1 for each in labels) else None
        )
        if len(labels) <= MOST_LABELS_AVERAGED:
            yield _macro(runs, groups)


def means(runs: Sequence[Mapping[str, Floats]], groups: Counts) -> Tally:
    """Tally rows that each have a value of each measure."""
    membership = _summed(groups, np.arange(len(groups)), len(groups))
    sums = [sparse.csr_array(membership @ np.column_stack([*run.values(), np.ones(len(groups))])) for run in runs]
    return Tally(sums, lambda totals: dict(zip(runs[0], totals[:, :-1].T / totals[:, -1], strict=True)))


def f1(right: Floats, predicted_and_gold: Floats) -> Floats:
    return _ratio(2 * right, predicted_and_gold)


def _is_positive(label: str) -> bool:
    return label.lower() in _POSITIVE


def _ratio(part: Floats, whole: Floats) -> Floats:
    """0 where there is nothing, as in scikit-learn. Wholes are counts."""
    return part / np.maximum(whole, 1)


def _summed(groups: Counts, columns: Counts, width: int, values: Floats | float = 1.0) -> sparse.csr_array:
    """Each row adds its value to one column of its group."""
    cells = np.broadcast_to(values, groups.shape), (groups, columns)
    return sparse.csr_array(cells, (groups.max() + 1, width), np.float64)


def _micro(runs: Sequence[Outcomes], groups: Counts, counted: Callable[[str], bool] | None) -> Tally:
    def of_pair(gold: set[str], predicted: set[str]) -> list[int]:
        for_f1 = [sum(map(counted, some)) for some in (gold & predicted, predicted, gold)] if counted else []
        return [gold == predicted, 1, *for_f1]

    def rates(totals: Floats) -> Values:
        correct, rows, *for_f1 = totals.T
        if not for_f1:
            return {"accuracy": correct / rows}
        right, predicted, gold = for_f1
        three = {
            "f1": f1(right, predicted + gold),
            "precision": _ratio(right, predicted),
            "recall": _ratio(right, gold),
        }
        return {"accuracy": correct / rows, **three}

    adds = (sparse.csr_array(np.array([of_pair(*each) for each in run.label_sets], np.float64)) for run in runs)
    return Tally([_summed(groups, run.codes, len(run.pairs)) @ own for run, own in zip(runs, adds, strict=True)], rates)


def _macro(runs: Sequence[Outcomes], groups: Counts) -> Tally:
    """Over the labels that the examples have."""
    labels = sorted({label for gold, _ in runs[0].label_sets for label in gold})
    place_of, sums = {label: place for place, label in enumerate(labels)}, []
    for run in runs:
        cells = [
            (number, offset + place_of[label])
            for number, (gold, predicted) in enumerate(run.label_sets)
            for offset, some in ((0, gold & predicted), (len(labels), gold), (len(labels), predicted))
            for label in some
            if label in place_of
        ]
        adds = sparse.csr_array((np.ones(len(cells)), np.array(cells).T), (len(run.pairs), 2 * len(labels)))
        sums.append(_summed(groups, run.codes, len(run.pairs)) @ adds)
    return Tally(sums, lambda totals: {"macro_f1": f1(*np.split(totals, 2, 1)).mean(1)})


def _scores_the_positive(run: Outcomes) -> bool:
    """Some tools give the probability of whichever label they predict, which ranks nothing."""
    accepted = run.where(lambda _, prediction: _is_positive(prediction))
    if np.isnan(run.scores).any() or not run.where(lambda label, _: _is_positive(label)).any():
        return False
    if not accepted.any():
        return bool(run.scores.max() <= 0.5)
    return bool(run.scores[accepted].min() >= run.scores[~accepted].max(initial=-np.inf) and np.ptp(run.scores))


def _average_precision(runs: Sequence[Outcomes], groups: Counts) -> Tally:
    positive = runs[0].where(lambda label, _: _is_positive(label))
    if len(groups) > MOST_ROWS_RANKED:
        columns = [sparse.csr_array(_linear_in_groups(run.scores, positive, groups)[:, None]) for run in runs]
        return Tally(columns, lambda totals: {"average_precision": totals[:, 0]}, normal=True)

    def rates(totals: Floats) -> Values:
        negatives, positives = np.split(totals, 2, 1)
        found = positives.cumsum(1)
        precision = _ratio(found, found + negatives.cumsum(1))
        return {"average_precision": _ratio(np.einsum("ij,ij->i", precision, positives), found[:, -1])}

    sums = []
    for run in runs:
        # Two runs share their thresholds, so that their scores can be swapped.
        cuts = np.unique([-each.scores[positive] for each in (runs if len(runs) == 2 else [run])])
        width = len(cuts) + 1
        sums.append(_summed(groups, cuts.searchsorted(-run.scores) + width * positive, 2 * width))
    return Tally(sums, rates)


def _linear_in_groups(scores: Floats, positive: NDArray[np.bool_], groups: Counts) -> Floats:
    """Shares that add up to the average precision, and change it, to first order, as a group's weight does."""
    level_of = np.unique(-scores, return_inverse=True)[1]
    positives, accepted = np.bincount(level_of, positive), np.bincount(level_of).cumsum()
    precision = positives.cumsum() / accepted
    value = precision @ positives / positive.sum()
    # A row also moves the precision at every threshold that accepts it.
    gained, lost = ((each / accepted)[::-1].cumsum()[::-1] for each in (positives, positives * precision))
    slopes = (positive * (precision - value + gained)[level_of] - lost[level_of]) / positive.sum()
    shares: Floats = np.bincount(groups, slopes) + value / (groups.max() + 1)
    return shares
