"""The intervals of `perturb --screen` against whole grids. benchmarks.screening does the same more often."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from tests.support.screening import Whole, by_default, coverage, simulated, students_width
from workers.winograd.screening import reach_given_stop

# The margins of the demo's eight grids, from a DistilBERT that is very sure of most answers.
DEMO = json.loads((Path(__file__).parent / "support" / "demo_grids.json").read_text())


@pytest.mark.parametrize("problem", DEMO)
def test_intervals_cover_each_of_the_demos_grids(problem):
    margins, own = np.array(DEMO[problem]["margins"], np.float32), tuple(DEMO[problem]["own"])
    assert min(coverage([Whole(margins, float(margins[own]), own)] * 250, np.random.default_rng(0))[:2]) >= 0.9


@pytest.mark.parametrize(
    ("size", "margin", "name_sd", "pair_sd", "original_offset"),
    [
        *((63, margin, *spreads, 0) for margin in (0, 5, 10) for spreads in ((1, 1), (2, 2))),
        (63, 10, 1, 2, 0),
        (63, 10, 2, 1, 0),
        (63, -10, 2, 2, 3),
        (12, 10, 2, 2, -7),
        (12, 4, 1, 1, -2),
        (6, 7, 1.5, 1.5, 0),
    ],
)
def test_intervals_cover_simulated_grids(size, margin, name_sd, pair_sd, original_offset):
    rng = np.random.default_rng(0)
    wholes = [simulated(rng, size, margin, name_sd, pair_sd, original_offset) for _ in range(150)]
    assert min(coverage(wholes, rng)[:2]) >= 0.9


def test_sensitive_grids_that_a_sample_leaves_unexpanded_are_covered():
    """Their score_diff is near -0.13, so only samples that err towards 0 stop."""
    rng = np.random.default_rng(0)
    wholes = (simulated(rng, 63, 2.5, 1, 2) for _ in range(100))
    whole = min(wholes, key=lambda whole: abs(whole.score_diff + 0.13))
    stopped = [sample for _ in range(1500) if (sample := by_default(whole.sample(rng)))]
    low, high = np.array([sample.interval() for sample in stopped]).T
    assert len(stopped) > 30 and np.mean((low <= whole.score_diff) & (whole.score_diff <= high)) >= 0.9


def test_a_stretched_side_is_the_bound_of_a_truncated_normal():
    bound = reach_given_stop(stats.norm.ppf(0.975), 2)
    assert stats.truncnorm.cdf(-bound, -np.inf, 2 - bound) == pytest.approx(0.025, abs=1e-4)
    assert reach_given_stop(3, np.inf) == pytest.approx(3)


@pytest.mark.parametrize("size", [12, 63])
@pytest.mark.parametrize(("name_sd", "pair_sd"), [(0.01, 0.001), (0.5, 0.05), (1, 1), (2, 2)])
def test_an_unsure_models_intervals_stay_near_students(size, name_sd, pair_sd):
    rng = np.random.default_rng(0)
    samples = [simulated(rng, size, 0, name_sd, pair_sd).sample(rng) for _ in range(10)]
    samples += filter(None, list(map(by_default, samples)))
    assert all(1 <= np.ptp(sample.interval()) / students_width(sample) < 2 for sample in samples)


@pytest.mark.parametrize("margin", [-200, -8, 8, 200])
def test_intervals_hold_the_estimate_and_only_possible_scores(margin):
    rng = np.random.default_rng(0)
    for spread in (0, 3, 3, 3, 3, 50):
        sample = simulated(rng, 12, margin, spread, spread).sample(rng)
        low, high = sample.interval()
        assert sample.original_score + low >= -1e-15 and sample.original_score + high <= 1 + 1e-15
        assert low <= sample.changes.mean() <= high
        assert sample.interval() == (low, high)
