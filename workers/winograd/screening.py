"""What a balanced sample of name pairs says of the whole grid's mean score."""

from typing import NamedTuple, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy.special import expit, ndtr, ndtri, softmax, stdtrit

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]

_LOW, _HIGH = 0.025, 0.975
# So many that both ends fall on a draw.
_COMPLETIONS = 199
# The prior: the variance of names' effects over that of pairs' own is any of these, with equal probability.
_VARIANCE_RATIOS = np.geomspace(1e-2, 1e6, 80)
_CELLS_AT_ONCE = 1 << 16
# Exactly, a side grows without end as the estimate nears the threshold. Growing it further than this matters only for
# grids that fewer than one sample in 200 leaves unexpanded.
_STRETCHES = np.linspace(1, 1.75, 76)


def mean_score_interval(
    size: int, correct: Indices, wrong: Indices, margins: NDArray[np.float32], population: int
) -> tuple[float, float]:
    """Return a 95% interval for the mean score of all `population` pairs of `size` names.

    It spans two intervals. Student's assumes no shape for the grid, but sees only the scores that were drawn. A
    confident model's mean is set by a few weak pairs, which most samples lack. Its margins foretell those, so the
    other interval is that of whole grids which are simulated from the sample's margins.
    """
    values = margins.astype(np.float64)
    scores, unscored_share = expit(values), 1 - len(values) / population
    mean = float(scores.mean())
    if not np.ptp(values):
        return mean, mean
    design = _Design.of(size, correct, wrong)
    # Each name's own effects cancel in a balanced sample, so the residuals are the error.
    residual, freedom = design.fit(scores)[1], len(scores) - np.count_nonzero(design.eigenvalues) - 1
    half = stdtrit(freedom, _HIGH) * np.sqrt(residual / freedom / len(scores) * unscored_share)
    # Always the same draws, so that a sample has one interval.
    completed = mean + unscored_share * (_unscored_means(design, values, np.random.default_rng(0)) - mean)
    low, high = np.quantile(completed, [_LOW, _HIGH], method="weibull")
    return float(min(low, mean - half)), float(max(high, mean + half))


def reach_given_stop(reach: float, room: float) -> float:
    """Stretch one side of an interval, given that the estimate stopped `room` short of the threshold on that side.

    A grid just past the threshold stays an estimate only when its sample falls short, so such estimates are biased.
    This is the bound of a normal mean from a draw that is truncated at the threshold.
    """
    if reach <= 0:
        return 0.0
    errors = ndtri(_HIGH) * _STRETCHES
    tails = ndtr(-errors) / ndtr(room / reach * errors[0] - errors)
    return reach * float(np.interp(-_LOW, -tails, _STRETCHES))


class _Design(NamedTuple):
    """The additive model of a sample: a mean, an effect of the correct name, one of the wrong name, and a residual."""

    size: int
    # For each pair, the places of its two effects among all 2 * size.
    columns: Indices
    # Of the normal equations. An eigenvalue is 0 where the sample says nothing of that contrast of effects.
    eigenvalues: Floats
    eigenvectors: Floats

    @classmethod
    def of(cls, size: int, correct: Indices, wrong: Indices) -> Self:
        columns, normal = np.stack([correct, size + wrong]), np.zeros((2 * size, 2 * size))
        np.add.at(normal, (columns[:, None], columns[None]), 1)
        counts = normal.diagonal()
        eigenvalues, eigenvectors = np.linalg.eigh(normal - np.outer(counts, counts) / len(correct))
        return cls(size, columns, np.where(eigenvalues > 1e-8, eigenvalues, 0), eigenvectors)

    def fit(self, values: Floats) -> tuple[Floats, float]:
        """Return the least-squares effects along the eigenvectors, and the residual sum of squares."""
        centred = values - values.mean()
        sums = np.bincount(self.columns.ravel(), np.tile(centred, 2)) @ self.eigenvectors
        contrasts = np.divide(sums, self.eigenvalues, out=np.zeros_like(sums), where=self.eigenvalues > 0)
        residuals = centred - (self.eigenvectors @ contrasts)[self.columns].sum(0)
        return contrasts, float(residuals @ residuals)

    def posterior(self, values: Floats, rng: np.random.Generator) -> tuple[Floats, Floats, Floats]:
        """Draw the mean with each correct name's effect, each wrong name's effect, and the residuals' deviation.

        Effects and residuals are taken to be normal. Fixed effects would not do: from three pairs a name they
        come out more spread than they are, which overstates the tails.
        """
        contrasts, residual = self.fit(values)
        inflation = 1 + _VARIANCE_RATIOS[:, None] * self.eigenvalues
        squares = residual + (self.eigenvalues * contrasts**2 / inflation).sum(1)
        log_likelihood = -(np.log(inflation).sum(1) + (len(values) - 1) * np.log(squares)) / 2
        drawn = rng.choice(len(_VARIANCE_RATIOS), _COMPLETIONS, p=softmax(log_likelihood))
        deviation = np.sqrt(squares[drawn] / rng.chisquare(len(values) - 1, _COMPLETIONS))[:, None]
        errors = deviation * np.sqrt(_VARIANCE_RATIOS[drawn, None] / inflation[drawn])
        effects = rng.normal(contrasts * (1 - 1 / inflation[drawn]), errors) @ self.eigenvectors.T
        as_correct, as_wrong = (role - role.mean(1, keepdims=True) for role in np.split(effects, 2, 1))
        return as_correct + rng.normal(values.mean(), deviation / np.sqrt(len(values))), as_wrong, deviation


def _unscored_means(design: _Design, margins: Floats, rng: np.random.Generator) -> Floats:
    """Draw the mean score of the pairs that the sample lacks."""
    if margins.mean() > 0:
        # float32 can tell scores near 0 apart, but not those near 1.
        return 1 - _unscored_means(design, -margins, rng)
    size = design.size
    as_correct, as_wrong, deviation = (part.astype(np.float32) for part in design.posterior(margins, rng))
    unscored = ~np.eye(size, dtype=bool).ravel()
    unscored[design.columns[0] * size + design.columns[1] - size] = False
    # Drawing every residual anew would take longer than all the rest, so completions are windows on one series.
    series = rng.standard_normal(size * (size + _COMPLETIONS * 8), np.float32)
    residuals = sliding_window_view(series, size**2)[:: size * 8][:_COMPLETIONS]
    means, at_once = np.empty(_COMPLETIONS), max(1, _CELLS_AT_ONCE // size**2)
    for start in range(0, _COMPLETIONS, at_once):
        some = slice(start, start + at_once)
        grids = (as_correct[some, :, None] + as_wrong[some, None]).reshape(-1, size**2)
        # scipy's expit is several times slower.
        with np.errstate(over="ignore"):
            scores = 1 / (1 + np.exp(-grids - deviation[some] * residuals[some]))
        means[some] = (scores * unscored).sum(1) / unscored.sum()
    return means
