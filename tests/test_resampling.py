"""The paired statistics against scipy and scikit-learn, and their error rates in simulations."""

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

from tests.support.simulated_runs import SIZES, SIZES_OF_SEVERAL, group_errors, seed_rejections
from tracker.analysis.paired import measures, resampling
from tracker.analysis.paired.measures import Outcomes
from tracker.analysis.paired.resampling import holm, mcnemar_p, of_two_runs, over_seeds, percentile_interval

REFERENCE = {
    "accuracy": lambda labels, predicted, _: metrics.accuracy_score(labels, predicted),
    "f1": lambda labels, predicted, _: metrics.f1_score(labels, predicted),
    "precision": lambda labels, predicted, _: metrics.precision_score(labels, predicted),
    "recall": lambda labels, predicted, _: metrics.recall_score(labels, predicted),
    "average_precision": lambda labels, _, scores: metrics.average_precision_score(labels, scores),
}


def binary_systems(rng, groups, size=1, skills=(1.0, 1.25), luck=0.0):
    """Rows of one group share their difficulty and, by `luck`, a system's fortune. Scores have ties."""
    labels = rng.random((groups, size)) < 0.4
    easy = rng.normal(size=(groups, 1))
    noise = [0.7 * rng.normal(size=labels.shape) + luck * rng.normal(size=easy.shape) for _ in skills]
    margins = [(skill + easy + own) * (2 * labels - 1) for skill, own in zip(skills, noise, strict=True)]
    return labels, [(1 / (1 + np.exp(-each))).round(2) for each in margins]


def tallies(labels, systems):
    def outcomes(scores):
        return Outcomes.of(*(each.ravel().astype(int).astype(str) for each in (labels, scores > 0.5)), scores.ravel())

    groups = np.arange(len(labels)).repeat(labels.shape[1])
    return list(measures.tallies([outcomes(each) for each in systems], groups, None))


def verdicts(labels, systems):
    found, rng = {}, np.random.default_rng(0)
    for tally in tallies(labels, systems):
        resampled, p_values = tally.bootstrap(rng), tally.permutation_p(rng)
        for name, observed in tally.observed().items():
            found[name] = observed, percentile_interval(np.diff(resampled[name]), len(labels)), p_values[name]
    return found


def plainly(name, labels, scores):
    """As scikit-learn has them, but for many resamples at once. The last axis is the rows."""
    right = (labels & (scores > 0.5)).sum(-1)
    if name == "average_precision":
        ranks, among_positives = (
            stats.rankdata(-each, "max", axis=-1) for each in (scores, np.where(labels, scores, -1))
        )
        return (labels * among_positives / ranks).sum(-1) / labels.sum(-1)
    if name == "accuracy":
        return (labels == (scores > 0.5)).mean(-1)
    return 2 * right / (labels.sum(-1) + (scores > 0.5).sum(-1))


