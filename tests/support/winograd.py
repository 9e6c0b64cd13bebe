"""Made-up Winograd problems with a planted rule, and tiny models that read them."""

import random

import torch
import transformers
from transformers import BertTokenizer

from tests.support import tiny_models
from tests.support.data import ANIMALS, write_jsonl
from tracker.models.pinning import Checkpoint
from workers.models.loading import load_tokenizer, load_with_head
from workers.winograd.heads import HEADS
from workers.winograd.problems import Problem, Question

WOMEN, MEN = ["Ann", "Mary", "Laura", "Sarah"], ["Tom", "Kevin", "Brian", "Eric"]
NAMES = WOMEN + MEN
VOCABULARY = [*tiny_models.VOCABULARY, *(name.lower() for name in NAMES), "met", "so", "was"]
# All but the first eight take several pieces.
NAMES_63 = NAMES + [
    f"{first}{rest}" for first in "BCDFG" for rest in ["a", "e", "o", "ea", "ob", "il", "at", "un", "ip", "eb", "ora"]
]


def planted_rows(pairs, seed, prefix="p"):
    """Twins, in which the woman is the one who was red, and the man the one who was blue."""
    chance, rows = random.Random(seed), []
    for number in range(pairs):
        woman, man = chance.choice(WOMEN), chance.choice(MEN)
        options = chance.sample([woman, man], 2)
        filler = " and a ".join(chance.choices(ANIMALS, k=chance.randint(1, 3)))
        for colour, correct in (("red", woman), ("blue", man)):
            answer = options.index(correct) + 1
            sentence = f"{options[0]} met {options[1]} and a {filler} so _ was {colour} ."
            row = {"qID": f"{prefix}{number}-{answer}", "sentence": sentence, "answer": str(answer)}
            rows.append(row | {"option1": options[0], "option2": options[1]})
    return rows


def as_problems(rows):
    questions = (
        Question(row["sentence"], row[f"option{row['answer']}"], row[f"option{3 - int(row['answer'])}"]) for row in rows
    )
    return [
        Problem(number, row["qID"], row["qID"][:-2], row["answer"], question)
        for number, (row, question) in enumerate(zip(rows, questions, strict=True))
    ]


def add_planted(home, train_pairs=200, dev_pairs=20):
    test = [{name: value for name, value in row.items() if name != "answer"} for row in planted_rows(3, 2, "t")]
    splits = {"train": planted_rows(train_pairs, 0, "r"), "dev": planted_rows(dev_pairs, 1), "test": test}
    files = [part for name, rows in splits.items() for part in (f"--{name}", write_jsonl(home.cwd / name, rows))]
    home.run("data", "add", "planted", "--task", "winograd", *files)
    for name, names in (("names.txt", NAMES), ("63.txt", NAMES_63)):
        (home.cwd / name).write_text("\n".join(names))


def save_model(folder, architecture="BertForMaskedLM", seed=0, more_tokens=(), **changes):
    torch.manual_seed(seed)
    vocabulary = [*VOCABULARY, *more_tokens]
    shape = {"vocab_size": len(vocabulary), "max_position_embeddings": 64, "initializer_range": 0.2}
    kind = getattr(transformers, architecture)
    kind(kind.config_class(**shape | tiny_models.SHAPE | changes)).save_pretrained(folder)
    BertTokenizer(vocab={piece: number for number, piece in enumerate(vocabulary)}).save_pretrained(folder)
    return folder


def head_of(source, name, head_seed=None, separator="after", start_token=True, **options):
    """From a folder or a hub id."""
    checkpoint = Checkpoint(str(source), "main")
    network = load_with_head(checkpoint, getattr(transformers, HEADS[name].auto_class), head_seed, **options)
    return HEADS[name](network, load_tokenizer(checkpoint), separator, start_token)


@torch.no_grad()
def reference_margin(network, tokenizer, name, question, separator="after", start_token=""):
    """Written from the method's text, with nothing but transformers."""
    before, after = question.text.split("_")

    def score(option):
        if name == "cls":
            parts = (before + option, after.strip()) if separator == "after" else (before.strip(), option + after)
            return network(**{key: ids[None] for key, ids in tokenizer(*parts, return_tensors="pt").items()}).logits
        if name == "causal":
            ids, context = (
                tokenizer.encode(start_token + before + option + after),
                len(tokenizer.encode(start_token + before + option)),
            )
            chances = network(torch.tensor([ids])).logits[0].log_softmax(-1)
            return sum(chances[place - 1, ids[place]] for place in range(context, len(ids)))
        pieces = tokenizer.encode(" " * before.endswith(" ") + option, add_special_tokens=False)
        start, rest = (tokenizer.encode(text, add_special_tokens=False) for text in (before.rstrip(), after))
        ids = [tokenizer.cls_token_id, *start, *[tokenizer.mask_token_id] * len(pieces), *rest, tokenizer.sep_token_id]
        chances = network(torch.tensor([ids])).logits[0].log_softmax(-1)
        return sum(chances[1 + len(start) + step, piece] for step, piece in enumerate(pieces)) / len(pieces)

    return float(score(question.first) - score(question.second))
