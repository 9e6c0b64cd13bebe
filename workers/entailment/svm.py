"""The baseline: a linear SVM on n-grams of the two patterns, and on how the one relates to the other."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file, save_file
from scipy import sparse
from sklearn.feature_extraction import FeatureHasher
from sklearn.preprocessing import normalize
from sklearn.svm import LinearSVC

from tracker.methods.mentions import WORD_CHARACTER
from tracker.methods.patterns import PatternPair, split_pattern

FILE = "svm.safetensors"
_LONGEST_NGRAM = 3
# Of a pattern. A pair then has at most the square of this many word pairs, however long it is.
_MOST_PAIRED_WORDS = 24
_HASH_BITS = 20
# 2**64 over the golden ratio, for Fibonacci hashing.
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_PAIRS_AT_ONCE = 5000
# A word, or one character of a script without spaces.
_UNIT = re.compile(rf"{WORD_CHARACTER}+|\S")

Matrix = Any


@dataclass(frozen=True)
class Svm:
    weights: NDArray[np.float64]
    bias: NDArray[np.float64]

    @classmethod
    def fit(cls, train: Sequence[PatternPair], labels: NDArray[np.bool_], seed: int) -> Self:
        features = sparse.vstack(list(_in_batches(train)), "csr")
        fitted = LinearSVC(random_state=seed % 2**32, max_iter=10_000).fit(features, labels)
        return cls(np.ascontiguousarray(fitted.coef_[0]), fitted.intercept_)

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls(**load_file(folder / FILE))

    def save(self, folder: Path) -> None:
        save_file(vars(self), folder / FILE)

    def margins_of(
        self, pairs: Sequence[PatternPair], counts: Counter[str], advance: Callable[[int], None] = lambda count: None
    ) -> NDArray[np.float64]:
        # A model of the job's version 1 has weights for the n-grams alone, which are the first columns.
        margins = [features[:, : len(self.weights)] @ self.weights for features in _in_batches(pairs)]
        advance(len(pairs))
        return np.asarray(np.concatenate(margins) + self.bias)


class _Side(NamedTuple):
    """The premises' or the hypotheses' features, a row for each pair."""

    ngrams: Matrix
    words: Matrix
    paired_words: Matrix
    # Of characters, by which "exports" overlaps "exporter".
    trigrams: Matrix
    y_is_first: NDArray[np.bool_]


def _in_batches(pairs: Sequence[PatternPair]) -> Iterator[Matrix]:
    return (_features(pairs[start : start + _PAIRS_AT_ONCE]) for start in range(0, len(pairs), _PAIRS_AT_ONCE))


def _features(pairs: Sequence[PatternPair]) -> Matrix:
    """Return a row for each pair: n-grams, word pairs, overlaps, and whether the variables' order is swapped."""
    premise = _side("premise", [pair.premise for pair in pairs])
    hypothesis = _side("hypothesis", [pair.hypothesis for pair in pairs])
    swapped = premise.y_is_first != hypothesis.y_is_first
    overlaps = np.hstack([_overlaps(premise.words, hypothesis.words), _overlaps(premise.trigrams, hypothesis.trigrams)])
    # "X beats Y" entails itself, but not "Y beats X", so overlap has other weights where the order is swapped.
    by_order = [np.column_stack([rows, overlaps * rows[:, None]]) for rows in (swapped, ~swapped)]
    blocks = [
        normalize(premise.ngrams + hypothesis.ngrams),
        normalize(_word_pairs(premise.paired_words, hypothesis.paired_words, swapped)),
        sparse.csr_matrix(np.hstack([overlaps, *by_order])),
    ]
    return sparse.hstack(blocks, "csr")


def _side(name: str, patterns: Sequence[str]) -> _Side:
    """Each different pattern is analysed once."""
    places: dict[str, int] = {}
    rows = [places.setdefault(pattern, len(places)) for pattern in patterns]
    parts = [split_pattern(pattern) for pattern in places]
    texts = [" ".join([part for part in some if isinstance(part, str)]).lower() for some in parts]
    words = [list(dict.fromkeys(_UNIT.findall(text))) for text in texts]
    spaced = (f" {' '.join(some)} " for some in words)
    side = _Side(
        _hashed(_ngrams(name, pattern) for pattern in places),
        _hashed(words).sign(),
        _hashed(some[:_MOST_PAIRED_WORDS] for some in words),
        _hashed([text[start : start + 3] for start in range(len(text) - 2)] for text in spaced).sign(),
        np.array([some.index(1) < some.index(0) for some in parts]),
    )
    return _Side(*(column[rows] for column in side))


def _hashed(rows: Iterable[Iterable[str]]) -> Matrix:
    """Count each row's strings by their hashes, so that the saved model is an array and needs no vocabulary."""
    return FeatureHasher(1 << _HASH_BITS, input_type="string", alternate_sign=False).transform(rows)


def _ngrams(side: str, pattern: str) -> Iterator[str]:
    units = _UNIT.findall(pattern.lower())
    for size in range(1, _LONGEST_NGRAM + 1):
        yield from (" ".join([side, *units[start : start + size]]) for start in range(len(units) - size + 1))


def _overlaps(first: Matrix, second: Matrix) -> NDArray[np.float64]:
    """Return, for each row of two binary matrices, the share of each one's items that the other has too."""
    shared = first.multiply(second).getnnz(axis=1)
    return np.column_stack([shared / np.maximum(matrix.getnnz(axis=1), 1) for matrix in (first, second)])


def _word_pairs(first: Matrix, second: Matrix, swapped: NDArray[np.bool_]) -> Matrix:
    """Hash each word of a row of `first` with each of that row of `second`, and with the variables' order."""
    rows = np.repeat(np.arange(len(swapped)), first.getnnz(axis=1))
    # A row for each word of `first`.
    partners = second[rows].tocoo()
    own = 2 * first.indices.astype(np.uint64) + swapped[rows]
    keys = own[partners.row] << np.uint64(_HASH_BITS) | partners.col.astype(np.uint64)
    columns = keys * _HASH_MULTIPLIER >> np.uint64(64 - _HASH_BITS)
    return sparse.csr_matrix((np.ones(len(columns)), (rows[partners.row], columns.astype(np.int32))), first.shape)
