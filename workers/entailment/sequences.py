"""From laid-out pairs to token ids and segment ids."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tokenizers import AddedToken
from transformers import PreTrainedTokenizerBase

from tracker.errors import TrackerError
from tracker.methods.patterns import BETWEEN, SEPARATOR, WITHIN, PatternPair, Piece, class_token, layout, needs_nouns
from workers.models.alignment import special_ids


class Encoded(NamedTuple):
    ids: tuple[int, ...]
    segments: tuple[int, ...]


def add_tokens(tokenizer: PreTrainedTokenizerBase, input_format: str, classes: Iterable[str]) -> None:
    """As special tokens, which an uncased tokenizer does not lower, and which users' text never turns into."""
    tokens = [WITHIN, BETWEEN] * needs_nouns(input_format) + [class_token(name) for name in classes]
    tokenizer.add_tokens([AddedToken(name, special=True, normalized=False) for (name,) in tokens], special_tokens=True)


class Sequencer:
    def __init__(self, tokenizer: PreTrainedTokenizerBase, input_format: str, max_length: int) -> None:
        self.tokenizer, self.input_format, self.max_length = tokenizer, input_format, max_length
        self._prefix, self._suffix = special_ids(tokenizer)
        word = tokenizer.encode("a", add_special_tokens=False)
        between = tokenizer.encode("a", "a")[len(self._prefix) + len(word) : -len(self._suffix) - len(word) or None]
        if not between:
            raise TrackerError("The model's tokenizer puts no separator between two texts, so it cannot read a pair.")
        self._tokens = {name: [number] for name, number in tokenizer.get_added_vocab().items()}
        self._tokens[SEPARATOR.name] = between

    def encode(self, pairs: Sequence[PatternPair], counts: Counter[str]) -> list[Encoded | None]:
        """Too long a sequence loses whole noun pairs from its end. None where even one is too many."""
        layouts = [layout(pair, self.input_format) for pair in pairs]
        texts = list({piece for pieces in layouts for piece in pieces if isinstance(piece, str)})
        # Each different text once: patterns and nouns come again and again.
        found = (
            self.tokenizer(texts, add_special_tokens=False, return_attention_mask=False, verbose=False) if texts else {}
        )
        ids_of = dict(zip(texts, found.get("input_ids", ()), strict=True))
        return [self._fitted(pair, pieces, ids_of, counts) for pair, pieces in zip(pairs, layouts, strict=True)]

    def _fitted(
        self, pair: PatternPair, pieces: list[Piece], ids_of: dict[str, list[int]], counts: Counter[str]
    ) -> Encoded | None:
        kept = len(pair.nouns)
        while len((encoded := self._joined(pieces, ids_of)).ids) > self.max_length:
            if (kept := kept - 1) < 1 or not needs_nouns(self.input_format):
                counts["too_long"] += 1
                return None
            pieces = layout(pair._replace(nouns=pair.nouns[:kept]), self.input_format)
        counts["dropped_noun_pairs"] += len(pair.nouns) - kept
        counts["unknown_classes"] += any(not isinstance(each, str) and each.name not in self._tokens for each in pieces)
        return encoded

    def _joined(self, pieces: Sequence[Piece], ids_of: dict[str, list[int]]) -> Encoded:
        ids, segment = list(self._prefix), 0
        segments: list[int] = []
        for piece in pieces:
            if isinstance(piece, str):
                ids += ids_of[piece]
                continue
            ids += self._tokens.get(piece.name) or [self.tokenizer.unk_token_id]
            if piece == SEPARATOR:
                segments += [segment] * (len(ids) - len(segments))
                segment = 1 - segment
        ids += self._suffix
        return Encoded(tuple(ids), (*segments, *[segment] * (len(ids) - len(segments))))
