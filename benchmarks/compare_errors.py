"""How often `compare` rejects simulated equal systems, how often it finds a real gain, and what few groups do."""

import argparse

import numpy as np

from tests.support.simulated_runs import SIZES, SIZES_OF_SEVERAL, group_errors, seed_rejections
from tracker.analysis.paired import resampling
from tracker.analysis.paired.grouping import Groups

# With 300 rows, the examples alone give two runs' difference in accuracy a deviation of about 0.03.
EQUAL_SYSTEMS = {
    "seeds dominate": {"spreads": (0.07, 0.07), "luck": 0.05, "quirks": 0.02},
    "spreads of 4 to 1": {"spreads": (0.06, 0.015), "luck": 0.05, "quirks": 0.02},
    "seeds and examples alike": {"spreads": (0.025, 0.025)},
    "only one side varies": {"spreads": (0.06, 0.0)},
    "examples dominate": {"spreads": (0.0, 0.0)},
}


def equal_systems(rng, trials):
    for title, setting in EQUAL_SYSTEMS.items():
        sizes = SIZES if len(set(setting["spreads"])) == 1 else SIZES_OF_SEVERAL
        # Binary labels have five metrics, and so take the longest.
        for family, count in (("pictures", trials), ("classes", trials), ("binary", trials // 2)):
            for metric, rates in seed_rejections(rng, count, sizes, family=family, **setting).items():
                worst = max(rates, key=rates.get)
                print(f"{title}, {family}, {metric}: {min(rates.values()):.1%} to {rates[worst]:.1%}, at {worst}")


def power(rng, trials):
    for gain in (0.03, 0.05, 0.1):
        found = seed_rejections(rng, trials, SIZES, (0.01, 0.01), 2000, gain=gain, family="classes")["accuracy"]
        rates = ", ".join(f"{size_a} v {size_b} {rate:.0%}" for (size_a, size_b), rate in found.items())
        print(f"a gain of {gain} on 2,000 rows, with seeds' deviation 0.01, is found: {rates}")


def few_groups(rng, trials):
    """`compare` itself gives no interval under LEAST_GROUPS."""
    shapes = {f"{count} equal groups": [20] * count for count in (2, 3, 5, 7, 10, 15, 30)}
    shapes |= {f"{count} groups of Zipf's sizes": 200 // np.arange(1, count + 1) for count in (10, 40, 100)}
    shapes |= {f"{count} huge groups and 200 rows": [200] * count + [1] * 200 for count in (1, 4, 9)}
    for title, sizes in shapes.items():
        effective = Groups(np.arange(len(sizes)).repeat(sizes), "").effective
        rejected, missed = group_errors(rng, trials, sizes)[1], group_errors(rng, trials, sizes, gain=0.2)[0]
        print(f"{title}, {effective:.1f} effective: {rejected:.1%} rejected; {1 - missed:.1%} cover a gain of 0.2")


def main():
    parts = {part.__name__: part for part in (equal_systems, power, few_groups)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--only", choices=parts)
    options = parser.parse_args()
    for name in [options.only] if options.only else parts:
        # Seeds take only a variance from the resamples, and two runs their tails.
        resampling.MOST_RESAMPLES = 399 if name == "few_groups" else 99
        parts[name](np.random.default_rng(1), options.trials)


if __name__ == "__main__":
    main()
