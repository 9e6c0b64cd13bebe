"""From ranges of characters to a tokenizer's pieces."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from transformers import PreTrainedTokenizerBase

from tracker.errors import TrackerError

Span = tuple[int, int]
_WORD = re.compile(r"\S+")


class Aligned(NamedTuple):
    # The sentence's pieces, without special tokens.
    ids: list[int]
    # For each span asked about, the half-open range of the pieces that overlap it. Never empty.
    spans: list[Span]
    # Words that the tokenizer drops whole, such as a lone zero-width space. Each became the unknown token.
    unknown_words: int
    # Spans that begin or end inside a piece, and so take in a little more than their own characters.
    widened_spans: int


def align(
    tokenizer: PreTrainedTokenizerBase, texts: Sequence[str], spans: Sequence[Sequence[Span]]
) -> Iterator[Aligned]:
    """The model reads each text as its tokenizer would give it, whatever the spans, if the tokenizer has offsets."""
    if tokenizer.is_fast:
        encoded = tokenizer(list(texts), add_special_tokens=False, return_offsets_mapping=True, verbose=False)
        pieces = list(zip(encoded["input_ids"], encoded["offset_mapping"], strict=True))
    else:
        pieces = [_by_segment(tokenizer, text, asked) for text, asked in zip(texts, spans, strict=True)]
    for text, asked, (ids, offsets) in zip(texts, spans, pieces, strict=True):
        yield _aligned(text, asked, ids, offsets, tokenizer.unk_token_id)


def special_ids(tokenizer: PreTrainedTokenizerBase, start_token: bool | None = None) -> tuple[list[int], list[int]]:
    """The ids that go before a sentence, and after it. Without a `start_token`, they are the tokenizer's own.

    A decoder's first position is an attention sink, whose state says little about its token. So with `start_token`
    true, something always goes before the sentence: BOS, or else EOS. With it false, nothing does.
    """
    bare, whole = (tokenizer.encode("a", add_special_tokens=special) for special in (False, True))
    start = next(start for start in range(len(whole)) if whole[start : start + len(bare)] == bare)
    prefix = [] if start_token is False else whole[:start]
    if start_token and not prefix:
        start_id = tokenizer.eos_token_id if tokenizer.bos_token_id is None else tokenizer.bos_token_id
        if start_id is None:
            raise TrackerError("The tokenizer has no BOS or EOS token to start a text with. Add --no-start-token.")
        prefix = [start_id]
    return prefix, whole[start + len(bare) :]


def _by_segment(tokenizer: PreTrainedTokenizerBase, text: str, spans: Sequence[Span]) -> tuple[list[int], list[Span]]:
    """For a tokenizer that gives no offsets: cut the text at spaces and at the spans' ends, and tokenize each part."""
    cuts = sorted({edge for span in (*spans, *(word.span() for word in _WORD.finditer(text))) for edge in span})
    ids: list[int] = []
    offsets: list[Span] = []
    for start, end in pairwise(cuts):
        if not text[start:end].isspace():
            space = " " if start and text[start - 1].isspace() else ""
            part = tokenizer.encode(space + text[start:end], add_special_tokens=False)
            ids += part
            offsets += [(start, end)] * len(part)
    return ids, offsets


def _aligned(text: str, spans: Sequence[Span], ids: list[int], offsets: list[Span], unknown_id: int | None) -> Aligned:
    starts, ends = [], []
    for start, end in offsets:
        # A piece's leading space, or a piece that is only a space, belongs to the word that follows.
        while start < len(text) and text[start].isspace():
            start += 1
        starts.append(start)
        ends.append(max(end, start + 1))

    def overlapping(span: Span) -> Span:
        return bisect_right(ends, span[0]), bisect_left(starts, span[1])

    unknown_words = 0
    for span in (*(word.span() for word in _WORD.finditer(text)), *spans):
        first, last = overlapping(span)
        if first >= last:
            if unknown_id is None:
                raise TrackerError(f"The tokenizer has no piece for {text[span[0] : span[1]]!r}, and no unknown token.")
            ids.insert(first, unknown_id)
            starts.insert(first, span[0])
            ends.insert(first, span[1])
            unknown_words += 1
    found = [overlapping(span) for span in spans]
    widened = sum(
        starts[first] < start or ends[last - 1] > end for (first, last), (start, end) in zip(found, spans, strict=True)
    )
    return Aligned(ids, found, unknown_words, widened)
