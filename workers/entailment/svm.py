"""The baseline: a linear SVM on n-grams of the two patterns."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file, save_file
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.svm import LinearSVC

from tracker.methods.mentions import WORD_CHARACTER
from tracker.methods.patterns import PatternPair

FILE = "svm.safetensors"
_LONGEST_NGRAM = 3
# A word, or one character of a script without spaces.
_UNIT = re.compile(rf"{WORD_CHARACTER}+|\S")


@dataclass(frozen=True)
class Svm:
    weights: NDArray[np.float64]
    bias: NDArray[np.float64]

    @classmethod
    def fit(cls, train: Sequence[PatternPair], labels: NDArray[np.bool_], seed: int) -> Self:
        fitted = LinearSVC(random_state=seed % 2**32, max_iter=10_000).fit(_features(train), labels)
        return cls(np.ascontiguousarray(fitted.coef_[0]), fitted.intercept_)

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls(**load_file(folder / FILE))

    def save(self, folder: Path) -> None:
        save_file(vars(self), folder / FILE)

    def margins_of(
        self, pairs: Sequence[PatternPair], counts: Counter[str], advance: Callable[[int], None] = lambda count: None
    ) -> NDArray[np.float64]:
        advance(len(pairs))
        return np.asarray(_features(pairs) @ self.weights + self.bias)


def _features(pairs: Sequence[PatternPair]) -> Any:
    """Hashed, so that the saved model is an array of numbers and needs no vocabulary."""
    return HashingVectorizer(analyzer=_ngrams, n_features=1 << 20, alternate_sign=False).transform(pairs)


def _ngrams(pair: PatternPair) -> Iterator[str]:
    for side, pattern in (("premise", pair.premise), ("hypothesis", pair.hypothesis)):
        units = _UNIT.findall(pattern.lower())
        for size in range(1, _LONGEST_NGRAM + 1):
            yield from (" ".join([side, *units[start : start + size]]) for start in range(len(units) - size + 1))
