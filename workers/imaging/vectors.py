"""From captions to the decoder's inputs: a frozen sentence encoder, or the control's one-hot attributes."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from tracker.methods.captions import Cell, NameFinder
from tracker.models.pinning import Checkpoint
from workers.models.loading import OWN_KERNELS, check_weights, load_pinned

Note = Callable[[str], None]
_MIXED_WIDTH = 768


class SentenceVectors:
    def __init__(self, weights: Checkpoint, device: torch.device) -> None:
        from sentence_transformers import SentenceTransformer

        options = {
            "model_kwargs": {"dtype": torch.float32, **OWN_KERNELS},
            "processor_kwargs": {"split_special_tokens": True},
        }
        self._encoder: Any = load_pinned(SentenceTransformer, weights, device=str(device), **options)
        check_weights(weights)

    def __call__(self, captions: Sequence[str], cells: Sequence[Cell], note: Note) -> torch.Tensor:
        """Each different caption is encoded once."""
        places = {caption: place for place, caption in enumerate(dict.fromkeys(captions))}
        vectors: torch.Tensor = self._encoder.encode(list(places), convert_to_tensor=True, show_progress_bar=False)
        tokenizer, longest = self._encoder.tokenizer, self._encoder.max_seq_length
        pieces = tokenizer(list(places), verbose=False)["input_ids"]
        if cut := sum(len(ids) > longest for ids in pieces):
            note(f"{cut:,} captions are longer than the encoder's {longest} tokens, and lost their ends.")
        if unknown := sum(tokenizer.unk_token_id in ids for ids in pieces):
            note(f"{unknown:,} captions have words that the encoder reads as its unknown token. Try another --model.")
        return vectors.cpu().clone()[[places[caption] for caption in captions]]


class OneHot:
    """A column for each colour and each object of training, mixed by a fixed random matrix.

    The mixing adds no knowledge. But on a few sparse columns the decoder does far worse with unseen pairs, and so weak
    a control would flatter any encoder.
    """

    def __init__(self, train: Sequence[Cell]) -> None:
        self._names = [sorted(set(names)) for names in zip(*train, strict=True)]

    def __call__(self, captions: Sequence[str], cells: Sequence[Cell], note: Note) -> torch.Tensor:
        columns = self.columns(captions, cells, note)
        # A saved decoder needs the same matrix for ever, and only this generator of NumPy's promises that.
        mixing = np.random.RandomState(0).standard_normal((columns.shape[1], max(_MIXED_WIDTH, columns.shape[1])))
        return columns @ torch.from_numpy(mixing).float()

    def columns(self, captions: Sequence[str], cells: Sequence[Cell], note: Note) -> torch.Tensor:
        """A caption without attributes of its own gets those that it names."""
        parts = []
        for part, (what, names) in enumerate(zip(Cell._fields, self._names, strict=True)):
            find, columns = NameFinder(names), {name: column for column, name in enumerate(names, 1)}
            chosen = [columns.get(cell[part] or find(text), 0) for text, cell in zip(captions, cells, strict=True)]
            if unknown := chosen.count(0):
                note(f"{unknown:,} captions have no {what} of training's, so the control reads none there.")
            parts.append(torch.nn.functional.one_hot(torch.tensor(chosen), len(names) + 1)[:, 1:])
        return torch.cat(parts, 1).float()
