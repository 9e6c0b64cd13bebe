"""Measures of scores against yes-or-no labels, and the choice of thresholds."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import stats
from sklearn import metrics

Floats = NDArray[np.float64]
Ids = NDArray[np.int64]
HALF = 0.5
SIGNIFICANCE = 0.05
PAPERS_PRECISION = 0.8
# One-sided, that a mining threshold has its target precision.
MINING_CONFIDENCE = 0.9


@dataclass(frozen=True)
class Scored:
    labels: NDArray[np.bool_]
    scores: Floats
    # An id for each row. Rows of one family are one observation made again. By default, each row is alone.
    families: Ids | None = None
    # An id for each row, shared by whole families that may be correlated to any degree. By default, the families.
    groups: Ids | None = None

    @classmethod
    def from_rows(cls, rows: Sequence[Any]) -> Self:
        """Those of stored_scores that have a label."""
        known = [row for row in rows if row.label]
        return cls(np.array([row.label == "1" for row in known], bool), np.array([row.score for row in known], float))

    @property
    def clusters(self) -> tuple[Ids, Ids]:
        """The families and the groups, with their defaults filled in."""
        families = np.arange(len(self.labels)) if self.families is None else self.families
        return families, families if self.groups is None else self.groups

    def only(self, rows: NDArray[np.bool_]) -> Self:
        return type(self)(self.labels[rows], self.scores[rows], *(ids[rows] for ids in self.clusters))

    @cached_property
    def curve(self) -> tuple[Floats, Floats, Floats]:
        """Precision and recall at each threshold, and the thresholds, from the lowest. It needs a positive."""
        precision, recall, thresholds = metrics.precision_recall_curve(self.labels, self.scores)
        return precision[:-1], recall[:-1], thresholds

    @property
    def correct(self) -> NDArray[np.bool_]:
        return np.equal(self.scores >= HALF, self.labels)


def all_of(found: Scored, tuned_threshold: float | None = None) -> dict[str, float]:
    values = at_threshold(found, HALF)
    if tuned_threshold is not None:
        tuned = at_threshold(found, tuned_threshold) | {"threshold": tuned_threshold}
        values |= {f"tuned_{name}": value for name, value in tuned.items()}
    if found.labels.any():
        precision, recall, _ = found.curve
        precise = precision >= HALF
        values |= {
            "average_precision": metrics.average_precision_score(found.labels, found.scores),
            "recall_at_80_precision": recall[precision >= PAPERS_PRECISION].max(initial=0),
            "auc_precision_above_half": metrics.auc(recall[precise], precision[precise]) if precise.sum() > 1 else 0,
        }
    return values


def at_threshold(found: Scored, threshold: float) -> dict[str, float]:
    accepted = found.scores >= threshold
    three = metrics.precision_recall_fscore_support(found.labels, accepted, average="binary", zero_division=0)[:3]
    accuracy = metrics.accuracy_score(found.labels, accepted)
    return dict(zip(("precision", "recall", "f1", "accuracy"), map(float, (*three, accuracy)), strict=True))


def best_threshold(found: Scored) -> float:
    """That of the highest F."""
    precision, recall, thresholds = found.curve
    return float(thresholds[(precision * recall / np.maximum(precision + recall, 1e-300)).argmax()])


def threshold_for_precision(found: Scored, target: float) -> float | None:
    """Return the lowest threshold whose precision reaches the target with MINING_CONFIDENCE, if there is one.

    The lowest that merely reaches it on these rows would be one where they happened to do well.
    """
    thresholds, lows, _ = precision_bounds(found, 1 - MINING_CONFIDENCE)
    return float(thresholds[lows >= target][-1]) if (lows >= target).any() else None


def highest_supported_precision(found: Scored) -> float:
    """Return the highest target for which `threshold_for_precision` has a threshold."""
    return float(precision_bounds(found, 1 - MINING_CONFIDENCE)[1].max())


def precision_interval(found: Scored, threshold: float) -> tuple[float, float]:
    """Return the 95% interval of the precision at a threshold that accepts some row."""
    _, lows, highs = precision_bounds(found.only(found.scores >= threshold), SIGNIFICANCE / 2)
    return float(lows[-1]), float(highs[-1])


def precision_bounds(found: Scored, tail: float) -> tuple[Floats, Floats, Floats]:
    """Return each threshold from the highest, and bounds below and above its precision that each miss by `tail`.

    They are Clopper and Pearson's on an effective number of rows, as in Korn and Graubard's method for clustered
    samples. That number is at most the families'. It falls as the groups' precisions differ, and as the groups get too
    few to show by how much they differ.
    """
    order = np.argsort(-found.scores, kind="stable")
    scores, true, ones = found.scores[order], found.labels[order].astype(float), np.ones(len(order))
    families, groups = (ids[order] for ids in found.clusters)
    ends = np.flatnonzero(np.append(scores[1:] != scores[:-1], True))
    accepted = ends + 1.0
    precision = true.cumsum()[ends] / accepted

    def products(ids: Ids, first: Floats, second: Floats) -> Floats:
        """At each threshold, the sum over clusters of the product of their totals of `first` and `second`."""
        growth = first * _running_totals(ids, second) + second * _running_totals(ids, first) - first * second
        return growth.cumsum()[ends]

    squared_sizes = products(groups, ones, ones)
    # Kish's counts, in which clusters of unequal size are worth fewer.
    family_count, group_count = accepted**2 / products(families, ones, ones), accepted**2 / squared_sizes
    residuals = products(groups, true, true) - 2 * precision * products(groups, true, ones)
    variance = (residuals + precision**2 * squared_sizes) / accepted**2
    family_freedom, group_freedom = np.maximum(family_count - 1, 1), np.maximum(group_count - 1, 1)
    # Bessel's correction, and below Student's t, each relative to what independent families would get.
    variance *= (1 + 1 / group_freedom) / (1 + 1 / family_freedom)
    effective = np.divide(precision * (1 - precision), variance, out=family_count.copy(), where=variance > 1e-15)
    effective = np.minimum(effective, family_count)
    effective *= (stats.t.isf(tail, family_freedom) / stats.t.isf(tail, group_freedom)) ** 2
    right, wrong = effective * precision, effective * (1 - precision)
    lows = np.where(right > 0, stats.beta.ppf(tail, right, wrong + 1), 0.0)
    return scores[ends], lows, np.where(wrong > 0, stats.beta.isf(tail, right + 1, wrong), 1.0)


def _running_totals(ids: Ids, values: Floats) -> Floats:
    """Return, for each row, the sum of its value and those of the earlier rows with its id."""
    order = np.argsort(ids, kind="stable")
    totals = np.append(0, values[order].cumsum())
    running = np.empty(len(ids))
    running[order] = totals[1:] - totals[np.searchsorted(ids[order], ids[order])]
    return running


def p_above_chance(found: Scored) -> float:
    """The one-sided Mann-Whitney test that positives score higher than negatives.

    A family's rows with one label count once, with their mean score.
    """

    def means(some: Scored) -> Floats:
        _, first, places = np.unique(some.clusters[0], return_index=True, return_inverse=True)
        # As differences from one of the scores, so that equal scores stay exactly tied.
        return some.scores[first] + np.bincount(places, some.scores - some.scores[first][places]) / np.bincount(places)

    positives, negatives = means(found.only(found.labels)), means(found.only(~found.labels))
    tested = stats.mannwhitneyu(positives, negatives, alternative="greater")
    return float(np.nan_to_num(tested.pvalue, nan=1.0))
