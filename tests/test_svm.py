"""The SVM learns how a premise relates to its hypothesis."""

import random
import tracemalloc
from collections import Counter

import numpy as np
import pytest
from safetensors.numpy import save_file
from sklearn.feature_extraction.text import HashingVectorizer

from tracker.methods.patterns import PatternPair
from workers.entailment.svm import FILE, Svm

# A pattern's form, and 400 words.
SCRIPTS = {
    "english": ("{} {} {} {}", [a + b + c for a in "bdfgklmnpr" for b in "aeiou" for c in "bdgkmnst"]),
    "japanese": ("{}は{}{}{}", [chr(0x4E00 + number) for number in range(400)]),
}


def accuracy(train, test):
    pairs, labels = zip(*train, strict=True)
    model = Svm.fit(pairs, np.array(labels), 0)
    pairs, labels = zip(*test, strict=True)
    return np.mean((model.margins_of(pairs, Counter()) > 0) == labels)


@pytest.mark.parametrize("script", SCRIPTS)
def test_overlap_and_order_carry_over_to_new_words(script):
    """A pair entails if it shares a word and keeps the variables' order. Neither pattern alone tells."""
    (form, words), rng = SCRIPTS[script], random.Random(0)

    def example(vocabulary):
        a, b, c, d = rng.sample(vocabulary, 4)
        shares, first, second = rng.random() < 0.7, rng.choice(["XY", "YX"]), rng.choice(["XY", "YX"])
        hypothesis = form.format(second[0], a if shares else c, d, second[1])
        return PatternPair(form.format(first[0], a, b, first[1]), hypothesis), shares and first == second

    assert accuracy([example(words[:200]) for _ in range(500)], [example(words[200:]) for _ in range(200)]) > 0.97


@pytest.mark.parametrize("script", SCRIPTS)
def test_word_pairs_tell_which_verb_entails_which(script):
    """Each verb is as often in a true pair as in a false one."""
    (form, words), rng = SCRIPTS[script], random.Random(0)

    def example():
        first, second = rng.randrange(4), rng.randrange(4)
        patterns = (form.format("X", words[verb], rng.choice(words[200:]), "Y") for verb in (first, 100 + second))
        return PatternPair(*patterns), (first + second) % 2 == 0

    assert accuracy([example() for _ in range(600)], [example() for _ in range(200)]) > 0.97


def test_long_patterns_do_not_take_the_square_of_their_length():
    """All pairs of these characters would be 20 * 1,900 ** 2 numbers, which is over 500 MB."""
    text = "".join(chr(0x4E00 + number) for number in range(1900))
    pairs = [PatternPair(f"X {text[start:]} Y", f"Y {text[::-1][start:]} X") for start in range(20)]
    tracemalloc.start()
    try:
        margins = Svm.fit(pairs, np.arange(20) < 10, 0).margins_of(pairs, Counter())
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 100e6 and margins[:10].mean() > margins[10:].mean()


def test_a_model_of_ngrams_alone_keeps_its_scores(tmp_path):
    """As version 1 of the job saved it."""
    weights = np.random.default_rng(0).normal(size=1 << 20)
    save_file({"weights": weights, "bias": np.array([0.5])}, tmp_path / FILE)
    patterns = {"premise": ["x", "is", "y", "x is", "is y", "x is y"], "hypothesis": ["y", "x", "y x"]}
    ngrams = [f"{side} {ngram}" for side, some in patterns.items() for ngram in some]
    features = HashingVectorizer(analyzer=list, n_features=1 << 20, alternate_sign=False).transform([ngrams])
    margins = Svm.load(tmp_path).margins_of([PatternPair("X is Y", "Y X")], Counter())
    assert margins == pytest.approx(features @ weights + 0.5)
