"""Scoring a pool in two passes: all of it in bfloat16, then in float32 whatever might reach the threshold."""

import copy
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch
from scipy.special import logit

from tracker.methods.patterns import PatternPair
from workers.entailment.classifier import Classifier, Floats

# In logits. It grows to a multiple of the largest error of the first pass that the second one finds.
_LEAST_SLACK, _SLACK_AN_ERROR = 0.25, 3
# Even where nothing is near the threshold, so that the first pass's error is always measured.
_ALWAYS_CHECKED = 200
# A threshold of exactly 1 has no logit.
_HIGHEST_CUT = 30.0


class Sieve:
    def __init__(self, classifier: Classifier, threshold: float) -> None:
        self._exact = classifier.quickened()
        self._rough = replace(classifier, network=copy.deepcopy(classifier.network).to(torch.bfloat16)).quickened()
        self._cut = min(float(logit(threshold)), _HIGHEST_CUT)

    def margins_of(
        self, pairs: Sequence[PatternPair], counts: Counter[str], advance: Callable[[int], None] = lambda count: None
    ) -> Floats:
        """The classifier's own near the threshold and above it, and rough ones further down."""
        encoded = self._exact.encode(pairs, counts)
        margins = self._rough.all_margins(encoded, advance)
        unchecked, slack = ~np.isnan(margins), _LEAST_SLACK
        lowest = np.sort(margins[unchecked])[-_ALWAYS_CHECKED:].min(initial=np.inf)
        while len(places := np.flatnonzero(unchecked & (margins >= min(lowest, self._cut - slack)))):
            exact = self._exact.all_margins([encoded[place] for place in places])
            slack = max(slack, _SLACK_AN_ERROR * np.abs(exact - margins[places]).max())
            margins[places], unchecked[places] = exact, False
        return margins


def mining_scorer(classifier: Classifier, threshold: float, precision: torch.dtype) -> Sieve | Classifier:
    return Sieve(classifier, threshold) if precision == torch.bfloat16 else classifier.quickened()
