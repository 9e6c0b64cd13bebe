"""Intervals and tests for metrics that are functions of sums over independent groups of rows.

Groups that add the same to every sum are interchangeable, so it is enough to draw how many of each kind a resample
has. That has the distribution of drawing the groups one by one, and for most metrics there are far fewer kinds.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import bdtr, stdtr, stdtrit

Floats = NDArray[np.float64]
Counts = NDArray[np.int64]
# By metric.
Values = dict[str, Floats]

LEVEL = 0.95
MOST_RESAMPLES, LEAST_RESAMPLES = 9999, 999
# Drawing a count costs as much as drawing this many single groups.
_DRAWS_A_COUNT = 8
_DRAWS_IN_ALL, _DRAWS_AT_ONCE = 25_000_000, 1_000_000
_MOST_DENSE_CELLS = 4_000_000
# Far above rounding, and below any real gap between two values of a metric.
_TIE = 1e-12


@dataclass(frozen=True)
class Tally:
    # For each run, what each group adds to each sum.
    sums: Sequence[sparse.csr_array]
    # From totals, as (resample, sum), to each metric's values.
    rates: Callable[[Floats], Values]
    # Whether there are so many kinds of group that totals are drawn from their normal limit.
    normal: bool = False

    def observed(self) -> Values:
        """A value a run."""
        return {name: values[0] for name, values in self._by_run([each.sum(0)[None] for each in self.sums]).items()}

    def bootstrap(self, chance: np.random.Generator) -> Values:
        """As (resample, run). Every run gets the same groups."""
        edges = np.cumsum([each.shape[1] for each in self.sums])[:-1]
        joined = sparse.hstack(self.sums, format="csr")
        totals = _normal_totals(joined, chance) if self.normal else _redrawn_totals(joined, chance)
        return _joined([self._by_run(np.split(some, edges, 1)) for some in totals])

    def permutation_p(self, chance: np.random.Generator) -> dict[str, float]:
        """Two-sided, of two runs whose results are swapped in each group with a chance of one half."""
        first, second = (each.sum(0) for each in self.sums)
        gaps = self.sums[1] - self.sums[0]
        gaps.eliminate_zeros()
        gaps = gaps[np.diff(gaps.indptr) > 0]
        exact = gaps.shape[0] <= np.log2(MOST_RESAMPLES)
        swaps = _every_swap(gaps) if exact else (_normal_swaps if self.normal else _drawn_swaps)(gaps, chance)
        null = _joined([self._by_run([first + moved, second - moved]) for moved in swaps])
        p_values = {}
        for name, (a, b) in self.observed().items():
            as_far = abs(null[name][:, 1] - null[name][:, 0]) >= abs(b - a) - _TIE
            p_values[name] = float(as_far.mean() if exact else (as_far.sum() + 1) / (len(as_far) + 1))
        return p_values

    def _by_run(self, totals: Sequence[Floats]) -> Values:
        rates = [self.rates(each) for each in totals]
        return {name: np.stack([each[name] for each in rates], 1) for name in rates[0]}


class Verdict(NamedTuple):
    low: float
    high: float
    p_value: float


def percentile_interval(differences: Floats) -> tuple[float, float]:
    low, high = np.quantile(differences, [(1 - LEVEL) / 2, (1 + LEVEL) / 2]).tolist()
    return low, high


def mcnemar_p(first: NDArray[np.bool_], second: NDArray[np.bool_]) -> float:
    """The exact test, of which examples each of two systems got right."""
    only_first, differing = int((first & ~second).sum()), int((first != second).sum())
    return min(1.0, 2 * float(bdtr(min(only_first, differing - only_first), differing, 0.5))) if differing else 1.0


def over_seeds(observed: Floats, resampled: Floats, size_a: int, chance: np.random.Generator) -> Verdict:
    """Of the mean of the later runs less that of the first `size_a`, with seeds and examples both left to chance.

    The percentiles of so few seeds would reject far too often. So the two resamplings only give the variance, and
    the interval is Student's, with Satterthwaite's degrees of freedom.
    """
    sides = slice(size_a), slice(size_a, None)
    difference = observed[sides[1]].mean() - observed[sides[0]].mean()
    of_examples = (resampled[:, sides[1]].mean(1) - resampled[:, sides[0]].mean(1)).var()
    of_seeds, counted_twice, uncertainty = 0.0, 0.0, 0.0
    for side in sides:
        if (seeds := len(observed[side])) > 1:
            # Drawing one seed fewer than there are makes the variance unbiased.
            variance = chance.choice(observed[side], (MOST_RESAMPLES, seeds - 1)).mean(1).var()
            # A seed's luck on single examples shows in both resamplings.
            counted_twice += (resampled[:, side] - observed[side]).var(1, ddof=1).mean() / seeds
            of_seeds, uncertainty = of_seeds + variance, uncertainty + variance**2 / (seeds - 1)
    excess = max(0.0, of_seeds - counted_twice)
    if (variance := of_examples + excess) < _TIE**2:
        return Verdict(difference, difference, float(abs(difference) < _TIE))
    freedom = variance**2 / (uncertainty * excess / of_seeds) if excess else np.inf
    half = stdtrit(freedom, (1 + LEVEL) / 2) * variance**0.5
    return Verdict(difference - half, difference + half, 2 * stdtr(freedom, -abs(difference) / variance**0.5))


def holm(p_values: Sequence[float]) -> list[float]:
    order, adjusted = np.argsort(p_values), np.empty(len(p_values))
    adjusted[order] = np.maximum.accumulate(np.sort(p_values) * np.arange(len(p_values), 0, -1)).clip(max=1)
    return [float(each) for each in adjusted]


def _joined(parts: Sequence[Values]) -> Values:
    return {name: np.concatenate([each[name] for each in parts]) for name in parts[0]}


def _kinds(groups: sparse.csr_array) -> tuple[sparse.csr_array, Counts, int]:
    """The common kinds of row, then every other row; how many there are of each common kind; and of the others."""
    groups.sort_indices()
    marks = groups @ np.random.default_rng(0).random(groups.shape[1])
    _, firsts, kind_of, counts = np.unique(marks, return_index=True, return_inverse=True, return_counts=True)
    common = counts >= _DRAWS_A_COUNT
    rare = np.flatnonzero(~common[kind_of])
    return groups[np.concatenate([firsts[common], rare])], counts[common], len(rare)


def _weighed(kinds: sparse.csr_array, counts: Counts, draw: Callable[[int], Floats]) -> Iterator[Floats]:
    """Totals for as many resamples as there is time for. `draw` gives so many rows of weights for the kinds."""
    cost = kinds.shape[0] + (_DRAWS_A_COUNT - 1) * len(counts) + kinds.shape[1]
    resamples = min(MOST_RESAMPLES, max(LEAST_RESAMPLES, _DRAWS_IN_ALL // cost))
    matrix = kinds.toarray() if kinds.shape[0] * kinds.shape[1] < min(_MOST_DENSE_CELLS, 20 * kinds.nnz) else kinds
    at_once = max(1, _DRAWS_AT_ONCE // cost)
    for start in range(0, resamples, at_once):
        yield draw(min(at_once, resamples - start)) @ matrix


def _redrawn_totals(groups: sparse.csr_array, chance: np.random.Generator) -> Iterator[Floats]:
    kinds, counts, rare = _kinds(groups)
    shares = np.append(counts, rare) / groups.shape[0]

    def draw(size: int) -> Floats:
        weights = np.zeros((size, kinds.shape[0]))
        drawn = chance.multinomial(groups.shape[0], shares if rare else shares[:-1], size)
        weights[:, : len(counts)] = drawn[:, : len(counts)]
        for row, among_rare in zip(weights, drawn[:, -1], strict=True) if rare else ():
            row[len(counts) :] = np.bincount(chance.integers(rare, size=among_rare), minlength=rare)
        return weights

    return _weighed(kinds, counts, draw)


def _drawn_swaps(gaps: sparse.csr_array, chance: np.random.Generator) -> Iterator[Floats]:
    kinds, counts, rare = _kinds(gaps)

    def draw(size: int) -> Floats:
        swapped = chance.binomial(counts, 0.5, (size, len(counts))), chance.integers(2, size=(size, rare), dtype=bool)
        return np.hstack(swapped, dtype=np.float64)

    return _weighed(kinds, counts, draw)


def _every_swap(gaps: sparse.csr_array) -> Iterator[Floats]:
    swaps = np.arange(2 ** gaps.shape[0])[:, None] >> np.arange(gaps.shape[0]) & 1
    for some in np.array_split(swaps, min(len(swaps), 1 + len(swaps) * gaps.shape[1] // _DRAWS_AT_ONCE)):
        yield some @ gaps


def _normal_totals(groups: sparse.csr_array, chance: np.random.Generator) -> Iterator[Floats]:
    values = groups.toarray()
    centred = values - values.mean(0)
    yield chance.multivariate_normal(values.sum(0), centred.T @ centred, MOST_RESAMPLES)


def _normal_swaps(gaps: sparse.csr_array, chance: np.random.Generator) -> Iterator[Floats]:
    values = gaps.toarray()
    yield chance.multivariate_normal(values.sum(0) / 2, values.T @ values / 4, MOST_RESAMPLES)
