"""The mining threshold, its interval and the test against chance, where rows are not independent."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit

from tracker.analysis.entailment import measures
from tracker.analysis.entailment.measures import Scored


def simulated(rng, patterns, pairs_a_pattern=1, spread=0.0, repeats=1):
    """About a fifth is positive. A pattern shifts its pairs' scores and, unknown to the model, their odds."""
    sizes = np.ceil(rng.exponential(pairs_a_pattern, patterns)).astype(int) if pairs_a_pattern > 1 else 1
    groups = np.repeat(np.arange(patterns), sizes)
    scores = rng.normal(0, 2, len(groups)) + rng.normal(0, spread, patterns)[groups]
    labels = rng.random(len(groups)) < expit(1.2 * scores - 1.9 + rng.normal(0, spread, patterns)[groups])
    families = np.repeat(np.arange(len(groups)), rng.geometric(1 / repeats, len(groups)))
    return Scored(labels[families], scores[families], families, groups[families])


def test_independent_rows_get_clopper_and_pearsons_bound():
    dev = simulated(np.random.default_rng(0), 600)
    tests = {cut: (int(dev.labels[dev.scores >= cut].sum()), int((dev.scores >= cut).sum())) for cut in dev.scores}
    expected = min(cut for cut, (true, count) in tests.items() if stats.binom.sf(true - 1, count, 0.8) <= 0.1)
    assert measures.threshold_for_precision(Scored(dev.labels, dev.scores), 0.8) == expected
    interval = stats.binomtest(*tests[expected]).proportion_ci()
    assert measures.precision_interval(dev, expected) == pytest.approx(interval)


def test_repeating_every_pair_adds_no_evidence():
    once = simulated(np.random.default_rng(1), 300)
    repeated = Scored(*(np.tile(column, 5) for column in (once.labels, once.scores, once.families)))
    assert measures.threshold_for_precision(repeated, 0.7) == measures.threshold_for_precision(once, 0.7) is not None
    assert measures.precision_interval(repeated, 1) == pytest.approx(measures.precision_interval(once, 1))
    plain = stats.mannwhitneyu(once.scores[once.labels], once.scores[~once.labels], alternative="greater")
    assert measures.p_above_chance(repeated) == pytest.approx(plain.pvalue, rel=1e-9, abs=0)


def test_a_few_right_answers_support_no_high_target():
    """n right out of n have the 90% bound 0.1 ** (1 / n), which passes 0.8 at 11."""
    ten, eleven = (Scored(np.ones(count, bool), np.arange(count, dtype=float)) for count in (10, 11))
    assert measures.highest_supported_precision(ten) == pytest.approx(0.1**0.1)
    assert [measures.threshold_for_precision(dev, 0.8) for dev in (ten, eleven)] == [None, 0]


@pytest.mark.parametrize(
    ("patterns", "pairs_a_pattern", "spread", "repeats"), [(150, 1, 0, 1), (270, 1, 0, 3), (15, 55, 1, 1.3)]
)
def test_a_threshold_for_80_percent_seldom_gives_less(patterns, pairs_a_pattern, spread, repeats):
    rng = np.random.default_rng(0)
    pool = simulated(rng, 200_000 // pairs_a_pattern, pairs_a_pattern, spread)
    devs = (simulated(rng, patterns, pairs_a_pattern, spread, repeats) for _ in range(200))
    thresholds = [measures.threshold_for_precision(dev, 0.8) for dev in devs]
    precisions = np.array([pool.labels[pool.scores >= cut].mean() for cut in thresholds if cut is not None])
    assert len(precisions) > 60
    assert (precisions < 0.8).sum() <= 0.14 * 200 and (precisions < 0.7).sum() <= 0.02 * 200


def test_the_interval_covers_where_a_patterns_pairs_go_together():
    rng = np.random.default_rng(0)
    pool = simulated(rng, 5000, 55, 1)
    true = pool.labels[pool.scores >= 1].mean()
    intervals = [measures.precision_interval(simulated(rng, 40, 55, 1, 1.3), 1) for _ in range(200)]
    assert np.mean([low <= true <= high for low, high in intervals]) >= 0.91
