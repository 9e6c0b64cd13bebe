"""From captions to the decoder's inputs: a frozen sentence encoder, or the control's one-hot attributes."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch

from tracker.methods.captions import Cell, NameFinder
from tracker.models.pinning import Checkpoint, Model
from workers.models.adapters import merge_adapter, without_adapter
from workers.models.batching import by_length
from workers.models.encoder import Encoder
from workers.models.loading import (
    OWN_KERNELS,
    adapter_folder,
    check_weights,
    has_file,
    is_decoder,
    load_config,
    load_encoder_network,
    load_pinned,
    load_tokenizer,
    tokenizer_options,
)

Note = Callable[[str], None]
_MIXED_WIDTH = 768


class SentenceVectors:
    def __init__(self, weights: Checkpoint, device: torch.device) -> None:
        from sentence_transformers import SentenceTransformer

        options = {
            "model_kwargs": {"dtype": torch.float32, **OWN_KERNELS},
            "processor_kwargs": tokenizer_options(weights),
        }
        adapter = adapter_folder(weights)
        with without_adapter(adapter) if adapter else nullcontext(weights) as base:
            self._encoder: Any = load_pinned(SentenceTransformer, base, device=str(device), **options)
            check_weights(base)
        if adapter:
            merge_adapter(self._encoder.transformers_model, adapter)

    def __call__(self, captions: Sequence[str], cells: Sequence[Cell], note: Note) -> torch.Tensor:
        """Each different caption is encoded once."""
        places = {caption: place for place, caption in enumerate(dict.fromkeys(captions))}
        vectors: torch.Tensor = self._encoder.encode(list(places), convert_to_tensor=True, show_progress_bar=False)
        tokenizer = self._encoder.tokenizer
        ids = tokenizer(list(places), verbose=False)["input_ids"]
        _note_misreadings(ids, self._encoder.max_seq_length, tokenizer.unk_token_id, note)
        return vectors.cpu().clone()[[places[caption] for caption in captions]]


class LastTokenVectors:
    """For a decoder that has no pooling of its own: the state of the one token that has seen the whole caption."""

    def __init__(self, encoder: Encoder) -> None:
        self._encoder = encoder

    def __call__(self, captions: Sequence[str], cells: Sequence[Cell], note: Note) -> torch.Tensor:
        encoder = self._encoder
        ids = encoder.tokenizer(list(captions), add_special_tokens=False, verbose=False)["input_ids"]
        _note_misreadings(ids, encoder.max_length - len(encoder.prefix), encoder.tokenizer.unk_token_id, note)
        sequences = [(encoder.prefix + each)[: encoder.max_length] for each in ids]
        lengths, vectors = np.array(list(map(len, sequences))), torch.empty(len(captions), encoder.width)
        for batch in by_length(lengths, encoder.positions_a_batch):
            states = encoder.states([sequences[place] for place in batch])[-1]
            vectors[batch] = states[np.arange(len(batch)), lengths[batch] - 1].cpu()
        return vectors


def caption_vectors(model: Model, device: torch.device, start_token: bool | None) -> SentenceVectors | LastTokenVectors:
    """A sentence-transformers model reads a text as it was trained to, whatever `start_token` is."""
    if start_token is None or not is_decoder(load_config(model.weights)) or has_file(model.weights, "modules.json"):
        return SentenceVectors(model.weights, device)
    network = load_encoder_network(model, torch.float32).to(device)
    return LastTokenVectors(Encoder(network, load_tokenizer(model.tokenizer), start_token=start_token))


def _note_misreadings(captions: Sequence[Sequence[int]], longest: int, unknown_id: int | None, note: Note) -> None:
    if cut := sum(len(ids) > longest for ids in captions):
        note(f"{cut:,} captions are longer than the encoder's {longest} tokens, and lost their ends.")
    if unknown := sum(unknown_id in ids for ids in captions):
        note(f"{unknown:,} captions have words that the encoder reads as its unknown token. Try another --model.")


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