@pytest.mark.parametrize("size", [1, 3])
def test_intervals_and_p_values_are_scipys(size):
    labels, systems = binary_systems(np.random.default_rng(size), 300 // size, size, luck=0.5)
    found, count, both = verdicts(labels, systems), len(labels), np.concatenate(systems)
    for name, reference in REFERENCE.items():
        expected = [reference(labels.ravel(), each.ravel() > 0.5, each.ravel()) for each in systems]
        assert found[name][0] == pytest.approx(expected, abs=1e-12)

    for name in ("accuracy", "f1", "average_precision"):

        def difference(first, second, axis, name=name):
            """Each sample numbers the groups of both systems, one after the other."""
            flat = (*first.shape[:-1], -1)
            a, b = (
                plainly(name, labels[each % count].reshape(flat), both[each].reshape(flat)) for each in (first, second)
            )
            return b - a

        samples, options = (np.arange(count), count + np.arange(count)), {"rng": 0, "vectorized": True}
        interval = stats.bootstrap(samples, difference, paired=True, method="percentile", **options)
        tested = stats.permutation_test(samples, difference, permutation_type="samples", **options)
        observed, ends, p_value = found[name]
        assert np.diff(observed)[0] == pytest.approx(tested.statistic)
        # Both sides draw 9,999 resamples, and accuracy moves in steps of a row.
        assert ends == pytest.approx(tuple(interval.confidence_interval), abs=0.15 * interval.standard_error + 1 / 300)
        assert p_value == pytest.approx(tested.pvalue, abs=0.025)


def test_few_differing_groups_are_tested_exactly():
    labels, systems = binary_systems(np.random.default_rng(0), 11, 4, (0.5, 1.5))
    right = [(labels == (each > 0.5)).sum(1) for each in systems]
    expected = stats.permutation_test(right, lambda a, b: b.sum() - a.sum(), permutation_type="samples")
    assert verdicts(labels, systems)["accuracy"][2] == pytest.approx(expected.pvalue, abs=1e-12)
    assert 0 < expected.pvalue < 0.5


def test_equal_runs_have_no_difference():
    labels, (scores, _) = binary_systems(np.random.default_rng(0), 50)
    assert {(ends, p) for _, ends, p in verdicts(labels, [scores, scores]).values()} == {((0, 0), 1)}


def test_average_precision_of_many_rows_agrees_with_resampling_them(monkeypatch):
    labels, systems = binary_systems(np.random.default_rng(0), 2500, 2, (1.0, 1.06), luck=0.3)
    observed, ends, p_value = verdicts(labels, systems)["average_precision"]
    monkeypatch.setattr(measures, "MOST_ROWS_RANKED", 0)
    found = verdicts(labels, systems)["average_precision"]
    assert found[0] == pytest.approx(observed, abs=1e-12)
    assert found[1] == pytest.approx(ends, abs=0.04 * np.ptp(ends))
    assert found[2] == pytest.approx(p_value, abs=0.02) and 0.001 < p_value < 0.9


def test_macro_and_multi_label_f1_are_scikit_learns():
    rng = np.random.default_rng(0)
    gold, predicted = rng.random((2, 200, 5)) < 0.3
    as_text = (["|".join(np.array(list("abcde"))[row]) for row in each] for each in (gold, predicted))
    micro, macro = measures.tallies([Outcomes.of(*as_text, [None] * 200)], np.arange(200), None)
    assert micro.observed()["f1"] == pytest.approx(metrics.f1_score(gold, predicted, average="micro"))
    assert micro.observed()["accuracy"] == pytest.approx(metrics.accuracy_score(gold, predicted))
    assert macro.observed()["macro_f1"] == pytest.approx(metrics.f1_score(gold, predicted, average="macro"))


@pytest.mark.parametrize(("only_first", "only_second"), [(0, 1), (3, 12), (40, 40), (700, 800), (0, 2000)])
def test_mcnemar_is_the_exact_binomial_test(only_first, only_second):
    first, second = np.repeat([[1, 0, 1, 0], [0, 1, 1, 0]], [only_first, only_second, 9, 4], 1).astype(bool)
    assert mcnemar_p(first, second) == pytest.approx(stats.binomtest(only_first, only_first + only_second).pvalue, 1e-9)


def test_holm():
    assert holm([0.01, 0.04, 0.03, 0.005, 0.9]) == pytest.approx([0.04, 0.09, 0.09, 0.025, 0.9])
    assert holm([0.6, 0.7]) == [1, 1]


def test_two_equal_systems_are_told_apart_one_time_in_twenty(monkeypatch):
    monkeypatch.setattr(resampling, "MOST_RESAMPLES", 399)
    rng, rejected = np.random.default_rng(0), []
    for _ in range(600):
        labels, systems = binary_systems(rng, 100, 8, (1.0, 1.0), luck=0.8)
        by_group = tallies(labels, systems)[0].permutation_p(rng)["f1"]
        rejected.append([by_group <= 0.05, mcnemar_p(*((labels == (each > 0.5)).ravel() for each in systems)) <= 0.05])
    by_group, by_row = np.mean(rejected, 0)
    assert 0.03 < by_group < 0.07
    # Which is why rows of one sentence are not taken as independent.
    assert by_row > 0.15


@pytest.mark.parametrize(
    ("family", "sizes", "setting"),
    [
        ("binary", [(1, 2), (1, 3), (1, 5), (2, 2), (5, 5)], {"spreads": (0.025, 0.025)}),
        ("classes", [(1, 2), (5, 1), (2, 2), (2, 5), (3, 3)], {"spreads": (0.0, 0.0)}),
        ("pictures", SIZES, {"spreads": (0.07, 0.07), "luck": 0.05, "quirks": 0.02}),
        ("pictures", SIZES_OF_SEVERAL, {"spreads": (0.06, 0.015), "luck": 0.05, "quirks": 0.02}),
    ],
)
def test_equal_systems_are_seldom_told_apart_whatever_their_numbers_of_seeds(monkeypatch, family, sizes, setting):
    """benchmarks.compare_errors crosses every family of metrics with every setting."""
    monkeypatch.setattr(resampling, "MOST_RESAMPLES", 99)
    rates = seed_rejections(np.random.default_rng(0), 600, sizes, rows=200, family=family, **setting)
    assert max(max(by_size.values()) for by_size in rates.values()) <= 0.08


def test_a_real_gain_is_found_with_few_seeds(monkeypatch):
    monkeypatch.setattr(resampling, "MOST_RESAMPLES", 99)
    sizes, rng = [(1, 3), (1, 5), (3, 3), (5, 5)], np.random.default_rng(0)
    rates = seed_rejections(rng, 60, sizes, (0.01, 0.01), rows=2000, gain=0.12, family="classes")
    assert min(rates["accuracy"].values()) > 0.9


@pytest.mark.parametrize(
    ("a", "b"), [([0.7], [0.72, 0.75, 0.71]), ([0.7, 0.73], [0.8]), ([0.7, 0.74, 0.71], [0.75, 0.76, 0.77])]
)
def test_where_examples_add_nothing_seeds_get_scipys_t_test(a, b):
    observed = np.array(a + b)
    expected = stats.ttest_ind(b, a, equal_var=len(a) != len(b))
    found = over_seeds(observed, np.tile(observed, (99, 1)), len(a), 1000)
    assert found == pytest.approx((*expected.confidence_interval(), expected.pvalue))


def test_seeds_that_agree_leave_the_uncertainty_of_the_examples():
    gains = np.random.default_rng(0).normal(0.1, 1, 40)
    tally = measures.means([{"mse": each} for each in (0 * gains, 0 * gains, gains, gains)], np.arange(40))
    found = over_seeds(tally.observed()["mse"], tally.bootstrap(np.random.default_rng(0))["mse"], 2, 40)
    assert found[:2] == pytest.approx(stats.ttest_1samp(gains, 0).confidence_interval(), abs=0.01)


@pytest.mark.parametrize("sizes", [[20] * 10, [60] * 9 + [1] * 60])
def test_the_fewest_groups_that_get_an_interval_are_enough(monkeypatch, sizes):
    monkeypatch.setattr(resampling, "MOST_RESAMPLES", 999)
    assert group_errors(np.random.default_rng(0), 400, sizes, gain=0.1)[0] < 0.09


def test_interval_of_few_groups_is_as_wide_as_students():
    gains = stats.norm.ppf(np.linspace(0.05, 0.95, 10))
    tally = measures.means([{"mse": 0 * gains}, {"mse": gains}], np.arange(10))
    found = percentile_interval(np.diff(tally.bootstrap(np.random.default_rng(0))["mse"]), 10)
    assert found == pytest.approx(stats.ttest_1samp(gains, 0).confidence_interval(), rel=0.05)


def test_where_interval_and_test_disagree_no_difference_is_claimed():
    differences = stats.norm.ppf(np.linspace(0, 1, 10001)[1:-1])
    assert of_two_runs(differences + 3, 0.125, 1e6) == pytest.approx((0, 3 + 1.96, 0.125), abs=0.01)
    assert of_two_runs(differences - 1.5, 0.01, 1e6) == pytest.approx((-3.46, 0.46, 2 * stats.norm.sf(1.5)), abs=0.005)
