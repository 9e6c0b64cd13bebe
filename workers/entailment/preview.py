"""A few examples as a model's tokens, for `tracker data show`."""

from collections import Counter
from collections.abc import Iterator, Sequence

from tracker.methods.patterns import PatternPair
from tracker.models.pinning import Checkpoint
from workers.entailment.classifier import Classifier
from workers.models.loading import has_segments


def as_tokens(
    weights: Checkpoint, input_format: str, pairs: Sequence[PatternPair], train: Sequence[PatternPair] | None
) -> Iterator[dict[str, object]]:
    """Classes are induced from `train`, if it is given, as a run would induce them."""
    classes = sorted({name for pair in pairs for name in pair.classes}) if train is None else 0
    classifier = Classifier.untrained(weights, input_format, train or (), classes)
    for encoded in classifier.encode(pairs, Counter()):
        yield {
            "tokens": encoded and classifier.sequencer.tokenizer.convert_ids_to_tokens(list(encoded.ids)),
            "segments": list(encoded.segments) if encoded and has_segments(classifier.network) else None,
        }
