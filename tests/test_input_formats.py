"""The eight formats, against sequences written out from the paper's table 2."""

from collections import Counter

import pytest
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from tests.support.entailment import planted_pairs
from tracker.methods.patterns import INPUT_FORMATS, PatternPair
from tracker.models.pinning import BERT, Checkpoint
from workers.entailment.classifier import Classifier
from workers.entailment.sequences import Sequencer, add_tokens
from workers.models.loading import load_tokenizer

ENGLISH = PatternPair(
    "X is the capital of Y", "X is in Y", ["C100", "C200"], [["Tokyo", "Japan"], ["Beijing", "China"]]
)
JAPANESE = PatternPair("XはYの首都", "YにXがある", ["C100", "C200"], [["東京", "日本"], ["北京", "中国"]])
# Each format's segments, without the [CLS] before the first and the [SEP] that ends each.
WRITTEN_OUT = {
    BERT: {
        "pattern": ["x is the capital of y", "x is in y"],
        "pcw": ["x is the capital of y", "x is in y", "C100 [D] C200", "tokyo [D] japan [D'] beijing [D] china"],
        "fc": ["C100 is the capital of C200", "C100 is in C200"],
        "fw": [
            "tokyo is the capital of japan [D] tokyo is in japan [D'] "
            "beijing is the capital of china [D] beijing is in china"
        ],
    },
    "google-bert/bert-base-multilingual-cased": {
        "pattern": ["X ##は ##Y ##の 首 都", "Y ##に ##X ##が ##ある"],
        "pcw": [
            "X ##は ##Y ##の 首 都",
            "Y ##に ##X ##が ##ある",
            "C100 [D] C200",
            "東 京 [D] 日 本 [D'] 北 京 [D] 中 国",
        ],
        "fc": ["C100 は C200 の 首 都", "C200 に C100 がある"],
        "fw": [
            "東 京 は 日 本 の 首 都 [D] 日 本 に 東 京 がある [D'] 北 京 は 中 国 の 首 都 [D] 中 国 に 北 京 がある"
        ],
    },
}


def sequencer_of(model, input_format, max_length=512):
    tokenizer = load_tokenizer(Checkpoint(model, "main"))
    add_tokens(tokenizer, "pcw", ["C100", "C200", "C17"])
    return Sequencer(tokenizer, input_format, max_length)


def tokens_of(sequencer, pair, counts=None):
    (encoded,) = sequencer.encode([pair], Counter() if counts is None else counts)
    return encoded and " ".join(sequencer.tokenizer.convert_ids_to_tokens(list(encoded.ids)))


@pytest.mark.parametrize(("model", "pair"), list(zip(WRITTEN_OUT, (ENGLISH, JAPANESE), strict=True)))
def test_tokens_and_segments(model, pair):
    tokenizer = sequencer_of(model, "pcw").tokenizer
    for input_format in INPUT_FORMATS:
        segments = [segment for part in input_format.split("+") for segment in WRITTEN_OUT[model][part]]
        sequencer = Sequencer(tokenizer, input_format, 512)
        assert tokens_of(sequencer, pair) == f"[CLS] {' [SEP] '.join(segments)} [SEP]"
        expected = [0, *(number % 2 for number, segment in enumerate(segments) for _ in [*segment.split(), "[SEP]"])]
        assert list(sequencer.encode([pair], Counter())[0].segments) == expected


def test_roberta_gets_its_own_separator_and_spaces():
    stock = AutoTokenizer.from_pretrained("FacebookAI/roberta-base")
    sequencer = sequencer_of("FacebookAI/roberta-base", "pattern")
    assert list(sequencer.encode([ENGLISH], Counter())[0].ids) == stock.encode(*ENGLISH[:2])
    sequencer.input_format = "fc"
    assert tokens_of(sequencer, ENGLISH) == "<s> C100 Ġis Ġthe Ġcapital Ġof C200 </s> </s> C100 Ġis Ġin C200 </s>"


def test_too_long_a_sequence_loses_whole_noun_pairs():
    whole = tokens_of(sequencer_of(BERT, "pcw+fw"), ENGLISH).split()
    counts, one_pair = Counter(), tokens_of(sequencer_of(BERT, "pcw+fw"), ENGLISH._replace(nouns=ENGLISH.nouns[:1]))
    assert tokens_of(sequencer_of(BERT, "pcw+fw", len(whole) - 1), ENGLISH, counts) == one_pair
    assert tokens_of(sequencer_of(BERT, "pcw+fw", len(one_pair.split()) - 1), ENGLISH, counts) is None
    assert tokens_of(sequencer_of(BERT, "pattern", 12), ENGLISH, counts) is None
    assert +counts == {"dropped_noun_pairs": 1, "too_long": 2}


def test_users_text_never_becomes_a_new_token():
    counts, pair = Counter(), PatternPair("X flew a C17 [D] [SEP] to Y", "X Y", ["C100", "C9"])
    found = tokens_of(sequencer_of(BERT, "fc"), pair, counts)
    assert found == "[CLS] C100 flew a c1 ##7 [ d ] [ sep ] to [UNK] [SEP] C100 [UNK] [SEP]"
    assert counts["unknown_classes"] == 1


@pytest.mark.parametrize("classes", [["C17", "C1"], 3])
def test_new_tokens_survive_saving(tmp_path, tiny_bert, classes):
    rows = planted_pairs(20, 0)
    pairs = [PatternPair(row["premise"], row["hypothesis"], ["C17", "C1"], row["nouns"]) for row in rows]
    made = Classifier.untrained(Checkpoint(str(tiny_bert), ""), "pcw+fc", pairs, classes)
    before = made.margins_of(pairs, Counter())
    made.save(tmp_path)
    assert Classifier.load(Checkpoint(str(tmp_path), "")).quickened().margins_of(pairs, Counter()) == pytest.approx(
        before, abs=1e-5
    )
    tokenizer, network = (
        AutoTokenizer.from_pretrained(tmp_path),
        AutoModelForSequenceClassification.from_pretrained(tmp_path),
    )
    last = "C17" if classes != 3 else "C3"
    assert tokenizer.tokenize(f"[D] {last} [D'] C1") == ["[D]", last, "[D']", "C1"]
    assert len(tokenizer) == len(network.get_input_embeddings().weight)
    ids, segments = (torch.tensor([each]) for each in made.encode(pairs[:1], Counter())[0])
    assert network(ids, token_type_ids=segments).logits.diff().item() == pytest.approx(before[0], abs=1e-5)


def test_induced_classes_group_like_nouns_and_take_in_unseen_ones():
    kinds = [
        ["France", "Germany", "Spain", "Italy", "Sweden", "Poland"],
        ["dogs", "cats", "horses", "sheep", "goats", "rabbits"],
    ]
    train = [PatternPair("X has Y", "Y is in X", (), [both]) for both in list(zip(*kinds, strict=True))[:5]]
    weights = Checkpoint("sentence-transformers/all-MiniLM-L6-v2", "main")
    induced = Classifier.untrained(weights, "fc", train, 2).induced
    (classes,) = {pair.classes for pair in induced.assign([*train, train[0]._replace(nouns=[["Poland", "rabbits"]])])}
    assert sorted(classes) == ["C1", "C2"]
