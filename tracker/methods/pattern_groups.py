"""Groups of pattern pairs that are not independent of each other.

Such data is usually collected by asking about one pattern and judging many candidates for it. So the pairs of a pattern
resemble each other, and a model that trained on some of them has an easy time with the rest.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

Ids = NDArray[np.int64]
Flags = NDArray[np.bool_]

_MOST_DRAWS = 100
# How far the held-out rows' count of the rarer label may be from its due, as a fraction of that.
_LABEL_TOLERANCE = 0.1


def main_patterns(patterns: Ids) -> Ids:
    """Return the commoner of each row's two pattern ids, or the lower id where they are as common."""
    _, places, counts = np.unique(patterns, return_inverse=True, return_counts=True)
    first, second = counts[places.reshape(patterns.shape)].T
    return np.where(first == second, patterns.min(axis=1), np.where(first > second, *patterns.T))


def _split_groups(patterns: Ids, largest: int) -> Ids:
    """Return a group id for each row of two pattern ids.

    Rows that are linked by any chain of shared patterns form one group, if that has at most `largest` rows. The others
    are grouped by their main pattern.
    """
    ids, places = np.unique(patterns, return_inverse=True)
    first, second = places.reshape(patterns.shape).T
    links = coo_array((np.ones(len(patterns), bool), (first, second)), shape=(len(ids), len(ids)))
    _, of_patterns = connected_components(links, directed=False)
    lowest_ids = ids[np.unique(of_patterns, return_index=True)[1]]
    components = of_patterns[first]
    return np.where(np.bincount(components)[components] <= largest, lowest_ids[components], main_patterns(patterns))


def held_out(patterns: Ids, labels: Flags, wanted: int) -> Flags:
    """Choose up to `wanted` rows in whole groups, with about the same share of positives as all the rows have.

    Patterns differ widely in how often they are entailed, so groups are drawn again until that share fits. The ids must
    be hashes: they decide the draws, which no seed or library version then changes.
    """
    ids, groups, sizes = np.unique(_split_groups(patterns, wanted), return_inverse=True, return_counts=True)
    rarer = labels if 2 * labels.sum() < len(labels) else ~labels
    due = rarer.mean() * wanted
    best, least_error = np.zeros(len(patterns), bool), np.inf
    for draw in range(_MOST_DRAWS):
        order = np.argsort(ids.astype(np.uint64) * np.uint64(2 * draw + 1), kind="stable")
        chosen, room = np.zeros(len(ids), bool), min(wanted, len(patterns) - 1)
        for group in order[sizes[order] <= room]:
            if sizes[group] <= room:
                chosen[group] = True
                room -= sizes[group]
        rows = chosen[groups]
        if (error := abs(rarer[rows].sum() - due)) < least_error:
            best, least_error = rows, error
        if error <= max(1, _LABEL_TOLERANCE * due) or not rows.any():
            break
    return best
