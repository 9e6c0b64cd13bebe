"""Scoring a probe on a split, and describing its layer weights."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import pairwise

import numpy as np
import torch
from torch.nn import functional

from workers.models.batching import Indices, within_memory
from workers.probing.activations import Activations
from workers.probing.corpus import Corpus, Split
from workers.probing.probe import Probe, layers_read, logits_of


class Scores:
    """One probe's results on a split. A label is predicted when its probability is above one half."""

    def __init__(self, labels: list[str], targets: int) -> None:
        self.labels = labels
        # By label: true positives, predictions and gold targets.
        self.counts = np.zeros((len(labels), 3), np.int64)
        self.accuracy = self.loss = 0.0
        # (target, label) rows, one for each label predicted.
        self.predicted: list[Indices] = []
        # By target: its likeliest label, and that label's probability.
        self.likeliest = np.empty(targets, np.int32)
        self.confidence = np.empty(targets, np.float32)

    def metrics(self, counts_in_f1: Callable[[str], bool]) -> dict[str, float]:
        counted = [counts_in_f1(label) for label in self.labels]
        return {**_rates(*self.counts[counted].sum(0).tolist()), "accuracy": self.accuracy, "loss": self.loss}

    def by_label(self) -> dict[str, dict[str, float]]:
        return {
            label: {**_rates(right, predicted, gold), "support": gold}
            for label, (right, predicted, gold) in zip(self.labels, self.counts.tolist(), strict=True)
            if predicted or gold
        }

    def predictions(self) -> Iterator[tuple[list[str], float]]:
        """For each target in order, its predicted labels and confidence."""
        cells = np.concatenate(self.predicted)
        cells = cells[np.lexsort(cells.T[::-1])]
        bounds = cells[:, 0].searchsorted(np.arange(len(self.confidence) + 1)).tolist()
        names = [self.labels[label] for label in cells[:, 1].tolist()]
        for target, confidence in enumerate(self.confidence.tolist()):
            yield names[bounds[target] : bounds[target + 1]], confidence

    def undecided(self) -> Indices:
        """Return the targets that got no label, or several."""
        sizes = np.bincount(np.concatenate(self.predicted)[:, 0], minlength=len(self.confidence))
        return np.flatnonzero(sizes != 1)


@torch.no_grad()
def score(
    probes: Sequence[Probe], labellings: Sequence[int], corpus: Corpus, split: Split, activations: Activations
) -> list[Scores]:
    """Each probe against its own labelling of the split."""
    device, trained, targets = probes[0].gamma.device, corpus.trained_labels, split.gold.shape[1]
    results = [Scores(corpus.labels, targets) for _ in probes]
    right, loss = np.zeros(len(probes), np.int64), np.zeros(len(probes))

    def forward(sentences: Indices) -> tuple[Indices, torch.Tensor]:
        batch = split.batch(sentences, device)
        logits = logits_of(probes, activations.of(batch.pieces, layers_read(probes)), batch.spans)
        return batch.targets, logits[:, : len(batch.targets)].cpu()

    for some, logits in (part for batch in split.scoring_batches(device) for part in within_memory(forward, batch)):
        gold = corpus.label_sets.numpy()[split.gold[:, some][list(map(int, labellings))]]
        predicted = np.zeros_like(gold)
        predicted[..., :trained] = logits.numpy() > 0
        counts = np.stack([(predicted & gold).sum(1), predicted.sum(1), gold.sum(1)], axis=2)
        right += (predicted == gold).all(2).sum(1)
        wanted = torch.from_numpy(gold[..., :trained]).float()
        loss += functional.binary_cross_entropy_with_logits(logits, wanted, reduction="none").sum((1, 2)).numpy()
        confidence, likeliest = logits.amax(2).sigmoid().numpy(), logits.numpy().argmax(2)
        for number, scores in enumerate(results):
            scores.counts += counts[number]
            scores.confidence[some], scores.likeliest[some] = confidence[number], likeliest[number]
            rows, labels = predicted[number].nonzero()
            scores.predicted.append(np.stack([some[rows], labels], axis=1))
    for scores, own_right, own_loss in zip(results, right.tolist(), loss.tolist(), strict=True):
        scores.accuracy, scores.loss = own_right / targets, own_loss / (targets * trained)
    return results


def describe_weights(weights: Mapping[int, float]) -> dict[str, float]:
    return {
        "center_of_gravity": sum(layer * weight for layer, weight in weights.items()),
        "kl_from_uniform": sum(weight * math.log2(weight * len(weights)) for weight in weights.values() if weight),
    }


def expected_layer(cumulative: Sequence[float]) -> float | None:
    """The mean layer, each weighed by the gain from adding it. None if the layers together gain nothing at all."""
    gains = [after - before for before, after in pairwise(cumulative)]
    total = cumulative[-1] - cumulative[0]
    return sum(layer * gain for layer, gain in enumerate(gains, 1)) / total if total else None


def mean_norms(split: Split, activations: Activations, layers: range) -> list[float]:
    """Each layer's mean Euclidean norm over the pieces in the split's spans."""
    chunks = np.array_split(split.pieces, 1 + len(split.pieces) // 512)
    sums = [activations.of(chunk, layers).float().norm(dim=2).sum(0) for chunk in chunks]
    return (torch.stack(sums).double().sum(0) / len(split.pieces)).tolist()


def _rates(right: int, predicted: int, gold: int) -> dict[str, float]:
    return {
        "f1": 2 * right / (predicted + gold) if right else 0.0,
        "precision": right / predicted if right else 0.0,
        "recall": right / gold if right else 0.0,
    }
