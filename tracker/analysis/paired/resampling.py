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
from scipy.special import bdtr, chdtri, ndtr, ndtri, stdtr, stdtrit

Floats = NDArray[np.float64]
Counts = NDArray[np.int64]
# By metric.
Values = dict[str, Floats]

ALPHA = 0.05
# With fewer effective groups, intervals of skewed or unequal groups cover too seldom.
LEAST_GROUPS = 10
# With fewer, swapping groups cannot give a p-value under 0.05, whatever the runs' results.
LEAST_GROUPS_TO_SWAP = 6
MOST_RESAMPLES, LEAST_RESAMPLES = 9999, 999
# Degrees of freedom go by each variance's upper bound at this confidence.
_VARIANCE_CONFIDENCE = 0.8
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

    def bootstrap(self, rng: np.random.Generator) -> Values:
        """As (resample, run). Every run gets the same groups."""
        edges = np.cumsum([each.shape[1] for each in self.sums])[:-1]
        joined = sparse.hstack(self.sums, format="csr")
        totals = _normal_totals(joined, rng) if self.normal else _redrawn_totals(joined, rng)
        return _joined([self._by_run(np.split(some, edges, 1)) for some in totals])

    def permutation_p(self, rng: np.random.Generator) -> dict[str, float]:
        """Two-sided, of two runs whose results are swapped in each group with a chance of one half."""
        first, second = (each.sum(0) for each in self.sums)
        gaps = self.sums[1] - self.sums[0]
        gaps.eliminate_zeros()
        gaps = gaps[np.diff(gaps.indptr) > 0]
        exact = gaps.shape[0] <= np.log2(MOST_RESAMPLES)
        swaps = _every_swap(gaps) if exact else (_normal_swaps if self.normal else _drawn_swaps)(gaps, rng)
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
    """None stands for what there are too few groups to give."""

    low: float | None = None
    high: float | None = None
    p_value: float | None = None


def percentile_interval(differences: Floats, groups: float) -> tuple[float, float]:
    """Return the expanded percentile interval, whose width is that of Student's on so many effective groups.

    Plain percentiles cover about 90% with ten groups.
    """
    tail = ndtr(stdtrit(groups - 1, ALPHA / 2) * np.sqrt(groups / (groups - 1)))
    low, high = np.quantile(differences, [tail, 1 - tail]).tolist()
    return low, high


def of_two_runs(differences: Floats, p_value: float, groups: float) -> Verdict:
    """Join the interval of resampled differences and a test's p-value. Where they disagree, 0 is not ruled out.

    If only four groups differ, all one way, hardly a resample lacks them, and yet p is 0.125.
    """
    low, high = percentile_interval(differences, groups)
    if p_value >= ALPHA:
        return Verdict(min(low, 0.0), max(high, 0.0), p_value)
    if low <= _TIE and high >= -_TIE:
        # The p-value at which the interval would just reach 0.
        tail = min((differences <= _TIE).mean(), (differences >= -_TIE).mean(), 0.5)
        own = 2 * stdtr(groups - 1, ndtri(tail) * np.sqrt((groups - 1) / groups))
        return Verdict(min(low, 0.0), max(high, 0.0), max(ALPHA, float(own)))
    return Verdict(low, high, p_value)


def mcnemar_p(first: NDArray[np.bool_], second: NDArray[np.bool_]) -> float:
    """The exact test, of which examples each of two systems got right."""
    only_first, differing = int((first & ~second).sum()), int((first != second).sum())
    return min(1.0, 2 * float(bdtr(min(only_first, differing - only_first), differing, 0.5))) if differing else 1.0


