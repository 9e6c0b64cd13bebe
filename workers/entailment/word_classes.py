"""Word classes for data that has none: train's nouns, clustered by their embeddings before any fine-tuning."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Self

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch.nn import functional
from transformers import PreTrainedTokenizerBase

from tracker.methods.patterns import PatternPair

FILE = "word_classes.safetensors"
_NOUNS_A_CLASS, _PAPERS_CLASSES = 10, 500
_MOST_NOUNS_CLUSTERED = 50_000


class WordClasses:
    """A noun is the sum of its pieces' embeddings, and its class is the centre nearest in angle.

    That is linear in the pieces, so a table of each piece's pull towards each class is all that has to be kept.
    """

    def __init__(self, pulls: torch.Tensor, tokenizer: PreTrainedTokenizerBase) -> None:
        self._pulls, self._tokenizer = pulls.half().float(), tokenizer
        self.names = [f"C{number}" for number in range(1, pulls.shape[1] + 1)]

    @classmethod
    def induce(
        cls, train: Iterable[PatternPair], embeddings: torch.Tensor, tokenizer: PreTrainedTokenizerBase, count: int
    ) -> Self:
        """`count` 0 gives a tenth as many classes as there are nouns. The run's seed changes nothing."""
        from sklearn.cluster import KMeans

        nouns = sorted({noun for pair in train for both in pair.nouns for noun in both})
        count = count or max(2, min(_PAPERS_CLASSES, len(nouns) // _NOUNS_A_CLASS))
        nouns = nouns[:: -(-len(nouns) // _MOST_NOUNS_CLUSTERED)]
        # All embeddings share a large common part, which would make every angle small.
        centred = (embeddings - embeddings.mean(0)).detach().cpu()
        vectors = np.unique(functional.normalize(_summed(nouns, centred, tokenizer)).numpy(), axis=0)
        centres = KMeans(min(count, len(vectors)), n_init=1, random_state=0).fit(vectors).cluster_centers_
        return cls(centred @ functional.normalize(torch.from_numpy(centres)).T, tokenizer)

    def assign(self, pairs: Sequence[PatternPair]) -> list[PatternPair]:
        """A variable's class is that of all its nouns together."""
        texts = [" ".join(both[variable] for both in pair.nouns) for pair in pairs for variable in (0, 1)]
        different = list(set(texts))
        nearest = _summed(different, self._pulls, self._tokenizer).argmax(1).tolist() if texts else []
        class_of = {text: self.names[number] for text, number in zip(different, nearest, strict=True)}
        return [
            pair._replace(classes=(class_of[x], class_of[y]))
            for pair, x, y in zip(pairs, texts[0::2], texts[1::2], strict=True)
        ]

    def save(self, folder: Path) -> None:
        # In a folder of its own, so that nothing takes it for a part of the model's weights.
        (folder / "classes").mkdir()
        save_file({"pulls": self._pulls.half()}, folder / "classes" / FILE)

    @classmethod
    def load(cls, folder: Path, tokenizer: PreTrainedTokenizerBase) -> Self | None:
        path = folder / "classes" / FILE
        return cls(load_file(path)["pulls"], tokenizer) if path.exists() else None


def _summed(texts: Sequence[str], table: torch.Tensor, tokenizer: PreTrainedTokenizerBase) -> torch.Tensor:
    ids = tokenizer([f" {text}" for text in texts], add_special_tokens=False, verbose=False)["input_ids"]
    starts = torch.tensor([0, *map(len, ids)]).cumsum(0)[:-1]
    flat = torch.tensor([piece for pieces in ids for piece in pieces], dtype=torch.long)
    return functional.embedding_bag(flat, table, starts, mode="sum")
