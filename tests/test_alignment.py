from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from transformers import BertJapaneseTokenizer

from tests.support.reading import read
from tracker.models.pinning import Checkpoint
from workers.models.alignment import align, special_ids
from workers.models.loading import load_tokenizer
from workers.probing.pieces import PieceTable

WORDPIECE, BYTE_LEVEL = "google-bert/bert-base-uncased", ["FacebookAI/roberta-base", "openai-community/gpt2"]
SENTENCEPIECE = ["FacebookAI/xlm-roberta-base", "google-t5/t5-small"]
OTHER_WORDPIECE = ["distilbert/distilbert-base-uncased", "google-bert/bert-base-multilingual-cased"]
ALL = [WORDPIECE, *BYTE_LEVEL, *SENTENCEPIECE, *OTHER_WORDPIECE]


@cache
def real(name):
    return load_tokenizer(Checkpoint(name, "main"))


def pieces_by_word(tokenizer, words, joint=" "):
    starts = np.cumsum([0, *(len(word) + len(joint) for word in words)]).tolist()
    (aligned,) = align(tokenizer, [joint.join(words)], [[(s, s + len(w)) for s, w in zip(starts, words, strict=False)]])
    return [aligned.ids[first:last] for first, last in aligned.spans], aligned


def alone(tokenizer, words):
    """The plain slow way: each word on its own, after its space."""
    return [tokenizer.encode(" " * bool(n) + word, add_special_tokens=False) for n, word in enumerate(words)]


@pytest.mark.parametrize("name", ALL)
@pytest.mark.parametrize(
    "text", ["λ rises sharply .", "Bigger than ever.", "so λ and 😀 are naïve ﬁsh", "a [SEP] <s> b"]
)
def test_each_word_gets_exactly_its_own_pieces(name, text):
    tokenizer = real(name)
    found, aligned = pieces_by_word(tokenizer, text.split())
    assert found == alone(tokenizer, text.split())
    assert aligned.ids == tokenizer.encode(text, add_special_tokens=False)
    assert tokenizer.sep_token_id not in aligned.ids


@pytest.mark.parametrize("name", ALL)
@given(words=st.lists(st.text("abeZé猫λ😀.,'-1", min_size=1, max_size=6), min_size=1, max_size=8))
def test_any_words_get_their_own_pieces(name, words):
    assert pieces_by_word(real(name), words)[0] == alone(real(name), words)


@pytest.mark.parametrize("name", ALL)
@pytest.mark.parametrize("invisible", ["\u200b", "\xad", "\x07"])
def test_word_without_pieces_shifts_nothing(name, invisible):
    tokenizer, words = real(name), ["cats", invisible, "chase", invisible]
    found, aligned = pieces_by_word(tokenizer, words)
    assert found == [own or [tokenizer.unk_token_id] for own in alone(tokenizer, words)]
    assert aligned.unknown_words == alone(tokenizer, words).count([])


def test_span_leaves_out_the_punctuation_that_touches_it():
    for name in ALL:
        (aligned,) = align(real(name), ["Bigger than ever."], [[(12, 16)]])
        assert real(name).decode(aligned.ids[slice(*aligned.spans[0])]).strip() == "ever"
        assert aligned.widened_spans == 0


def test_span_inside_a_piece_takes_the_piece_and_is_counted():
    (aligned,) = align(real(WORDPIECE), ["the cats"], [[(4, 7)]])
    assert (aligned.spans, aligned.widened_spans) == ([(1, 2)], 1)


def test_japanese_with_a_tokenizer_that_gives_no_offsets(tmp_path):
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *"猫が魚を食べた"]
    (tmp_path / "vocab.txt").write_text("\n".join(vocabulary), "utf-8")
    tokenizer = BertJapaneseTokenizer(str(tmp_path / "vocab.txt"), subword_tokenizer_type="character")
    words = ["猫", "が", "魚を", "食べた"]
    found, _ = pieces_by_word(tokenizer, words, joint="")
    assert not tokenizer.is_fast
    assert ["".join(vocabulary[piece] for piece in pieces) for pieces in found] == words


def test_special_tokens_of_each_family():
    found = [tuple(map(real(name).convert_ids_to_tokens, special_ids(real(name)))) for name in ALL[:5]]
    assert found == [(["[CLS]"], ["[SEP]"]), (["<s>"], ["</s>"]), ([], []), (["<s>"], ["</s>"]), ([], ["</s>"])]


@given(st.integers(1, 200), st.integers(3, 40))
def test_every_piece_of_a_long_sentence_is_read_with_context(length, max_length):
    table = PieceTable([-1], [-2], max_length)
    numbers = table.add(list(range(length)))
    bounds = table.bounds()
    for piece, number in enumerate(numbers):
        window = int(bounds.searchsorted(number, "right")) - 1
        ids = table.window(window)
        assert len(ids) <= max_length and (ids[0], ids[-1]) == (-1, -2)
        assert ids[number - bounds[window]] == piece
        context = (max_length - 2) // 4 - 1
        assert ids[1] <= max(0, piece - context) and ids[-2] >= min(length - 1, piece + context)


@pytest.mark.parametrize("name", ["ja_gsd-ud-dev.conllu", "cs_pud-ud-test.conllu"])
@pytest.mark.parametrize("model", [OTHER_WORDPIECE[1], SENTENCEPIECE[0]])
def test_every_japanese_and_czech_word_gets_its_own_pieces(shared, name, model):
    for *_, targets in read(shared / "ud-other" / name, "pos"):
        words = [word for (word,), _ in targets]
        assert pieces_by_word(real(model), words)[0] == alone(real(model), words)