def over_seeds(observed: Floats, resampled: Floats, size_a: int, groups: float) -> Verdict:
    """Test the mean of the later runs less that of the first `size_a`, with seeds and examples both left to chance.

    It is Welch's test, on the variance between each side's seeds and that of the resampled examples. A side of one
    run is taken to vary between seeds as the other does.
    """
    size_b = len(observed) - size_a
    contrast = np.repeat([-1 / size_a, 1 / size_b], [size_a, size_b])
    difference = float(observed[size_a:].mean() - observed[:size_a].mean())
    covariance = np.cov(resampled.T) * groups / (groups - 1)
    of_examples = max(0.0, contrast @ covariance @ contrast)
    parts, counted_twice = [], 0.0
    for side, seeds, others in ((slice(size_a), size_a, size_b), (slice(size_a, None), size_b, size_a)):
        if seeds > 1:
            weight, own = 1 / seeds + (1 if others == 1 else 0), covariance[side, side]
            parts.append((weight * observed[side].var(ddof=1), seeds - 1.0))
            # A seed's luck on single examples shows both between the seeds and in the resampled examples.
            counted_twice += weight * (own.trace() - own.sum() / seeds) / (seeds - 1)
    parts.append((max(0.0, of_examples - counted_twice), groups - 1))
    # Seeds that happen to agree must not make the result surer than the examples alone would.
    half, p_value = map(max, _student(difference, parts), _student(difference, [(of_examples, groups - 1)]))
    return Verdict(difference - half, difference + half, p_value)


def _student(difference: float, parts: Sequence[tuple[float, float]]) -> tuple[float, float]:
    """Return the interval's half-width and the p-value, given independent variances and their degrees of freedom."""
    variances, freedoms = np.array(parts).T
    if (error := np.sqrt(variances.sum())) < _TIE:
        return 0.0, float(abs(difference) < _TIE)
    # Satterthwaite's formula trusts each variance. One from two seeds is often far too small, and then gets no say
    # just when it matters, so that equal systems are rejected 13% of the time. Their upper bounds stand in for them.
    bounds = variances * freedoms / chdtri(freedoms, _VARIANCE_CONFIDENCE)
    freedom = bounds.sum() ** 2 / (bounds**2 / freedoms).sum()
    return float(stdtrit(freedom, 1 - ALPHA / 2) * error), float(2 * stdtr(freedom, -abs(difference) / error))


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


def _redrawn_totals(groups: sparse.csr_array, rng: np.random.Generator) -> Iterator[Floats]:
    kinds, counts, rare = _kinds(groups)
    shares = np.append(counts, rare) / groups.shape[0]

    def draw(size: int) -> Floats:
        weights = np.zeros((size, kinds.shape[0]))
        drawn = rng.multinomial(groups.shape[0], shares if rare else shares[:-1], size)
        weights[:, : len(counts)] = drawn[:, : len(counts)]
        for row, among_rare in zip(weights, drawn[:, -1], strict=True) if rare else ():
            row[len(counts) :] = np.bincount(rng.integers(rare, size=among_rare), minlength=rare)
        return weights

    return _weighed(kinds, counts, draw)


def _drawn_swaps(gaps: sparse.csr_array, rng: np.random.Generator) -> Iterator[Floats]:
    kinds, counts, rare = _kinds(gaps)

    def draw(size: int) -> Floats:
        swapped = rng.binomial(counts, 0.5, (size, len(counts))), rng.integers(2, size=(size, rare), dtype=bool)
        return np.hstack(swapped, dtype=np.float64)

    return _weighed(kinds, counts, draw)


def _every_swap(gaps: sparse.csr_array) -> Iterator[Floats]:
    swaps = np.arange(2 ** gaps.shape[0])[:, None] >> np.arange(gaps.shape[0]) & 1
    for some in np.array_split(swaps, min(len(swaps), 1 + len(swaps) * gaps.shape[1] // _DRAWS_AT_ONCE)):
        yield some @ gaps


def _normal_totals(groups: sparse.csr_array, rng: np.random.Generator) -> Iterator[Floats]:
    values = groups.toarray()
    centred = values - values.mean(0)
    yield rng.multivariate_normal(values.sum(0), centred.T @ centred, MOST_RESAMPLES)


def _normal_swaps(gaps: sparse.csr_array, rng: np.random.Generator) -> Iterator[Floats]:
    values = gaps.toarray()
    yield rng.multivariate_normal(values.sum(0) / 2, values.T @ values / 4, MOST_RESAMPLES)
