"""What a split's pairs have in common with the train split of a model, and with each other."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tracker.datasets.records import text_hash
from tracker.methods.pattern_groups import Flags, Ids, main_patterns
from tracker.methods.patterns import PatternPair


class Overlap(NamedTuple):
    """Each field has a value for each pair."""

    # Train holds the pair or its reverse, with any nouns.
    seen: Flags
    # It is seen, or its main pattern is at least half as common in train as among this split's unseen pairs.
    familiar: Flags
    # One id for a pair, its repeats and its reverse.
    families: Ids
    # One id for the pairs of a main pattern that is new to the model, as it gets those right or wrong together. Any
    # other pair has that of its family.
    groups: Ids


def overlaps(splits: Mapping[str, Sequence[PatternPair]], train: Iterable[PatternPair]) -> dict[str, Overlap]:
    """Compare each split with `train`, which is streamed once, so that memory does not grow with it."""
    wordings = {name: [pair.wordings for pair in pairs] for name, pairs in splits.items()}
    ids = {wording: text_hash(wording) for some in wordings.values() for both in some for wording in both}
    in_train: Counter[int] = Counter()
    train_families, train_size = set(), 0
    for pair in train:
        train_size += 1
        shared = [ids[wording] for wording in pair.wordings if wording in ids]
        in_train.update(shared)
        if len(shared) == 2:
            train_families.add(text_hash(pair.family))

    def overlap(name: str) -> Overlap:
        families = np.array([text_hash(pair.family) for pair in splits[name]], int)
        seen = np.isin(families, list(train_families))
        patterns = np.array([ids[wording] for both in wordings[name] for wording in both], int).reshape(-1, 2)[~seen]
        counts = Counter(patterns.ravel().tolist())
        common = [each for each, count in counts.items() if 2 * in_train[each] * len(patterns) >= count * train_size]
        main, familiar, groups = main_patterns(patterns), seen.copy(), families.copy()
        familiar[~seen] = np.isin(main, common)
        groups[~familiar] = main[~familiar[~seen]]
        return Overlap(seen, familiar, families, groups)

    return {name: overlap(name) for name in splits}
