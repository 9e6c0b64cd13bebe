"""Simulated runs of two systems, and what `compare`'s statistics conclude from them."""

from collections import defaultdict
from itertools import combinations_with_replacement, product

import numpy as np
from scipy.special import expit, ndtri

from tracker.analysis.paired import measures
from tracker.analysis.paired.grouping import Groups
from tracker.analysis.paired.measures import Outcomes
from tracker.analysis.paired.resampling import ALPHA, of_two_runs, over_seeds

MOST_SEEDS = 5
SIZES = [sizes for sizes in combinations_with_replacement(range(1, MOST_SEEDS + 1), 2) if sizes != (1, 1)]
SIZES_OF_SEVERAL = list(product(range(2, MOST_SEEDS + 1), repeat=2))
_PAIRS = [(str(label), str(prediction)) for label in range(4) for prediction in range(4)]


def tallies_of(margins, groups, rng, family):
    """`margins` is as (run, row), and positive where the run is right. A family is binary, classes or pictures."""
    if family == "pictures":
        return [measures.means([{"mse": expit(-own) ** 2} for own in margins], groups)]
    count = 2 if family == "binary" else 4
    labels = rng.permutation(len(groups)) % count
    predictions = np.where(margins > 0, labels, (labels + rng.integers(1, count, len(groups))) % count)
    scores = expit(margins * (2 * labels - 1))
    pairs = [pair for pair in _PAIRS if int(max(pair)) < count]
    runs = [Outcomes(pairs, labels * count + own, score) for own, score in zip(predictions, scores, strict=True)]
    return measures.tallies(runs, groups, None)


def seed_rejections(rng, trials, sizes, spreads, rows=300, luck=0.3, quirks=0.1, gain=0.0, family="binary"):
    """Return the share of trials with p < 0.05, by metric and then by the two numbers of seeds.

    A seed's true accuracy is normal around 0.75, or `gain` more on side b, with its side's deviation in `spreads`.
    Of the variance of a row's difficulty, the share `luck` is the seed's own, and `quirks` the side's.
    """
    rejected = defaultdict(lambda: dict.fromkeys(sizes, 0.0))
    for _ in range(trials):
        accuracies = rng.normal([[0.75], [0.75 + gain]], np.array(spreads)[:, None], (2, MOST_SEEDS))
        shares = {(1, 1): 1 - luck - quirks, (2, 1): quirks, (2, MOST_SEEDS): luck}
        difficulty = sum(rng.normal(0, share**0.5, (*shape, rows)) for shape, share in shares.items())
        margins = (ndtri(accuracies.clip(0.01, 0.99))[..., None] - difficulty).reshape(-1, rows)
        for tally in tallies_of(margins, np.arange(rows), rng, family):
            resampled = tally.bootstrap(rng)
            for (name, observed), (size_a, size_b) in product(tally.observed().items(), sizes):
                runs = [*range(size_a), *range(MOST_SEEDS, MOST_SEEDS + size_b)]
                low, high, p_value = over_seeds(observed[runs], resampled[name][:, runs], size_a, rows)
                assert (p_value < ALPHA) == (not low <= 0 <= high)
                rejected[name][size_a, size_b] += (p_value < ALPHA) / trials
    return dict(rejected)


def group_errors(rng, trials, group_sizes, gain=0.0, luck=0.3):
    """Return how often two runs' interval misses their true difference in accuracy, and how often p < 0.05.

    Of the variance of a row's difficulty, the share `luck` is a run's fortune with the whole group.
    """
    groups = Groups(np.arange(len(group_sizes)).repeat(group_sizes), "")
    missed = rejected = 0
    for _ in range(trials):
        by_group = rng.normal(0, luck**0.5, (2, groups.count)) + rng.normal(0, 0.2**0.5, groups.count)
        difficulty = by_group[:, groups.numbers] + rng.normal(0, (0.8 - luck) ** 0.5, (2, len(groups.numbers)))
        right = ndtri([[0.75], [0.75 + gain]]) > difficulty
        tally = measures.means([{"accuracy": own * 1.0} for own in right], groups.numbers)
        differences, p_value = np.diff(tally.bootstrap(rng)["accuracy"])[:, 0], tally.permutation_p(rng)["accuracy"]
        low, high, p_value = of_two_runs(differences, p_value, groups.effective)
        assert (p_value < ALPHA) == (not low <= 0 <= high)
        missed, rejected = missed + (not low <= gain <= high), rejected + (p_value < ALPHA)
    return missed / trials, rejected / trials
