"""A data set in the encoder's terms: each span as a range of pieces, and batches of them. It keeps no text."""

from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import accumulate, islice
from typing import NamedTuple

import numpy as np
import torch

from tracker.datasets.records import Example
from workers.models.alignment import Aligned, align
from workers.models.batching import Indices, by_length, ranges
from workers.models.encoder import Encoder
from workers.probing.control import control_labels, type_draw
from workers.probing.pieces import PieceTable

_PIECES_A_SCORING_BATCH = 512
_SENTENCES_AT_ONCE = 2048
_SHAPE_STEP = 8


class SpanBatch(NamedTuple):
    """The first spans of a batch's targets, or the second."""

    # The batch's pieces that lie in any of these spans; None if nearly all do.
    pieces: torch.Tensor | None
    # The spans' members one after another, as places in `pieces`, and the target that each belongs to.
    members: torch.Tensor
    owners: torch.Tensor
    # Where each span starts in `members`.
    starts: torch.Tensor

    @property
    def size(self) -> int:
        return len(self.starts)


class Batch(NamedTuple):
    # Rounded up with repeats that nothing reads, as are the spans with empty ones.
    pieces: Indices
    targets: Indices
    spans: list[SpanBatch]


def rounded_up(count: int) -> int:
    """oneDNN compiles a kernel for each new shape, so batches keep to a few: at most 32 for each doubling."""
    return count + -count % max(_SHAPE_STEP, 1 << max(0, count.bit_length() - 6))


@dataclass(frozen=True)
class Split:
    """The sentences that have targets. Sentence n has the pieces and targets from bounds[n] up to bounds[n + 1]."""

    example_ids: Indices
    # Only those inside a span.
    pieces: Indices
    piece_bounds: Indices
    target_bounds: Indices
    # By target and span: where the span starts among its sentence's `pieces`, and its length.
    span_starts: Indices
    span_lengths: Indices
    # By labelling (the real one, then any control) and target: its row in Corpus.label_sets.
    gold: Indices

    def __len__(self) -> int:
        return len(self.example_ids)

    def batch(self, sentences: Indices, device: torch.device) -> Batch:
        first_pieces, first_targets = self.piece_bounds[sentences], self.target_bounds[sentences]
        piece_counts = self.piece_bounds[sentences + 1] - first_pieces
        target_counts = self.target_bounds[sentences + 1] - first_targets
        pieces, targets = self.pieces[ranges(first_pieces, piece_counts)], ranges(first_targets, target_counts)
        shift = (piece_counts.cumsum() - piece_counts).repeat(target_counts)
        spans = []
        for starts, lengths in zip(self.span_starts[targets].T, self.span_lengths[targets].T, strict=True):
            members = ranges(starts + shift, lengths)
            is_used = np.zeros(len(pieces), np.bool_)
            is_used[members] = True
            used = None
            if is_used.mean() < 0.9:
                used = torch.from_numpy(_filled_up(np.flatnonzero(is_used))).to(device)
                members = (is_used.cumsum() - 1)[members]
            owners = np.arange(len(targets)).repeat(lengths)
            firsts = owners.searchsorted(np.arange(rounded_up(len(targets))))
            spans.append(SpanBatch(used, *(torch.from_numpy(each).to(device) for each in (members, owners, firsts))))
        return Batch(_filled_up(pieces), targets, spans)

    def only(self, sentences: Indices) -> "Split":
        piece_counts, target_counts = (np.diff(bounds)[sentences] for bounds in (self.piece_bounds, self.target_bounds))
        targets = ranges(self.target_bounds[sentences], target_counts)
        return Split(
            example_ids=self.example_ids[sentences],
            pieces=self.pieces[ranges(self.piece_bounds[sentences], piece_counts)],
            piece_bounds=np.append(0, piece_counts.cumsum()),
            target_bounds=np.append(0, target_counts.cumsum()),
            span_starts=self.span_starts[targets],
            span_lengths=self.span_lengths[targets],
            gold=self.gold[:, targets],
        )

    def sizes(self, sentences: Indices) -> tuple[int, int]:
        """How many pieces and targets these sentences have."""
        pieces, targets = (
            (bounds[sentences + 1] - bounds[sentences]).sum() for bounds in (self.piece_bounds, self.target_bounds)
        )
        return int(pieces), int(targets)

    def scoring_batches(self, device: torch.device) -> Iterator[Indices]:
        return by_length(np.diff(self.piece_bounds), _PIECES_A_SCORING_BATCH * (1 if device.type == "cpu" else 32))


def _filled_up(indices: Indices) -> Indices:
    return np.concatenate([indices, indices[-1:].repeat(rounded_up(len(indices)) - len(indices))])


