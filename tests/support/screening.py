"""Screening grids whose every margin is known, so that an interval can be held against the truth."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import stats
from scipy.special import expit

from tracker.jobs.perturb import SENSITIVE, screening_rounds
from workers.winograd.grids import Grid, balanced_pairs


class Whole(NamedTuple):
    # As (correct name, wrong name).
    margins: np.ndarray
    original_margin: float
    # The original pair's places, if both of its names are in the pool.
    own: tuple[int, int] | None = None

    @property
    def others(self):
        others = ~np.eye(len(self.margins), dtype=bool)
        if self.own:
            others[self.own] = False
        return others

    @property
    def score_diff(self):
        return expit(self.margins[self.others].astype(float)).mean() - expit(self.original_margin)

    def sample(self, rng):
        size = len(self.margins)
        pairs = balanced_pairs(size, screening_rounds(size), self.own, rng)
        return Grid(size, *pairs, self.margins[pairs], self.original_margin, self.others.sum(), False)


def simulated(rng, size, margin, name_sd, pair_sd, original_offset=0.0):
    """A margin, plus normal effects of each name and pair. Half the time a name's two roles have opposite effects."""
    as_correct, unrelated = rng.normal(0, name_sd, (2, size))
    as_wrong = -as_correct if rng.random() < 0.5 else unrelated
    margins = rng.normal(margin + as_correct[:, None] + as_wrong, pair_sd).astype(np.float32)
    margins[0, 1] = margin + original_offset
    return Whole(margins, float(margins[0, 1]), (0, 1))


class Coverage(NamedTuple):
    # With --expand-above 1. By default it is no lower, since a whole grid cannot miss.
    unexpanded: float
    # By default, among the grids that stay estimates; and how many those are.
    if_stopped: float
    stopped: int


def by_default(sample):
    """The sample as the default --expand-above leaves it, or None if its grid is then scored whole."""
    return replace(sample, expand_above=SENSITIVE) if abs(sample.changes.mean()) < SENSITIVE else None


def coverage(wholes, rng):
    """Screen each grid once."""
    covered, if_stopped = [], []
    for whole in wholes:
        sample, truth = whole.sample(rng), whole.score_diff
        low, high = sample.interval()
        covered.append(low <= truth <= high)
        if stopped := by_default(sample):
            # Stopping only widens an interval.
            low, high = (low, high) if covered[-1] else stopped.interval()
            if_stopped.append(low <= truth <= high)
    return Coverage(np.mean(covered), np.mean(if_stopped) if if_stopped else 1.0, len(if_stopped))


def students_width(sample):
    """The width of Student's interval on the residuals of an additive fit to the scores, written plainly."""
    names = np.eye(sample.size)
    design, count = np.hstack([names[sample.correct], names[sample.wrong]]), len(sample.scores)
    effects, _, rank, _ = np.linalg.lstsq(design, sample.scores, rcond=1e-8)
    variance = ((sample.scores - design @ effects) ** 2).sum() / (count - rank)
    return 2 * stats.t.ppf(0.975, count - rank) * np.sqrt(variance / count * (1 - count / sample.population))
