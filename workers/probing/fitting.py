"""Fitting probes by the reference training of jiant's edge-probing configuration, all in one pass over the cache."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional

from workers.models.batching import shuffled
from workers.models.device import at_most_threads
from workers.models.encoder import Encoder
from workers.models.training import Learner, Monitor, Plateau, Schedule, Standing, train
from workers.probing.activations import Activations
from workers.probing.corpus import Corpus, rounded_up
from workers.probing.probe import Masks, Probe, draw_masks, layers_read, logits_of
from workers.probing.scoring import score

_PIECES_A_THREAD = 200


@dataclass(frozen=True)
class Recipe:
    seed: int
    lr: float
    batch_size: int
    max_steps: int
    validate_every: int
    mix_norm: bool
    counts_in_f1: Callable[[str], bool]


class Design(NamedTuple):
    """One probe of a run."""

    layers: range
    control: bool = False
    name: str = ""


def fit_probes(
    encoder: Encoder,
    corpus: Corpus,
    activations: Activations,
    designs: Sequence[Design],
    recipe: Recipe,
    monitor: Monitor,
) -> list[tuple[Probe, Standing]]:
    """The probes share their first weights, batches and dropout, so each trains as it would alone."""
    training = corpus.splits["train"]
    validation = corpus.validation or training
    label_sets = corpus.label_sets[:, : corpus.trained_labels].to(encoder.device)
    members: dict[Learner, tuple[Probe, int]] = {}
    for layers, control, name in designs:
        torch.manual_seed(recipe.seed)
        probe = Probe(layers, encoder.width, training.span_starts.shape[1], corpus.trained_labels, recipe.mix_norm)
        optimizer = torch.optim.Adam(probe.to(encoder.device).parameters(), recipe.lr, amsgrad=True, fused=True)
        members[Learner(probe, optimizer, name)] = probe, int(control)

    def probes_of(learners: Sequence[Learner]) -> tuple[list[Probe], list[int]]:
        return [members[learner][0] for learner in learners], [members[learner][1] for learner in learners]

    def losses_at(step: int, parts: int, learners: Sequence[Learner]) -> Iterator[torch.Tensor]:
        probes, labellings = probes_of(learners)
        sentences = shuffled(len(training), recipe.batch_size, recipe.seed, step)
        pieces, targets = training.sizes(sentences)
        # With room for any part to be rounded up.
        mixed, hidden = draw_masks(
            rounded_up(pieces) + pieces // 32 + 8, encoder.width, rounded_up(targets) + targets // 32 + 8
        )
        for some in np.array_split(sentences, min(parts, len(sentences))):
            batch = training.batch(some, encoder.device)
            masks = Masks(mixed[: len(batch.pieces)], hidden[: batch.spans[0].size])
            mixed, hidden = mixed[training.sizes(some)[0] :], hidden[len(batch.targets) :]
            logits = logits_of(probes, activations.of(batch.pieces, layers_read(probes)), batch.spans, masks)
            gold = label_sets[torch.from_numpy(training.gold[:, batch.targets][labellings])].float()
            cells = functional.binary_cross_entropy_with_logits(logits[:, : len(batch.targets)], gold, reduction="none")
            yield cells.sum((1, 2)) / (targets * corpus.trained_labels)

    def validate(learners: Sequence[Learner]) -> list[dict[str, float]]:
        scored = score(*probes_of(learners), corpus, validation, activations)
        return [{"f1": scores.metrics(recipe.counts_in_f1)["f1"], "loss": scores.loss} for scores in scored]

    plateau = Plateau("f1", halve_after=5, stop_after=20)
    schedule = Schedule(recipe.max_steps, recipe.validate_every, clip=5.0, plateau=plateau)
    # On small batches more threads gain nothing, and on a busy machine they spend ten times as long waiting.
    pieces_a_step = len(designs) * len(training.pieces) * min(1, recipe.batch_size / len(training))
    threads = torch.get_num_threads() if activations.uncached else int(pieces_a_step / _PIECES_A_THREAD)
    with at_most_threads(threads):
        train(list(members), losses_at, validate, schedule, monitor)
    return [(probe, learner.standing) for learner, (probe, _) in members.items()]
