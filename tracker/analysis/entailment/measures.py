"""Measures of scores against yes-or-no labels, all by scikit-learn and scipy."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import stats
from sklearn import metrics

Floats = NDArray[np.float64]
HALF = 0.5
SIGNIFICANCE = 0.05
PAPERS_PRECISION = 0.8


@dataclass(frozen=True)
class Scored:
    labels: NDArray[np.bool_]
    scores: Floats

    @classmethod
    def from_rows(cls, rows: Sequence[Any]) -> Self:
        """Those of stored_scores that have a label."""
        known = [row for row in rows if row.label]
        return cls(np.array([row.label == "1" for row in known], bool), np.array([row.score for row in known], float))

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
    """The lowest that reaches it, which has the most recall."""
    if highest_precision(found) < target:
        return None
    precision, _, thresholds = found.curve
    return float(thresholds[precision >= target][0])


def highest_precision(found: Scored) -> float:
    return float(found.curve[0].max()) if found.labels.any() else 0.0


def precision_interval(found: Scored, threshold: float) -> tuple[float, float]:
    """Clopper and Pearson's, at 95%."""
    accepted = found.labels[found.scores >= threshold]
    low, high = stats.binomtest(int(accepted.sum()), len(accepted)).proportion_ci()
    return float(low), float(high)


def p_above_chance(found: Scored) -> float:
    """The one-sided Mann-Whitney test that positives score higher than negatives."""
    tested = stats.mannwhitneyu(found.scores[found.labels], found.scores[~found.labels], alternative="greater")
    return float(np.nan_to_num(tested.pvalue, nan=1.0))
