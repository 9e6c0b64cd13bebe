"""Mining's two passes accept what float32 alone accepts, with its scores."""

from collections import Counter

import numpy as np
import pytest
import torch
from scipy.special import expit

from tests.support.entailment import planted_pairs
from tests.support.winograd import save_model
from tracker.methods.patterns import PatternPair
from tracker.models.pinning import Checkpoint
from workers.entailment.classifier import Classifier
from workers.entailment.sieve import Sieve

PAIRS = [PatternPair(row["premise"], row["hypothesis"], [], row["nouns"]) for row in planted_pairs(1200, 0)]


@pytest.mark.parametrize(("gain", "share"), [(10, 0.3), (10, 0.01), (100, 0.5)])
def test_accepted_pairs_and_their_scores_are_float32s(tmp_path, gain, share):
    """The larger gain makes bfloat16's errors exceed the slack that the sieve starts with."""
    classifier = Classifier.untrained(Checkpoint(str(save_model(tmp_path, "BertModel")), ""), "pattern", (), ())
    head = classifier.network.classifier
    with torch.no_grad():
        head.weight *= gain
        head.bias[1] -= np.quantile(classifier.margins_of(PAIRS, Counter()), 1 - share)
    pool, counts = [*PAIRS, PAIRS[0]._replace(premise="X " + "b " * 99 + "Y")], Counter()
    expected, found = classifier.margins_of(pool, Counter()), Sieve(classifier, 0.6).margins_of(pool, counts)

    accepted = expit(expected) >= 0.6
    assert accepted.any() and np.array_equal(expit(found) >= 0.6, accepted)
    assert found[accepted] == pytest.approx(expected[accepted], abs=gain * 1e-5)
    assert (np.abs(found - expected) > gain * 1e-4).sum() > 200
    assert np.isnan(found[-1]) and counts["too_long"] == 1
