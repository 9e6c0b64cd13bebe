"""Each way of scoring against the same sentence alone in a stock model."""

import numpy as np
import pytest
import torch
from transformers import AutoTokenizer

from tests.support.winograd import as_problems, head_of, planted_rows, reference_margin, save_model
from tracker.errors import TrackerError
from tracker.models.pinning import resolve_model
from workers.models.alignment import special_ids
from workers.models.folding import folded
from workers.models.loading import save_pretrained
from workers.models.packing import OncePerRow
from workers.winograd.inputs import quick_twin
from workers.winograd.names import NameFinder, frequent_names, misread_names, name_problems, name_tokens
from workers.winograd.problems import Question

QUESTIONS = [
    Question("Sarah was a much better surgeon than Maria so _ always got the easier cases.", "Maria", "Sarah"),
    Question("Felicia thanked Tom. _ had helped.", "Tom", "Felicia"),
    Question("The trophy does not fit the brown suitcase, since _'s lid is small.", "the brown suitcase", "the trophy"),
    Question("José beat Mary Ann, so the winner was _.", "José", "Mary Ann"),
]


@pytest.mark.parametrize(
    ("source", "name", "separator"),
    [
        ("FacebookAI/roberta-base", "blank", "after"),
        ("FacebookAI/roberta-base", "cls", "after"),
        ("sentence-transformers/all-MiniLM-L6-v2", "cls", "before"),
        ("distilbert/distilbert-base-uncased", "blank", "after"),
        ("distilbert/distilgpt2", "causal", "after"),
    ],
)
def test_real_models(source, name, separator):
    plain = head_of(source, name, 0 if name == "cls" else None, separator)
    tokenizer = AutoTokenizer.from_pretrained(source)
    expected = [
        reference_margin(plain.network, tokenizer, name, question, separator, "<|endoftext|>") for question in QUESTIONS
    ]
    encoded = plain.encode(QUESTIONS)
    tolerance = 1e-3 * min(0.1, np.abs(expected).max())
    assert quick_twin(plain).all_margins(encoded) == pytest.approx(expected, abs=tolerance, rel=1e-4)
    assert list(map(plain.plain_margin, encoded)) == pytest.approx(expected, abs=tolerance, rel=1e-4)


@pytest.mark.parametrize(("architecture", "name"), [("BertForMultipleChoice", "cls"), ("BertForMaskedLM", "blank")])
def test_gradients_equal_the_stock_models(tmp_path, architecture, name):
    """With the last layer cut down to the rows that are read, and the quick kernels."""
    from workers.models.kernels import quick_kernels

    head = head_of(save_model(tmp_path, architecture, hidden_size=128, intermediate_size=256), name)
    questions = [problem.question for problem in as_problems(planted_rows(3, 0))]
    encoded = head.encode([*questions, Question("Bora met Tom so _ was red .", "Bora", "Tom")])
    parameters = list(head.network.parameters())
    with quick_kernels(torch.device("cpu")):
        found = torch.autograd.grad(head.margins(encoded).sum(), parameters)

    def alone(option):
        inputs = {key: value[:, None] if name == "cls" else value for key, value in head._inputs([option]).items()}
        logits = head.network(**inputs).logits[0]
        places = range(option.start, option.start + len(option.targets))
        return logits[0] if name == "cls" else logits.log_softmax(-1)[places, option.targets].mean()

    expected = torch.autograd.grad(sum(alone(each.first) - alone(each.second) for each in encoded), parameters)
    torch.testing.assert_close(found, expected, atol=2e-4, rtol=1e-3)


