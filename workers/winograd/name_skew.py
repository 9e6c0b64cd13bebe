"""Whether the examples that help a query most favour the query's own names."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.stats import permutation_test

from workers.winograd.problems import Problem

_PERMUTATIONS = 9999


class NameCounts(NamedTuple):
    as_answer: Counter[str]
    as_distractor: Counter[str]


class Skew(NamedTuple):
    # The mean over queries of the correct name's net count less the wrong name's.
    observed: float
    # The same, where each query is given any query's names.
    expected: float
    p_value: float


def count_names(
    train: Iterable[Problem], tops: Mapping[int, Collection[int]], names: Collection[str]
) -> dict[int, NameCounts]:
    """Among each query's top examples, and under 0 among all of train. Only `names` are counted."""
    queries_of: dict[int, list[int]] = {}
    for query, example_ids in tops.items():
        for example_id in example_ids:
            queries_of.setdefault(example_id, []).append(query)
    counts = {query: NameCounts(Counter(), Counter()) for query in (0, *tops)}
    for problem in train:
        for role, name in enumerate(problem.question[1:]):
            for query in (0, *queries_of.get(problem.id, ())) if name in names else ():
                counts[query][role][name] += 1
    return counts


def own_name_skew(counts: Sequence[NameCounts], pairs: Sequence[tuple[str, str]], seed: int) -> Skew:
    """Name pairs are permuted among queries, not examples among names: twins make training rows dependent.

    A name's net count is how often it is the answer, less how often it is the distractor. The test is one-sided.
    """
    net = np.array([[[answers[name] - others[name] for name in pair] for pair in pairs] for answers, others in counts])
    favour, queries = net[:, :, 0] - net[:, :, 1], np.arange(len(pairs))
    if len(pairs) < 2:
        return Skew(float(favour.mean()), float(favour.mean()), 1.0)
    tested = permutation_test(
        (queries,),
        lambda order, axis: favour[queries, order.astype(np.intp)].mean(axis),
        permutation_type="pairings",
        vectorized=True,
        n_resamples=_PERMUTATIONS,
        batch=100,
        alternative="greater",
        rng=seed,
    )
    return Skew(float(tested.statistic), float(favour.mean()), float(tested.pvalue))
