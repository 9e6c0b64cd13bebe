"""Importing and comparing two runs of 250,000 targets, against a script that gives scipy the same files."""

import argparse
import sys
import time

import numpy as np

from benchmarks.harness import BIN, homes_on_both_databases, show

SCIPYS_RESAMPLES = 200


def write_runs(folder, shape, rows):
    """Words of sentences or independent rows, with 50 labels of which a few are common, or with two and a score."""
    import pandas as pd

    chance = np.random.default_rng(0)
    starts = chance.random(rows) < (1 / 15 if shape == "sentences" else 1)
    frame = pd.DataFrame({"example": starts.cumsum()})
    frame["target"] = frame.groupby("example").cumcount()
    frame["label"] = chance.integers(2, size=rows) if shape == "binary" else chance.zipf(1.3, rows) % 50
    hardness = chance.normal(size=rows)
    for name, skill in (("a", 1.5), ("b", 1.51)):
        margin = skill - hardness + 0.5 * chance.normal(size=rows)
        wrong = 1 - frame.label if shape == "binary" else chance.zipf(1.3, rows) % 50
        frame["prediction"] = np.where(margin > 0, frame.label, wrong)
        frame["score"] = (1 / (1 + np.exp(-margin * (2 * (frame.label > 0) - 1)))).round(6)
        frame.to_csv(folder / f"{name}.csv", index=False)
    return folder / "a.csv", folder / "b.csv"


def with_scipy(paths):
    """Accuracy alone, from sums by group. Prints the seconds that 9,999 resamples would add."""
    import pandas as pd
    from scipy import stats

    frames = [pd.read_csv(path) for path in paths]
    a, b = ((each.label == each.prediction).groupby(each.example).sum().to_numpy() for each in frames)
    sizes, options = frames[0].groupby("example").size().to_numpy(), {"n_resamples": SCIPYS_RESAMPLES, "batch": 20}
    began = time.perf_counter()
    if (sizes == 1).all():
        stats.bootstrap([b - a], np.mean, method="percentile", **options)
        stats.binomtest((a > b).sum(), (a != b).sum())
    else:
        stats.bootstrap(
            [b - a, sizes],
            lambda gain, n, axis: gain.sum(axis) / n.sum(axis),
            paired=True,
            method="percentile",
            **options,
        )
        stats.permutation_test([b - a], np.sum, permutation_type="samples", **options)
    print((time.perf_counter() - began) * (9999 / SCIPYS_RESAMPLES - 1))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=250_000)
    parser.add_argument("--scipy", nargs=2, metavar="FILE")
    options = parser.parse_args()
    if options.scipy:
        return with_scipy(options.scipy)
    for database, home in homes_on_both_databases():
        for number, shape in enumerate(("sentences", "independent", "binary")):
            paths = write_runs(home.folder, shape, options.rows)
            for path, what in zip(paths, ("a file", "another of the same examples"), strict=True):
                show(f"{database}, {shape}: importing {what}", home.seconds(BIN / "tracker", "import", path))
                home.settle()
            began = time.perf_counter()
            theirs = (
                float(home.run(sys.executable, "-m", __spec__.name, "--scipy", *paths)) + time.perf_counter() - began
            )
            ours = home.seconds(BIN / "tracker", "compare", 2 * number + 1, 2 * number + 2, repeats=3)
            show(f"{database}, {shape}: compare, against scipy for accuracy alone", ours, theirs)
    return None


if __name__ == "__main__":
    main()
