"""Sentence vectors as k-means clusters, and as points on a plane."""

import warnings

import numpy as np
from numpy.typing import NDArray
from sklearn.cluster import KMeans
from sklearn.manifold import TSNE
from sklearn.preprocessing import normalize

LEAST_CAPTIONS = 4
_PERPLEXITY = 30


def clusters_and_points(vectors: NDArray[np.float32], count: int) -> tuple[list[int], NDArray[np.float64]]:
    """Both by cosine distance, and whatever the run's seed. The clusters are of the vectors, not of the points."""
    unit = normalize(vectors.astype(np.float64))
    # scikit-learn warns where equal vectors leave fewer clusters.
    with warnings.catch_warnings(action="ignore"):
        clusters = KMeans(min(count, len(unit)), n_init=10, random_state=0).fit_predict(unit)
    if not np.ptp(unit, axis=0).any():
        return clusters.tolist(), np.zeros((len(unit), 2))
    points = TSNE(perplexity=min(_PERPLEXITY, (len(unit) - 1) / 3), random_state=0).fit_transform(unit)
    return clusters.tolist(), points.astype(np.float64)
