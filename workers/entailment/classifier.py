"""A transformer that reads pairs in one input format, and gives the margin of entailment over its absence."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional
from transformers import AutoModelForSequenceClassification, PreTrainedModel

from tracker.errors import TrackerError
from tracker.methods.patterns import PatternPair, needs_classes
from tracker.models.pinning import Checkpoint
from workers.entailment.sequences import Encoded, Sequencer, add_tokens
from workers.entailment.word_classes import WordClasses
from workers.models.batching import Indices, by_length, model_inputs, positions_a_batch, within_memory
from workers.models.finetuning import Recipe, fine_tune
from workers.models.loading import has_segments, is_decoder, load_tokenizer, load_with_head, max_length, save_pretrained
from workers.models.packing import quick_copy
from workers.models.rows import pooled_logits
from workers.models.training import Monitor
from workers.models.vocabulary import only_words

Floats = NDArray[np.float64]
_LABELS = {0: "not_entailment", 1: "entailment"}


@dataclass(frozen=True)
class Classifier:
    network: PreTrainedModel
    sequencer: Sequencer
    induced: WordClasses | None

    @classmethod
    def untrained(
        cls,
        weights: Checkpoint,
        input_format: str,
        train: Sequence[PatternPair],
        classes: Sequence[str] | int,
        seed: int = 0,
        longest: int | None = None,
    ) -> Self:
        """`classes` are the data's own, or else how many to induce from `train`."""
        labels = {"id2label": _LABELS, "label2id": {name: number for number, name in _LABELS.items()}}
        network = load_with_head(
            weights, AutoModelForSequenceClassification, seed, ignore_mismatched_sizes=True, **labels
        )
        if is_decoder(network.config):
            raise TrackerError(f"{network.config.model_type} is a decoder, not a text encoder. Choose another --model.")
        tokenizer, induced = load_tokenizer(weights), None
        if isinstance(classes, int):
            induced = WordClasses.induce(
                train, network.get_input_embeddings().get_parameter("weight"), tokenizer, classes
            )
            classes = induced.names
        add_tokens(tokenizer, input_format, classes if needs_classes(input_format) else ())
        if len(tokenizer) > network.config.vocab_size:
            torch.manual_seed(seed)
            network.resize_token_embeddings(len(tokenizer), mean_resizing=False)
        longest = min(longest or np.iinfo(np.int32).max, max_length(network, tokenizer))
        network.config.entailment = {"input_format": input_format, "max_length": longest}
        return cls(network, Sequencer(tokenizer, input_format, longest), induced)

    @classmethod
    def load(cls, saved: Checkpoint) -> Self:
        network, tokenizer = load_with_head(saved, AutoModelForSequenceClassification), load_tokenizer(saved)
        sequencer = Sequencer(tokenizer, **network.config.entailment)
        return cls(network, sequencer, WordClasses.load(Path(saved.source), tokenizer))

    def save(self, folder: Path) -> None:
        save_pretrained(self.network, self.sequencer.tokenizer, folder)
        if self.induced:
            self.induced.save(folder)

    def quickened(self) -> Self:
        return replace(self, network=quick_copy(self.network))

    def encode(self, pairs: Sequence[PatternPair], counts: Counter[str]) -> list[Encoded | None]:
        return self.sequencer.encode(self.induced.assign(pairs) if self.induced else pairs, counts)

    def margins_of(
        self, pairs: Sequence[PatternPair], counts: Counter[str], advance: Callable[[int], None] = lambda count: None
    ) -> Floats:
        """NaN for a pair that is too long. `counts` gains what had to be cut."""
        return self.all_margins(self.encode(pairs, counts), advance)

    @torch.no_grad()
    def all_margins(
        self, encoded: Sequence[Encoded | None], advance: Callable[[int], None] = lambda count: None
    ) -> Floats:
        """Equal sequences are scored once, and so get exactly one score."""
        uses = Counter(each for each in encoded if each)
        different = list(uses)
        found: dict[Encoded, float] = {}
        lengths = np.array([len(each.ids) for each in different], np.int64)
        for batch in by_length(lengths, positions_a_batch(self.network.device)):
            margins = torch.cat(within_memory(lambda some: self._margins([different[each] for each in some]), batch))
            if not margins.isfinite().all():
                raise TrackerError(
                    "The model gives scores that are not finite. Its weights are damaged, or it diverged."
                )
            found |= zip((different[each] for each in batch), margins.tolist(), strict=True)
            advance(sum(uses[different[each]] for each in batch))
        return np.array([found[each] if each else np.nan for each in encoded], np.float64)

    def tune(
        self,
        train: Sequence[Encoded],
        labels: NDArray[np.bool_],
        validate: Callable[[], Mapping[str, float]],
        recipe: Recipe,
        monitor: Monitor,
    ) -> int:
        """Returns the number of steps. The loss is the cross-entropy of a softmax over the two labels."""
        signs = torch.from_numpy(np.where(labels, -1.0, 1.0)).float()

        def losses(batch: Indices) -> torch.Tensor:
            margins = self._margins([train[each] for each in batch])
            return functional.softplus(signs[batch].to(margins.device, non_blocking=True) * margins)

        lengths = np.array([len(each.ids) for each in train])
        with only_words(self.network, self.sequencer.tokenizer, (each.ids for each in train)):
            return fine_tune(self.network, lengths, np.arange(len(train)), losses, validate, recipe, monitor)

    def _margins(self, batch: Sequence[Encoded]) -> torch.Tensor:
        segments = [each.segments for each in batch] if has_segments(self.network) else None
        pad_id = self.sequencer.tokenizer.pad_token_id or 0
        inputs = model_inputs([each.ids for each in batch], segments, pad_id, self.network.device)
        return pooled_logits(self.network, inputs).float().diff()[:, 0]