def test_folded_attention_drops_what_the_stock_layer_does(tmp_path):
    attention = head_of(save_model(tmp_path), "blank").network.bert.encoder.layer[-1].attention.self
    for parameter in attention.parameters():
        torch.nn.init.normal_(parameter, std=0.2)
    states, positions = torch.randn(2, 5, attention.all_head_size), torch.tensor([[1, 3], [0, 2]])
    mask, kept = torch.tensor([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]]), torch.tensor([2.0, 0, 2, 2, 0])
    attention.dropout.forward = kept.mul
    query, key, value = (
        layer(states).unflatten(-1, (attention.num_attention_heads, -1)).transpose(1, 2)
        for layer in (attention.query, attention.key, attention.value)
    )
    shares = (query @ key.mT / query.shape[-1] ** 0.5 + mask.log()[:, None, None]).softmax(-1)
    expected = ((shares * kept) @ value).transpose(1, 2).flatten(2)[[[0], [1]], positions]
    with folded(attention, positions, mask):
        torch.testing.assert_close(attention(states)[0], expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_only_rows_that_are_equal_throughout_are_computed_once(dtype):
    linear, sizes = torch.nn.Linear(8, 3, dtype=dtype), []
    linear.register_forward_hook(lambda _, inputs, output: sizes.append(output.shape[:-1].numel()))
    repeated = torch.randn(2, 8, dtype=dtype)[torch.tensor([[0, 1, 0], [1, 1, 0]])]
    nearly = repeated.clone()
    nearly[1, 1, -1] += 1
    for states in (repeated, nearly):
        torch.testing.assert_close(OncePerRow(linear)(states), linear(states))
    assert sizes == [2, 6, 6, 6]


def test_missing_head_is_never_made_up(tmp_path):
    folder = save_model(tmp_path, "BertModel")
    for name in ("cls", "blank"):
        with pytest.raises(TrackerError, match="A random head is never used"):
            head_of(folder, name)
    first, same, other = (head_of(folder, "cls", seed).network.classifier.weight for seed in (1, 1, 2))
    assert torch.equal(first, same) and not torch.equal(first, other)


@pytest.mark.parametrize("name", ["cls", "blank"])
def test_long_sentence_keeps_the_text_around_the_blank(tmp_path, name):
    head = head_of(save_model(tmp_path), name, 0)
    short, long = head.encode([Question(f"{'a cat ' * n}so _ was red {'a dog ' * n}", "Ann", "Tom") for n in (1, 500)])
    assert (short.shortened, long.shortened) == (False, True)
    assert 40 < long.length <= 64
    assert "so [MASK] was red" in head.tokenizer.decode(long.first.ids).replace("ann [SEP]", "[MASK]")


def test_special_tokens_in_a_sentence_are_text_but_the_saved_tokenizer_is_stock(tmp_path):
    head = head_of(save_model(tmp_path / "a"), "blank")
    (encoded,) = head.encode([Question("[MASK] so _ was red", "Ann", "Tom")])
    assert encoded.first.ids.count(head.tokenizer.mask_token_id) == 1
    save_pretrained(head.network, head.tokenizer, tmp_path / "b")
    assert AutoTokenizer.from_pretrained(tmp_path / "b").tokenize("[MASK]") == ["[MASK]"]


def test_names_are_told_from_other_options(tmp_path):
    finder = NameFinder(resolve_model("dslim/bert-base-NER", tmp_path)[0].weights, torch.device("cpu"))
    others = [
        Question("They flew from Paris to London because _ was too hot.", "Paris", "London"),
        Question("She painted the urn and the vase, as the _ was old.", "Urn", "Vase"),
        Question("Tom went to France, as _ was warm.", "France", "Tom"),
        Question("Ann left, as _ was tired.", "Ann", "Beth"),
    ]
    long = Question("Sarah talked. " + "It was a long day. " * 120 + "Maria said that _ was tired.", "Sarah", "Maria")
    assert name_problems([*QUESTIONS, long, *others], finder) == [True, True, False, True, True] + [False] * 4
    assert frequent_names([QUESTIONS[0], others[0]] * 10 + [QUESTIONS[1]] * 9, finder) == ["Maria", "Sarah"]


def test_without_a_start_token_a_decoder_reads_the_bare_sentence():
    source = "distilbert/distilgpt2"
    head, tokenizer = head_of(source, "causal", start_token=False), AutoTokenizer.from_pretrained(source)
    expected = [reference_margin(head.network, tokenizer, "causal", question) for question in QUESTIONS]
    assert head.all_margins(head.encode(QUESTIONS)) == pytest.approx(expected, abs=1e-4, rel=1e-4)


def test_a_start_token_of_the_tokenizers_own_is_neither_doubled_nor_kept_when_refused():
    tokenizer = AutoTokenizer.from_pretrained("distilbert/distilgpt2")
    tokenizer.bos_token, tokenizer.add_bos_token = "!", True
    assert [special_ids(tokenizer, start)[0] for start in (None, True, False)] == [[0], [0], []]
    tokenizer.add_bos_token, tokenizer.bos_token = False, None
    assert [special_ids(tokenizer, start)[0] for start in (None, True, False)] == [[], [50256], []]


@pytest.mark.parametrize(
    ("architecture", "name"), [("RobertaForMultipleChoice", "cls"), ("RobertaForMaskedLM", "blank")]
)
def test_robertas_longest_sentence_leaves_out_the_positions_that_it_skips(tmp_path, architecture, name):
    head = head_of(save_model(tmp_path, architecture, pad_token_id=1), name)
    lengths = [f"{'a ' * words}so _ was red" for words in range(50, 64)]
    encoded = head.encode([Question(text, "Ann", "Tom") for text in lengths])
    assert max(each.length for each in encoded) == 62
    assert np.isfinite(head.all_margins(encoded)).all()


def test_names_that_a_tokenizer_misreads():
    names = ["José", "Jose", "Ann", "ANN", "Zoë", "龘龘", "Kenneth"]
    uncased, bytewise = map(
        AutoTokenizer.from_pretrained, ("distilbert/distilbert-base-uncased", "FacebookAI/roberta-base")
    )
    assert misread_names(uncased, names) == {"José": "Jose", "ANN": "Ann", "龘龘": "an unknown token"}
    assert misread_names(bytewise, names) == {}
    assert [bytewise.convert_ids_to_tokens(list(ids)) for ids in name_tokens(bytewise, "Kenneth")] == [
        bytewise.tokenize("I met Kenneth")[2:],
        bytewise.tokenize("Kenneth met me")[:-2],
    ]
