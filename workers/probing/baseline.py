"""The majority baseline, and whether a probe does better than guessing."""

from collections import Counter
from collections.abc import Callable, Mapping
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from workers.probing.corpus import Corpus, Split
from workers.probing.scoring import Scores

Floats = NDArray[np.float64]
# One-sided, at 5%.
_CRITICAL_Z = NormalDist().inv_cdf(0.95)


def majority_labels(frequencies: Mapping[tuple[str, ...], int], counts_in_f1: Callable[[str], bool]) -> list[str]:
    """Return the commonest label that F1 counts. Where targets have several, return as many as give the best F1."""
    counts: Counter[str] = Counter()
    for labels, count in sorted(frequencies.items()):
        counts.update(dict.fromkeys(filter(counts_in_f1, labels), count))
    commonest = counts.most_common(max(map(len, frequencies)))
    right = np.cumsum([0, *(count for _, count in commonest)])
    f1 = 2 * right / np.maximum(1, np.arange(len(right)) * sum(frequencies.values()) + counts.total())
    return [label for label, _ in commonest[: f1.argmax()]]


class Baseline:
    """One answer for every target of a split, chosen by how often each set of labels occurs in train."""

    def __init__(
        self,
        frequencies: Mapping[tuple[str, ...], int],
        counts_in_f1: Callable[[str], bool],
        corpus: Corpus,
        split: Split,
        labelling: int = 0,
    ) -> None:
        self._gold, self._sentence_starts = split.gold[labelling], split.target_bounds[:-1]
        self._counted = np.array([counts_in_f1(label) for label in corpus.labels])
        self._label_sets = corpus.label_sets.numpy() & self._counted
        self._gold_sizes = self._label_sets.sum(1)[self._gold]
        self._majority = np.isin(corpus.labels, majority_labels(frequencies, counts_in_f1)).astype(float)
        commonest = max(sorted(frequencies), key=frequencies.__getitem__)
        self.accuracy = float(np.array([labels == commonest for labels in corpus.gold_labels])[self._gold].mean())
        self.f1 = _f1(self._of_guess(self._majority))

    def is_beaten_by(self, scores: Scores) -> bool:
        """Whether a probe's F1 is significantly above the baseline's, and above that of its own answers shuffled.

        The second catches a probe that gains F1 only by giving several labels to every target.
        """
        cells = np.concatenate(scores.predicted)
        targets, labels = cells[self._counted[cells[:, 1]]].T
        size = len(self._gold)
        right = np.bincount(targets, self._label_sets[self._gold[targets], labels], size)
        own = self._by_sentence(right, np.bincount(targets, minlength=size))
        shuffled = np.bincount(labels, minlength=len(self._counted)) / size
        return all(_is_higher(own, self._of_guess(rates)) for rates in (self._majority, shuffled))

    def _of_guess(self, rates: Floats) -> Floats:
        """Return the expected counts from giving each label at its rate, whatever the target."""
        return self._by_sentence((self._label_sets @ rates)[self._gold], rates.sum())

    def _by_sentence(self, right: NDArray[np.number], predicted: NDArray[np.number] | float) -> Floats:
        """Return F1's numerator and denominator, as two rows with a column a sentence."""
        parts = np.stack([2 * right, predicted + self._gold_sizes], dtype=float)
        return np.add.reduceat(parts, self._sentence_starts, axis=1)


def _f1(parts: Floats) -> float:
    return float(parts[0].sum() / parts[1].sum()) if parts[0].any() else 0.0


def _is_higher(first: Floats, second: Floats) -> bool:
    """Test two F1s by each sentence's share of their difference. With accuracy for F1, this is McNemar's test."""
    if _f1(first) <= _f1(second) + 1e-9:
        return False
    pooled = _f1(first + second)
    shares = np.subtract(*((parts[0] - pooled * parts[1]) / parts[1].sum() for parts in (first, second)))
    return bool(shares.sum() > _CRITICAL_Z * np.linalg.norm(shares))