class Corpus:
    def __init__(
        self,
        encoder: Encoder,
        examples: Mapping[str, Iterable[Example]],
        labels: list[str] | None = None,
        control: bool = False,
    ) -> None:
        """`labels` are the outputs of a probe that is trained already; by default, the train split's labels."""
        self.table = PieceTable(encoder.prefix, encoder.suffix, encoder.max_length)
        # By split: what had to be adjusted.
        self.counts: dict[str, Counter[str]] = {}
        self._numbers: dict[tuple[str, ...], int] = {}
        self._draws: dict[str, array[float]] = {}
        self._text_hashes: dict[str, array[int]] = {}
        # Dev comes first, to be the first in a cache that cannot hold all: it is read most often.
        found = {name: self._split(name, encoder, examples.get(name, ()), control) for name in ("dev", "train", "test")}
        self.splits = {name: split for name, split in found.items() if split}
        # The label sets that `gold` counts in.
        self.gold_labels = list(self._numbers)
        in_train = Counter(self.splits["train"].gold[0].tolist() if "train" in self.splits else ())
        if control and in_train:
            order = sorted(in_train, key=self.gold_labels.__getitem__)
            for name, split in self.splits.items():
                split.gold[1] = control_labels(np.array(self._draws.pop(name)), {row: in_train[row] for row in order})

        is_new = ~np.isin(self._text_hashes["dev"], self._text_hashes["train"])
        self.dev_sentences_in_train = int((~is_new).sum())
        # The dev sentences that train lacks. One that it holds would reward memorising, so it chooses nothing.
        self.validation = self.splits["dev"].only(np.flatnonzero(is_new)) if is_new.any() else None

        trained = labels or sorted({name for row in in_train for name in self.gold_labels[row]})
        unseen = {name for names in self.gold_labels for name in names}.difference(trained)
        # The probe has an output for each of the first `trained_labels`; it can never predict the rest.
        self.labels, self.trained_labels = trained + sorted(unseen), len(trained)
        column = {label: number for number, label in enumerate(self.labels)}
        self.label_sets = torch.zeros(len(self.gold_labels), len(self.labels), dtype=torch.bool)
        cells = [(row, column[name]) for row, names in enumerate(self.gold_labels) for name in names]
        self.label_sets[torch.tensor(cells, dtype=torch.long).reshape(-1, 2).unbind(1)] = True

    def train_frequencies(self, labelling: int) -> dict[tuple[str, ...], int]:
        """Return how many train targets have each set of labels."""
        counts = np.bincount(self.splits["train"].gold[labelling]).tolist()
        return {self.gold_labels[row]: count for row, count in enumerate(counts) if count}

    def needed_pieces(self) -> Indices:
        needed = np.zeros(self.table.bounds()[-1], np.bool_)
        for split in self.splits.values():
            needed[split.pieces] = True
        return np.flatnonzero(needed)

    def _split(self, name: str, encoder: Encoder, examples: Iterable[Example], control: bool) -> Split | None:
        counts, draws = self.counts.setdefault(name, Counter()), self._draws.setdefault(name, array("d"))
        ids, pieces, piece_bounds, target_bounds = array("q"), array("q"), array("q", [0]), array("q", [0])
        starts, lengths, gold = array("i"), array("i"), array("i")
        text_hashes = self._text_hashes.setdefault(name, array("q"))
        for example, aligned in _aligned(encoder, examples):
            inside = bytearray(len(aligned.ids))
            for first, last in aligned.spans:
                inside[first:last] = b"\1" * (last - first)
            kept_before = list(accumulate(inside, initial=0))
            starts.extend([kept_before[first] for first, _ in aligned.spans])
            lengths.extend([last - first for first, last in aligned.spans])
            pieces.frombytes(self.table.add(aligned.ids)[np.frombuffer(inside, np.bool_)].tobytes())
            gold.extend([self._numbers.setdefault(labels, len(self._numbers)) for _, labels in example.targets])
            if control:
                draws.extend(type_draw(example.text[slice(*spans[0])]) for spans, _ in example.targets)
            ids.append(example.id)
            text_hashes.append(hash(example.text))
            piece_bounds.append(len(pieces))
            target_bounds.append(len(gold))
            counts["windowed_sentences"] += len(aligned.ids) > self.table.capacity
            counts["unknown_words"] += aligned.unknown_words
            counts["widened_spans"] += aligned.widened_spans
        if not gold:
            return None
        return Split(
            example_ids=np.asarray(ids),
            pieces=np.asarray(pieces),
            piece_bounds=np.asarray(piece_bounds),
            target_bounds=np.asarray(target_bounds),
            span_starts=np.asarray(starts).reshape(len(gold), -1),
            span_lengths=np.asarray(lengths).reshape(len(gold), -1),
            gold=np.tile(gold, (1 + control, 1)),
        )


def _aligned(encoder: Encoder, examples: Iterable[Example]) -> Iterator[tuple[Example, Aligned]]:
    with_targets = (example for example in examples if example.targets)
    while some := list(islice(with_targets, _SENTENCES_AT_ONCE)):
        asked = [[span for target in example.targets for span in target.spans] for example in some]
        yield from zip(some, align(encoder.tokenizer, [example.text for example in some], asked), strict=True)
